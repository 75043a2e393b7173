"""Train only the embedding rows that a run's sentences use."""

from collections.abc import Sequence

import torch
from torch import nn


class EmbeddingWindow:
    """Swaps an encoder's token table for a few of its rows. The model still sees the real ids.

    Without weight decay AdamW never moves a row that gets no gradient, so the result is exact.
    """

    def __init__(self, encoder: nn.Module, table: nn.Parameter) -> None:
        self._table = table
        # T5 and BART hold the one table in several modules.
        self._users = [
            (module, module.padding_idx)
            for module in encoder.modules()
            if isinstance(module, nn.Embedding) and module.weight is table
        ]
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self.ids: list[int] = []

    def open(self, vocabulary: Sequence[int]) -> None:
        self.close()
        ids = sorted({*vocabulary, *(padding for _, padding in self._users if padding is not None)})
        self.ids = ids
        rows = nn.Parameter(self._table.detach()[ids])
        # An id outside the window points past its end, and fails loudly.
        places = torch.full((len(self._table),), len(ids), device=rows.device)
        places[ids] = torch.arange(len(ids), device=rows.device)
        for module, padding in self._users:
            module.weight = rows
            module.padding_idx = None if padding is None else ids.index(padding)
            self._hooks.append(module.register_forward_pre_hook(lambda _, args: (places[args[0]], *args[1:])))

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        for module, padding in self._users:
            module.weight, module.padding_idx = self._table, padding
