"""Find runs that were copied: within an entry, or from that of another model."""

from collections.abc import Iterator
from pathlib import Path

from pib_bench.reporting.entry_text import model_label
from pib_bench.schema.entry import Entry, ModelInfo, RunRecord

# Two real runs may share their counts, or a code that stays at a bit a row. Never so many costs.
_TELLING_COSTS = 8


def filed_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("entries/[!.]*.json"))


def same_model(a: ModelInfo, b: ModelInfo) -> bool:
    """Are they one model, trained one way? It may have two names, or two hashes under two Transformers."""
    same = a.weights_hash == b.weights_hash or (model_label(a), a.revision) == (model_label(b), b.revision)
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


def borrowed_run(entry: Entry, other: Entry) -> RunRecord | None:
    """Find a run that is also another model's. One model's entries under two protocols do share runs."""
    if same_model(entry.model, other.model):
        return None
    theirs = {mark for run in other.runs for mark in _marks(run)}
    return next((run for run in entry.runs if theirs.intersection(_marks(run))), None)
