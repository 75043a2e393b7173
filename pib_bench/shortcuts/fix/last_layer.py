"""Retrain a classifier's last layer on held-out rows, with their partitions weighted to be balanced.

It follows deep feature reweighting (Kirichenko et al. 2023, arXiv 2204.02937), with two changes for small
tables. Rows are weighted where the paper draws subsets. And the penalty is on the distance from the trained
layer, so that a class with few held-out rows keeps what it has learned.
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
# So large a constant feature leaves the bias almost free of the penalty.
_BIAS_FEATURE = 10.0
_LEAST_SPREAD = 1e-3


class LayerChange(NamedTuple):
    """What is added to a last layer. `bias` is 0 for a layer that has none."""

    weight: Tensor
    bias: Tensor

    def logits(self, reading: Reading) -> Tensor:
        return reading.logits + reading.features @ self.weight.T + self.bias

    @torch.no_grad()
    def add_to(self, layer: nn.Linear) -> None:
        layer.weight.add_(self.weight.to(layer.weight.device))
        if layer.bias is not None:
            layer.bias.add_(self.bias.to(layer.bias.device))


def retrain_last_layer(
    rows: Sequence[PlacedRow], reading: Reading, labels: Tensor, has_bias: bool, seed: int
) -> tuple[LayerChange, Tensor]:
    """Return the change that all rows give, and each row's scores by a layer fit and tuned without it.

    The same rows go on to choose among the methods, which the layer's own scores would win unfairly.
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
        """Cross-validate on all parts but these."""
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
    """Fit a logistic regression on standardised features, on top of the scores. `weights` add up to 1."""
    features, classes = reading.features.double(), reading.logits.shape[1]
    centre = weights @ features * has_bias
    spread = (weights @ (features - centre) ** 2).sqrt()
    # A feature that these rows hold constant must not be blown up from its rounding.
    spread = spread.clamp_min(_LEAST_SPREAD * (float(features.square().mean().sqrt()) or 1))
    inputs = nn.functional.pad((features - centre) / spread, (0, 1), value=_BIAS_FEATURE * has_bias)
    # A class without rows is left as it is, and not taught that it never occurs.
    present, targets = labels.unique(return_inverse=True)
    start = reading.logits[:, present].double()
    change = torch.zeros(len(present), inputs.shape[1], dtype=torch.float64, requires_grad=True)
    # Unequal weights make the rows count as fewer.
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
    return weights @ nn.functional.cross_entropy(logits, labels, reduction="none")


def _weights(partitions: Sequence[Partition], classes: int) -> Tensor:
    sizes = Counter(partitions)
    shares = balanced_shares(sizes, classes)
    return torch.tensor([shares[part] / sizes[part] for part in partitions], dtype=torch.float64)


def _parts(rows: Sequence[PlacedRow], seed: int) -> list[int]:
    """Deal whole groups into parts, so that the rows of a scarce partition fall into different ones."""
    sizes = Counter(row.partition for row in rows)
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append((sizes[row.partition], row.partition, row.row.label))
    order = sorted(shuffled(groups, seeded_random("fix parts", seed)), key=lambda name: min(groups[name]))
    part_of = {name: number % _PARTS for number, name in enumerate(order)}
    return [part_of[row.group] for row in rows]
