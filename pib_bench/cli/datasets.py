"""The commands that list, sample, audit, build and publish the benchmark's tasks.

Each command imports its `reporting` module only when it runs, so that `--help` loads no slow library.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench.cli.parsing import with_options
from pib_bench.config import TASK_DIR, TASKS, AuditOptions
from pib_bench.reporting.terminal import Printer
from pib_bench.tasks.version import DATASET_VERSION


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def tasks(**options: Any) -> None:
    """List the tasks, each with its target feature t (the label) and spurious feature s (the shortcut)."""
    from pib_bench.reporting.datasets import describe_task_list

    selected_tasks = pib_bench.list_tasks(**options)
    Printer().show(*describe_task_list(selected_tasks, mention_extended_suite=not options["tasks"]))


@with_options(task_dir=TASK_DIR)
def sample(
    task: Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")],
    rows: Annotated[
        int, typer.Option("--rows", "-n", metavar="N", help="The number of rows from each partition.")
    ] = 3,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="Draw random rows with this seed, instead of the first ones."),
    ] = None,
    **options: Any,
) -> None:
    """Show a few rows from each partition of a task."""
    from pib_bench.reporting.datasets import describe_sample

    sampled_rows = pib_bench.sample(task, rows, seed=seed, **options)
    Printer().show(*describe_sample(sampled_rows))


@with_options(AuditOptions, tasks=TASKS)
def audit(**options: Any) -> None:
    """Check tasks or your table for wrong labels, leakage and other faults. Exits with 1 if there is any."""
    from pib_bench.reporting.audit import describe_table_audit, describe_task_audits

    audits = pib_bench.audit(**options)
    printer = Printer()
    if options["data"] is None:
        printer.show(*describe_task_audits(audits))
    else:
        for table_audit in audits:
            printer.show(*describe_table_audit(table_audit))
        printer.wrote(options["export"])
    if not all(result.passed for result in audits):
        raise typer.Exit(1)


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def build(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")], **options: Any
) -> None:
    """Write a Hugging Face dataset that datasets.load_dataset(DIR, task) opens."""
    from pib_bench.reporting.datasets import describe_build

    task_names = pib_bench.build(directory, **options)
    Printer().show(*describe_build(directory, task_names))


@with_options(tasks=TASKS, task_dir=TASK_DIR)
def publish(
    repo_id: Annotated[str, typer.Argument(metavar="REPO_ID", help="The dataset repository, as org/name.")],
    tag: Annotated[
        str, typer.Option(metavar="NAME", help="The tag of the uploaded commit.")
    ] = DATASET_VERSION,
    private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            metavar="",
            help="A new repository is private unless you pass --public. An existing one stays as it is, "
            "unless you pass --private.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Upload the dataset to the Hugging Face Hub, and tag its version."""
    from pib_bench.reporting.datasets import describe_upload

    url = pib_bench.publish(repo_id, tag=tag, private=private, **options)
    Printer().show(*describe_upload(url, tag))
