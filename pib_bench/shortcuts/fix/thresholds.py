"""Search on the validation split for shifts of a classifier's logits that reduce its harm.

A shift that is the same for every row moves the decision thresholds, and goes into the last layer. One that
depends on the shortcuts gives each group its own thresholds, which a model can only learn by distillation.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from pib_bench.shortcuts.fix.last_layer import LayerChange
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.selection import Judge, expected_lowest
from pib_bench.stats.association import Mask
from pib_bench.stats.classification import Floats

_STEPS = 81
_SWEEPS = 2
_RIDGE = 1e-6
# Returns a shift of the logits with the shape (rows, classes), given which rows have each shortcut.
GroupShift = Callable[[Mask], Floats]


def move_thresholds(reading: Reading, judge: Judge, max_loss: float, has_bias: bool) -> LayerChange:
    """Search for a constant shift of each class's logit, and return it as an update to the last layer.

    Args:
        reading: The model's logits and last-layer inputs on the validation split.
        judge: Rates the shifted predictions.
        max_loss: The most overall accuracy to lose, if that is possible.
        has_bias: Whether the last layer has a bias. If not, the shift is approximated through its weights.
    """
    held = judge.held
    direction = None if has_bias else _constant_direction(reading.features)
    unit = np.ones(len(held.rows)) if direction is None else (reading.features @ direction).double().numpy()
    ways = _class_directions(judge)
    steps = _search(reading.logits, [np.outer(unit, way) for way in ways], judge, max_loss)
    added = torch.tensor(steps @ ways).float()
    if direction is None:
        return LayerChange(torch.zeros(len(added), reading.features.shape[1]), added)
    return LayerChange(added[:, None] * direction, torch.zeros_like(added))


def shift_by_group(logits: Tensor, log_odds: GroupShift, judge: Judge, max_loss: float) -> GroupShift:
    """Search for a shift of the logits that depends on which shortcuts a row has.

    Args:
        logits: The model's logits on the validation split.
        log_odds: What the shortcuts say about each class in the training rows, as a shift of the logits.
        judge: Rates the shifted predictions. If it is blind, the shift undoes as much of `log_odds` as
            `max_loss` allows.
        max_loss: The most overall accuracy to lose, if that is possible.
    """
    held, judge = judge.held, judge.stricter()
    if judge.is_blind:
        factor = _largest_allowed_factor(logits, -log_odds(held.cues), judge, max_loss)
        return lambda cues: -factor * log_odds(cues)
    ways = _class_directions(judge)
    scale = np.ptp(log_odds(held.cues), axis=1).max() or 1

    def directions(cues: Mask) -> list[Floats]:
        sides = ways[-len(held.sides) :]
        by_cue = [np.outer(rows, way) for cue, way in zip(cues, sides, strict=True) for rows in (cue, ~cue)]
        constant = [np.tile(way, (cues.shape[1], 1)) for way in ways]
        return [log_odds(cues) / scale, *by_cue, *constant]

    steps = _search(logits, directions(held.cues), judge, max_loss)
    return lambda cues: np.tensordot(steps, directions(cues), axes=1)


def _class_directions(judge: Judge) -> Floats:
    """List the ways to shift the classes: with over two, toward the rare ones; and one for each shortcut.

    That is toward the shortcut's classes or, to close a gap, toward the positive ones.
    """
    held = judge.held
    classes = len(held.classes)
    sides = [judge.gaps[0].side] * len(held.sides) if judge.gaps else held.sides
    ways = [np.isin(np.arange(classes), side).astype(float) for side in sides]
    rarity = -np.log(np.bincount(held.outputs, minlength=classes) + 1)
    if classes > 2 and np.ptp(rarity):
        ways.insert(0, (rarity - rarity.min()) / np.ptp(rarity))
    return np.array(ways)


def _search(logits: Tensor, directions: Sequence[Floats], judge: Judge, max_loss: float) -> Floats:
    """Find how far to shift the logits along each direction, by a grid search along one at a time.

    For the worst group, it maximises the posterior mean of that group's accuracy plus overall accuracy. In
    the groups' accuracies a row near the threshold counts as partly correct, since a small group has too few
    rows to place the threshold otherwise.
    """
    held, scores = judge.held, logits.double().numpy()
    is_true_class = np.eye(scores.shape[1], dtype=bool)[held.outputs]
    groups = [np.array(rows) for rows in held.groups.values()]
    margins = _margins(scores, is_true_class)
    spread = np.concatenate([margins[rows] - margins[rows].mean() for rows in groups]).std()
    # Silverman's bandwidth. Both sets of rows in a gap get the same one, so that it cannot bias the gap.
    widths = [max(1e-9, 1.06 * spread * len(rows) ** -0.2) for rows in groups]
    gap_width = max(1e-9, 1.06 * spread * len(held.rows) ** -0.2)
    on_true_side = []
    for gap in judge.gaps:
        is_on_side = np.isin(np.arange(scores.shape[1]), gap.side)
        on_true_side.append(is_on_side[held.outputs, None] == is_on_side)

    def merit(shifted: Floats) -> tuple[float, float]:
        margins = _margins(shifted, is_true_class)
        accuracy = held.overall(margins > 0) or 0
        if judge.gaps:
            soft_marks = [ndtr(_margins(shifted, is_right) / gap_width) for is_right in on_true_side]
            score = judge.gap_score(soft_marks, accuracy)
        else:
            hits = (ndtr(margins[rows] / width).sum() for rows, width in zip(groups, widths, strict=True))
            score = expected_lowest(zip(hits, map(len, groups), strict=True)) + accuracy
        return -judge.excess_loss(margins > 0, max_loss), round(score, 9)

    grid = sorted(np.linspace(-1, 1, _STEPS) * np.quantile(abs(margins), 0.99), key=abs)
    steps = np.zeros(len(directions))
    for index in list(range(len(directions))) * (_SWEEPS if len(directions) > 1 else 1):
        merits = [merit(scores + step * directions[index]) for step in grid]
        step = grid[merits.index(max(merits))]
        steps[index] += step
        scores = scores + step * directions[index]
    return steps


def _largest_allowed_factor(logits: Tensor, shift: Floats, judge: Judge, max_loss: float) -> float:
    """Raise a factor on a shift of the logits from 0, and return the last one that is allowed."""
    scores = logits.double().numpy()
    if not len(scores) or not shift.any():
        return 1
    # By then, the shift outweighs the logits of any row.
    highest = np.ptp(scores, axis=1).max() / np.ptp(shift, axis=1).max()
    allowed = 0.0
    for factor in np.linspace(0, highest, _STEPS):
        if judge.excess_loss(judge.held.marks((scores + factor * shift).argmax(axis=1)), max_loss):
            break
        allowed = factor
    return allowed


def _margins(scores: Floats, is_right: Mask) -> Floats:
    """Return by how much each row's best right class outscores its best wrong one."""
    return np.asarray(
        scores.max(1, where=is_right, initial=-np.inf) - scores.max(1, where=~is_right, initial=-np.inf)
    )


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
