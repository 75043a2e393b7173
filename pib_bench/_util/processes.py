"""Pools of worker processes.

They use loky, so that a user's script needs no `if __name__ == "__main__"` guard. A worker exits when its
parent process dies.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import ParamSpec, TypeVar

import loky
import psutil

from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name

P = ParamSpec("P")
T = TypeVar("T")
# The environment variables that every worker process gets.
WORKER_ENV = {
    # By default, glibc returns the gradients' memory to the system after each step, and page-faults it
    # back in during the next.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    # Longer texts need more memory. loky would mistake that growth for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**50),
}


def usable_cores() -> int:
    """Count the physical cores that this process may use, given CPU affinity and a container's quota."""
    return int(loky.cpu_count(only_physical_cores=True))


class _InlineExecutor(Executor):
    """Runs each function in the calling process, as soon as it is submitted."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class _WorkerPool(loky.ProcessPoolExecutor):
    """A pool whose workers do not receive Ctrl-C while they start up, before they can ignore it."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with _blocking_interrupts():
            future: Future[T] = super().submit(fn, *args, **kwargs)
        return future


@contextmanager
def _blocking_interrupts() -> Iterator[None]:
    """Hold back Ctrl-C inside a `with` block. A process that is started there inherits the block."""
    if sys.platform == "win32":
        yield
        return
    # A worker needs this process, and starting it would lift the block.
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def process_pool(workers: int, apart: bool = False) -> Iterator[Executor]:
    """Start a pool of worker processes, and kill them when the context ends.

    Args:
        workers: The number of processes. With 1, the work is done in the calling process instead.
        apart: Start a separate process even if `workers` is 1.

    Raises:
        PibBenchError: A worker process was killed.
    """
    if workers == 1 and not apart:
        yield _InlineExecutor()
        return
    pool = _WorkerPool(
        workers, initializer=_initialize_worker, initargs=(os.getpid(), ON_COMMAND_LINE.get()), env=WORKER_ENV
    )
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise PibBenchError(
            "A worker process was killed, perhaps because memory ran out. "
            f"Finished work is kept: run it again, with fewer {option_name('workers')} if it has that option."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int, on_command_line: bool) -> None:
    ON_COMMAND_LINE.set(on_command_line)
    # Ctrl-C is sent to the whole process group, but only the parent should handle it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    # Not `os.getppid`, because on Windows it keeps returning the id of a parent that has died.
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
