"""The cubic smoothing spline."""
