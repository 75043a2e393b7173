"""Do runs in this process, or in a process a core, spread over this machine's GPUs."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import torch

from pib_bench._util.host_memory import host_memory
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.executors.capacity import fitting, runs_per_gpu, worth_starting
from pib_bench.executors.gpus import least_free_bytes, parked
from pib_bench.executors.interface import T, Work, Workers, load_same
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.devices import choose_device

Submit = Callable[[Work[Any]], Future[Any]]


class LocalExecutor:
    def __init__(self, device: str) -> None:
        self.own_device = choose_device(device)
        self.device_type = self.own_device.type
        every_gpu = self.own_device == torch.device("cuda")
        self.devices = (
            [f"cuda:{index}" for index in range(torch.cuda.device_count())]
            if every_gpu
            else [str(self.own_device)]
        )

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        """Return one a core as far as memory allows, since two processes train faster than two threads."""
        wanted = min(usable_cores(), worth_starting(backbone, work, runs))
        if self.device_type == "mps" or wanted <= 1:
            return 1
        free = host_memory().available
        if self.device_type == "cpu":
            return max(1, min(wanted, fitting(backbone, free)))
        # While workers train, this process's model is in main memory and not on its GPU.
        moved = torch.cuda.memory_allocated(self.own_device)
        on_gpus = len(self.devices) * runs_per_gpu(backbone, least_free_bytes(self.devices, moved))
        return max(1, min(wanted, on_gpus, fitting(backbone, free - moved, holds_training=False)))

    def threads_each(self, workers: int) -> int:
        return max(1, usable_cores() // workers) if workers > 1 else torch.get_num_threads()

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        if workers == 1:
            yield partial(_in_this_process, backbone)
            return
        pinned = replace(spec, revision=backbone.info.revision)
        with ExitStack() as stack:
            if self.device_type == "cuda":
                stack.enter_context(parked(backbone))
            places: list[Submit] = []
            for device, count in Counter(islice(cycle(self.devices), workers)).items():
                pool = stack.enter_context(process_pool(count, apart=True))
                load = partial(
                    _load_once, pinned, backbone.info.weights_hash, device, self.threads_each(workers)
                )
                places += [partial(_submit, pool, load)] * count
            yield partial(_dispatch, places)


@cache
def _load_once(spec: ModelSpec, weights_hash: str, device: str, threads: int) -> Backbone:
    return load_same(spec, weights_hash, device, threads)


def _submit(pool: Executor, load: Callable[[], Backbone], work: Work[T]) -> Future[T]:
    return pool.submit(_run, load, work)


def _run(load: Callable[[], Backbone], work: Work[T]) -> T:
    return work(load())


def _in_this_process(backbone: Backbone, works: Iterable[Work[T] | None]) -> Iterator[T]:
    for work in works:
        if work is None:
            return
        yield work(backbone)


def _dispatch(places: list[Submit], works: Iterable[Work[T] | None]) -> Iterator[T]:
    """Hand out work to idle workers, and yield the results.

    No work queues behind a worker, so a ladder's next rung starts before another ladder does.
    """
    works, idle = iter(works), deque(places)
    running: dict[Future[T], Submit] = {}
    while True:
        while idle and (work := next(works, None)):
            submit = idle.popleft()
            running[submit(work)] = submit
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            idle.append(running.pop(future))
            yield future.result()
