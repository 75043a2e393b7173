"""Bring any model's pooled features to one scale, so that one recipe trains them all."""

import torch
from torch import Tensor, nn

from pib_bench.results.protocol import Normalization

_LEAST_SPREAD = 1e-6


class Normalizer(nn.Module):
    mean: Tensor
    spread: Tensor
    axes: Tensor
    damping: Tensor

    def __init__(self, width: int, method: Normalization) -> None:
        super().__init__()
        self._method = method
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("axes", torch.zeros(0, width))
        self.register_buffer("damping", torch.zeros(0))

    def fit(self, pooled: Tensor) -> None:
        """Fix the statistics from these unlabelled rows. In a decoder, a few dimensions dwarf the rest."""
        self.mean = pooled.mean(dim=0)
        spread = pooled.std(dim=0, correction=0)
        # The floor keeps a model's dead dimensions from being blown up into noise.
        self.spread = spread.clamp_min(spread.median().clamp_min(_LEAST_SPREAD))
        if self._method == "whiten":
            rows = ((pooled - self.mean) / self.spread).cpu().double()
            _, sizes, axes = torch.linalg.svd(rows, full_matrices=False)
            mean_variance = (sizes.square().sum() / rows.shape[1]).clamp_min(_LEAST_SPREAD)
            # (I + C / mean variance) ** -1/2 for the covariance C, kept as the few axes that it changes.
            self.axes = axes.to(pooled)
            self.damping = (1 - (1 + sizes.square() / mean_variance).rsqrt()).to(pooled)

    def forward(self, pooled: Tensor) -> Tensor:
        features = (pooled - self.mean) / self.spread
        features = features - (features @ self.axes.T * self.damping) @ self.axes
        return features if self._method == "none" else nn.functional.layer_norm(features, features.shape[-1:])
