"""Users' files as columns of values. `table.read` is the way in."""
