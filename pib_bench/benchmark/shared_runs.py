"""Find the calibration and probe runs that a two-sided evaluation shares with a one-sided entry."""

from pathlib import Path

from pib_bench._util.files import BOARD_FOLDER
from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.records import RunRecord
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.entry_file import DEFAULT_FOLDER, read_entry
from pib_bench.runs.ladder import LADDER

# An entry names its weights in its first lines, so other JSON files need not be parsed.
_HEADER_BYTES = 4096


def find_shared_runs(
    header: EntryHeader, output: Path | None, precision: str
) -> tuple[Path, list[RunRecord]] | None:
    """Find the model's one-sided entry with the most runs that the evaluation can use.

    It looks beside the output, in the working folder, in `results/` and on the leaderboard of a clone. The
    runs come from one entry, since calibrations on different hardware may choose different learning rates.

    Args:
        header: What is about to be evaluated.
        output: Its file, if it has one.
        precision: The precision that the user asked for, or `auto` to take runs in either.

    Returns:
        The entry's file and those runs, or None if there is no such entry.
    """
    folders = [Path(), DEFAULT_FOLDER, Path(BOARD_FOLDER) / "entries", Path(BOARD_FOLDER) / "unfinished"]
    if output:
        folders.insert(0, output.parent)
    candidates = {}
    for folder in dict.fromkeys(folders):
        for path in sorted(folder.glob("*.json")):
            entry = _read_entry_with_weights(path, header.model.weights_hash)
            if entry and _has_same_training(entry, header):
                candidates[path] = [run for run in entry.runs if _is_shared(run, header, precision)]
    return max(candidates.items(), key=lambda candidate: len(candidate[1]), default=None)


def _read_entry_with_weights(path: Path, weights_hash: str) -> Entry | None:
    """Read a file if it is an entry for these weights, and return None for any other file."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            names_weights = weights_hash.encode() in file.read(_HEADER_BYTES)
        return read_entry(path) if names_weights else None
    except (OSError, PibBenchError):
        return None


def _has_same_training(entry: Entry, header: EntryHeader) -> bool:
    """Say whether an entry is one-sided, and calibrates and probes exactly as this evaluation will."""
    ours, theirs = header.protocol, entry.protocol
    kind = header.model.kind
    return (
        not theirs.two_sided
        and entry.engine_version == header.engine_version
        and entry.model.training_mode() == header.model.training_mode()
        and (theirs.settings_for(kind), theirs.calibration) == (ours.settings_for(kind), ours.calibration)
    )


def _is_shared(run: RunRecord, header: EntryHeader, precision: str) -> bool:
    """Say whether a run is not a ladder, and has a task, seed and precision of this evaluation."""
    is_planned = run.task in header.dataset.tasks or run.kind == CALIBRATION.name
    return (
        run.kind != LADDER.name
        and is_planned
        and run.seed in header.protocol.seeds
        and precision in ("auto", run.precision)
    )
