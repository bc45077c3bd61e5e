"""Nearest neighbours: one query at the largest k serves every k and every target."""
