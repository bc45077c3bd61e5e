"""The compiled loops behind the aggregates."""
