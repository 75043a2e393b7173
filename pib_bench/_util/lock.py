"""A file lock, which lets several commands update the same output file one at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import SoftFileLease

from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError, summarize_error

# The holder keeps renewing its lock. If it does not for this long, it is assumed to have died.
_ABANDONED_SECONDS = 30


@contextmanager
def locked(path: Path | None) -> Iterator[None]:
    """Hold an exclusive lock on a path, waiting for it if necessary. With None, nothing is locked.

    To update a file safely, both read it and replace it inside the context. The lock is a temporary file in
    the same folder, because `flock` does not work between machines on every network file system.
    """
    with ExitStack() as stack:
        if path is not None:
            # The name is hashed, because the output's own name may already have the maximum length.
            lock_path = path.with_name(f".{digest(path.name.casefold())[:16]}.lock")
            try:
                stack.enter_context(SoftFileLease(lock_path, lease_duration=_ABANDONED_SECONDS))
            except OSError as error:
                raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
        yield
