"""Save what each run predicted for each test row of a user's table."""

import logging
from collections import Counter
from pathlib import Path

from pib_bench._util.outputs import file_matching
from pib_bench._util.row_files import write_rows
from pib_bench.data.export import record_of
from pib_bench.data.own_rows import OwnRows
from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry
from pib_bench.results.parts import SweepResult

_log = logging.getLogger(__name__)
_PREDICTIONS = file_matching(
    rb'^"?text[",]+(pair[",]+)?label[",]+shortcut[",]+partition[",]+place[",]+(predicted|rate_)',
    "predictions",
)


def write_predictions(entry: Entry, own: OwnRows, output: Path) -> Path | None:
    """Write a CSV file beside a finished entry, with a column for each run. None if it has no such runs."""
    runs = [run for run in entry.runs if run.predictions]
    if entry.partial or not runs:
        return None
    path = output.with_name(f"{output.name.removesuffix('.json')}.predictions.csv")
    try:
        own.source.outputs().file(path, _PREDICTIONS)
    except PibBenchError:
        _log.warning(
            "%s", f"{path} holds something else, so no predictions are saved. Move it, and run again."
        )
        return None
    (task,) = entry.tasks.values()
    finding = task.finding if isinstance(task, SweepResult) else None
    as_it_is = (finding.rate, entry.protocol.seeds[0]) if finding else None
    columns = {
        "predicted" if (run.rate, run.seed) == as_it_is else f"rate_{run.rate:.4g}_seed_{run.seed}": run
        for run in sorted(runs, key=lambda run: (run.rate, run.seed) != as_it_is)
    }
    rows, taken = [], Counter[str]()
    for placed in own.placed:
        part, number = placed.partition, taken[placed.partition]
        if placed.fold == "test" and number < len(runs[0].predictions.get(part, "")):
            taken[part] += 1
            said = {
                name: own.labels.name(run.predictions[part][number] == "1") for name, run in columns.items()
            }
            rows.append(record_of(placed, own) | said)
    write_rows(path, rows, as_data=False)
    return path
