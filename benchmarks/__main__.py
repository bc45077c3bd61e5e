"""Run the races named on the command line (or by a pattern such as 'cv-*'), or all of them."""

import os
import sys

# One thread a side, on the BLAS kernel that suits this processor. Set before NumPy loads.
for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["POLARS_MAX_THREADS"] = "1"
for override in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(override, None)


def main(patterns):
    from fnmatch import fnmatch
    from importlib import import_module
    from pathlib import Path

    import numpy as np

    from benchmarks.harness import RACES, PeerFailed, best_time

    for module in sorted(Path(__file__).parent.glob("races_*.py")):
        import_module(f"benchmarks.{module.stem}")
    print("| race | work | peer | peer, s | refold, s | ratio | target |\n" + "|---" * 7 + "|")
    agreed = True
    for name in sorted(RACES, key=lambda name: int(name) if name.isdigit() else sys.maxsize):
        if patterns and not any(fnmatch(name, pattern) for pattern in patterns):
            continue
        work, peer_name, target, setup = RACES[name]
        try:
            sides = setup()
            ours, peer = best_time(sides.ours), best_time(sides.peer)
        except (ImportError, FileNotFoundError, PeerFailed) as error:
            print(f"| {name} | {work} | {peer_name} | not run: {error} | | | |")
            continue
        ratio = peer.seconds / ours.seconds
        verdict = f"{target:g}×" + (" **missed**" if ratio < target else "")
        expected = sides.converged() if sides.converged else peer.answer
        if not np.allclose(ours.answer, expected, rtol=sides.rtol, atol=sides.atol):
            agreed = False
            verdict += f" **answers differ**: {ours.answer} and {expected}"
        times = f"{peer.seconds:.3g} | {ours.seconds:.3g} | {ratio:,.1f}×"
        print(f"| {name} | {work} | {peer_name} | {times} | {verdict} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
