"""The method `last_layer`: retrain a classifier's last layer on the validation split, with balanced groups.

It follows deep feature reweighting (DFR; Kirichenko et al. 2023, arXiv 2204.02937), with two changes for
small tables. Rows are weighted, where the paper subsamples them. And the L2 penalty is on the distance from
the trained layer, so that a class with few validation rows keeps what it has learned.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.data.folds import PlacedRow
from pib_bench.results.partitions import Partition
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.rows import balanced_shares

_PARTS = 5
# The inverse of the penalty's strength, as scikit-learn's C.
_FREEDOMS = (0.01, 0.1, 1.0)
_ITERATIONS = 100
# The bias is fitted as a constant feature. A large value leaves it almost unpenalised.
_BIAS_FEATURE = 10.0
_LEAST_SPREAD = 1e-3


class LayerChange(NamedTuple):
    """An additive update to a classifier's last linear layer.

    Attributes:
        weight: What is added to the layer's weight matrix.
        bias: What is added to its bias. It is zero if the layer has no bias.
    """

    weight: Tensor
    bias: Tensor

    def logits(self, reading: Reading) -> Tensor:
        """Return the updated layer's logits, from the current logits and the layer's inputs."""
        return reading.logits + reading.features @ self.weight.T + self.bias

    @torch.no_grad()
    def add_to(self, layer: nn.Linear) -> None:
        """Apply the update to a layer, in place."""
        layer.weight.add_(self.weight.to(layer.weight.device))
        if layer.bias is not None:
            layer.bias.add_(self.bias.to(layer.bias.device))


def retrain_last_layer(
    rows: Sequence[PlacedRow], reading: Reading, labels: Tensor, has_bias: bool, seed: int
) -> tuple[LayerChange, Tensor]:
    """Retrain the last layer with balanced groups, choosing the L2 penalty by 5-fold cross-validation.

    Args:
        rows: The validation rows.
        reading: The trained model's logits and last-layer inputs for those rows.
        labels: Each row's class index.
        has_bias: Whether the layer has a bias.
        seed: Seeds the cross-validation folds.

    Returns:
        The update that is fitted on all rows, and out-of-fold logits from nested cross-validation. The same
        rows later select among the methods, where in-sample logits would give this one an unfair advantage.
    """
    classes = reading.logits.shape[1]
    numbers = _parts(rows, seed)
    parts = torch.tensor(numbers)

    def fit_on(kept: Tensor, freedom: float) -> LayerChange:
        partitions = [row.partition for row, keep in zip(rows, kept.tolist(), strict=True) if keep]
        some = Reading(reading.logits[kept], reading.features[kept])
        return fit_change(some, labels[kept], _weights(partitions, classes), freedom, has_bias)

    @cache
    def logits_without(left_out: frozenset[int], freedom: float) -> Tensor:
        kept = ~torch.isin(parts, torch.tensor(sorted(left_out)))
        return fit_on(kept, freedom).logits(reading) if kept.any() else reading.logits

    def best_freedom(unseen: frozenset[int]) -> float:
        """Choose the inverse penalty strength by cross-validation over all folds except `unseen`."""
        seen = [number for number, part in enumerate(numbers) if part not in unseen]
        if not seen:
            return _FREEDOMS[0]
        weights = _weights([rows[number].partition for number in seen], classes)

        def loss(freedom: float) -> float:
            logits = torch.stack([logits_without(unseen | {numbers[n]}, freedom)[n] for n in seen])
            return float(_loss(logits.double(), labels[seen], weights))

        return min(_FREEDOMS, key=loss)

    held_out = reading.logits.clone()
    for part in set(numbers):
        alone = frozenset([part])
        held_out[parts == part] = logits_without(alone, best_freedom(alone))[parts == part]
    return fit_on(parts >= 0, best_freedom(frozenset())), held_out


@torch.enable_grad()
def fit_change(
    reading: Reading, labels: Tensor, weights: Tensor, freedom: float, has_bias: bool
) -> LayerChange:
    """Fit an update to the last layer, by weighted logistic regression on its standardised inputs.

    Args:
        reading: The current logits, to which the update is added, and the layer's inputs.
        labels: Each row's class index.
        weights: Each row's weight in the loss. They sum to 1.
        freedom: The inverse strength of the L2 penalty on the update, like scikit-learn's `C`.
        has_bias: Whether the layer has a bias.
    """
    features, classes = reading.features.double(), reading.logits.shape[1]
    centre = weights @ features * has_bias
    spread = (weights @ (features - centre) ** 2).sqrt()
    # Do not amplify the rounding noise of a feature that is constant in these rows.
    spread = spread.clamp_min(_LEAST_SPREAD * (float(features.square().mean().sqrt()) or 1))
    inputs = nn.functional.pad((features - centre) / spread, (0, 1), value=_BIAS_FEATURE * has_bias)
    # A class without rows is left as it is, and not taught that it never occurs.
    present, targets = labels.unique(return_inverse=True)
    start = reading.logits[:, present].double()
    change = torch.zeros(len(present), inputs.shape[1], dtype=torch.float64, requires_grad=True)
    # The penalty is scaled by the effective sample size, which unequal weights reduce.
    penalty = weights.square().sum() / (2 * freedom)
    optimizer = torch.optim.LBFGS(
        [change], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = _loss(start + inputs @ change.T, targets, weights) + penalty * change.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    whole = torch.zeros(classes, inputs.shape[1], dtype=torch.float64).index_copy(0, present, change.detach())
    weight = whole[:, :-1] / spread
    return LayerChange(weight.float(), (_BIAS_FEATURE * whole[:, -1] - weight @ centre).float())


def _loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum of the rows' cross-entropy losses."""
    return weights @ nn.functional.cross_entropy(logits, labels, reduction="none")


def _weights(partitions: Sequence[Partition], classes: int) -> Tensor:
    """Return row weights that sum to 1, and give each partition its share of a group-balanced set."""
    sizes = Counter(partitions)
    shares = balanced_shares(sizes, classes)
    return torch.tensor([shares[part] / sizes[part] for part in partitions], dtype=torch.float64)


def _parts(rows: Sequence[PlacedRow], seed: int) -> list[int]:
    """Return each row's cross-validation fold, keeping related rows together and stratifying."""
    sizes = Counter(row.partition for row in rows)
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append((sizes[row.partition], row.partition, row.row.label))
    order = sorted(shuffled(groups, seeded_random("fix parts", seed)), key=lambda name: min(groups[name]))
    part_of = {name: number % _PARTS for number, name in enumerate(order)}
    return [part_of[row.group] for row in rows]
