"""The built folder's README: the dataset card, under front matter that tells `datasets` what to load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pib_bench._util.files import packaged_file, read_text
from pib_bench.errors import PibBenchError
from pib_bench.tasks.release.manifest import is_carried_over, release_of
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.version import DATASET_VERSION

Config = dict[str, Any]


def readme(built: Sequence[Config], earlier: Sequence[Config]) -> str:
    metadata, body = _split(read_text(packaged_file("dataset_card.md")))
    kept = (_with_pool(config) for config in earlier if is_carried_over(str(config.get("version"))))
    configs = {config["config_name"]: config for config in (*kept, *built)}
    metadata["configs"] = [configs[name] for name in sorted(configs)]
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, width=200)}---\n{body}"


def configs_in(path: Path) -> list[Config]:
    """Read the configs of an earlier build. Any other README is refused, since a build would replace it."""
    if not path.exists():
        return []
    metadata, _ = _split(read_text(path))
    if "pib-bench" not in (metadata.get("tags") or []) or not metadata.get("configs"):
        raise PibBenchError(
            f"{path} was not written by `pib-bench build`, which would replace it. Use another folder."
        )
    configs: list[Config] = metadata["configs"]
    return configs


def outdated_tasks(earlier: Sequence[Config]) -> set[str]:
    """Name the released tasks that an earlier version built, with the rows that they still have."""
    released = release_of(DATASET_VERSION).tasks
    return {
        name
        for config in earlier
        if config.get("version") != DATASET_VERSION
        and (name := config["config_name"]) in released
        and config.get("description") == f"sha256:{released[name].content_hash}"
    }


def config_of(rows: TaskRows, splits: Sequence[str]) -> Config:
    name = rows.task.name
    return {
        "config_name": name,
        "version": DATASET_VERSION,
        # `datasets` keys its cache on this text, not on the files: without the hash it serves stale rows.
        "description": f"sha256:{rows.content_hash}",
        "data_files": [{"split": split, "path": f"{name}/{split}.parquet"} for split in splits],
    }


def _with_pool(config: Config) -> Config:
    """Before version 2, the split called `train` was the pool."""
    if any(file["split"] == "pool" for file in config["data_files"]):
        return config
    return config | {
        "data_files": [
            file | {"split": "pool"} if file["split"] == "train" else file for file in config["data_files"]
        ]
    }


def _split(card: str) -> tuple[dict[str, Any], str]:
    front, _, body = card.removeprefix("---\n").partition("\n---\n")
    try:
        metadata = yaml.safe_load(front)
    except yaml.YAMLError:
        return {}, card
    return (metadata, body) if isinstance(metadata, dict) else ({}, card)
