"""The command that audits tasks."""

import math

import typer

import pib_bench
from pib_bench.cli.options import TaskDir, Tasks
from pib_bench.terminal import count, plain_console, table


def audit(tasks: Tasks = None, task_dir: TaskDir = None) -> None:
    """Check the labels, shortcuts, repeats, leaks, twins and balance of the rows. Exits 1 on a fault."""
    audits = pib_bench.audit(tasks, task_dir=task_dir)
    console = plain_console()
    for baselines in dict.fromkeys(tuple(found.shortcuts) for found in audits):
        headings = ["t, s agree", *baselines, "repeats", "leaks", "bad twins", "even", ""]
        rows = table("task", *(heading.replace(" ", "\n", 1) for heading in headings))
        for found in audits:
            if tuple(found.shortcuts) == baselines:
                rows.add_row(
                    found.task,
                    # Rounded down, so that one wrong row never shows as 100%.
                    f"{math.floor(found.agreement * 1000) / 10:g}%",
                    *(f"{accuracy:.1%}" for accuracy in found.shortcuts.values()),
                    *(f"{len(texts):,}" for texts in (found.repeats, found.leaks, found.bad_twins)),
                    "yes" if found.balanced else "no",
                    "ok" if found.passed else "FAIL",
                )
        console.print(rows, "")
    for found in audits:
        for fault in found.faults:
            console.print(f"{found.task}: {fault}", soft_wrap=True)
    passed = sum(found.passed for found in audits)
    console.print(f"{passed} of {count(len(audits), 'task')} passed.")
    if passed < len(audits):
        raise typer.Exit(1)
