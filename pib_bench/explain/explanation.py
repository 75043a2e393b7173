"""The base class of every method's result, and the choice of the task or table to explain."""

import os
from pathlib import PurePath
from typing import Any, Literal

from pydantic import BaseModel, Field

from pib_bench.config import Patterns, TunedOptions
from pib_bench.data.selection import Selection, TaskSelection, select_data
from pib_bench.data.source import source_of
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.base import is_absent
from pib_bench.results.notes import TableWarning, to_stored_notes
from pib_bench.results.user_table import LabelNames
from pib_bench.tasks.catalogue import list_tasks

DEFAULT_TASK = "sva-base-lexical"


class ExplainedTable(BaseModel):
    """How a user's table was read.

    Attributes:
        labels: The names of its positive and negative label.
        content_hash: The hash of its rows, which is the same as in the entry that `evaluate` writes.
        mix: How training sets were drawn from it: `data` or `paper`.
        spurious_regex: The regular expression that defines the shortcut, if one does.
        spurious_in: The only column in which that expression was searched, if one was named.
        notes: Remarks on how the table was read, including the warnings.
        warnings: The warnings among the notes, each with its kind.
    """

    labels: LabelNames
    content_hash: str
    mix: str
    spurious_regex: str | None
    spurious_in: str | None
    notes: list[str]
    warnings: list[TableWarning] = []


class Explanation(BaseModel):
    """The fields that every `explain` method returns and writes as JSON.

    Attributes:
        schema_version: The version of the JSON format.
        method: The name of the function that made the result.
        model: The model's name.
        revision: The model's commit on the Hub, if it has one.
        random_init: Whether the model was given random weights instead of its pretrained ones.
        source: The name of the task or the file, or the number of tasks.
        notes: Remarks on what was left out or did not apply.
        table: How the user's table was read. None if the data is not a table.
    """

    schema_version: Literal[1] = 1
    method: str
    model: str
    revision: str | None
    random_init: bool
    source: str
    notes: list[str] = []
    table: ExplainedTable | None = Field(default=None, exclude_if=is_absent)


def select_task_or_table(task_pattern: Patterns, options: TunedOptions) -> Selection:
    """Select the user's table if the options name one, and otherwise exactly one benchmark task."""
    if options["data"] is not None and task_pattern:
        raise PibBenchError(f"Give either {option_name('data')} or {option_name('task')}, not both.")
    if source_of(options):
        return select_data(options, None, options["task_dir"])
    tasks = list_tasks(task_pattern or DEFAULT_TASK, task_dir=options["task_dir"])
    if len(tasks) > 1:
        raise PibBenchError(f"This explains one task at a time, not {len(tasks)}. Try {tasks[0].name}.")
    return TaskSelection([tasks[0]])


def source_fields(selection: Selection) -> dict[str, Any]:
    """Return the `source` field of an `Explanation` and, for a user's table, its `table` field."""
    if isinstance(selection, TaskSelection):
        return {"source": selection.tasks[0].name}
    user_table = selection.table
    options = user_table.source.options
    regex = options["spurious_regex"]
    table = ExplainedTable(
        labels=user_table.labels,
        content_hash=user_table.rows.content_hash,
        mix=user_table.source.mix,
        # In Python, the user may give a compiled pattern.
        spurious_regex=getattr(regex, "pattern", regex),
        spurious_in=options["spurious_in"],
        **to_stored_notes(user_table.notes)._asdict(),
    )
    file_name = PurePath(options["data"]).name if isinstance(options["data"], str | os.PathLike) else ""
    return {"source": file_name or "your data", "table": table}
