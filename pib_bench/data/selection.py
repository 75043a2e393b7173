"""The data that a command runs on: either some benchmark tasks, or the user's own table."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Self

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
class TaskSelection:
    """Benchmark tasks, whose rows are generated. They run under a protocol as it is."""

    tasks: list[GeneratedTask]

    @property
    def table(self) -> None:
        """None, so that `if selection.table` tells the two kinds of selection apart."""

    @cached_property
    def rows(self) -> list[TaskRows]:
        """Each task's rows. They are loaded on first use, because generating them can take a minute."""
        return load_rows(self.tasks)

    def for_protocol(self, protocol: Protocol) -> "TaskSelection":
        """Leave out the tasks that a two-sided protocol cannot measure, and refuse if none is left."""
        if not protocol.two_sided:
            return self
        reasons = {task.name: "it is synthetic" for task in self.tasks if task.synthetic}
        reasons |= {task.name: "it has no t_only rows" for task in self.tasks if not task.has_t_only}
        if len(reasons) == len(self.tasks):
            name, reason = next(iter(reasons.items()))
            raise PibBenchError(
                f"The protocol {protocol.name} cannot measure {name}: {reason}. "
                f"Use {option_name('protocol', 'quick')}."
            )
        for name, reason in reasons.items():
            _log.info("The protocol %s leaves out %s: %s.", protocol.name, name, reason)
        return TaskSelection([task for task in self.tasks if task.name not in reasons])


@dataclass(frozen=True)
class TableSelection:
    """A user's table with one shortcut. `runs.table_protocol` fits a protocol to the rows that it has."""

    table: OwnRows

    @property
    def rows(self) -> list[TaskRows]:
        """The table's rows, in the form in which runs draw from them."""
        return [self.table.rows]

    def for_protocol(self, protocol: Protocol) -> Self:
        """Return the table, or refuse a two-sided protocol, which only generated tasks can run under."""
        if protocol.two_sided:
            raise PibBenchError(
                f"The protocol {protocol.name} is for grammar tasks, not tables. "
                f"Use {option_name('protocol', 'quick')}."
            )
        return self


Selection = TaskSelection | TableSelection


def select_data(
    options: TableOptions, tasks: Patterns, task_dir: StrPath | None, default: Patterns = None
) -> Selection:
    """Read the user's table if the options name one, and otherwise find the tasks.

    Args:
        options: A command's options, of which `data` names a table.
        tasks: The task names, globs or suites that the user gave.
        task_dir: A folder with the user's own tasks.
        default: The tasks to take if the user gave none. If this is empty too, all grammar tasks outside the
            extended suite are taken.
    """
    source = source_of(options, tasks, task_dir)
    if source:
        table = load_own(source)
        table.require_enough()
        return TableSelection(table)
    patterns = tasks or default
    matching = list_tasks(patterns, task_dir=task_dir)
    if not patterns:
        matching = [task for task in matching if not task.synthetic]
    return TaskSelection(matching)
