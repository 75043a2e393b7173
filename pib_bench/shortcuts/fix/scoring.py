"""Measure a model's harm and overall accuracy on held-out rows, and how they differ between two models.

The *harm* is what `fix` was asked to reduce: the error rate of the worst group, or the largest gap in false
positives or in false negatives between the rows with a shortcut and those without it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pib_bench.data.folds import PlacedRow
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.shortcuts.fix.held_out import Group, Held
from pib_bench.shortcuts.fix.result import FixChange, Reduce
from pib_bench.stats.association import Mask
from pib_bench.stats.classification import Floats

_DRAWS = 4000
# The pseudo-count for each way that two models can be right or wrong. Without it, a change in two rows out
# of two would seem certain.
_PRIOR_ROWS = 0.5
Answers = Sequence[int]
# Some rows by their indices, with whether each of two models is right on every row of the split.
_Part = tuple[Sequence[int], Mask, Mask]


def worst_group(held: Held, answers: Answers) -> Group:
    """Return the group with the lowest accuracy. Of two equal ones, the smaller is worse, as less certain."""
    marks, groups = held.marks(answers), held.groups
    return min(groups, key=lambda group: (marks[groups[group]].mean(), len(groups[group]), group[:2]))


def measure_harm(held: Held, reduce: Reduce, answers: Answers) -> float | None:
    """Return a model's harm, or None if the split lacks the rows that would show a gap."""
    if reduce == "worst-group":
        return 1 - float(held.marks(answers)[held.groups[worst_group(held, answers)]].mean())
    sizes = []
    for gap in held.gaps(reduce):
        marks = held.side_marks(answers, gap.side)
        sizes.append(abs(float(marks[gap.without_cue].mean() - marks[gap.with_cue].mean())))
    return max(sizes, default=None)


def draw_harm_reductions(held: Held, reduce: Reduce, before: Answers, after: Answers) -> Floats:
    """Return bootstrap draws of how much less harm a second model has. Each has its own worst rows."""
    if reduce == "worst-group":
        marks = held.marks(before), held.marks(after)
        first, second = _resample(held, [(indices, *marks) for indices in held.groups.values()])
        return np.asarray(second.min(axis=1) - first.min(axis=1))
    parts = []
    for gap in held.gaps(reduce):
        marks = held.side_marks(before, gap.side), held.side_marks(after, gap.side)
        parts += [(gap.without_cue, *marks), (gap.with_cue, *marks)]
    first, second = (abs(draws[:, ::2] - draws[:, 1::2]).max(axis=1) for draws in _resample(held, parts))
    return np.asarray(first - second)


def harm_reduction(held: Held, reduce: Reduce, before: Answers, after: Answers) -> FixChange | None:
    """Return how much less harm a second model has, with a paired interval, or None if that is unknown."""
    first, second = measure_harm(held, reduce, before), measure_harm(held, reduce, after)
    if first is None or second is None:
        return None
    return _change(first - second, draw_harm_reductions(held, reduce, before, after))


def overall_shares(test: Sequence[PlacedRow], population: Sequence[PlacedRow]) -> dict[Partition, float]:
    """Return each partition's fraction of `population`, counting only the partitions that have test rows."""
    tested = {row.partition for row in test}
    sizes = Counter(row.partition for row in population if row.partition in tested)
    return {part: sizes[part] / sizes.total() for part in PARTITIONS if part in tested}


def row_weights(held: Held, shares: Mapping[Partition, float]) -> Floats:
    """Weigh each row so that the partitions have the given shares, and the weights average 1."""
    sizes = Counter(placed.partition for placed in held.rows)
    return np.array([shares[row.partition] * len(held.rows) / sizes[row.partition] for row in held.rows])


def accuracy_change(
    held: Held, shares: Mapping[Partition, float], before: Answers, after: Answers
) -> FixChange:
    """Return the change in overall accuracy from one model to another, with a paired interval."""
    marks = held.marks(before), held.marks(after)
    parts = [([n for n, row in enumerate(held.rows) if row.partition == part], *marks) for part in shares]
    first, second = _resample(held, parts)
    difference = np.average(marks[1].astype(int) - marks[0], weights=row_weights(held, shares))
    return _change(round(float(difference), 12), (second - first) @ list(shares.values()))


def _resample(held: Held, parts: Sequence[_Part]) -> tuple[Floats, Floats]:
    """Resample two models' accuracies jointly, by a Bayesian bootstrap over sets of related rows.

    Returns:
        An array for each model, with a row for each draw and a column for each of `parts`.
    """
    outcomes_by_cluster = defaultdict(list)
    for part, (indices, first, second) in enumerate(parts):
        for index in indices:
            outcomes_by_cluster[held.clusters[index]].append((part, int(first[index]), int(second[index])))
    rng = np.random.default_rng(0)
    cells = rng.gamma(_PRIOR_ROWS, size=(_DRAWS, len(parts), 2, 2))
    # Clusters with the same outcomes share a draw: the sum of their weights.
    patterns = Counter(tuple(sorted(outcomes)) for outcomes in outcomes_by_cluster.values())
    for outcomes, clusters in sorted(patterns.items()):
        weight = rng.gamma(clusters, size=_DRAWS)
        for outcome, times in Counter(outcomes).items():
            cells[:, *outcome] += times * weight
    cells /= cells.sum(axis=(2, 3), keepdims=True)
    return cells[:, :, 1, :].sum(axis=2), cells[:, :, :, 1].sum(axis=2)


def _change(difference: float, draws: Floats) -> FixChange:
    """Attach the central 95% of some bootstrap draws to a difference, widened to contain that difference."""
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return FixChange(difference=difference, interval=(min(low, difference), max(high, difference)))
