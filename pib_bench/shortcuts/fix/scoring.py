"""From each method's right and wrong predictions to its figures, and to the choice of one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from pib_bench.schema.accuracy import COUNTERPARTS, PartitionAccuracy
from pib_bench.schema.partitions import PARTITIONS, Partition
from pib_bench.shortcuts.fix.result import FixChange, FixMethod, Method
from pib_bench.stats import gaps
from pib_bench.stats.shares import effective_rows, share_in
from pib_bench.tables.folds import PlacedRow

Partitions = dict[Partition, PartitionAccuracy]
Shares = Mapping[Partition, float]
_GRID = (np.arange(2000) + 0.5) / 2000
_DRAWS = 4000
# Of each way that two methods can be right or wrong. Or else two rows that both change would seem certain.
_PRIOR_ROWS = 0.5


class Marks(NamedTuple):
    """Whether a method got each row right."""

    validation: Sequence[bool]
    test: Sequence[bool]


def by_partition(rows: Sequence[PlacedRow], right: Sequence[bool]) -> Partitions:
    return gaps.by_partition([row.partition for row in rows], right, [row.group for row in rows])


def expected_worst(partitions: Partitions) -> float | None:
    """Return the expected lowest accuracy of a partition, from a uniform prior. None without counterexamples.

    Unlike the lowest that was seen, it does not let one or two rows outweigh all the rest.
    """
    if not any(partitions[kind].rows for kind in COUNTERPARTS):
        return None
    counts = (gaps.evidence_of(found) for found in partitions.values() if found.rows)
    above = [beta.sf(_GRID, hits + 1, rows - hits + 1) for hits, rows in counts]
    return float(np.prod(above, axis=0).mean())


def choose(scores: Mapping[Method, float | None]) -> Method:
    """Take the best validation score, and the earlier method in a tie.

    Rows without a counterexample would only reward the shortcut, so `balanced` is then taken on trust.
    """
    known = {method: score for method, score in scores.items() if score is not None}
    return max(known, key=known.__getitem__) if known else "balanced"


def overall_shares(test: Sequence[PlacedRow], population: Sequence[PlacedRow]) -> dict[Partition, float]:
    """Return the share of a population in each partition that has test rows."""
    tested = {row.partition for row in test}
    sizes = Counter(row.partition for row in population if row.partition in tested)
    return {part: sizes[part] / sizes.total() for part in PARTITIONS if part in tested}


def score_methods(
    marks: Mapping[Method, Marks], validation: Sequence[PlacedRow], test: Sequence[PlacedRow], shares: Shares
) -> dict[Method, FixMethod]:
    methods: dict[Method, FixMethod] = {}
    for method, right in marks.items():
        partitions, held_out = by_partition(test, right.test), by_partition(validation, right.validation)
        accuracies = {part: partitions[part].correct / partitions[part].rows for part in shares}
        # Of partitions that tie, the smaller is the less surely good.
        worst = min(shares, key=lambda part: (accuracies[part], partitions[part].rows))
        accuracy = min(1.0, sum(shares[part] * accuracies[part] for part in shares))
        # Kish's effective number of rows, which is the real one where the shares are the test rows' own.
        rows = 1 / sum(shares[part] ** 2 / partitions[part].rows for part in shares)
        rows *= effective_rows(right.test, [row.group for row in test]) / len(test)
        worst_change = accuracy_change = None
        if plain := methods.get("plain"):
            before, after = _resampled(test, marks["plain"].test, right.test, list(shares))
            worst_change = _change(accuracies[worst] - plain.worst_accuracy, after.min(1) - before.min(1))
            accuracy_change = _change(accuracy - plain.accuracy, (after - before) @ list(shares.values()))
        methods[method] = FixMethod(
            worst=worst,
            worst_accuracy=accuracies[worst],
            accuracy=accuracy,
            interval=share_in(accuracy, rows).interval,
            partitions=partitions,
            worst_change=worst_change,
            accuracy_change=accuracy_change,
            validation=held_out,
            validation_score=expected_worst(held_out),
        )
    return methods


def _resampled(
    rows: Sequence[PlacedRow], first: Sequence[bool], second: Sequence[bool], parts: list[Partition]
) -> tuple[np.ndarray, np.ndarray]:
    """Draw two methods' accuracy in each partition, by a Bayesian bootstrap over the rows' groups."""
    groups = defaultdict(list)
    for row, one, other in zip(rows, first, second, strict=True):
        groups[row.group].append((parts.index(row.partition), int(one), int(other)))
    rng = np.random.default_rng(0)
    cells = rng.gamma(_PRIOR_ROWS, size=(_DRAWS, len(parts), 2, 2))
    # Groups with the same outcomes share a draw: the sum of their weights.
    for outcomes, size in sorted(Counter(tuple(sorted(group)) for group in groups.values()).items()):
        weight = rng.gamma(size, size=_DRAWS)
        for outcome, times in Counter(outcomes).items():
            cells[:, *outcome] += times * weight
    cells /= cells.sum(axis=(2, 3), keepdims=True)
    return cells[:, :, 1, :].sum(axis=2), cells[:, :, :, 1].sum(axis=2)


def _change(difference: float, draws: np.ndarray) -> FixChange:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return FixChange(difference=difference, interval=(min(low, difference), max(high, difference)))
