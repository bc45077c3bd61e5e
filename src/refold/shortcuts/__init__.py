"""The answers of refitting, by algebra, for the models that allow it. Start with `registry`."""
