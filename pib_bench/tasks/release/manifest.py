"""Read and extend `manifest.json`, which records the tasks and row hashes of every dataset version.

A leaderboard entry is validated against the record of its own dataset version, not against the current tasks,
so it stays valid when the tasks change. The *ranked* tasks are those that the leaderboard's ranking is based
on: all except the synthetic tasks and the extended suite.

`python -m pib_bench.tasks.release.manifest` adds (pins) the current version. It never changes a pinned one.
"""

import sys
from collections.abc import Sequence
from operator import not_
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from pib_bench._util.files import read_text, write_text
from pib_bench.results.entry import DatasetInfo, TaskInfo
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import Task
from pib_bench.tasks.version import DATASET_VERSION

MANIFEST = Path(__file__).with_name("manifest.json")


class ReleasedTask(BaseModel):
    """The manifest's record of one task in one dataset version.

    Attributes:
        content_hash: The SHA-256 of the task's rows.
        family: The name of the group of related tasks that it belongs to, such as `sva`.
        synthetic: Whether its texts are sequences of symbols instead of sentences.
        has_t_only: Whether it has rows in which the target feature holds without the shortcut.
        extended: Whether it is in the extended suite. The file omits this field where it is false.
    """

    content_hash: str
    family: str | None
    synthetic: bool
    has_t_only: bool
    extended: bool = Field(default=False, exclude_if=not_)

    def info(self) -> TaskInfo:
        """Return the description of this task that a valid leaderboard entry must contain."""
        return TaskInfo(built_in=True, **self.model_dump(exclude={"family"}))


class Release(BaseModel):
    """The manifest's record of one dataset version.

    Attributes:
        families: The title of each family of ranked tasks by its name, in the leaderboard's order.
        tasks: Every task of the version, by its name.
    """

    families: dict[str, str] = {}
    tasks: dict[str, ReleasedTask] = {}

    def family_of(self, task: str) -> str | None:
        """Return the name of a task's family, or None if it has none or is not in this version."""
        if task not in self.tasks:
            return None
        return self.tasks[task].family

    def ranked_tasks(self) -> dict[str, ReleasedTask]:
        """Return the tasks that the leaderboard's ranking is based on, in alphabetical order."""
        return {name: task for name, task in sorted(self.tasks.items()) if _is_ranked(task)}


_MANIFEST_FORMAT = TypeAdapter(dict[str, Release])


def _is_ranked(task: Task | ReleasedTask) -> bool:
    return not task.synthetic and not task.extended


def read_manifest() -> dict[str, Release]:
    """Return the record of every dataset version by its version number, oldest first."""
    return _MANIFEST_FORMAT.validate_json(read_text(MANIFEST))


def release_of(version: str) -> Release:
    """Return the record of a dataset version. An unknown version gets a record without tasks."""
    return read_manifest().get(version, Release())


def versions_ranked_with(version: str) -> list[str]:
    """List the dataset versions that have the same ranked tasks and rows as this one, oldest first.

    The list includes `version` itself. Entries of these versions share one leaderboard table.
    """
    releases = read_manifest()
    if version not in releases:
        return [version]
    ranked_tasks = releases[version].ranked_tasks()
    return [other for other, release in releases.items() if release.ranked_tasks() == ranked_tasks]


def is_contained_in_current_version(version: str) -> bool:
    """Return whether the current dataset has every task of a version, unchanged. False for an unknown one."""
    old_tasks = release_of(version).tasks
    if not old_tasks:
        return False
    current_tasks = release_of(DATASET_VERSION).tasks
    return all(current_tasks.get(name) == task for name, task in old_tasks.items())


def is_released(rows: TaskRows) -> bool:
    """Return whether these are exactly the rows that the current dataset version records for their task."""
    released_task = release_of(DATASET_VERSION).tasks.get(rows.task.name)
    return released_task is not None and released_task.content_hash == rows.content_hash


def make_dataset_info(tasks: Sequence[TaskRows]) -> DatasetInfo:
    """Make the record that a result keeps of its data: the dataset version, and each task's hash and kind.

    A task is recorded as `built_in` only if its rows are exactly the released ones.
    """
    task_infos = {}
    for rows in tasks:
        task_infos[rows.task.name] = TaskInfo(
            content_hash=rows.content_hash,
            synthetic=rows.task.synthetic,
            built_in=is_released(rows),
            has_t_only=rows.task.has_t_only,
            own_data=rows.task.own_data,
            table=rows.task.table,
            extended=rows.task.extended,
        )
    return DatasetInfo.of(DATASET_VERSION, task_infos)


def _make_current_release(earlier_releases: Sequence[Release]) -> Release:
    """Generate the rows of every built-in task, and return their record for the manifest."""
    tasks = list_tasks(EVERY_TASK)
    released_tasks = {}
    for task, rows in zip(tasks, load_rows(tasks), strict=True):
        released_tasks[task.name] = ReleasedTask(
            content_hash=rows.content_hash,
            family=task.family.name if task.family else None,
            synthetic=task.synthetic,
            has_t_only=task.has_t_only,
            extended=task.extended,
        )

    titles = {task.family.name: task.family.title for task in tasks if task.family and _is_ranked(task)}
    # Families keep their order from earlier versions, and new ones come last.
    family_order: list[str] = []
    for release in earlier_releases:
        family_order += release.families
    family_order += titles
    families = {name: titles[name] for name in family_order if name in titles}
    return Release(families=families, tasks=released_tasks)


def main() -> None:
    """Add the current dataset version to the manifest, or exit with an error if it is there already."""
    releases = read_manifest()
    if DATASET_VERSION in releases:
        sys.exit(f"Version {DATASET_VERSION} is pinned already. Raise DATASET_VERSION in tasks/version.py.")
    releases[DATASET_VERSION] = _make_current_release(list(releases.values()))
    write_text(MANIFEST, _MANIFEST_FORMAT.dump_json(releases, indent=2).decode() + "\n")


if __name__ == "__main__":
    main()
