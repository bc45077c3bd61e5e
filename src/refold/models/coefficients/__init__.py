"""The coefficients of a fitted model: reading them, moving them, and what they rest on."""
