"""What the permutation tests share: a module for each null hypothesis, and their result."""
