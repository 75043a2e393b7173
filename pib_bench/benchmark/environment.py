"""Describe what an evaluation runs on."""

import logging
import platform
from collections.abc import Sequence
from importlib.metadata import version

import torch

from pib_bench.executors.interface import Executor
from pib_bench.results.parts import Environment
from pib_bench.tasks.release.manifest import is_released
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.version import DATASET_VERSION

_log = logging.getLogger(__name__)
_LIBRARIES = ("pib-bench", "torch", "transformers", "tokenizers", "nltk", "numpy", "scipy")


def warn_of_unreleased(tasks: Sequence[TaskRows]) -> None:
    if changed := [rows.task.name for rows in tasks if rows.task.built_in and not is_released(rows)]:
        _log.warning(
            "%s",
            f"The rows of {', '.join(changed)} are not those of dataset {DATASET_VERSION}, "
            "so this entry cannot be ranked.",
        )


def describe_environment(executor: Executor, workers: int) -> Environment:
    own = executor.own_device
    return Environment(
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        libraries={library: version(library) for library in _LIBRARIES},
        device=f"cuda ({torch.cuda.get_device_name(own)})" if own.type == "cuda" else executor.device_type,
        workers=workers,
    )
