"""The audit of a user's table, and the function that audits either a table or tasks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Unpack

from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import AuditOptions, Patterns
from pib_bench.data.export import records_with_splits
from pib_bench.data.own_rows import OwnRows, load_own
from pib_bench.data.source import Source, each_shortcut, naming, source_of
from pib_bench.errors import PibBenchError, option_name
from pib_bench.tasks.catalogue import list_tasks


@dataclass(frozen=True)
class OwnAudit:
    """What the audit found in a table. `leaks` holds a text of each group that is in two folds.

    `shortcut` names the shortcut, where several were audited.
    """

    own: OwnRows
    leaks: list[str]
    shortcut: str = ""

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def faults(self) -> list[str]:
        conflicts = [" ".join(row.texts) for row in self.own.observations.conflicts]
        listed = {
            f"{pluralize(len(conflicts), 'row')} whose text also has another label or mark": conflicts,
            f"{pluralize(len(self.leaks), 'group')} of rows in more than one fold": self.leaks,
        }
        unlinked = [self.own.unlinked] if self.own.unlinked else []
        return (
            unlinked
            + self.own.shortages()
            + [f"{fault}, such as {texts[0][:200]!r}" for fault, texts in listed.items() if texts]
        )


def audit_own(source: Source, shortcut: str = "") -> OwnAudit:
    with naming(shortcut):
        own = load_own(source)
    homes: dict[str, set[str]] = defaultdict(set)
    for placed in own.placed:
        homes[placed.group].add(placed.fold)
    leaks = [group for group, folds in homes.items() if len(folds) > 1]
    return OwnAudit(own, leaks, shortcut)


@takes_options(AuditOptions)
def audit(
    tasks: Patterns = None,
    **options: Unpack[AuditOptions],
) -> list[Any]:
    """Check the labels, shortcuts, repeats, leaks, twins and balance of some tasks, or a table of yours.

    Args:
        tasks: Names, globs such as `sva-*`, or suites such as `extended`. By default, all but that suite.

    Returns:
        A `TaskAudit` for each task, or an `OwnAudit` for each shortcut. Both have `passed` and `faults`.

    Raises:
        PibBenchError: A task or the data cannot be read. A fault in the rows is a finding, not an error.
    """
    export = options["export"]
    sources = {
        name: source
        for name, one in each_shortcut(options).items()
        if (source := source_of(one, tasks, options["task_dir"]))
    }
    if export is not None and len(sources) != 1:
        raise PibBenchError(f"{option_name('export')} writes the folds of one table, for one shortcut.")
    if not sources:
        # Imported here, since the grammars' parser takes seconds to load and a table does without it.
        from pib_bench.tasks.audit.checks import audit_tasks

        return audit_tasks(list_tasks(tasks, task_dir=options["task_dir"]))
    path = new_row_file(next(iter(sources.values())).outputs(), export, "export")
    audits = [audit_own(source, name) for name, source in sources.items()]
    if path:
        write_rows(path, records_with_splits(audits[0].own))
    return audits
