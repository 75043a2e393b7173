"""What an evaluation needs of the place where its runs are done."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import torch

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.devices import require_working
from pib_bench.models.loading import load_backbone

T = TypeVar("T")
# Something to do with a loaded model, which can be sent to another process.
Work = Callable[[Backbone], T]


class Workers(Protocol):
    def __call__(self, works: Iterable[Work[T] | None], /) -> Iterator[T]:
        """Take work only as there is room for it, and yield the results as they finish.

        None says that nothing can start before another result is in, after which `works` is asked again.
        With nothing running, it is the end.
        """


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
    place = torch.device(device)
    require_working(place)
    if place.type == "cuda" and place.index:
        # Or calls that name no device would open a context on GPU 0.
        torch.cuda.set_device(place)
    backbone = load_backbone(spec, place, warn=False)
    if backbone.info.weights_hash != weights_hash:
        raise PibBenchError(
            "A worker loaded another model than the evaluation began with: "
            "its files have changed, or that worker has another version of Transformers."
        )
    return backbone
