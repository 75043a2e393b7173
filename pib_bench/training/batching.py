"""Cut rows into pieces that fit in memory and waste little on padding, which costs as much as text."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.models.backbone import Backbone, Tokens, padded

# What one more pass through the model costs, counted in tokens. A GPU's cost is nearly all launches.
_PASS_COST = {"cpu": 40}
_ACCELERATOR_PASS_COST = 4096
MAX_PIECE_TOKENS = 8192
# Larger pieces gain nothing on a CPU, where running out of memory can kill the process.
_CPU_TRAINED_TOKENS, _CPU_SCORED_TOKENS = 768, 2048


class Piece(NamedTuple):
    rows: list[int]
    ids: Tensor
    mask: Tensor


def pieces(
    rows: Sequence[Tokens], backbone: Backbone, max_tokens: int, scoring: bool = False
) -> Iterator[Piece]:
    kind = backbone.device.type
    if kind == "cpu":
        is_light = scoring or backbone.info.kind == "lstm"
        max_tokens = min(max_tokens, _CPU_SCORED_TOKENS if is_light else _CPU_TRAINED_TOKENS)
    lengths = [len(row) for row in rows]
    if max(lengths) <= backbone.packs_up_to:
        groups = _even_groups(lengths, max_tokens)
    else:
        kinds = None if backbone.pads_safely else lengths
        groups = padded_groups(lengths, kinds, backbone.device, max_tokens)
    for group in groups:
        yield Piece(group, *padded([rows[row] for row in group], backbone.pad_id))


def padded_groups(
    lengths: Sequence[int], kinds: Sequence[Hashable] | None, device: torch.device, max_tokens: int
) -> list[list[int]]:
    """Make groups of row numbers that need little padding. Rows of different `kinds` never share one."""
    alike = defaultdict(list)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        alike[None if kinds is None else kinds[row]].append(row)
    pass_cost = _PASS_COST.get(device.type, _ACCELERATOR_PASS_COST)
    return [
        [rows[place] for place in group[start : start + step]]
        for rows in alike.values()
        for group in group_by_length([lengths[row] for row in rows], pass_cost)
        for step in [max(1, max_tokens // max(1, lengths[rows[group[-1]]]))]
        for start in range(0, len(group), step)
    ]


def batch_kinds(rows: Sequence[Tokens], end_id: int | None, pad: bool) -> list[Hashable]:
    """Say which rows may share a batch under a Transformers head, for `padded_groups`.

    The heads of T5 and BART refuse a batch whose rows differ in their number of end tokens.
    """
    return [(0 if end_id is None else row.count(end_id), 0 if pad else len(row)) for row in rows]


def _even_groups(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Make as few groups as hold about `max_tokens` each, all of much the same size."""
    ends = list(accumulate(lengths))
    share = math.ceil(ends[-1] / math.ceil(ends[-1] / max_tokens))
    return [list(group) for _, group in groupby(range(len(ends)), key=lambda row: (ends[row] - 1) // share)]


def group_by_length(lengths: Sequence[int], pass_cost: int) -> list[list[int]]:
    """Make groups of row numbers, shortest first, with the least padded tokens plus `pass_cost` a group."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    edges = [0]
    for _, equal in groupby(order, key=lengths.__getitem__):
        edges.append(edges[-1] + len(list(equal)))
    best: dict[int, tuple[int, int]] = {0: (0, 0)}
    for stop in edges[1:]:
        width = lengths[order[stop - 1]]
        best[stop] = min(
            (cost + pass_cost + (stop - start) * width, start) for start, (cost, _) in best.items()
        )
    groups: list[list[int]] = []
    stop = len(order)
    while stop:
        start = best[stop][1]
        groups.insert(0, order[start:stop])
        stop = start
    return groups


def map_pieces(
    function: Callable[[Tensor, Tensor], Tensor], rows: Sequence[Tokens], backbone: Backbone, max_tokens: int
) -> Tensor:
    """Apply a function of ids and mask, with its results in the order of the rows."""
    # Rows of one length pack without a gap, and their attention spans no neighbour.
    by_length = sorted(range(len(rows)), key=lambda row: len(rows[row]))
    order: list[int] = []
    outputs = []
    for piece in pieces([rows[row] for row in by_length], backbone, max_tokens, scoring=True):
        order += [by_length[place] for place in piece.rows]
        outputs.append(function(piece.ids, piece.mask))
    return torch.cat(outputs)[torch.tensor(order).argsort()]
