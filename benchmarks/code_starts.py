"""Code the first batches of some of an entry's probes again, and print how far rounding has moved them.

The probes are evenly spaced in the entry. Use other hardware or kernels than the entry's.
"""

import argparse
from pathlib import Path

from spacing import evenly_spaced

from pib_bench import read_entry
from pib_bench.leaderboard.repeats import steady_codes
from pib_bench.leaderboard.spot_check import repeat_starts
from pib_bench.session import Session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probes", type=int, help="how many of each entry")
    parser.add_argument("entries", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    for path in given.entries:
        entry = read_entry(path)
        if coded := steady_codes(entry):
            chosen = evenly_spaced(coded, given.probes)
            session = Session.reopen(entry.model, {run.task for run in chosen}, given.device)
            gap = max(repeat.start_gap for repeat in repeat_starts(session, entry, chosen))
            print(f"{path.name}: up to {gap:.6f} bits a row", flush=True)


if __name__ == "__main__":
    main()
