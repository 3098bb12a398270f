"""R-style, formula-driven econometrics: one formula, every method, one table."""
