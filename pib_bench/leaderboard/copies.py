"""Find runs that were copied: within an entry, or from that of another model."""

from collections.abc import Iterator
from pathlib import Path

from pib_bench.results.entry import Entry
from pib_bench.results.parts import ModelInfo, RunRecord

# Two real runs may share their counts, or a code that stays at a bit a row. Never so many costs.
_TELLING_COSTS = 8
# Nor do two sweeps share so many counts that are more than a few rows from all right or all wrong.
_TELLING_COUNTS, _NEAR_PERFECT = 3, 5


def filed_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("entries/[!.]*.json"))


def same_model(a: ModelInfo, b: ModelInfo) -> bool:
    """Are they one model, trained one way? It may have two names, or two hashes under two Transformers."""
    same = a.weights_hash == b.weights_hash or (a.label, a.revision) == (b.label, b.revision)
    return same and a.training_mode() == b.training_mode()


def _marks(run: RunRecord) -> list[object]:
    """List what no other run has: its key and, since a key is easily replaced, its costs."""
    return [run.key, *[tuple(run.block_bits)] * (len(set(run.block_bits)) >= _TELLING_COSTS)]


def copy_faults(entry: Entry) -> Iterator[str]:
    seen: dict[object, RunRecord] = {}
    for run in entry.runs:
        for mark in _marks(run):
            if (first := seen.setdefault(mark, run)) is not run:
                yield f"{run.describe()} and {first.describe()} are copies of one run"
    sweeps: dict[object, str] = {}
    for task in entry.dataset.tasks:
        counts = tuple(
            pair
            for run in entry.runs
            if run.task == task
            for confusion in (
                [run.confusion] if run.kind == "sweep" else [rung.confusion for rung in run.rungs]
            )
            for pair in confusion.values()
        )
        telling = sum(min(pair) > _NEAR_PERFECT for pair in counts) >= _TELLING_COUNTS
        if telling and (twin := sweeps.setdefault(counts, task)) != task:
            yield f"the sweeps of {task} and {twin} are copies of one sweep"


def borrowed_run(entry: Entry, other: Entry) -> RunRecord | None:
    """Find a run that is also filed under another name or model. One model's entries may share runs."""
    if same_model(entry.model, other.model) and entry.model.name == other.model.name:
        return None
    theirs = {mark for run in other.runs for mark in _marks(run)}
    return next((run for run in entry.runs if theirs.intersection(_marks(run))), None)
