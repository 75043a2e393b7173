"""The tasks that a command was asked for: named ones, or the user's own data."""

from dataclasses import dataclass
from functools import cached_property

from pib_bench._util.files import StrPath
from pib_bench.options import Patterns, TableOptions
from pib_bench.tables.own_rows import OwnRows, load_own
from pib_bench.tables.source import source_of
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import GeneratedTask


@dataclass(frozen=True)
class Selection:
    tasks: list[GeneratedTask]
    own: OwnRows | None = None

    @cached_property
    def rows(self) -> list[TaskRows]:
        """The rows. Loading them may take a minute, so it comes after every quick check."""
        return [self.own.rows] if self.own else load_rows(self.tasks)


def select(
    options: TableOptions, tasks: Patterns, task_dir: StrPath | None, default: Patterns = None
) -> Selection:
    """Choose the user's table, or else some tasks. Synthetic ones must be named."""
    if source := source_of(options, tasks, task_dir):
        own = load_own(source)
        own.require_enough()
        return Selection([], own)
    patterns = tasks or default
    return Selection(
        [task for task in list_tasks(patterns, task_dir=task_dir) if patterns or not task.synthetic]
    )
