"""How close is the estimate from the first few tasks, and how often does its interval hold the full result?

Each model of the board is held out in turn: the estimate is adjusted by the other Transformers alone.
A try is one order of the tasks, cut off after some number of them. `evaluate` always uses the same order,
which gives few tries, so random orders are tried as well.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pib_bench import Entry, load_protocol, read_entry
from pib_bench.runs.headline_estimate import (
    MIN_ESTIMATE_TASKS,
    REFERENCE_FILE,
    REFERENCE_MODELS,
    ReferenceModel,
    extrapolate,
    headline_tasks,
    reference_models,
)
from pib_bench.runs.ladder_figures import doublings, from_doublings

ENTRIES = Path(__file__).parents[1] / "leaderboard/entries"
QUICK = load_protocol("quick")
ORDERS = 500
SIZES = (4, 5, 6, 8, 10, 15)


class Try(NamedTuple):
    """The factor by which an estimate missed, whether its interval held, and that interval's span."""

    tasks: int
    factor: float
    covered: bool
    span: float


def ladder_entries() -> list[Entry]:
    entries = map(read_entry, sorted(ENTRIES.glob("*.json")))
    return [entry for entry in entries if entry.protocol.extends(QUICK) and not entry.model.training_mode()]


def counts_of(entry: Entry) -> dict[str, int]:
    return {name: entry.tasks[name].fewest_needed() or 0 for name in sorted(headline_tasks(entry))}


def tries(entry: Entry, order: list[str]) -> list[Try]:
    counts = counts_of(entry)
    full = from_doublings(fmean(map(doublings, counts.values())))
    others = [model for model in reference_models() if model.weights_hash != entry.model.weights_hash]
    reference = [[model.counts[name] for name in order] for model in others]
    found = []
    for size in range(MIN_ESTIMATE_TASKS, len(order)):
        first = [counts[name] for name in order[:size]]
        low, count, high = extrapolate(first, len(order), reference, QUICK.settings.rungs[-1] + 1)
        factor = 2 ** abs(doublings(count) - doublings(full))
        found.append(Try(size, factor, low <= full <= high, (1 + high) / (1 + low)))
    return found


def print_row(label: object, fixed: list[Try], shuffled: list[Try]) -> None:
    median, ninth_decile = np.quantile([one.factor for one in shuffled], [0.5, 0.9])
    print(
        f"| {label} | {sum(one.covered for one in fixed)} of {len(fixed)} "
        f"| {max(one.factor for one in fixed):.2f} | {fmean(one.covered for one in shuffled):.1%} "
        f"| {median:.2f} | {ninth_decile:.2f} | {np.median([one.span for one in shuffled]):.1f} |"
    )


def write_reference(entries: list[Entry]) -> None:
    """Leave out the LSTM, which fails to learn most tasks, and so says little of how hard they are."""
    models = [
        ReferenceModel(name=entry.model.name, weights_hash=entry.model.weights_hash, counts=counts_of(entry))
        for entry in entries
        if entry.model.kind != "lstm" and not entry.model.random_init
    ]
    REFERENCE_FILE.write_bytes(REFERENCE_MODELS.dump_json(models, indent=2) + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--update", action="store_true", help="first take the reference counts from the board"
    )
    entries = ladder_entries()
    if parser.parse_args().update:
        write_reference(entries)
    order, rng = headline_tasks(entries[0]), random.Random(0)
    orders = [rng.sample(order, len(order)) for _ in range(ORDERS)]
    print(f"The order of evaluate: {', '.join(order)}\n")
    fixed = {entry.model.name: tries(entry, order) for entry in entries}
    shuffled = {
        entry.model.name: [one for other in orders for one in tries(entry, other)] for entry in entries
    }
    print(
        "| Held out, or tasks | Covered, in evaluate's order | Worst factor there "
        "| Covered, in random orders | Median factor | In nine tries of ten | Median span of the interval |"
    )
    for name in fixed:
        print_row(name, fixed[name], shuffled[name])
    for size in SIZES:
        print_row(
            size,
            *(
                [one for own in side.values() for one in own if one.tasks == size]
                for side in (fixed, shuffled)
            ),
        )
    print_row("all", *([one for own in side.values() for one in own] for side in (fixed, shuffled)))


if __name__ == "__main__":
    main()
