"""Describe what an evaluation runs on."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import torch

from pib_bench.data.own.source import OwnTask
from pib_bench.data.release.manifest import is_released
from pib_bench.data.rows import TaskRows
from pib_bench.data.version import DATASET_VERSION
from pib_bench.executors.interface import Executor
from pib_bench.results.entry import DatasetInfo, Environment, TaskInfo

_LIBRARIES = ("pib-bench", "torch", "transformers", "tokenizers", "nltk", "numpy", "scipy")


def describe_dataset(tasks: Sequence[TaskRows]) -> DatasetInfo:
    infos = {
        rows.task.name: TaskInfo(
            content_hash=rows.content_hash,
            synthetic=rows.task.synthetic,
            built_in=is_released(rows),
            has_t_only="t_only" in rows.partitions,
            own_data=isinstance(rows.task, OwnTask),
        )
        for rows in tasks
    }
    return DatasetInfo.of(DATASET_VERSION, infos)


def unreleased_warnings(tasks: Sequence[TaskRows]) -> Iterator[str]:
    if changed := [rows.task.name for rows in tasks if rows.task.built_in and not is_released(rows)]:
        yield (
            f"Warning: the rows of {', '.join(changed)} are not those of dataset {DATASET_VERSION}, "
            "so this entry cannot be ranked."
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
