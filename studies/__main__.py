"""Print a table row for each cell that matches a pattern such as 'median*', or for all."""

import argparse
from fnmatch import fnmatch

import numpy as np
from joblib import Parallel, delayed

from studies import (
    bootstrap,
    coefficient_tests,
    comparisons,
    cross_validation,
    designs_coefficients,
    designs_estimates,
    designs_metrics,
    designs_models,
    designs_power,
    designs_terms,
    designs_tests,
    designs_weights,
    diagnosis,
    experiments,
    fixed_effects,
    leaderboards,
    optimism,
    permutation,
    power,
    ratios,
    small_samples,
    tuning,
)
from studies.outcome import meets, summarise

PEERS = {
    "Bootstrap": bootstrap,
    "Cross-validation": cross_validation,
    "Permutation tests": permutation,
    "Permutation tests beside the textbook's": power,
}
MATRIX = (
    designs_estimates,
    designs_weights,
    diagnosis,
    designs_tests,
    designs_terms,
    designs_coefficients,
    coefficient_tests,
    fixed_effects,
    designs_models,
    designs_power,
    designs_metrics,
    small_samples,
    leaderboards,
    experiments,
    comparisons,
    tuning,
    optimism,
    ratios,
)
COLUMNS = {
    "coverage": "{:.1%}",
    "miss_low": "{:.1%}",
    "miss_high": "{:.1%}",
    "width": "{:.3g}",
    "width_ratio": "{:.2f}",
    "sharpness": "{:.2f}",
    "rescaled": "{:.2f}",
    "open": "{:.0%}",
    "power": "{:.0%}",
    "peer_coverage": "{:.1%}",
    "peer_width": "{:.3g}",
    "peer_fails": "{:.0%}",
    "peer_power": "{:.0%}",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--tuning", action="store_true", help="the populations used for tuning")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", choices=["peers", "designs"], help="one part of the study")
    parser.add_argument("--every-run", action="store_true", help="let no cell stop early")
    options = parser.parse_args()
    if options.only != "designs":
        beside_peers(options)
    if options.only != "peers":
        matrix(options)


def cells_of(module, options):
    return getattr(module, "TUNING_CELLS", {}) if options.tuning else module.CELLS


def is_wanted(name, options):
    return any(fnmatch(name, pattern) for pattern in options.patterns)


def beside_peers(options):
    for title, module in PEERS.items():
        cells = cells_of(module, options)
        names = [name for name in cells if is_wanted(name, options)]
        if names:
            print(f"\n### {title}\n")
            jobs = (delayed(cells[name])(options.runs) for name in names)
            report(names, Parallel(options.jobs)(jobs))


def matrix(options):
    """A table for each verb, with a row for each design and a column for each statistic."""
    cells = {}
    for module in MATRIX:
        cells |= cells_of(module, options)
    keys = [key for key in cells if is_wanted(", ".join(key), options)]
    for verb in dict.fromkeys(key[0] for key in keys):
        of_verb = [key for key in keys if key[0] == verb]
        jobs = (
            delayed(summarise)(cells[key], options.runs, not options.every_run) for key in of_verb
        )
        results = Parallel(options.jobs)(jobs)
        table(verb, {key[1:]: found for key, found in zip(of_verb, results, strict=True)})


def table(verb, found):
    designs, kinds = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    print(f"\n### {verb}\n\n| design | {' | '.join(kinds)} |\n|---{'|--:' * len(kinds)}|")
    for design in designs:
        row = (cell_text(found.get((design, kind))) for kind in kinds)
        print(f"| {design} | {' | '.join(row)} |", flush=True)
    if ratios := [one["error_ratio"] for one in found.values() if "error_ratio" in one]:
        print(f"\nStandard error over its closed form: {min(ratios):.3f} to {max(ratios):.3f}.")


def cell_text(found):
    """The rate in percent, in bold if it misses its target, with any other figures in brackets."""
    if found is None or found["refused"] == 1:
        return "refused" * (found is not None)
    main = next(key for key in ("coverage", "rejection", "power") if key in found)
    rate = f"{100 * found[main]:.1f}"
    keys = "sharpness", "rescaled", "power", "peer_power"
    others = ", ".join(filter(None, (shown(found, key) for key in keys if key != main)))
    return (rate if meets(found) else f"**{rate}**") + (f" ({others})" if others else "")


def shown(found, key):
    value = found.get(key, np.nan)
    return "" if np.isnan(value) else COLUMNS[key].format(value)


def report(names, results):
    keys = [key for key in COLUMNS if any(key in found for found in results)]
    print(f"| cell | {' | '.join(keys).replace('_', ' ')} |\n|---{'|--:' * len(keys)}|")
    for name, found in zip(names, results, strict=True):
        print(f"| {name} | {' | '.join(shown(found, key) for key in keys)} |", flush=True)
    if with_peer := [found for found in results if "peer_coverage" in found]:
        shortfalls(with_peer)


def shortfalls(results):
    keys = "coverage", "peer_coverage", "peer_fails"
    table = np.array([[found.get(key, 0) for key in keys] for found in results])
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
