"""Chunks, workers, random streams and compilation. It knows no statistics."""
