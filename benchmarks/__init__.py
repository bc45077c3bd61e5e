"""refold beside the fastest peers: `python -m benchmarks [NAME ...]`."""
