"""How often the defaults are right, by simulation: `python -m studies [PATTERN ...]`."""
