"""Which rows each replicate or split uses."""
