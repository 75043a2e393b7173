"""Tune a classifier's decision thresholds for worst-group plus overall accuracy, on the validation split."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from pib_bench.shortcuts.fix.last_layer import LayerChange
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.scoring import Held, expected_lowest

_STEPS = 81
_SWEEPS = 2
_RIDGE = 1e-6


def move_thresholds(
    reading: Reading, held: Held, sides: Sequence[Sequence[int]], least_accuracy: float, has_bias: bool
) -> LayerChange:
    """Search for a constant shift of each class's logit that maximises worst-group plus overall accuracy.

    It is a grid search along a few directions, and the worst-group accuracy is its posterior mean
    (`expected_lowest`). In the groups' accuracies a row near the threshold counts as partly correct, since a
    small group has too few rows to place the threshold otherwise.

    Args:
        reading: The model's logits and last-layer inputs on the validation split.
        held: The validation split.
        sides: For each shortcut, the indices of the classes that it predicts, which are shifted together.
        least_accuracy: The overall accuracy to keep, if possible.
        has_bias: Whether the last layer has a bias. If not, the shift is approximated through its weights.

    Returns:
        The update to the last layer that applies the shift.
    """
    logits, labels = reading.logits.double().numpy(), np.array(held.outputs)
    cells, rows = [np.array(cell) for cell in held.cells.values() if cell], np.arange(len(labels))
    direction = None if has_bias else _constant_direction(reading.features)
    unit = np.ones(len(labels)) if direction is None else (reading.features @ direction).double().numpy()

    def margins(shift: np.ndarray) -> np.ndarray:
        scores = logits + unit[:, None] * shift
        own = scores[rows, labels]
        scores[rows, labels] = -np.inf
        found: np.ndarray = own - scores.max(axis=1)
        return found

    shift = np.zeros(logits.shape[1])
    first = margins(shift)
    spread = np.concatenate([first[cell] - first[cell].mean() for cell in cells]).std()
    # Silverman's bandwidth.
    widths = [max(1e-9, 1.06 * spread * len(cell) ** -0.2) for cell in cells]

    def worth(tried: np.ndarray) -> tuple[float, float]:
        found = margins(tried)
        overall = float((found[: held.own_rows] > 0).mean())
        counts = [
            (ndtr(found[cell] / width).sum(), len(cell)) for cell, width in zip(cells, widths, strict=True)
        ]
        return min(overall - least_accuracy + 1e-9, 0), round(expected_lowest(counts) + overall, 9)

    steps = sorted(np.linspace(-1, 1, _STEPS) * np.quantile(abs(first), 0.99), key=abs)
    ways = [np.isin(np.arange(len(shift)), side).astype(float) for side in sides]
    # With over two classes, also search along the direction that favours the rare classes.
    if len(shift) > 2 and np.ptp(rarity := -np.log(np.bincount(labels, minlength=len(shift)) + 1)):
        ways.insert(0, (rarity - rarity.min()) / np.ptp(rarity))
    for way in ways * (_SWEEPS if ways[1:] else 1):
        shift = max((shift + step * way for step in steps), key=worth)
    added = torch.tensor(shift).float()
    if direction is None:
        return LayerChange(torch.zeros(len(added), reading.features.shape[1]), added)
    return LayerChange(added[:, None] * direction, torch.zeros_like(added))


def _constant_direction(features: Tensor) -> Tensor:
    """Find, by ridge regression, weights whose dot product with every row's features is about 1.

    They stand in for a bias, which the classification head of a decoder lacks.
    """
    rows = features.double()
    square = rows.T @ rows / len(rows)
    # Few rows would let the weights fit their noise.
    ridge = (_RIDGE + rows.shape[1] / len(rows)) * rows.var(dim=0, correction=0).mean() + _RIDGE
    weights: Tensor = torch.linalg.solve(square + ridge * torch.eye(len(square)), rows.mean(dim=0))
    return weights.float()
