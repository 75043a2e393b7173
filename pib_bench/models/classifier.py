"""A sentence classifier: an encoder, pooling, normalisation and a fresh head."""

import torch
from torch import Tensor, nn

from pib_bench.models.backbone import send
from pib_bench.protocol import Recipe


class Classifier(nn.Module):
    mean: Tensor
    spread: Tensor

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
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def pool(self, ids: Tensor, mask: Tensor) -> Tensor:
        """One vector a row. It goes by the mask, never by the pad id, and padding is on the right."""
        states: Tensor = self.encoder(ids, mask)
        mask = send(mask, states.device)
        lengths = mask.sum(dim=1)
        if self._recipe.pooling == "first":
            return states[:, 0]
        if self._recipe.pooling == "last":
            return states[torch.arange(len(states), device=states.device), lengths - 1]
        return states.masked_fill(mask[..., None] == 0, 0).sum(dim=1) / lengths[:, None]

    def standardize_by(self, pooled: Tensor) -> None:
        """Fix each dimension's mean and spread from these unlabelled rows."""
        self.mean.copy_(pooled.mean(dim=0))
        spread = pooled.std(dim=0, correction=0)
        # The floor keeps a model's dead dimensions from being blown up into noise.
        self.spread.copy_(spread.clamp_min(spread.median().clamp_min(1e-6)))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        features = (self.pool(ids, mask) - self.mean) / self.spread
        if self._recipe.normalize != "none":
            features = nn.functional.layer_norm(features, features.shape[-1:])
        logits: Tensor = self.head(features * self._recipe.head_scale)
        return logits
