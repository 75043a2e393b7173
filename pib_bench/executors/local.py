"""Do runs in this process, or in a process a core, spread over this machine's GPUs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import psutil
import torch

from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.executors.capacity import fitting, runs_per_gpu, worth_starting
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
        if self.device_type == "mps":
            return 1
        on_cpu = self.device_type == "cpu"
        limits = [usable_cores(), fitting(backbone, psutil.virtual_memory().available, holds_training=on_cpu)]
        if not on_cpu:
            free = min(torch.cuda.mem_get_info(device)[0] for device in self.devices)
            limits.append(len(self.devices) * runs_per_gpu(backbone, free))
        return max(1, min(*limits, worth_starting(backbone, work, runs)))

    def threads_each(self, workers: int) -> int:
        return max(1, usable_cores() // workers) if workers > 1 else torch.get_num_threads()

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        if workers == 1:
            yield lambda works: (work(backbone) for work in works)
            return
        # What this process took on a GPU to estimate the time, the workers now need.
        torch.cuda.empty_cache()
        pinned = replace(spec, revision=backbone.info.revision)
        with ExitStack() as stack:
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


def _dispatch(places: list[Submit], works: Iterable[Work[T]]) -> Iterator[T]:
    """Hand out work, and yield the results.

    One piece of work waits behind each worker, so that none idles while this process writes the entry.
    """
    works = iter(works)
    running = {submit(work): submit for submit, work in zip(places * 2, works, strict=False)}
    while running:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            submit = running.pop(future)
            yield future.result()
            if work := next(works, None):
                running[submit(work)] = submit
