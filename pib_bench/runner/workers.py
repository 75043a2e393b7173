"""Hand jobs to this process or to one process a core."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import psutil
import torch

from pib_bench.errors import PibBenchError
from pib_bench.measures.codes import online_code
from pib_bench.measures.job import Job
from pib_bench.measures.run import examples, prepare, run_job
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.processes import process_pool, usable_cores
from pib_bench.results.entry import RunRecord
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Learner, Setup
from pib_bench.training.loop import batches

T = TypeVar("T")
_BYTES_PER_PROCESS = 1.5e9
# Below this many weight-tokens, starting processes takes longer than the work.
_WORK_PER_WORKER = 2e11
_TIMED_STEPS = 4


def default_workers(backbone: Backbone, work: float, runs: int) -> int:
    """One a core as far as memory allows, since two processes train faster than two threads."""
    if backbone.device.type != "cpu":
        return 1
    weights = backbone.info.parameters
    fitting = psutil.virtual_memory().available // (backbone.training_bytes + _BYTES_PER_PROCESS)
    return max(1, min(usable_cores(), int(fitting), runs, int(work * weights / _WORK_PER_WORKER)))


@dataclass(frozen=True)
class _Remote:
    """Loads the backbone in a worker, once."""

    spec: ModelSpec
    weights_hash: str
    device: str
    threads: int

    def __call__(self) -> Backbone:
        return _load_once(self)


@cache
def _load_once(remote: _Remote) -> Backbone:
    torch.set_num_threads(remote.threads)
    backbone = load_backbone(remote.spec, torch.device(remote.device))
    if backbone.info.weights_hash != remote.weights_hash:
        raise PibBenchError(f"The files of {remote.spec.name} changed while the evaluation was starting.")
    return backbone


def _run(backbone: Callable[[], Backbone], job: Job, learning_rate: float, key: str) -> RunRecord:
    return run_job(backbone(), job, learning_rate, key)


class Workers:
    def __init__(self, pool: Executor, backbone: Callable[[], Backbone], count: int) -> None:
        self._pool, self._backbone = pool, backbone
        # One job waits behind each worker. In this process a job runs as it is submitted.
        self._window = 2 * count if count > 1 else 1

    def run(self, jobs: Iterable[tuple[T, Job, float, str]]) -> Iterator[tuple[T, RunRecord]]:
        """Each job comes with a tag, a learning rate and a key. Yields tags and records as they finish."""
        running: dict[Future[RunRecord], T] = {}

        def collect() -> Iterator[tuple[T, RunRecord]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        for tag, job, learning_rate, key in jobs:
            running[self._pool.submit(_run, self._backbone, job, learning_rate, key)] = tag
            if len(running) >= self._window:
                yield from collect()
        while running:
            yield from collect()


@contextmanager
def start_workers(spec: ModelSpec, backbone: Backbone, count: int) -> Iterator[Workers]:
    pinned = replace(spec, revision=backbone.info.revision)
    remote = _Remote(pinned, backbone.info.weights_hash, str(backbone.device), _threads_each(count))
    with process_pool(count) as pool:
        yield Workers(pool, remote if count > 1 else lambda: backbone, count)


def seconds_per_token(backbone: Backbone, job: Job, workers: int) -> float:
    """Time a few training steps as one of the workers would take them. Nothing of them is kept."""

    def timed_steps(setup: Setup) -> float:
        learner = Learner(setup, _TIMED_STEPS + 1)
        if not learner.step(first).isfinite():
            raise DivergedError
        started = time.perf_counter()
        online_code(partial(learner.step, dropout=job.recipe.dropout), timed)
        return time.perf_counter() - started

    setup, tokens = prepare(backbone, replace(job, reference=job.reference[:16]), learning_rate=0)
    first, *rest = batches(examples(job.train, tokens), job.recipe.batch_size)[: _TIMED_STEPS + 1]
    timed = rest or [first]
    threads = torch.get_num_threads()
    torch.set_num_threads(_threads_each(workers) if workers > 1 else threads)
    try:
        return within_memory(timed_steps, setup) / sum(len(row.tokens) for batch in timed for row in batch)
    except DivergedError as error:
        raise PibBenchError(
            f"{backbone.info.name} gives values that are not finite before any training."
        ) from error
    finally:
        torch.set_num_threads(threads)


def _threads_each(workers: int) -> int:
    return max(1, usable_cores() // workers)
