"""Lay a batch's sentences end to end, in a few rows with next to no padding."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_PACKED_WIDTH = 128
# Attention spans a whole row. At this width it would cost about as much as the rest of the model.
_BREAK_EVEN_WIDTH = 800
# Each new shape builds its own kernels and fragments the heap, so a multiple of this many tokens is worth
# a little padding.
_TOKEN_MULTIPLE, _UNALIGNED_COST = 16, 1.06


class Layout(NamedTuple):
    """Where packed sentences go.

    `starts` says where each begins, counting through the rows as through one.
    """

    rows: int
    width: int
    starts: list[int]


class Packed:
    """Where the tokens of a batch that is padded on the right go under a layout."""

    def __init__(self, mask: Tensor, layout: Layout) -> None:
        self._shape = layout.rows, layout.width
        self._real = sentences, positions = mask.nonzero(as_tuple=True)
        self._taken = torch.tensor(layout.starts)[sentences] + positions
        # The way back: for each place of the batch, its place in the rows.
        self.slots = torch.zeros_like(mask).index_put_(self._real, self._taken)
        self.owners = self.spread(torch.arange(len(mask))[:, None].expand_as(mask), filler=-1)

    def spread(self, values: Tensor, filler: int = 0) -> Tensor:
        rows = torch.full(self._shape, filler)
        rows.view(-1)[self._taken] = values[self._real]
        return rows


def cheapest_layout(lengths: Sequence[int], max_width: int) -> Layout:
    fewest = math.ceil(sum(lengths) / max_width)
    counts = sorted({*range(fewest, min(4 * fewest, len(lengths))), len(lengths)})
    level = [_level(lengths, count) for count in counts]
    return min((layout for layout in [*level, *map(_aligned, level)] if layout.width <= max_width), key=_cost)


def _cost(layout: Layout) -> float:
    tokens = layout.rows * layout.width
    return tokens * (_BREAK_EVEN_WIDTH + layout.width) * (_UNALIGNED_COST if tokens % _TOKEN_MULTIPLE else 1)


def _aligned(layout: Layout) -> Layout:
    """Widen the rows until they hold a multiple of `_TOKEN_MULTIPLE` tokens in all."""
    step = _TOKEN_MULTIPLE // math.gcd(_TOKEN_MULTIPLE, layout.rows)
    width = step * math.ceil(layout.width / step)
    places = (divmod(start, layout.width) for start in layout.starts)
    return Layout(layout.rows, width, [row * width + column for row, column in places])


def _level(lengths: Sequence[int], rows: int) -> Layout:
    """Lay the sentences out longest first, each in the emptiest row."""
    filled = [(0, row) for row in range(rows)]
    places = {}
    for sentence in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        used, row = places[sentence] = filled[0]
        heapq.heapreplace(filled, (used + lengths[sentence], row))
    width = max(filled)[0]
    return Layout(rows, width, [row * width + used for _, (used, row) in sorted(places.items())])


def separating_mask(owners: Tensor, causal: bool, dtype: torch.dtype) -> Tensor:
    """Make a mask that lets a token see its own sentence alone.

    Additive: eager attention misreads booleans.
    """
    hidden = owners[:, None, :, None] != owners[:, None, None, :]
    if causal:
        hidden |= torch.ones_like(hidden).triu(1)
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
