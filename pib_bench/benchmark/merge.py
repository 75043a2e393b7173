"""Join partial entries of one evaluation, such as those that its shards wrote."""

import logging
from pathlib import Path

from pib_bench._util.lock import locked
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.entry import Entry
from pib_bench.results.records import RunRecord
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.entry_file import overwrite_advice, overwrite_conflict, read_existing_entry, write_entry
from pib_bench.runs.summary import make_entry

_log = logging.getLogger(__name__)


def merge_entries(entries: dict[Path, Entry]) -> Entry:
    """Make one entry from the runs of several, given by file. Of a run that two hold, the first is kept.

    The first entry with a finished calibration sets the learning rate. An entry that chose another is left
    out, with a warning.

    Raises:
        PibBenchError: The entries are not parts of the same evaluation.
    """
    # The first entry with a finished calibration goes first, and its learning rate is the one that counts.
    ordered = sorted(entries.items(), key=lambda item: item[1].learning_rate is None)
    first_path, first = ordered[0]
    for path, entry in ordered[1:]:
        mismatch = _mismatch(entry, first)
        if mismatch:
            raise PibBenchError(f"{path} does not belong with {first_path}: it holds {mismatch}.")

    runs: dict[object, RunRecord] = {}
    rungs: dict[str, RunRecord] = {}
    for path, entry in ordered:
        # On other hardware, a close calibration may choose another learning rate.
        if entry.learning_rate not in (None, first.learning_rate):
            _log.warning(
                "%s",
                f"{path} chose the learning rate {entry.learning_rate:g}, not {first.learning_rate:g}, so "
                "its runs are left out. To repeat them, give the merged entry to `evaluate` as "
                f"{option_name('output')}.",
            )
            continue
        rungs |= {rung.key: rung for rung in entry.unfinished_rungs}
        for run in entry.runs:
            kept = runs.setdefault((run.id, run.learning_rate), run)
            if kept.precision == run.precision and kept.key != run.key:
                raise PibBenchError(
                    f"{path} does not belong with the others: "
                    f"its {run.kind} run on {run.task} had other input."
                )
    return make_entry(first, runs.values(), rungs.values())


def merge_into_file(entries: dict[Path, Entry], output: Path, overwrite: bool) -> Entry:
    """Merge entries into a file, and return the result. Without `overwrite`, the file's own runs stay."""
    # This comes before the lock, which creates the output's folder, so that a refusal leaves nothing behind.
    merged = merge_entries(entries)
    with locked(output):
        existing = None if overwrite else read_existing_entry(output, next(iter(entries.values())))
        if existing:
            _require_same_precisions(output, existing, merged)
            merged = merge_entries({output: existing} | entries)
        write_entry(merged, output)
    return merged


def _require_same_precisions(output: Path, existing: Entry, merged: Entry) -> None:
    """Refuse an output that holds one of the merged runs in another precision. Calibration runs are exempt.

    The output's own run would otherwise silently take the place of the merged one.
    """
    precisions = {run.id: run.precision for run in existing.runs if run.kind != CALIBRATION.name}
    for run in merged.runs:
        if precisions.get(run.id, run.precision) != run.precision:
            raise PibBenchError(
                f"{output} holds {run.describe()} in {precisions[run.id]}, not {run.precision}. "
                f"{overwrite_advice()}"
            )


def _mismatch(entry: Entry, reference: Entry) -> str | None:
    """Say what an entry holds that cannot be merged with the reference, or return None."""
    reason = overwrite_conflict(entry, reference)
    if reason:
        return reason
    if entry.protocol.seeds != reference.protocol.seeds:
        return "another choice of seeds"
    missing_tasks = reference.dataset.tasks.keys() - entry.dataset.tasks.keys()
    if missing_tasks:
        return f"another choice of tasks, without {min(missing_tasks)}"
    release = entry.environment.libraries.get("pib-bench")
    reference_release = reference.environment.libraries.get("pib-bench")
    if release != reference_release:
        return f"runs of pib-bench {release}, not {reference_release}"
    return None
