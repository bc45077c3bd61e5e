"""Values computed with R, each with its data and tolerance."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from refold.examples import example_path

FOLDERS = [Path(__file__).parent / "reference"]
FOLDERS += [Path(extra) for extra in [os.environ.get("REFOLD_EXTRA_REFERENCE")] if extra]


class Entry(SimpleNamespace):
    """The keys of an entry in values.json, as attributes."""

    @property
    def frame(self):
        path = self.folder / self.data
        path = path if path.exists() else example_path(path.stem)
        return pd.read_csv(path)

    def check(self, key, actual, expected=None):
        """Assert that `actual` is `values[key]` (or `expected`) within the entry's tolerance."""
        expected = self.values[key] if expected is None else expected
        if self.tolerance["type"] == "monte_carlo":
            error = np.abs(np.asarray(actual) - expected)
            assert np.all(error <= self.tolerance["atol"][key]), (key, actual, expected)
        else:
            rtol, atol = self.tolerance["rtol"], self.tolerance["atol"]
            np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=key)


ENTRIES = {
    name: Entry(name=name, folder=folder, **entry)
    for folder in FOLDERS
    for name, entry in json.loads((folder / "values.json").read_text())["entries"].items()
}


def for_each(*kinds):
    """Run a test with `entry` set to each entry of these kinds."""
    chosen = {name: entry for name, entry in ENTRIES.items() if entry.kind in kinds}
    return pytest.mark.parametrize("entry", chosen.values(), ids=list(chosen))
