"""Do training runs on this machine: in the main process, or in worker processes spread over its GPUs."""

import gc
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import torch

from pib_bench._util.host_memory import host_memory
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.executors.capacity import runs_per_gpu, workers_that_fit, workers_worth_starting
from pib_bench.executors.interface import T, Work, Workers, load_verified_backbone
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.devices import choose_device, require_working

# Sends a work item to a worker process, and returns the future of its result.
Submit = Callable[[Work[Any]], Future[Any]]


class LocalExecutor:
    """The `Executor` for one machine.

    Args:
        device: `auto`, `cpu`, `mps`, `cuda` for all GPUs, or `cuda:N` for one.

    Attributes:
        main_device: The device on which the main process loads the model.
        device_type: The type of device that the workers train on.
        devices: The devices that are assigned to the workers in turn.
    """

    def __init__(self, device: str) -> None:
        self.main_device = choose_device(device)
        self.device_type = self.main_device.type
        if self.main_device == torch.device("cuda"):
            self.devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        else:
            self.devices = [str(self.main_device)]

    def default_workers(self, backbone: Backbone, work: float, runs: int) -> int:
        """Return one worker per core, or fewer if memory is short or there is little work.

        MPS gets one worker, and CUDA at most `RUNS_PER_GPU` for each GPU. Processes are preferred to threads,
        because two single-threaded processes train faster than one process with two threads.
        """
        useful_workers = min(usable_cores(), workers_worth_starting(backbone, work, runs))
        # An estimator may use all the cores, a GPU or a rate-limited server by itself.
        if self.device_type == "mps" or backbone.info.is_estimator or useful_workers <= 1:
            return 1
        free_host_bytes = host_memory().available
        if self.device_type == "cpu":
            return max(1, min(useful_workers, workers_that_fit(backbone, free_host_bytes)))

        # While the workers train, the main process's model is moved from its GPU to main memory.
        offloaded_bytes = torch.cuda.memory_allocated(self.main_device)
        free_gpu_bytes = _least_free_gpu_bytes(self.devices, offloaded_bytes)
        gpu_limit = len(self.devices) * runs_per_gpu(backbone, free_gpu_bytes)
        host_limit = workers_that_fit(backbone, free_host_bytes - offloaded_bytes, with_training_state=False)
        return max(1, min(useful_workers, gpu_limit, host_limit))

    def threads_per_worker(self, workers: int) -> int:
        """Divide the cores among the workers. A single worker keeps PyTorch's current thread count."""
        if workers > 1:
            return max(1, usable_cores() // workers)
        return torch.get_num_threads()

    @contextmanager
    def start(self, spec: ModelSpec, backbone: Backbone, workers: int) -> Iterator[Workers]:
        """Start worker processes for the duration of the context. One worker means the main process."""
        if workers == 1:
            yield partial(_run_in_main_process, backbone)
            return
        pinned_spec = replace(spec, revision=backbone.info.revision)
        threads = self.threads_per_worker(workers)
        workers_by_device = Counter(islice(cycle(self.devices), workers))
        with ExitStack() as stack:
            if self.device_type == "cuda":
                stack.enter_context(offloaded_to_cpu(backbone))
            slots: list[Submit] = []
            for device, count in workers_by_device.items():
                pool = stack.enter_context(process_pool(count, apart=True))
                load_model = partial(_load_once, pinned_spec, backbone.info.weights_hash, device, threads)
                slots += [partial(_submit, pool, load_model)] * count
            yield partial(_dispatch, slots)


def _run_in_main_process(backbone: Backbone, work_items: Iterable[Work[T] | None]) -> Iterator[T]:
    for work in work_items:
        if work is None:
            return
        yield work(backbone)


def _dispatch(slots: list[Submit], work_items: Iterable[Work[T] | None]) -> Iterator[T]:
    """Send work items to idle workers, and yield the results as they finish.

    Nothing is queued behind a busy worker. The caller can therefore choose each item from the latest
    results, and continue a task that it has begun before it starts another.

    Args:
        slots: One submit function for each worker.
        work_items: The work. A None means that nothing can start until another result arrives.
    """
    work_items = iter(work_items)
    idle_slots = deque(slots)
    running: dict[Future[T], Submit] = {}
    while True:
        while idle_slots:
            work = next(work_items, None)
            if work is None:
                break
            submit = idle_slots.popleft()
            running[submit(work)] = submit
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            idle_slots.append(running.pop(future))
            yield future.result()


def _submit(pool: Executor, load_model: Callable[[], Backbone], work: Work[T]) -> Future[T]:
    return pool.submit(_run_in_worker, load_model, work)


def _run_in_worker(load_model: Callable[[], Backbone], work: Work[T]) -> T:
    return work(load_model())


@cache
def _load_once(spec: ModelSpec, weights_hash: str, device: str, threads: int) -> Backbone:
    """Load the model for a worker process's first work item, and reuse it for the later ones."""
    return load_verified_backbone(spec, weights_hash, device, threads)


@contextmanager
def offloaded_to_cpu(backbone: Backbone) -> Iterator[None]:
    """Move a model from its GPU to main memory for the duration of the context, to make room for workers.

    In the meantime the model can tokenize texts, but cannot run.
    """
    tensors = backbone.device_tensors()
    try:
        # Assigning to `data` keeps every reference to the tensor valid.
        for tensor in tensors:
            tensor.data = tensor.data.cpu()
        # A reference cycle may still hold the optimizer of the steps that were timed for the time estimate.
        gc.collect()
        with torch.cuda.device(backbone.device):
            torch.cuda.empty_cache()
        yield
    finally:
        for tensor in tensors:
            tensor.data = tensor.data.to(backbone.device)


def _least_free_gpu_bytes(devices: Sequence[str], offloaded_bytes: int) -> int:
    """Return the free memory of the fullest GPU, after `offloaded_bytes` are released on the first GPU."""
    # Querying a GPU opens a CUDA context that holds memory until the process ends. So with several GPUs,
    # a temporary process does the querying.
    with process_pool(1, apart=len(devices) > 1) as pool:
        free_on_first, *free_on_others = pool.map(_free_gpu_bytes, devices)
    return min([free_on_first + offloaded_bytes, *free_on_others])


def _free_gpu_bytes(device: str) -> int:
    require_working(torch.device(device))
    return torch.cuda.mem_get_info(device)[0]
