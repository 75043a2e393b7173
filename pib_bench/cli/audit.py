"""The command that audits tasks."""

from typing import TYPE_CHECKING, Any

import typer

import pib_bench
from pib_bench._util.keywords import Option
from pib_bench._util.terminal import Printer, count, percent_down, plain_console, table
from pib_bench.cli.options import with_options
from pib_bench.options import (
    TASKS,
    AuditOptions,
)

if TYPE_CHECKING:
    from pib_bench.tables.audit import OwnAudit
    from pib_bench.tasks.audit.checks import TaskAudit


@with_options(
    AuditOptions, tasks=TASKS, export=Option("Write your rows with their folds, as .csv or .jsonl.", "FILE")
)
def audit(**options: Any) -> None:
    """Check the rows for wrong labels, unintended cues, repeats, leaks and balance. Exits 1 on a fault."""
    audits = pib_bench.audit(**options)
    if options["data"] is None:
        _show_tasks(audits)
    else:
        for found in audits:
            _show_own(found)
        Printer().wrote(options["export"])
    if not all(found.passed for found in audits):
        raise typer.Exit(1)


def _show_own(found: "OwnAudit") -> None:
    # Imported here, so that --help answers at once.
    from pib_bench.reporting.own_data import partition_report

    verdict = (
        "Passed: the shortcut is linked to the label, there are enough rows, "
        "and no text has two labels or is in two folds."
    )
    faults = [f"Fault: {fault}." for fault in found.faults]
    heading = [f"\nShortcut: {found.shortcut}"] if found.shortcut else []
    plain_console().print(*heading, *(faults or [verdict]), "", partition_report(found.own), sep="\n")


def _accuracies(found: "TaskAudit") -> dict[str, float]:
    return found.shortcuts | ({"places": found.places.accuracy} if found.places else {})


def _show_tasks(audits: list["TaskAudit"]) -> None:
    console, passed = plain_console(), sum(found.passed for found in audits)
    console.print(f"{passed} of {count(len(audits), 'task')} passed.\n")
    for baselines in dict.fromkeys(tuple(_accuracies(found)) for found in audits):
        headings = ["t, s agree", *baselines, "repeats", "leaks", "bad twins", "even", ""]
        rows = table("task", *(heading.replace(" ", "\n", 1) for heading in headings))
        for found in audits:
            if tuple(_accuracies(found)) == baselines:
                rows.add_row(
                    found.task,
                    percent_down(found.agreement),
                    *(f"{accuracy:.1%}" for accuracy in _accuracies(found).values()),
                    *(f"{len(texts):,}" for texts in (found.repeats, found.leaks, found.bad_twins)),
                    "yes" if found.balanced else "no",
                    "ok" if found.passed else "FAIL",
                )
        console.print(rows, "")
    for found in audits:
        for finding in (*found.faults, *found.warnings):
            console.print(f"{found.task}: {finding}", soft_wrap=True)
        if found.capacity:
            console.print(f"{found.task}: " + "\n".join(found.capacity.describe()), soft_wrap=True)
