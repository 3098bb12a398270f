"""What the methods share: learners, cross-fitting, scores and variances."""
