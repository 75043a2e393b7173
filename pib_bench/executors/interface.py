"""The interface that the local executor and the Ray executor both implement.

An executor starts workers. Each worker loads its own copy of the model (the backbone), and then does work
items. A work item is a picklable function of that model, such as one fine-tuning run. A single local worker
is the main process itself, which uses the model that it has already loaded.
"""

import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.devices import require_working
from pib_bench.models.loading import load_backbone

T = TypeVar("T")
# A work item: a function of the loaded model, which can be sent to another process.
Work = Callable[[Backbone], T]


class Workers(typing.Protocol):
    """A pool of started workers, which is called with the work to do."""

    def __call__(self, work_items: Iterable[Work[T] | None], /) -> Iterator[T]:
        """Run the work items, and yield their results in the order in which they finish.

        Items are taken from the iterable as workers become free, or on Ray one item ahead, so an item may
        depend on earlier results. The iterable yields None if nothing can start until another result arrives,
        and it is then asked again after that result. A None while nothing is running ends the call.
        """


class Executor(typing.Protocol):
    """Starts the workers that do training runs, on this machine or elsewhere.

    Attributes:
        main_device: The device on which the main process loads its copy of the model.
        device_type: The type of device that the workers train on: `cpu`, `cuda` or `mps`.
    """

    main_device: torch.device
    device_type: str

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        """Return the number of workers to start if the user gave none.

        Args:
            backbone: The model that each worker will load.
            work: The total number of tokens to train on.
            runs: The number of runs that could be done in parallel.
        """

    def threads_per_worker(self, workers: int) -> int:
        """Return how many PyTorch threads each worker uses when there are this many workers."""

    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> AbstractContextManager[Workers]:
        """Return a context that starts the workers on entry, and stops them on exit.

        Args:
            spec: Tells a worker how to load the model.
            backbone: The main process's copy of the model, which each worker's copy must match.
            workers: The number of workers.
        """


def load_verified_backbone(spec: ModelSpec, weights_hash: str, device: str, threads: int) -> Backbone:
    """Load the model in a worker process, and check that it is the model that the main process loaded.

    Args:
        spec: How to load the model.
        weights_hash: The hash of the main process's model.
        device: The device to load it on, such as `cuda:1`.
        threads: The number of PyTorch threads for this process.

    Raises:
        PibBenchError: The device does not work, or the loaded model has a different hash.
    """
    torch.set_num_threads(threads)
    torch_device = torch.device(device)
    require_working(torch_device)
    if torch_device.type == "cuda" and torch_device.index:
        # Otherwise, calls that name no device would open a CUDA context on GPU 0.
        torch.cuda.set_device(torch_device)
    backbone = load_backbone(spec, torch_device, warn=False)
    if backbone.info.weights_hash != weights_hash:
        if backbone.info.is_estimator:
            raise PibBenchError(
                f"A worker process sees other code or values in {spec.name} than the main one does. "
                f"Use {option_name('workers', 1)}."
            )
        raise PibBenchError(
            "A worker loaded another model than the evaluation began with: "
            "its files have changed, or that worker has another version of Transformers."
        )
    return backbone
