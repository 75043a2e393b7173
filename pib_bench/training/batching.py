"""Cut rows into padded pieces of similar length, since padding costs as much as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.models.backbone import Backbone, Tokens

# What one more pass through the model costs, counted in tokens. A GPU's cost is nearly all launches.
_PASS_COST = {"cpu": 40}
_ACCELERATOR_PASS_COST = 4096
MAX_PIECE_TOKENS = 8192
# Larger pieces gain nothing on a CPU, where running out of memory can kill the process.
_CPU_PIECE_TOKENS = 2048


class Piece(NamedTuple):
    rows: list[int]
    ids: Tensor
    mask: Tensor


def pieces(rows: Sequence[Tokens], backbone: Backbone, max_tokens: int) -> Iterator[Piece]:
    kind = backbone.device.type
    pass_cost = _PASS_COST.get(kind, _ACCELERATOR_PASS_COST) if backbone.pads_safely else 0
    max_tokens = min(max_tokens, _CPU_PIECE_TOKENS) if kind == "cpu" else max_tokens
    for group in group_by_length([len(row) for row in rows], pass_cost):
        step = max(1, max_tokens // len(rows[group[-1]]))
        for start in range(0, len(group), step):
            chosen = group[start : start + step]
            width = len(rows[chosen[-1]])
            ids = torch.tensor([rows[row] + [backbone.pad_id] * (width - len(rows[row])) for row in chosen])
            mask = torch.arange(width) < torch.tensor([len(rows[row]) for row in chosen])[:, None]
            yield Piece(chosen, ids.to(backbone.device), mask.long().to(backbone.device))


def group_by_length(lengths: Sequence[int], pass_cost: int) -> list[list[int]]:
    """Groups of row numbers, shortest first, with the least padded tokens plus `pass_cost` a group."""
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
