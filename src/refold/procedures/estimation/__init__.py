"""What the bootstrap and the jackknife share."""
