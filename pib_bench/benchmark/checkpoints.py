"""Find the checkpoints that a Trainer's folder, or a pattern, stands for."""

import glob
import os
import re

from pib_bench._util.files import user_path
from pib_bench.errors import PibBenchError

_MODEL_FILES = ("config.json", "adapter_config.json")


def checkpoints_of(name: str) -> list[str]:
    """List them in the order of their steps. A Hub id, or a folder with a model, stands for itself."""
    path = user_path(name)
    # Not Path.is_dir, which raises at a name that is too long for a path.
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if "*" in name and not is_folder:
        found = [match for match in glob.glob(str(path)) if user_path(match).is_dir()]  # noqa: PTH207
        if not found:
            raise PibBenchError(f"No folder matches {name}.")
    elif not is_folder or any((path / file).is_file() for file in _MODEL_FILES):
        return [name]
    else:
        found = [str(inner) for inner in path.glob("checkpoint-[0-9]*") if inner.is_dir()]
    return sorted(found, key=_numbers_in_order) or [name]


def _numbers_in_order(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
