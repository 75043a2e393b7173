"""Commands that list, show, build and publish the data."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench._util.terminal import count, plain_console, table
from pib_bench.cli.options import with_options
from pib_bench.options import (
    TASKS,
    TaskFolderOption,
)
from pib_bench.tasks.version import DATASET_VERSION


@with_options(TaskFolderOption, tasks=TASKS)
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


@with_options(TaskFolderOption)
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


@with_options(TaskFolderOption, tasks=TASKS)
def build(directory: Annotated[Path, typer.Argument(metavar="DIR")], **options: Any) -> None:
    """Write a Hugging Face dataset that datasets.load_dataset(DIR, task) opens."""
    built = pib_bench.build(directory, **options)
    print(f"Built {count(len(built), 'task')} in {directory}. To open one:")
    print(f"  datasets.load_dataset({str(directory)!r}, {built[0]!r})")


@with_options(TaskFolderOption, tasks=TASKS)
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
