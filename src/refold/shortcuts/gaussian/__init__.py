"""Classifiers with a normal law for each class, from the moments of the classes."""
