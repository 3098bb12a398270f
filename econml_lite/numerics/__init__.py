"""Linear algebra and solvers: arrays in, arrays out."""
