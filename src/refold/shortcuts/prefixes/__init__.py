"""One fit for every size, where a smaller fit is a prefix of a larger. Start with `ladders`."""
