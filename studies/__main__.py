"""Print a table row for each cell that matches a pattern such as 'median*', or for all."""

import argparse
from fnmatch import fnmatch

import numpy as np
from joblib import Parallel, delayed

from studies import bootstrap, cross_validation, permutation

COLUMNS = {
    "coverage": "{:.1%}",
    "miss_low": "{:.1%}",
    "miss_high": "{:.1%}",
    "width": "{:.3g}",
    "width_ratio": "{:.2f}",
    "open": "{:.0%}",
    "peer_coverage": "{:.1%}",
    "peer_width": "{:.3g}",
    "peer_fails": "{:.0%}",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--tuning", action="store_true", help="the populations used for tuning")
    options = parser.parse_args()
    studies = {"Bootstrap": bootstrap.TUNING_CELLS if options.tuning else bootstrap.CELLS}
    if not options.tuning:
        studies |= {
            "Cross-validation": cross_validation.CELLS,
            "Permutation tests": permutation.CELLS,
        }
    for title, cells in studies.items():
        names = [name for name in cells if any(fnmatch(name, own) for own in options.patterns)]
        if names:
            print(f"\n### {title}\n")
            jobs = (delayed(cells[name])(options.runs) for name in names)
            report(names, Parallel(-1, return_as="generator")(jobs))


def report(names, results):
    coverage = []
    for name, found in zip(names, results, strict=True):
        keys = [key for key in COLUMNS if key in found]
        if not coverage:
            print(f"| cell | {' | '.join(keys).replace('_', ' ')} |\n|---{'|--:' * len(keys)}|")
        shown = ["" if np.isnan(found[key]) else COLUMNS[key].format(found[key]) for key in keys]
        print(f"| {name} | {' | '.join(shown)} |", flush=True)
        coverage.append([found["coverage"], found["peer_coverage"], found.get("peer_fails", 0)])
    table = np.array(coverage)
    sound = table[table[:, 2] < 0.01]
    subsets = {
        f"over all {len(table)} cells": table,
        f"over the {len(sound)} where the peer does not fail": sound,
    }
    for what, cells in subsets.items():
        if len(cells) and (cells is table or len(sound) < len(table)):
            ours, peer = 100 * np.maximum(0.95 - cells[:, :2], 0).mean(axis=0)
            print(f"\nShortfall from 95%, {what}: {ours:.1f} points; the peer's is {peer:.1f}.")


if __name__ == "__main__":
    main()
