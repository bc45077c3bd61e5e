"""A function for each subcommand."""
