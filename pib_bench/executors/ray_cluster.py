"""Do training runs on a Ray cluster.

The model's files and the training rows are sent through Ray, so the nodes need no shared disk.
"""

import logging
import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import ray
import torch
from ray._private import ray_constants

from pib_bench._util.processes import WORKER_ENV
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.executors.capacity import RUNS_PER_GPU, worker_bytes, workers_that_fit
from pib_bench.executors.interface import T, Work, Workers, load_verified_backbone
from pib_bench.executors.model_files import ModelFiles, read_model_files
from pib_bench.models.backbone import Backbone, ModelSpec

_log = logging.getLogger(__name__)
_MAX_ATTEMPTS = 3
_GPU_WAIT_MINUTES = 15
# Ray counts resources in steps of 1/10,000.
_RESOURCE_STEPS = 10_000
# Ray counts Intel's GPUs and Apple's chips as `GPU` too, and names their type in a resource of the node.
# AMD's are not listed, since PyTorch runs them as `cuda`.
_NON_CUDA_RESOURCE = re.compile(r"accelerator_type:(Intel-GPU-.*|Apple-.*|M\d(-\w+)?)")


class RayExecutor:
    """The `Executor` for a running Ray cluster, which it finds through `RAY_ADDRESS` or on this machine.

    Args:
        device: `cpu`, `cuda`, or `auto` to use CUDA GPUs if the cluster has any.

    Attributes:
        main_device: The device on which the main process loads the model, which is always the CPU.
        device_type: The type of device that the workers train on.
    """

    def __init__(self, device: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise PibBenchError(f"With Ray the device is auto, cpu or cuda, not '{device}'.")
        _connect()
        self._node_resources = _node_resources()
        self._non_cuda_gpus = _count_non_cuda_gpus(self._node_resources)
        all_gpus = int(sum(node.get("GPU", 0) for node in self._node_resources))
        self._gpu_count = all_gpus - self._non_cuda_gpus.total()
        self.main_device = torch.device("cpu")
        self.device_type = device
        if device == "auto":
            self.device_type = "cuda" if self._gpu_count else "cpu"
        # The size to which the pool may grow. It stays 0, for no growth, if the user set the worker count.
        self._max_workers = 0

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        """Return one worker per GPU, or on CPUs as many as the current nodes' cores and memory allow.

        The result is at least 1, and otherwise at most `runs`. Calling this also lets the pool grow later, up
        to one worker per run, as more nodes join.
        """
        self._max_workers = runs
        if self.device_type == "cuda":
            capacity = self._gpu_count
        else:
            capacity = 0
            for node in self._node_resources:
                memory_limit = max(1, workers_that_fit(backbone, node.get("memory", 0)))
                capacity += min(int(node.get("CPU", 0)), memory_limit)
        return max(1, min(capacity, runs))

    def threads_per_worker(self, workers: int) -> int:
        """Return 1, because each Ray worker reserves one core."""
        return 1

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        """Start one Ray actor for each worker, and kill the actors when the context ends."""
        actor_class = ray.remote(_Worker).options(
            num_cpus=1,
            **self._worker_resources(backbone, workers),
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": WORKER_ENV},
        )
        files = ray.put(read_model_files(replace(spec, revision=backbone.info.revision)))
        load_arguments = (files, backbone.info.weights_hash, self.device_type, version("pib-bench"))
        pool = _WorkerPool(actor_class, load_arguments, workers, self._max_workers)
        try:
            if self.device_type == "cuda" and not self._gpu_count:
                pool.wait_for_gpu()
            yield pool.run
        finally:
            pool.shut_down()

    def _worker_resources(self, backbone: Backbone, workers: int) -> dict[str, Any]:
        """Return the GPU fraction or the memory that Ray must reserve for each worker, besides its core.

        An autoscaler chooses which nodes to add from these requests. On CPUs, no memory is reserved if the
        user set the number of workers.
        """
        if self.device_type == "cuda":
            workers_per_gpu = 1
            if self._gpu_count:
                workers_per_gpu = min(RUNS_PER_GPU, math.ceil(workers / self._gpu_count))
            request: dict[str, Any] = {"num_gpus": (_RESOURCE_STEPS // workers_per_gpu) / _RESOURCE_STEPS}
            if self._non_cuda_gpus:
                excluded = ",".join(sorted(self._non_cuda_gpus))
                request["label_selector"] = {"ray.io/accelerator-type": f"!in({excluded})"}
            return request
        if not self._max_workers:
            return {}
        # Reserving memory keeps a growing pool off a node that has spare cores but no spare memory.
        needed_bytes = worker_bytes(backbone)
        node_bytes = [node.get("memory", 0) for node in self._node_resources if node.get("CPU")]
        return {"memory": int(min(needed_bytes, max(node_bytes, default=needed_bytes)))}


def _node_resources() -> list[dict[str, float]]:
    """Return the resources of each node that is alive."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _count_non_cuda_gpus(nodes: Iterable[dict[str, float]]) -> Counter[str]:
    """Count the nodes' GPUs that cannot run CUDA, by Ray's name for their type."""
    counts: Counter[str] = Counter()
    for resources in nodes:
        for name in resources:
            match = _NON_CUDA_RESOURCE.fullmatch(name)
            if match:
                counts[match[1]] += int(resources.get("GPU", 0))
    return counts


def _connect() -> None:
    """Connect to Ray, unless the user's program has already done so."""
    if ray.is_initialized():
        return
    # Under `uv run`, Ray would upload the working directory, including any private data in it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        ray.init(os.environ.get("RAY_ADDRESS", "auto"), logging_level="error", log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        first_sentence = summarize_error(error).split(". ")[0].rstrip(".")
        raise PibBenchError(
            f"Cannot reach a Ray cluster: {first_sentence}. "
            "Start one with `ray start --head`, or set RAY_ADDRESS."
        ) from error


class _Worker:
    """A Ray actor that loads the model once, and then runs work items with it."""

    def load(self, files: ModelFiles, weights_hash: str, device: str, main_version: str) -> None:
        """Load the model, after checking that this node has the main process's version of pib-bench."""
        node_version = version("pib-bench")
        if node_version != main_version:
            raise PibBenchError(f"A node has pib-bench {node_version}, and this machine {main_version}.")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            spec = files.unpack(Path(folder))
            self._backbone = load_verified_backbone(spec, weights_hash, device, threads=1)

    def run(self, work: Work[T]) -> T:
        """Run one work item with the loaded model, and return its result."""
        return work(self._backbone)


class _Assignment(NamedTuple):
    """An actor and the work item that it is running. `work` is None until it has loaded the model."""

    actor: Any
    work: Work[Any] | None


class _WorkerPool:
    """A pool of Ray actors that grows with the cluster, and replaces actors that die.

    An actor gets work only after it has loaded the model, so an actor that Ray cannot schedule yet delays
    nothing. Such pending actors are also what makes an autoscaler add nodes. So whenever every actor is
    running a work item and more work is waiting, the pool doubles in size, up to `max_size`.

    Args:
        actor_class: The remote `_Worker` class, with its resource requests.
        load_arguments: The arguments of `_Worker.load`.
        initial_size: The number of actors to start with.
        max_size: The size to which the pool may grow, or 0 for no growth.
    """

    def __init__(
        self, actor_class: Any, load_arguments: tuple[Any, ...], initial_size: int, max_size: int
    ) -> None:
        self._actor_class = actor_class
        self._load_arguments = load_arguments
        self._initial_size = initial_size
        self._max_size = max_size
        self._idle: list[Any] = []
        # The unfinished remote calls, by their Ray object references.
        self._busy: dict[Any, _Assignment] = {}
        # How many actors have died on each work item, by its `id`. The key None counts deaths while loading.
        self._deaths: Counter[int | None] = Counter()
        for _ in range(initial_size):
            self._add_worker()

    def wait_for_gpu(self) -> None:
        """Wait for an autoscaler to add a GPU node, and raise `PibBenchError` if none joins in time."""
        _log.warning("The Ray cluster has no CUDA GPU. Waiting %d minutes for one.", _GPU_WAIT_MINUTES)
        ray.wait(list(self._busy), timeout=60 * _GPU_WAIT_MINUTES)
        if ray.cluster_resources().get("GPU", 0) <= _count_non_cuda_gpus(_node_resources()).total():
            raise PibBenchError(
                f"For CUDA, the Ray cluster has no GPU, and added none in {_GPU_WAIT_MINUTES} minutes."
            )

    def run(self, work_items: Iterable[Work[T] | None]) -> Iterator[T]:
        """Run the work items and yield their results as they finish.

        An item whose actor dies is retried, up to `_MAX_ATTEMPTS` attempts in all.
        """
        work_items = iter(work_items)
        next_work: Work[T] | None = next(work_items, None)
        while next_work or self._running_count():
            if next_work and self._idle:
                actor = self._idle.pop()
                self._busy[actor.run.remote(next_work)] = _Assignment(actor, next_work)
                next_work = next(work_items, None)
                continue
            if next_work and self._running_count() == len(self._busy):
                self._grow()

            (call,), _ = ray.wait(list(self._busy))
            actor, work = self._busy.pop(call)
            try:
                result = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                # The call itself raised an exception, so a retry would not help.
                if isinstance(error.cause, PibBenchError):
                    raise error.cause from None
                raise PibBenchError(f"A Ray worker failed: {summarize_error(error.cause)}") from error
            except ray.exceptions.RayError as error:
                self._replace_dead_worker(actor, work, error)
                if work:
                    # Retry the lost item before the one that was next.
                    if next_work is not None:
                        work_items = chain([next_work], work_items)
                    next_work = work
                continue

            self._idle.append(actor)
            if work:
                del self._deaths[None]
                del self._deaths[id(work)]
                yield result
                if not next_work:
                    next_work = next(work_items, None)

    def shut_down(self) -> None:
        """Kill every actor of the pool."""
        for actor in self._idle:
            ray.kill(actor)
        for assignment in self._busy.values():
            ray.kill(assignment.actor)

    def _running_count(self) -> int:
        """Count the actors that are running a work item, and not those that are still loading the model."""
        return sum(1 for assignment in self._busy.values() if assignment.work)

    def _grow(self) -> None:
        """Double the number of actors, up to the maximum size."""
        size = len(self._busy)
        for _ in range(min(size, self._max_size - size)):
            self._add_worker()

    def _add_worker(self) -> None:
        actor = self._actor_class.remote()
        self._busy[actor.load.remote(*self._load_arguments)] = _Assignment(actor, None)

    def _replace_dead_worker(self, actor: Any, work: Work[Any] | None, error: Exception) -> None:
        """Start a new actor in place of one that died.

        Raises:
            PibBenchError: The same work item keeps killing its actor, or actors keep dying as they start.
        """
        if work:
            key = id(work)
            max_deaths = _MAX_ATTEMPTS
        else:
            key = None
            max_deaths = _MAX_ATTEMPTS * self._initial_size
        self._deaths[key] += 1
        if self._deaths[key] >= max_deaths:
            raise PibBenchError(
                f"Ray's workers keep dying: {summarize_error(error)} Finished runs are kept. "
                "Check that every node has pib-bench, and memory to spare."
            ) from error
        ray.kill(actor)
        self._add_worker()
