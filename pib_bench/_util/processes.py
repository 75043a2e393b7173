"""Worker processes that need no `__main__` guard in a user's script and never outlive it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from typing import ParamSpec, TypeVar

import loky
import psutil

from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name

P = ParamSpec("P")
T = TypeVar("T")
# By default glibc hands each step's gradients back to the system, and faults them in again at the next.
WORKER_ENV = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
# A longer task takes more memory, which loky would take for a leak, and restart the worker.
WORKER_ENV["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(2**50)


def usable_cores() -> int:
    """Count physical cores, less any that affinity or a container's quota withholds."""
    return int(loky.cpu_count(only_physical_cores=True))


class _InThisProcess(Executor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@contextmanager
def process_pool(workers: int, apart: bool = False) -> Iterator[Executor]:
    """Start worker processes.

    With one worker, the work is done in this process as it is submitted, unless `apart`.
    """
    if workers == 1 and not apart:
        yield _InThisProcess()
        return
    parent = (os.getpid(), ON_COMMAND_LINE.get())
    pool = loky.ProcessPoolExecutor(workers, initializer=_serve, initargs=parent, env=WORKER_ENV)
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise PibBenchError(
            "A worker process was killed, perhaps for want of memory. "
            f"Finished work is kept: run it again, with fewer {option_name('workers')} if it has that option."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int, on_command_line: bool) -> None:
    ON_COMMAND_LINE.set(on_command_line)
    # Ctrl-C reaches the whole process group. The parent alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    # Not `os.getppid`, which on Windows goes on naming a parent that has died.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
