"""The content hash of each built-in task, for each version of the dataset.

`python -m pib_bench.data.release.manifest` pins a new version. It never changes a pinned one.
"""

import json
import sys
from pathlib import Path

from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.tasks import list_tasks
from pib_bench.data.version import DATASET_VERSION
from pib_bench.files import read_text, write_text

MANIFEST = Path(__file__).with_name("manifest.json")


def read_manifest() -> dict[str, dict[str, str]]:
    versions: dict[str, dict[str, str]] = json.loads(read_text(MANIFEST))
    return versions


def is_released(rows: TaskRows) -> bool:
    """Are these exactly the rows that this version of the dataset has for a built-in task?"""
    return read_manifest().get(DATASET_VERSION, {}).get(rows.task.name) == rows.content_hash


def main() -> None:
    versions = read_manifest()
    if DATASET_VERSION in versions:
        sys.exit(f"Version {DATASET_VERSION} is pinned already. Raise DATASET_VERSION in data/version.py.")
    versions[DATASET_VERSION] = {rows.task.name: rows.content_hash for rows in load_rows(list_tasks())}
    write_text(MANIFEST, json.dumps(versions, indent=2) + "\n")


if __name__ == "__main__":
    main()
