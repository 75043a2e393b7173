"""The retrained prequential code, which pays for a row before any training has seen it."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

Row = TypeVar("Row")
Row_contra = TypeVar("Row_contra", contravariant=True)


class Scorer(Protocol[Row_contra]):
    def bits(self, examples: Sequence[Row_contra], /) -> float: ...


def retrained_code(
    fit: Callable[[Sequence[Row]], Scorer[Row]], examples: Sequence[Row], block_rows: Sequence[int]
) -> list[float]:
    """Return the bits of each block under a fresh model of all earlier ones. The first costs a bit a row."""
    bits = [float(block_rows[0])]
    sent = block_rows[0]
    for size in block_rows[1:]:
        bits.append(fit(examples[:sent]).bits(examples[sent : sent + size]))
        sent += size
    return bits
