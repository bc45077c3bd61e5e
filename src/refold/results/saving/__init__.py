"""Saving a result to a file, in the format that the file's ending names."""
