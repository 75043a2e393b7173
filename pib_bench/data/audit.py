"""Audit a user's table: check that it is fit for measuring how much a model relies on one shortcut."""

from collections import defaultdict
from dataclasses import dataclass

from pib_bench._util.formatting import pluralize
from pib_bench.data.own_rows import OwnRows, load_own
from pib_bench.data.source import Source, naming
from pib_bench.data.table import Row, Table

_MAX_EXAMPLE_CHARACTERS = 200


@dataclass(frozen=True)
class OwnAudit:
    """The result of auditing your own table for one shortcut. Start with `passed` and `faults`.

    Attributes:
        own: The table's rows, each assigned to a partition and a split.
        leaks: One text from each group of related rows, such as near-duplicates, that spans several splits.
        shortcut: The shortcut's name if several were audited, and otherwise empty.
    """

    own: OwnRows
    leaks: list[str]
    shortcut: str = ""

    @property
    def passed(self) -> bool:
        """Whether the audit found no fault."""
        return not self.faults

    @property
    def faults(self) -> list[str]:
        """A description of each problem that fails the audit.

        The possible problems are a shortcut that is not associated with the label, too few rows in a
        partition, texts that occur with conflicting labels or shortcut marks, and leakage between splits.
        """
        faults = []
        if self.own.unlinked:
            faults.append(self.own.unlinked)
        faults += self.own.shortages()

        conflicts = _conflicting_rows(self.own.table)
        if conflicts:
            problem = f"{pluralize(len(conflicts), 'row')} whose text also has another label or mark"
            faults.append(_with_example(problem, " ".join(conflicts[0].texts)))
        if self.leaks:
            problem = f"{pluralize(len(self.leaks), 'group')} of related rows in more than one split"
            faults.append(_with_example(problem, self.leaks[0]))
        return faults


def audit_table(source: Source, shortcut: str = "") -> OwnAudit:
    """Read a user's table, divide it into partitions and splits, and audit the result.

    Args:
        source: Where the table is, how to read it, and how its shortcut is defined.
        shortcut: The shortcut's name for the result and for error messages, if it is one of several.
    """
    with naming(shortcut):
        table = load_own(source)
    splits_by_group: dict[str, set[str]] = defaultdict(set)
    for row in table.placed:
        splits_by_group[row.group].add(row.fold)
    # A group is named after one of its texts.
    leaks = [group for group, splits in splits_by_group.items() if len(splits) > 1]
    return OwnAudit(table, leaks, shortcut)


def _conflicting_rows(table: Table) -> list[Row]:
    """Return the rows whose text also occurs with another label, or another value of the shortcut's flag."""
    is_flagged = "spurious_column" in table.source.shortcuts[0].keywords
    rows_by_text = defaultdict(list)
    for row in table.rows:
        rows_by_text[row.texts].append(row)
    conflicting = []
    for rows in rows_by_text.values():
        if len({(row.label, is_flagged and row.shortcut) for row in rows}) > 1:
            conflicting += rows
    return conflicting


def _with_example(problem: str, text: str) -> str:
    return f"{problem}, such as {text[:_MAX_EXAMPLE_CHARACTERS]!r}"
