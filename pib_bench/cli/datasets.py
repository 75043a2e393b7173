"""Commands that list, show, build and publish the data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pib_bench
from pib_bench._util.formatting import percent_rounded_down, pluralize
from pib_bench.cli.parsing import with_options
from pib_bench.config import TASK_DIR, TASKS, AuditOptions
from pib_bench.reporting.legacy import plain_console, table
from pib_bench.reporting.terminal import Printer
from pib_bench.tasks.version import DATASET_VERSION


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def tasks(**options: Any) -> None:
    """List the tasks, each with its target feature t and its spurious feature s."""
    found = pib_bench.list_tasks(**options)
    rows = table("task", "t holds when", "s holds when", text_columns=3)
    rows.columns[0].no_wrap = True
    for task in found:
        rows.add_row(task.name, task.target, task.spurious)
    plain_console().print(rows)
    if not options["tasks"]:
        print("\n--tasks extended lists the extended suite.")


@with_options(task_dir=TASK_DIR)
def sample(
    task: Annotated[str, typer.Argument(metavar="TASK")],
    rows: Annotated[int, typer.Option("--rows", "-n", help="Rows from each partition.")] = 3,
    seed: Annotated[int | None, typer.Option(help="Draw other rows.")] = None,
    **options: Any,
) -> None:
    """Show rows from each partition of a task."""
    shown = None
    for row in pib_bench.sample(task, rows, seed=seed, **options):
        if row["partition"] != shown:
            shown = row["partition"]
            print(f"{shown} (label {row['label']})")
        print(f"  {row['text']}")


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def build(directory: Annotated[Path, typer.Argument(metavar="DIR")], **options: Any) -> None:
    """Write a Hugging Face dataset that datasets.load_dataset(DIR, task) opens."""
    built = pib_bench.build(directory, **options)
    print(f"Built {pluralize(len(built), 'task')} in {directory}. To open one:")
    print(f"  datasets.load_dataset({str(directory)!r}, {built[0]!r})")


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def publish(
    repo_id: Annotated[str, typer.Argument(metavar="REPO_ID")],
    tag: Annotated[str, typer.Option(help="The tag of the uploaded commit.")] = DATASET_VERSION,
    private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            help="A new repository is private unless --public. --private also hides one that exists.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Upload the dataset to the Hugging Face Hub, and tag its version."""
    url = pib_bench.publish(repo_id, tag=tag, private=private, **options)
    print(f"Published {url} with the tag {tag}.")


if TYPE_CHECKING:
    from pib_bench.data.audit import OwnAudit
    from pib_bench.tasks.audit.checks import TaskAudit


@with_options(AuditOptions, tasks=TASKS)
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
    from pib_bench.reporting.partitions import describe_partitions

    verdict = (
        "Passed: the shortcut is linked to the label, there are enough rows, "
        "and no text has two labels or is in two folds."
    )
    faults = [f"Fault: {fault}." for fault in found.faults]
    heading = [f"\nShortcut: {found.shortcut}"] if found.shortcut else []
    Printer().show(*heading, *(faults or [verdict]), "", *describe_partitions(found.own))


def _accuracies(found: "TaskAudit") -> dict[str, float]:
    return found.shortcuts | ({"places": found.places.accuracy} if found.places else {})


def _show_tasks(audits: list["TaskAudit"]) -> None:
    console, passed = plain_console(), sum(found.passed for found in audits)
    console.print(f"{passed} of {pluralize(len(audits), 'task')} passed.\n")
    for baselines in dict.fromkeys(tuple(_accuracies(found)) for found in audits):
        headings = ["t, s agree", *baselines, "repeats", "leaks", "bad twins", "even", ""]
        rows = table("task", *(heading.replace(" ", "\n", 1) for heading in headings))
        for found in audits:
            if tuple(_accuracies(found)) == baselines:
                rows.add_row(
                    found.task,
                    percent_rounded_down(found.agreement),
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
