"""Describe the results of the commands `tasks`, `sample`, `build` and `publish`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Block, Column, Line, Table
from pib_bench.tasks.task import Task


def describe_task_list(tasks: Sequence[Task], mention_extended_suite: bool) -> list[Block]:
    """Describe each task's target feature t (the label) and spurious feature s (the shortcut) in a table.

    Args:
        tasks: The tasks to list.
        mention_extended_suite: Whether to add how to list the extended suite, which the default omits.
    """
    columns: list[Column[Task]] = [
        Column("task", "name", wrap=False),
        Column("t holds when", "target"),
        Column("s holds when", "spurious"),
    ]
    blocks: list[Block] = [Table(columns, tasks)]
    if mention_extended_suite:
        blocks += ["", Line(f"{option_name('tasks', 'extended')} lists the extended suite.")]
    return blocks


def describe_sample(rows: Iterable[Mapping[str, Any]]) -> list[Block]:
    """List the texts of rows that are grouped by partition, under a heading for each partition."""
    blocks: list[Block] = []
    current_partition = None
    for row in rows:
        if row["partition"] != current_partition:
            current_partition = row["partition"]
            blocks.append(Line(f"{current_partition} (label {row['label']})"))
        blocks.append(Line(f"  {row['text']}"))
    return blocks


def describe_build(directory: Path, task_names: Sequence[str]) -> list[Block]:
    """Say how many tasks were written to a folder, and show the Python call that loads the first."""
    return [
        Line(f"Built {pluralize(len(task_names), 'task')} in {directory}. To open one:"),
        Line(f"  datasets.load_dataset({str(directory)!r}, {task_names[0]!r})"),
    ]


def describe_upload(url: str, tag: str) -> list[Block]:
    """Say where the dataset was published, and under which tag."""
    return [Line(f"Published {url} with the tag {tag}.")]
