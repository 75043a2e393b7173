"""Commands that list, show, build and publish the data."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench
from pib_bench.cli.options import TaskDir, Tasks
from pib_bench.data.version import DATASET_VERSION
from pib_bench.terminal import count, plain_console, table


def tasks(tasks: Tasks = None, task_dir: TaskDir = None) -> None:
    """List the tasks, each with its target feature t and its spurious feature s."""
    found = pib_bench.list_tasks(tasks, task_dir=task_dir)
    rows = table("task", "t holds when", "s holds when", text_columns=3)
    rows.columns[0].no_wrap = True
    for task in found:
        rows.add_row(task.name, task.target, task.spurious)
    plain_console().print(rows)


def sample(
    task: Annotated[str, typer.Argument(metavar="TASK")],
    rows: Annotated[int, typer.Option("--rows", "-n", help="Rows from each partition.")] = 3,
    seed: Annotated[int | None, typer.Option(help="Draw other rows.")] = None,
    task_dir: TaskDir = None,
) -> None:
    """Show rows from each partition of a task."""
    shown = None
    for row in pib_bench.sample(task, rows, seed=seed, task_dir=task_dir):
        if row["partition"] != shown:
            shown = row["partition"]
            print(f"{shown} (label {row['label']})")
        print(f"  {row['text']}")


def build(
    directory: Annotated[Path, typer.Argument(metavar="DIR")], tasks: Tasks = None, task_dir: TaskDir = None
) -> None:
    """Write a Hugging Face dataset that datasets.load_dataset(DIR, task) opens."""
    built = pib_bench.build(directory, tasks, task_dir=task_dir)
    print(f"Built {count(len(built), 'task')} in {directory}. To open one:")
    print(f"  datasets.load_dataset({str(directory)!r}, {built[0]!r})")


def publish(
    repo_id: Annotated[str, typer.Argument(metavar="REPO_ID")],
    tasks: Tasks = None,
    task_dir: TaskDir = None,
    tag: Annotated[str, typer.Option(help="The tag of the uploaded commit.")] = DATASET_VERSION,
    private: Annotated[bool, typer.Option("--private", help="Make a new repository private.")] = False,
) -> None:
    """Upload the dataset to the Hugging Face Hub, and tag its version."""
    url = pib_bench.publish(repo_id, tasks, task_dir=task_dir, tag=tag, private=private)
    print(f"Published {url} with the tag {tag}.")
