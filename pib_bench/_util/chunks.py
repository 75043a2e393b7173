"""Split work on items of very different sizes, such as texts, into chunks that take bounded memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

# A step's temporary arrays then take some tens of megabytes, and the overhead of a chunk is still negligible.
CHUNK_SIZE = 250_000


def chunk_slices(sizes: ArrayLike) -> Iterator[slice]:
    """Yield consecutive slices of some items, so that the sizes in a slice add up to at most `CHUNK_SIZE`.

    An item that is larger than that gets a slice of its own.

    Args:
        sizes: The size of each item, such as the number of words in a text.
    """
    ends = np.cumsum(sizes, dtype=np.int64)
    start = 0
    size_so_far = 0
    while start < len(ends):
        stop = max(start + 1, int(ends.searchsorted(size_so_far + CHUNK_SIZE, side="right")))
        yield slice(start, stop)
        start = stop
        size_so_far = ends[stop - 1]
