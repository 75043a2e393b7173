"""What an evaluation needs of the place where its runs are done."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import torch

from pib_bench.errors import PibBenchError
from pib_bench.measures.job import Job
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.entry import RunRecord


class Order(NamedTuple):
    job: Job
    learning_rate: float
    key: str


# Takes orders only as it has room for them, and yields their records as they finish.
Workers = Callable[[Iterable[Order]], Iterator[RunRecord]]


class Executor(Protocol):
    # Where this process loads the model.
    own_device: torch.device
    # The kind of device that the workers train on.
    device_type: str

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int: ...

    def threads_each(self, workers: int) -> int: ...

    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> AbstractContextManager[Workers]: ...


def load_same(spec: ModelSpec, weights_hash: str, device: str, threads: int) -> Backbone:
    """In a worker, load the very model that the runs were planned for."""
    torch.set_num_threads(threads)
    backbone = load_backbone(spec, torch.device(device))
    if backbone.info.weights_hash != weights_hash:
        raise PibBenchError(
            "A worker loaded another model than the evaluation began with: "
            "its files have changed, or that worker has another version of Transformers."
        )
    return backbone
