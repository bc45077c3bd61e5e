"""The command: arguments, reading files, writing results."""
