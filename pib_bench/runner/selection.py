"""The tasks that a command was asked for: named ones, or the user's own data."""

from dataclasses import dataclass

from pib_bench.data.own.folds import OwnRows, load_own
from pib_bench.data.own.source import DataOptions, source_of
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.tasks import Patterns, Task, list_tasks
from pib_bench.files import StrPath


@dataclass(frozen=True)
class Selection:
    tasks: list[Task]
    own: OwnRows | None

    def rows(self) -> list[TaskRows]:
        """May take a minute, so it comes after every quick check."""
        return [self.own.rows] if self.own else load_rows(self.tasks)


def select(
    tasks: Patterns, task_dir: StrPath | None, data: DataOptions, default: Patterns = None
) -> Selection:
    if source := source_of(data, tasks_chosen=bool(tasks or task_dir)):
        own = load_own(source)
        own.require_enough()
        return Selection([], own)
    patterns = tasks or default
    return Selection(
        [task for task in list_tasks(patterns, task_dir=task_dir) if patterns or not task.synthetic], None
    )
