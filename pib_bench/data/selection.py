"""The tasks that a command was asked for: named ones, or the user's own data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pib_bench.data.own.own_rows import OwnRows, load_own
from pib_bench.data.own.source import source_of
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.task import GeneratedTask
from pib_bench.data.tasks import Patterns, list_tasks


@dataclass(frozen=True)
class Selection:
    tasks: list[GeneratedTask]
    own: OwnRows | None = None

    @cached_property
    def rows(self) -> list[TaskRows]:
        """The rows. Loading them may take a minute, so it comes after every quick check."""
        return [self.own.rows] if self.own else load_rows(self.tasks)


def select(keywords: Mapping[str, Any], default: Patterns = None) -> Selection:
    """Choose by a public function's `tasks`, `task_dir` and data options. Synthetic tasks must be named."""
    if source := source_of(keywords):
        own = load_own(source)
        own.require_enough()
        return Selection([], own)
    patterns = keywords["tasks"] or default
    tasks = list_tasks(patterns, task_dir=keywords["task_dir"])
    return Selection([task for task in tasks if patterns or not task.synthetic])
