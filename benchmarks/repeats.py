"""Repeat runs of an honest entry, and count how far they move and how often `validate --rerun` fails it.

The runs are evenly spaced in the entry, so none is picked. Use other hardware or kernels than the entry's.
Repeats are added to a file of run records, and those that it holds are not done again.
"""

import argparse
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from spacing import evenly_spaced

from pib_bench import Entry, RunRecord, read_entry
from pib_bench._util.processes import usable_cores
from pib_bench.leaderboard.repeats import SAME, Repeat, repeat_faults, sample_runs
from pib_bench.leaderboard.spot_check import job_of
from pib_bench.runs.measuring import run_job
from pib_bench.session import Session

DRAWS, DRAWN = 100, 12


def read_repeats(entry: Entry, path: Path) -> dict[str, Repeat]:
    stated = {run.key: run for run in entry.runs}
    again = map(RunRecord.model_validate_json, path.read_text(encoding="utf-8").splitlines())
    return {run.key: Repeat(stated[run.key], run) for run in again if run.key in stated}


def add_repeats(entry: Entry, runs: Sequence[RunRecord], path: Path, device: str) -> None:
    session = Session.reopen(entry.model, {run.task for run in runs}, device)
    orders = (
        partial(
            run_job,
            job=job_of(session, entry, run),
            learning_rate=run.learning_rate,
            key=run.key,
        )
        for run in runs
    )
    with session.start_workers(usable_cores()) as workers, path.open("a", encoding="utf-8") as file:
        for record in workers(orders):
            print(record.model_dump_json(), file=file, flush=True)


def describe(entry: Entry, repeats: Sequence[Repeat]) -> None:
    same, far = sum(not one.move(SAME) for one in repeats), [one.told() for one in repeats if one.move()]
    print(f"Of {len(repeats)} repeats, {same} gave the same and {len(far)} lie far off.", *far, sep="\n  ")
    factor = max(one.factor for one in repeats)
    start = max(one.start_gap for one in repeats)
    print(f"Codes differ by a factor of up to {factor:.2f}, and their starts by {start:.6f} bits a row.")
    print("All together:", next(repeat_faults(entry, repeats), "it passes."))
    by_key, rng = {one.stated.key: one for one in repeats}, random.Random(0)
    pool = entry.model_copy(update={"runs": [one.stated for one in repeats]})
    draws = ([by_key[run.key] for run in sample_runs(pool, DRAWN, rng)] for _ in range(DRAWS))
    print(f"{sum(any(repeat_faults(entry, draw)) for draw in draws)} of {DRAWS} draws of {DRAWN} fail.")


def describe_seeds(entry: Entry) -> None:
    """Set the second seed's runs beside the first's, as the most that rounding could do."""
    second = {run.id.model_copy(update={"seed": 1}): run for run in entry.runs if run.seed == 2}
    if pairs := [Repeat(run, second[run.id]) for run in entry.runs if run.id in second]:
        coded = [pair for pair in pairs if pair.stated.block_bits]
        factor = max(pair.factor for pair in coded)
        print(
            f"Between seeds, {sum(bool(pair.move()) for pair in pairs)} of {len(pairs)} lie far off. "
            f"Codes differ by a factor of up to {factor:.2f}, "
            f"and their starts by at least {min(pair.start_gap for pair in coded):.3f} bits a row."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, help="how many to repeat")
    parser.add_argument("entry", type=Path)
    parser.add_argument("repeats", type=Path, help="the JSON Lines file of repeats")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    entry = read_entry(given.entry)
    given.repeats.touch()
    chosen = evenly_spaced(entry.runs, given.runs)
    done = read_repeats(entry, given.repeats)
    if pending := [run for run in chosen if run.key not in done]:
        add_repeats(entry, pending, given.repeats, given.device)
    repeats = list(read_repeats(entry, given.repeats).values())
    describe(entry, repeats)
    describe_seeds(entry)


if __name__ == "__main__":
    main()
