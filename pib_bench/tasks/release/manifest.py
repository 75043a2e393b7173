"""What each version of the dataset holds. Entries are judged by this, never by today's tasks.

`python -m pib_bench.tasks.release.manifest` pins a new version. It never changes a pinned one.
"""

import sys
from collections.abc import Sequence
from operator import not_
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from pib_bench._util.files import read_text, write_text
from pib_bench.results.parts import DatasetInfo, TaskInfo
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.version import DATASET_VERSION

MANIFEST = Path(__file__).with_name("manifest.json")


class ReleasedTask(BaseModel):
    content_hash: str
    family: str | None
    synthetic: bool
    has_t_only: bool
    extended: bool = Field(default=False, exclude_if=not_)

    def info(self) -> TaskInfo:
        """Return what an entry must say of this task."""
        return TaskInfo(built_in=True, **self.model_dump(exclude={"family"}))


class Release(BaseModel):
    """One version. `families` has the title of each family of ranked tasks, in the board's order."""

    families: dict[str, str] = {}
    tasks: dict[str, ReleasedTask] = {}

    def family_of(self, task: str) -> str | None:
        return self.tasks[task].family if task in self.tasks else None

    def ranked_tasks(self) -> dict[str, ReleasedTask]:
        """Return the tasks that the board ranks by, in alphabetical order."""
        return {
            name: task for name, task in sorted(self.tasks.items()) if not (task.synthetic or task.extended)
        }


_VERSIONS = TypeAdapter(dict[str, Release])


def read_manifest() -> dict[str, Release]:
    return _VERSIONS.validate_json(read_text(MANIFEST))


def release_of(version: str) -> Release:
    """Return what a version holds: nothing, if it is unknown."""
    return read_manifest().get(version, Release())


def versions_ranked_with(version: str) -> list[str]:
    """List the versions whose ranked rows are this one's, oldest first. Their entries share a table."""
    releases = read_manifest()
    if version not in releases:
        return [version]
    ranked = releases[version].ranked_tasks()
    return [other for other, release in releases.items() if release.ranked_tasks() == ranked]


def is_carried_over(version: str) -> bool:
    """Does today's dataset have every task of a version, with the same rows?"""
    then, today = release_of(version).tasks, release_of(DATASET_VERSION).tasks
    return bool(then) and all(today.get(name) == task for name, task in then.items())


def is_released(rows: TaskRows) -> bool:
    """Are these exactly the rows that this version of the dataset has for a built-in task?"""
    pinned = release_of(DATASET_VERSION).tasks.get(rows.task.name)
    return pinned is not None and pinned.content_hash == rows.content_hash


def describe_dataset(tasks: Sequence[TaskRows]) -> DatasetInfo:
    """Return what a result records of the rows that it was made on."""
    infos = {
        rows.task.name: TaskInfo(
            content_hash=rows.content_hash,
            synthetic=rows.task.synthetic,
            built_in=is_released(rows),
            has_t_only=rows.task.has_t_only,
            own_data=rows.task.own_data,
            table=rows.task.table,
            extended=rows.task.extended,
        )
        for rows in tasks
    }
    return DatasetInfo.of(DATASET_VERSION, infos)


def main() -> None:
    versions, tasks = read_manifest(), list_tasks(EVERY_TASK)
    if DATASET_VERSION in versions:
        sys.exit(f"Version {DATASET_VERSION} is pinned already. Raise DATASET_VERSION in tasks/version.py.")
    earlier = {name: title for release in versions.values() for name, title in release.families.items()}
    families = dict(task.family for task in tasks if task.family and not (task.synthetic or task.extended))
    versions[DATASET_VERSION] = Release(
        families={name: families[name] for name in earlier | families if name in families},
        tasks={
            task.name: ReleasedTask(
                content_hash=rows.content_hash,
                family=task.family.name if task.family else None,
                synthetic=task.synthetic,
                has_t_only=task.has_t_only,
                extended=task.extended,
            )
            for task, rows in zip(tasks, load_rows(tasks), strict=True)
        },
    )
    write_text(MANIFEST, _VERSIONS.dump_json(versions, indent=2).decode() + "\n")


if __name__ == "__main__":
    main()
