"""Give AdamW a large embedding's gradient without writing all of its zeros at every step."""

from collections.abc import Iterable

import torch
from torch import Tensor


class SparseGradients:
    """Keeps a dense gradient for each weight with a sparse one, and clears only the rows last written."""

    def __init__(self) -> None:
        self._kept: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def make_dense(self, weights: Iterable[Tensor]) -> None:
        for weight in weights:
            if weight.grad is None or not weight.grad.is_sparse:
                continue
            rows, values = weight.grad._indices()[0], weight.grad._values()
            dense, written = self._kept.get(weight) or (torch.zeros_like(weight), rows)
            weight.grad = dense.index_fill_(0, written, 0).index_add_(0, rows, values)
            self._kept[weight] = dense, rows
