"""Do runs on a Ray cluster. Rows and weights travel with the work, so the nodes need no shared disk."""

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

from pib_bench._util.processes import WORKER_ENV
from pib_bench.errors import PibBenchError, summarize
from pib_bench.executors.capacity import fitting
from pib_bench.executors.interface import T, Work, Workers, load_same
from pib_bench.executors.model_files import ModelFiles, read_model_files
from pib_bench.models.backbone import Backbone, ModelSpec

_ATTEMPTS = 3


class RayExecutor:
    def __init__(self, device: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise PibBenchError(f"With Ray the device is auto, cpu or cuda, not '{device}'.")
        _connect()
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._gpus = int(sum(node.get("GPU", 0) for node in self._nodes))
        if device == "cuda" and not self._gpus:
            raise PibBenchError("The Ray cluster has no GPU.")
        self.own_device = torch.device("cpu")
        self.device_type = "cuda" if self._gpus and device != "cpu" else "cpu"

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        on_cpus = sum(
            min(int(node.get("CPU", 0)), max(1, fitting(backbone, node.get("memory", 0))))
            for node in self._nodes
        )
        return max(1, min(self._gpus if self.device_type == "cuda" else on_cpus, runs))

    def threads_each(self, workers: int) -> int:
        return 1

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        sharing = -(-workers // self._gpus) if self.device_type == "cuda" else None
        worker = ray.remote(_Worker).options(
            num_cpus=1,
            num_gpus=sharing and (10_000 // sharing) / 10_000,
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": WORKER_ENV},
        )
        files = ray.put(read_model_files(replace(spec, revision=backbone.info.revision)))
        pool = _WorkerPool(
            worker, (files, backbone.info.weights_hash, self.device_type, version("pib-bench")), workers
        )
        try:
            yield pool.run
        finally:
            pool.shut_down()


def _connect() -> None:
    """Connect to Ray. A program that has connected already keeps its own connection."""
    if ray.is_initialized():
        return
    try:
        ray.init(os.environ.get("RAY_ADDRESS", "auto"), logging_level="error", log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise PibBenchError(
            f"Cannot reach a Ray cluster: {summarize(error).split('. ')[0].rstrip('.')}. "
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
    """A worker gets work only once it has loaded the model, so one that Ray cannot place holds up none."""

    def __init__(self, worker: Any, model: tuple[Any, ...], count: int) -> None:
        self._worker, self._model = worker, model
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Work[Any] | None]] = {}
        self._losses: Counter[int | None] = Counter()
        self._count = count
        for _ in range(count):
            self._add_worker()

    def run(self, works: Iterable[Work[T]]) -> Iterator[T]:
        works = iter(works)
        waiting: Work[T] | None = next(works, None)
        while waiting or any(work for _, work in self._busy.values()):
            if waiting and self._idle:
                actor = self._idle.pop()
                self._busy[actor.run.remote(waiting)] = actor, waiting
                waiting = next(works, None)
                continue
            (call,), _ = ray.wait(list(self._busy))
            actor, work = self._busy.pop(call)
            try:
                result = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, PibBenchError):
                    raise error.cause from None
                raise PibBenchError(f"A Ray worker failed: {summarize(error.cause)}") from error
            except ray.exceptions.RayError as error:
                self._replace(actor, work, error)
                if work:
                    waiting, works = work, works if waiting is None else chain([waiting], works)
                continue
            self._idle.append(actor)
            if work:
                del self._losses[None], self._losses[id(work)]
                yield result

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
                f"Ray's workers keep dying: {summarize(error)} Finished runs are kept. "
                "Check that every node has pib-bench, and memory to spare."
            ) from error
        ray.kill(actor)
        self._add_worker()
