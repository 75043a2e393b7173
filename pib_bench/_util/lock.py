"""Let commands that share an output take turns at it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import SoftFileLease

from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError, summarize_error

# Its holder renews a lock, so one that stays untouched for so long is that of a command that died.
_ABANDONED_SECONDS = 30


@contextmanager
def locked(path: Path | None) -> Iterator[None]:
    """Keep other writers from a file, from before it is read until it is replaced. None locks nothing.

    The lock is a file beside it, for that time alone. Not every shared disk has `flock` between machines.
    """
    with ExitStack() as stack:
        if path is not None:
            # Hashed, since the file's own name may be as long as names can be.
            marker = path.with_name(f".{digest(path.name.casefold())[:16]}.lock")
            try:
                stack.enter_context(SoftFileLease(marker, lease_duration=_ABANDONED_SECONDS))
            except OSError as error:
                raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
        yield
