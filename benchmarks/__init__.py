"""Speed and coverage, measured beside peers and known truths."""
