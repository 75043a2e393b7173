"""Join the partial entries of one evaluation."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pib_bench._util.files import StrPath
from pib_bench._util.lock import locked
from pib_bench._util.outputs import Outputs, require_saving
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.entry import Entry
from pib_bench.results.parts import RunRecord
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.entry_file import (
    AN_ENTRY,
    conflict,
    default_path,
    earlier_entry,
    overwrite_advice,
    read_entry,
    write_entry,
)
from pib_bench.runs.summary import make_entry

_log = logging.getLogger(__name__)


def merge(
    entries: Sequence[StrPath], output: StrPath | None = None, *, overwrite: bool = False, save: bool = True
) -> Entry:
    """Join the partial entries of one evaluation, such as those of its shards.

    Args:
        entries: Their files.
        output: The entry to write, whose own runs are kept. By default, one in `results/`.
        overwrite: Replace an output that holds other results.
        save: False writes no file.

    Returns:
        An entry with the runs of all. It stays partial if some are missing.

    Raises:
        PibBenchError: The entries differ in weights, protocol, tasks or release.
    """
    require_saving(output, save)
    if not entries:
        raise PibBenchError("Name the entries to merge.")
    parts = {Path(path): read_entry(path) for path in entries}
    first = next(iter(parts.values()))
    path = Outputs().file(default_path(first) if output is None else output, AN_ENTRY) if save else None
    # Before the lock, so that a refusal makes no folder.
    merged = _joined(parts)
    if path:
        with locked(path):
            if not overwrite and (existing := earlier_entry(path, first)):
                _require_same_precisions(path, existing, merged)
                # It leads, so that its own runs are kept.
                merged = _joined({path: existing} | parts)
            write_entry(merged, path)
    return merged


def _require_same_precisions(path: Path, existing: Entry, merged: Entry) -> None:
    """Refuse an output whose runs would silently stand in for those that were made in another precision."""
    filed = {run.id: run.precision for run in existing.runs if run.kind != CALIBRATION.name}
    for run in merged.runs:
        if filed.get(run.id, run.precision) != run.precision:
            raise PibBenchError(
                f"{path} holds {run.describe()} in {filed[run.id]}, not {run.precision}. {overwrite_advice()}"
            )


def _joined(parts: dict[Path, Entry]) -> Entry:
    # A finished calibration comes first and is taken whole, so that its choice stands.
    (lead_path, lead), *others = sorted(parts.items(), key=lambda part: part[1].learning_rate is None)
    for other_path, other in others:
        if difference := _difference(other, lead):
            raise PibBenchError(f"{other_path} does not belong with {lead_path}: it holds {difference}.")
    runs: dict[object, RunRecord] = {}
    rungs: dict[str, RunRecord] = {}
    for part_path, part in [(lead_path, lead), *others]:
        # Other hardware may tip a close calibration the other way.
        agrees = part.learning_rate in (None, lead.learning_rate)
        if not agrees:
            _log.warning(
                "%s",
                f"{part_path} chose the learning rate {part.learning_rate:g}, not {lead.learning_rate:g}, so "
                "its runs are left out. To do them anew, give the merged entry to `evaluate` as "
                f"{option_name('output')}.",
            )
            continue
        rungs |= {rung.key: rung for rung in part.unfinished_rungs}
        for run in part.runs:
            kept = runs.setdefault((run.id, run.learning_rate), run)
            if kept.precision == run.precision and kept.key != run.key:
                raise PibBenchError(
                    f"{part_path} does not belong with the others: "
                    f"its {run.kind} run on {run.task} had other input."
                )
    return make_entry(lead, runs.values(), rungs.values())


def _difference(entry: Entry, lead: Entry) -> str | None:
    if loss := conflict(entry, lead):
        return loss
    if entry.protocol.seeds != lead.protocol.seeds:
        return "another choice of seeds"
    if missing := lead.dataset.tasks.keys() - entry.dataset.tasks.keys():
        return f"another choice of tasks, without {min(missing)}"
    release, lead_release = (part.environment.libraries.get("pib-bench") for part in (entry, lead))
    return None if release == lead_release else f"runs of pib-bench {release}, not {lead_release}"
