"""Held-out predictions without refitting, for the models whose algebra allows it."""
