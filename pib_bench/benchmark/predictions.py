"""Save what the fine-tuning runs of an evaluation predicted for the test rows of a user's table."""

import logging
from collections import Counter
from pathlib import Path

from pib_bench._util.outputs import file_matching
from pib_bench._util.row_files import write_rows
from pib_bench.data.own_rows import OwnRows
from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import SweepResult
from pib_bench.results.records import RunRecord

_log = logging.getLogger(__name__)
_PREDICTIONS_FILE = file_matching(
    rb'^"?text[",]+(pair[",]+)?label[",]+shortcut[",]+partition[",]+place[",]+(predicted|rate_)',
    "predictions",
)


def write_predictions(entry: Entry, table: OwnRows, entry_path: Path) -> Path | None:
    """Write a CSV file beside a finished entry, with a column for each run that stored its predictions.

    It has a line for each row that the runs were tested on, which may be only a part of the test split.

    Returns:
        The file, or None if the entry is partial, has no predictions, or would overwrite another file.
    """
    runs = [run for run in entry.runs if run.predictions]
    if entry.partial or not runs:
        return None
    path = entry_path.with_name(f"{entry_path.name.removesuffix('.json')}.predictions.csv")
    try:
        table.source.outputs().file(path, _PREDICTIONS_FILE)
    except PibBenchError:
        _log.warning("%s holds something else, so no predictions are saved. Move it, and run again.", path)
        return None

    runs_by_column = _name_columns(entry, runs)
    records = []
    # A run stores a digit for each of the first test rows of a partition, in the table's order.
    rows_written = Counter[str]()
    for row in table.placed:
        index = rows_written[row.partition]
        if row.fold != "test" or index >= len(runs[0].predictions.get(row.partition, "")):
            continue
        rows_written[row.partition] += 1
        record = table.record_of(row)
        for column, run in runs_by_column.items():
            record[column] = table.labels.name(run.predictions[row.partition][index] == "1")
        records.append(record)
    write_rows(path, records, as_data=False)
    return path


def _name_columns(entry: Entry, runs: list[RunRecord]) -> dict[str, RunRecord]:
    """Return the runs by the names of their columns, such as `rate_0.2_seed_1`.

    If there is a run with the first seed at the table's own proportions, it comes first, as `predicted`.
    """
    (result,) = entry.tasks.values()
    table_rate_and_seed = None
    if isinstance(result, SweepResult) and result.finding:
        table_rate_and_seed = (result.finding.rate, entry.protocol.seeds[0])
    columns: dict[str, RunRecord] = {}
    for run in runs:
        if (run.rate, run.seed) == table_rate_and_seed:
            columns = {"predicted": run} | columns
        else:
            columns[f"rate_{run.rate:.4g}_seed_{run.seed}"] = run
    return columns
