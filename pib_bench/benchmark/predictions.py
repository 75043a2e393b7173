"""Save what the fine-tuning runs of an evaluation predicted for each test row.

The file of the option `predictions` has a line for each row and fine-tuned model. A user's table also gets a
file beside its entry, with a line for each row and a column for each model.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pib_bench._util.outputs import file_matching
from pib_bench._util.row_files import write_rows
from pib_bench.data.own_rows import OwnRows
from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import SweepResult
from pib_bench.results.partitions import PAIR_SEPARATOR, TRUTH
from pib_bench.results.records import RunRecord
from pib_bench.runs.predictions import TestedModel, tested_models
from pib_bench.tasks.rows import TaskRows

_log = logging.getLogger(__name__)
TEST_PREDICTIONS_FILE = file_matching(
    rb'^("?task[",]+seed[",]+rung[",]+rate|\{"task": "[^"]*", "seed": \d+, "rung")', "predictions"
)
_PREDICTIONS_FILE = file_matching(
    rb'^"?text[",]+(pair[",]+)?label[",]+shortcut[",]+partition[",]+place[",]+(predicted|rate_)',
    "predictions",
)


def write_test_predictions(
    entry: Entry, tasks: Sequence[TaskRows], table: OwnRows | None, path: Path
) -> Path | None:
    """Write a line for each test row of each fine-tuned model, in the tasks that have finished.

    Returns:
        The file, or None if no task has finished yet.
    """
    records: list[dict[str, object]] = []
    for rows in tasks:
        if rows.task.name in entry.tasks:
            for model in tested_models(entry, rows.task.name):
                records += _prediction_records(model, rows, table)
    if not records:
        return None
    write_rows(path, records)
    return path


def _prediction_records(
    model: TestedModel, rows: TaskRows, table: OwnRows | None
) -> Iterator[dict[str, object]]:
    """Yield a record for each of one model's test rows. A user's table keeps the names of its labels."""
    label_names = [table.labels.name(False), table.labels.name(True)] if table else [0, 1]
    for partition in model.confusion:
        for text, prediction in model.predicted_texts(rows, partition):
            first, separator, second = text.partition(PAIR_SEPARATOR)
            yield {
                "task": rows.task.name,
                "seed": model.seed,
                "rung": model.rate.counterexamples,
                "rate": model.rate.rate,
                "partition": partition,
                "text": first,
                **({"pair": second} if separator else {}),
                "label": label_names[TRUTH[partition].t],
                "prediction": label_names[prediction],
            }


def write_table_predictions(entry: Entry, table: OwnRows, entry_path: Path) -> Path | None:
    """Write a CSV file beside a finished entry, with a column for each run that stored its predictions.

    It has a line for each row that the runs were tested on, which may be only a part of the test split.

    Returns:
        The file, or None if the entry is partial or under the mix `paper`, or another file is in the way.
    """
    runs = [run for run in entry.runs if run.predictions]
    if entry.partial or not runs or not table.rows.task.table:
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
