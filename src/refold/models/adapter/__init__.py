"""Copying, fitting and inspecting any model that follows scikit-learn's conventions."""
