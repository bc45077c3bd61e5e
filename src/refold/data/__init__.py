"""What users hand in: containers, labels, the design, and errors about them."""
