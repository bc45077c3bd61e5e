"""Model formulas: parsing them, and compiling them to a design matrix."""
