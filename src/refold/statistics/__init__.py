"""Data and draws in, one row of values per replicate out."""
