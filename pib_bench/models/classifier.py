"""The binary sentence classifier that the benchmark fine-tunes: a backbone's encoder with a new head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pib_bench.models.backbone import to_device
from pib_bench.results.protocol import Normalization, Recipe

# A floor on standard deviations and variances, which prevents division by zero.
_EPSILON = 1e-6


class Classifier(nn.Module):
    """An encoder, followed by pooling, normalisation and a newly initialised head with two outputs.

    Args:
        encoder: Maps token ids and an attention mask to one hidden state for each token.
        width: The encoder's hidden size.
        recipe: The hyperparameters, which choose the pooling, the normalisation and the head.

    Attributes:
        eraser: An optional function that is applied to the pooled vectors, to erase a concept from them.
    """

    def __init__(self, encoder: nn.Module, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = encoder
        self._recipe = recipe
        hidden_layers = [nn.Linear(width, width), nn.Tanh()] if recipe.head == "mlp" else []
        output_layer = nn.Linear(width, 2)
        if recipe.head_init == "zero":
            nn.init.zeros_(output_layer.weight)
            nn.init.zeros_(output_layer.bias)
        self.head = nn.Sequential(*hidden_layers, output_layer)
        self.normalizer = Normalizer(width, recipe.normalize)
        self.eraser: Callable[[Tensor], Tensor] | None = None

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return two logits for each sentence of a batch that is padded on the right."""
        features = self.normalizer(self.pool(ids, mask))
        # The scale lets a head that starts at zero learn fast enough at the encoder's small learning rate.
        logits: Tensor = self.head(features * self._recipe.head_scale)
        return logits

    def pool(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Encode a batch, and return one vector for each sentence, after `eraser` if that is set."""
        states: Tensor = self.encoder(ids, mask)
        # Padding is found by the mask, since the pad id may also be a real token.
        mask = to_device(mask, states.device)
        if self._recipe.pooling == "first":
            pooled = states[:, 0]
        elif self._recipe.pooling == "last":
            pooled = states[torch.arange(len(states), device=states.device), mask.sum(dim=1) - 1]
        else:
            pooled = mean_pool(states, mask)
        return self.eraser(pooled) if self.eraser else pooled


def mean_pool(states: Tensor, mask: Tensor) -> Tensor:
    """Average each sentence's hidden states over its tokens, ignoring padding."""
    return states.masked_fill(mask[..., None] == 0, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)


class Normalizer(nn.Module):
    """Brings pooled vectors to a common scale, so that different models can share hyperparameters.

    This matters most for decoders, in which a few dimensions are far larger than the rest. Once `fit` has
    been called, the vectors are standardised, and under the method `whiten` also partly whitened: the
    greater a direction's variance, the more it is shrunk, but the variances do not become equal. Every method
    but `none` ends with a layer norm.

    Attributes:
        mean: The mean of each dimension.
        spread: The standard deviation of each dimension, raised to at least the median of these.
        axes: The principal axes of the standardised vectors, one in each row. Empty without whitening.
        damping: For each principal axis, the fraction of a vector's component that whitening removes.
    """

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
        """Estimate the statistics from pooled vectors, without labels. They stay fixed during training."""
        self.mean = pooled.mean(dim=0)
        deviations = pooled.std(dim=0, correction=0)
        # Without this floor, nearly constant dimensions would be amplified into noise.
        self.spread = deviations.clamp_min(deviations.median().clamp_min(_EPSILON))
        if self._method == "whiten":
            standardized = ((pooled - self.mean) / self.spread).cpu().double()
            _, singular_values, axes = torch.linalg.svd(standardized, full_matrices=False)
            mean_variance = (singular_values.square().sum() / standardized.shape[1]).clamp_min(_EPSILON)
            # The whitening matrix is (I + C / mean variance) ** -1/2 for the covariance C. It is stored as
            # a factor for each principal axis, since it is the identity in any other direction.
            self.axes = axes.to(pooled)
            self.damping = (1 - (1 + singular_values.square() / mean_variance).rsqrt()).to(pooled)

    def forward(self, pooled: Tensor) -> Tensor:
        features = (pooled - self.mean) / self.spread
        features = features - (features @ self.axes.T * self.damping) @ self.axes
        if self._method == "none":
            return features
        return nn.functional.layer_norm(features, features.shape[-1:])
