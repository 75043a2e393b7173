"""The dataset card of a built folder: the official one, or one for whichever other tasks the folder holds.

The official card reports an audit of the released tasks, so it is true only of those.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.release.manifest import release_of
from pib_bench.tasks.task import GeneratedTask
from pib_bench.tasks.version import DATASET_VERSION

# One task's entry in the list `configs` of the README's front matter.
Config = dict[str, Any]

_COUNTED_SPLITS = ("train", "pool", "validation", "test")
_INTRODUCTION = """
# Tasks built with pib-bench

Binary classification tasks that show whether a model learns the right feature or a shortcut.
This is not the official pib-bench dataset, and building it ran no audit.
`pib-bench audit` checks a task's rows.

Each task is a config. Its target feature t is the label, and its spurious feature s is the shortcut.
A row's `partition` says which of the two hold: `both`, `neither`, `s_only` or `t_only`.

`train` has only `both` and `neither` rows, and a split such as `train_0.05` has that fraction of `s_only`.
They are drawn from `pool`. A split that is named after a partition has that partition's `test` rows.

| Config | Source | t holds when | s holds when | `train` | `pool` | `validation` | `test` |
|---|---|---|---|---|---|---|---|
"""


def is_official_selection(configs: Sequence[Config]) -> bool:
    """Return whether these are the released rows of the default tasks or of every task, and no others."""
    official_selections = [{task.name for task in list_tasks(tasks)} for tasks in (None, EVERY_TASK)]
    names = {config["config_name"] for config in configs}
    return names in official_selections and all(map(has_released_rows, configs))


def has_released_rows(config: Config) -> bool:
    """Return whether a config has exactly the rows that the current dataset version records for its name."""
    released = release_of(DATASET_VERSION).tasks.get(config["config_name"])
    return released is not None and config.get("description") == f"sha256:{released.content_hash}"


def make_selection_card(
    folder: Path, configs: Sequence[Config], new_tasks: Sequence[GeneratedTask], earlier_card: str
) -> tuple[dict[str, Any], str]:
    """Return the front matter and the body of a card that lists the tasks in a folder, with their sizes.

    Args:
        folder: The folder, whose Parquet files are already written.
        configs: All of its tasks.
        new_tasks: The tasks that this build wrote.
        earlier_card: The card that is being replaced. It describes the user's tasks of earlier builds.
    """
    released_names = {config["config_name"] for config in configs if has_released_rows(config)}
    known_tasks = {task.name: task for task in list_tasks(EVERY_TASK) if task.name in released_names}
    known_tasks |= {task.name: task for task in new_tasks}
    lines = []
    for config in configs:
        name = config["config_name"]
        source = f"pib-bench dataset {DATASET_VERSION}" if name in released_names else "custom"
        line_start = f"| `{name}` | {source} |"
        earlier_lines = [line for line in earlier_card.splitlines() if line.startswith(line_start)]
        task = known_tasks.get(name)
        if task is None and earlier_lines:
            lines.append(earlier_lines[0])
            continue
        features = [task.target, task.spurious] if task else ["-", "-"]
        cells = [*map(_as_cell, features), *_split_sizes(folder, config)]
        lines.append(f"{line_start} {' | '.join(cells)} |")

    metadata: dict[str, Any] = {"task_categories": ["text-classification"], "tags": ["pib-bench"]}
    # The licence of a user's own task is the user's to choose.
    if len(released_names) == len(configs):
        metadata["license"] = "mit"
    return metadata, _INTRODUCTION + "\n".join(lines) + "\n"


def _as_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _split_sizes(folder: Path, config: Mapping[str, Any]) -> list[str]:
    """Count the rows in the file of each of `_COUNTED_SPLITS`. A split that has no file gets a dash."""
    sizes = dict.fromkeys(_COUNTED_SPLITS, "-")
    for file in config["data_files"]:
        path = folder / file["path"]
        if file["split"] in sizes and path.is_file():
            sizes[file["split"]] = f"{pq.read_metadata(path.absolute()).num_rows:,}"
    return list(sizes.values())
