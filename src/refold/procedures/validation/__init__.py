"""What cross-validation, comparing and tuning share."""
