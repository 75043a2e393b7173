"""A sentence classifier: an encoder, pooling, normalisation and a fresh head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pib_bench.models.backbone import send
from pib_bench.models.normalizer import Normalizer
from pib_bench.results.protocol import Recipe


class Classifier(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = encoder
        self._recipe = recipe
        hidden = [nn.Linear(width, width), nn.Tanh()] if recipe.head == "mlp" else []
        output = nn.Linear(width, 2)
        if recipe.head_init == "zero":
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)
        self.head = nn.Sequential(*hidden, output)
        self.normalizer = Normalizer(width, recipe.normalize)
        self.eraser: Callable[[Tensor], Tensor] | None = None

    def pool(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return one vector a row, less whatever `eraser` takes out."""
        pooled = self._pooled_states(ids, mask)
        return self.eraser(pooled) if self.eraser else pooled

    def _pooled_states(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Pool by the mask, never by the pad id. Padding is on the right."""
        states: Tensor = self.encoder(ids, mask)
        mask = send(mask, states.device)
        if self._recipe.pooling == "first":
            return states[:, 0]
        if self._recipe.pooling == "last":
            return states[torch.arange(len(states), device=states.device), mask.sum(dim=1) - 1]
        return mean_state(states, mask)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        # The scale lets a head that starts at zero keep up, at a learning rate that suits the backbone.
        logits: Tensor = self.head(self.normalizer(self.pool(ids, mask)) * self._recipe.head_scale)
        return logits


def mean_state(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(mask[..., None] == 0, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
