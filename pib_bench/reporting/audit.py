"""Describe the result of `audit`, for generated tasks or for a user's table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pib_bench._util.formatting import percent_rounded_down, pluralize
from pib_bench.data.audit import OwnAudit
from pib_bench.reporting.document import Block, Line, Table
from pib_bench.reporting.partitions import describe_partitions

if TYPE_CHECKING:
    # At run time, this would load slow libraries that auditing a table does not need.
    from pib_bench.tasks.audit.checks import TaskAudit


def describe_table_audit(audit: OwnAudit) -> list[Block]:
    """Describe the audit of a user's table: its faults or that it passed, and the size of each partition."""
    blocks: list[Block] = []
    if audit.shortcut:
        blocks += ["", f"Shortcut: {audit.shortcut}"]
    if audit.passed:
        blocks.append(
            "Passed: the shortcut is linked to the label, there are enough rows, "
            "and no text has two labels or is in two splits."
        )
    else:
        blocks += [f"Fault: {fault}." for fault in audit.faults]
    return [*blocks, "", *describe_partitions(audit.own)]


def describe_task_audits(audits: Sequence["TaskAudit"]) -> list[Block]:
    """Describe the audits of tasks: how many passed, a table of the checks, and each fault and warning."""
    passed_count = sum(audit.passed for audit in audits)
    blocks: list[Block] = [f"{passed_count} of {pluralize(len(audits), 'task')} passed.", ""]

    # Grammar tasks and synthetic tasks have different baseline classifiers, so each kind gets its own table.
    audits_by_baselines: dict[tuple[str, ...], list[TaskAudit]] = defaultdict(list)
    for audit in audits:
        audits_by_baselines[tuple(_baseline_accuracies(audit))].append(audit)
    for baseline_names, similar_audits in audits_by_baselines.items():
        blocks += [_table_of_checks(baseline_names, similar_audits), ""]

    for audit in audits:
        messages = [*audit.faults, *audit.warnings]
        if audit.capacity:
            messages.append("\n".join(audit.capacity.describe()))
        blocks += [Line(f"{audit.task}: {message}") for message in messages]
    return blocks


def _baseline_accuracies(audit: "TaskAudit") -> dict[str, float]:
    """Return the accuracy of each simple classifier that was tried on a task, by its column heading."""
    accuracies = dict(audit.shortcuts)
    if audit.places:
        accuracies["word positions"] = audit.places.accuracy
    return accuracies


def _table_of_checks(baseline_names: Sequence[str], audits: Sequence["TaskAudit"]) -> Table:
    """Make a table with a row for each task, and a column for each check and each baseline classifier."""
    headings = ["task", "labels correct", *baseline_names, "repeats", "leaks", "bad pairs", "even sizes", ""]
    rows = []
    for audit in audits:
        rows.append(
            [
                audit.task,
                percent_rounded_down(audit.agreement),
                *(f"{accuracy:.1%}" for accuracy in _baseline_accuracies(audit).values()),
                f"{len(audit.repeats):,}",
                f"{len(audit.leaks):,}",
                f"{len(audit.bad_twins):,}",
                "yes" if audit.balanced else "no",
                "ok" if audit.passed else "FAIL",
            ]
        )
    # Headings of several words take two lines, which keeps the table narrow.
    return Table.from_cells([heading.replace(" ", "\n", 1) for heading in headings], rows)
