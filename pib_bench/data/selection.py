"""The tasks that a command was asked for: named ones, or the user's own data."""

import logging
from dataclasses import dataclass
from functools import cached_property

from pib_bench._util.files import StrPath
from pib_bench.config import Patterns, TableOptions
from pib_bench.data.own_rows import OwnRows, load_own
from pib_bench.data.source import source_of
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.protocol import Protocol
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import GeneratedTask

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    tasks: list[GeneratedTask]
    own: OwnRows | None = None

    @cached_property
    def rows(self) -> list[TaskRows]:
        """The rows. Loading them may take a minute, so it comes after every quick check."""
        return [self.own.rows] if self.own else load_rows(self.tasks)

    def for_protocol(self, protocol: Protocol) -> "Selection":
        """Leave out the tasks that a two-sided protocol cannot measure, and refuse if none is left."""
        if not protocol.two_sided:
            return self
        advice = f"Use {option_name('protocol', 'quick')}."
        if self.own:
            raise PibBenchError(f"The protocol {protocol.name} is for grammar tasks, not tables. {advice}")
        left_out = {task.name: "it is synthetic" for task in self.tasks if task.synthetic}
        left_out |= {task.name: "it has no t_only rows" for task in self.tasks if not task.has_t_only}
        if len(left_out) == len(self.tasks):
            name, reason = next(iter(left_out.items()))
            raise PibBenchError(f"The protocol {protocol.name} cannot measure {name}: {reason}. {advice}")
        for name, reason in left_out.items():
            _log.info("%s", f"The protocol {protocol.name} leaves out {name}: {reason}.")
        return Selection([task for task in self.tasks if task.name not in left_out])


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
