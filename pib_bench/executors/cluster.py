"""Do runs on a Ray cluster. Rows and weights travel with the work, so the nodes need no shared disk."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import ray
import torch
from ray._private import ray_constants

from pib_bench._util.processes import WORKER_ENV
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.executors.capacity import RUNS_PER_GPU, fitting, worker_bytes
from pib_bench.executors.interface import T, Work, Workers, load_same
from pib_bench.executors.model_files import ModelFiles, read_model_files
from pib_bench.models.backbone import Backbone, ModelSpec

_log = logging.getLogger(__name__)
_ATTEMPTS = 3
_MINUTES_FOR_A_GPU = 15


class RayExecutor:
    def __init__(self, device: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise PibBenchError(f"With Ray the device is auto, cpu or cuda, not '{device}'.")
        _connect()
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._gpus = int(sum(node.get("GPU", 0) for node in self._nodes))
        self.own_device = torch.device("cpu")
        self.device_type = "cuda" if device == "cuda" or (device == "auto" and self._gpus) else "cpu"
        # How many workers there may come to be. 0 where the user gave their number.
        self._most_workers = 0

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        """Return as many as fit the present nodes, and allow more on any that join."""
        self._most_workers = runs
        on_cpus = sum(
            min(int(node.get("CPU", 0)), max(1, fitting(backbone, node.get("memory", 0))))
            for node in self._nodes
        )
        return max(1, min(self._gpus if self.device_type == "cuda" else on_cpus, runs))

    def threads_each(self, workers: int) -> int:
        return 1

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        worker = ray.remote(_Worker).options(
            num_cpus=1,
            **self._needs(backbone, workers),
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": WORKER_ENV},
        )
        files = ray.put(read_model_files(replace(spec, revision=backbone.info.revision)))
        model = (files, backbone.info.weights_hash, self.device_type, version("pib-bench"))
        pool = _WorkerPool(worker, model, workers, self._most_workers)
        try:
            if self.device_type == "cuda" and not self._gpus:
                pool.wait_for_a_gpu()
            yield pool.run
        finally:
            pool.shut_down()

    def _needs(self, backbone: Backbone, workers: int) -> dict[str, float]:
        """Return what Ray must set aside for a worker, beside a core. It asks for nodes by that."""
        if self.device_type == "cuda":
            sharing = min(RUNS_PER_GPU, -(-workers // self._gpus)) if self._gpus else 1
            return {"num_gpus": (10_000 // sharing) / 10_000}
        if not self._most_workers:
            return {}
        # So that further workers never crowd a node that has cores to spare, but no memory.
        needed = worker_bytes(backbone)
        largest = max((node.get("memory", 0) for node in self._nodes if node.get("CPU")), default=needed)
        return {"memory": int(min(needed, largest))}


def _connect() -> None:
    """Connect to Ray. A program that has connected already keeps its own connection."""
    if ray.is_initialized():
        return
    # Under `uv run`, Ray would upload the working folder, with any private table in it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        ray.init(os.environ.get("RAY_ADDRESS", "auto"), logging_level="error", log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise PibBenchError(
            f"Cannot reach a Ray cluster: {summarize_error(error).split('. ')[0].rstrip('.')}. "
            "Start one with `ray start --head`, or set RAY_ADDRESS."
        ) from error


class _Worker:
    def load(self, files: ModelFiles, weights_hash: str, device: str, release: str) -> None:
        if version("pib-bench") != release:
            raise PibBenchError(f"A node has pib-bench {version('pib-bench')}, and this machine {release}.")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._backbone = load_same(files.unpack(Path(folder)), weights_hash, device, threads=1)

    def run(self, work: Work[T]) -> T:
        return work(self._backbone)


class _WorkerPool:
    """A worker gets work only once it has loaded the model, so one that Ray cannot place holds up none.

    Such workers are what makes an autoscaler add nodes. So whenever all are placed and work still waits,
    their number doubles, up to `most`.
    """

    def __init__(self, worker: Any, model: tuple[Any, ...], count: int, most: int) -> None:
        self._worker, self._model = worker, model
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Work[Any] | None]] = {}
        self._losses: Counter[int | None] = Counter()
        self._count, self._most = count, most
        for _ in range(count):
            self._add_worker()

    def wait_for_a_gpu(self) -> None:
        _log.warning("The Ray cluster has no GPU. Waiting %d minutes for it to add one.", _MINUTES_FOR_A_GPU)
        ray.wait(list(self._busy), timeout=60 * _MINUTES_FOR_A_GPU)
        if not ray.cluster_resources().get("GPU"):
            raise PibBenchError(
                f"The Ray cluster has no GPU, and added none in {_MINUTES_FOR_A_GPU} minutes."
            )

    def run(self, works: Iterable[Work[T] | None]) -> Iterator[T]:
        works = iter(works)
        waiting: Work[T] | None = next(works, None)
        while waiting or any(work for _, work in self._busy.values()):
            if waiting and self._idle:
                actor = self._idle.pop()
                self._busy[actor.run.remote(waiting)] = actor, waiting
                waiting = next(works, None)
                continue
            if waiting and all(work for _, work in self._busy.values()):
                for _ in range(min(len(self._busy), self._most - len(self._busy))):
                    self._add_worker()
            (call,), _ = ray.wait(list(self._busy))
            actor, work = self._busy.pop(call)
            try:
                result = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, PibBenchError):
                    raise error.cause from None
                raise PibBenchError(f"A Ray worker failed: {summarize_error(error.cause)}") from error
            except ray.exceptions.RayError as error:
                self._replace(actor, work, error)
                if work:
                    waiting, works = work, works if waiting is None else chain([waiting], works)
                continue
            self._idle.append(actor)
            if work:
                del self._losses[None], self._losses[id(work)]
                yield result
                waiting = waiting or next(works, None)

    def shut_down(self) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)

    def _add_worker(self) -> None:
        actor = self._worker.remote()
        self._busy[actor.load.remote(*self._model)] = actor, None

    def _replace(self, actor: Any, work: Work[Any] | None, error: Exception) -> None:
        """Give up on a run that keeps killing its worker, and on workers that keep dying as they start."""
        key = id(work) if work else None
        self._losses[key] += 1
        if self._losses[key] >= _ATTEMPTS * (1 if work else self._count):
            raise PibBenchError(
                f"Ray's workers keep dying: {summarize_error(error)} Finished runs are kept. "
                "Check that every node has pib-bench, and memory to spare."
            ) from error
        ray.kill(actor)
        self._add_worker()
