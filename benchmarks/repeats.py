"""Repeat runs of honest entries on this machine, and count those that `validate --rerun` sees move.

The runs are evenly spaced in each entry, so none is picked.
"""

import argparse
from pathlib import Path

from pib_bench import read_entry
from pib_bench.leaderboard.repeats import repeat_faults
from pib_bench.leaderboard.spot_check import repeat_runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, help="how many of each entry")
    parser.add_argument("entries", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    for path in given.entries:
        entry = read_entry(path)
        chosen = [entry.runs[(2 * n + 1) * len(entry.runs) // (2 * given.runs)] for n in range(given.runs)]
        repeats = list(repeat_runs(entry, chosen, given.device))
        moved = [repeat.told() for repeat in repeats if repeat.move()]
        verdict = next(repeat_faults(entry, repeats), "It passes.")
        print(f"{path.name}: {len(moved)} of {len(repeats)} moved. {verdict}", *moved, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
