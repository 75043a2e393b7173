"""Compute overall and worst-group accuracy, and their differences between methods, on held-out rows.

Each shortcut divides the rows into four partitions: `both`, `neither`, `s_only` (the shortcut without its
label) and `t_only` (the label without the shortcut). A cell is one partition of one shortcut, and worst-group
accuracy is the lowest over all cells. Marks say whether each row was classified correctly.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import betainc

from pib_bench.data.folds import PlacedRow
from pib_bench.data.positive_label import Positive
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import COUNTERPARTS, PartitionAccuracy
from pib_bench.shortcuts.fix.result import FixChange, FixMethod
from pib_bench.stats.association import cochran_mantel_haenszel
from pib_bench.stats.group_accuracy import count_effective_rows, estimate_accuracy
from pib_bench.stats.proportions import effective_sample_size, wilson_estimate

# A shortcut's number, and one of its partitions.
Cell = tuple[int, Partition]
Marks = Sequence[bool]
_GRID = (np.arange(1000) + 0.5) / 1000
_SIGNIFICANCE_LEVEL = 0.025
_DRAWS = 4000
# The pseudo-count for each way that two methods can be right or wrong. Without it, a change in two rows out
# of two would seem certain.
_PRIOR_ROWS = 0.5


@dataclass(frozen=True)
class Held:
    """A validation or test split, with what is needed to score predictions on it.

    Attributes:
        rows: The user's rows, followed by any copies in which a shortcut's word was added or removed.
        outputs: Each row's true class index.
        links: The shortcuts, each with the labels that it predicts.
        own_rows: How many of `rows` are the user's, and not edited copies.
    """

    rows: Sequence[PlacedRow]
    outputs: Sequence[int]
    links: Sequence[Positive]
    own_rows: int

    @cached_property
    def cells(self) -> dict[Cell, list[int]]:
        """The indices of the rows in each partition of each shortcut."""
        cells: dict[Cell, list[int]] = {(link.number, part): [] for link in self.links for part in PARTITIONS}
        for link in self.links:
            for number, placed in enumerate(self.rows):
                cells[link.number, link.partition(placed.row)].append(number)
        return cells

    @property
    def has_counterexamples(self) -> bool:
        """Whether any row has a shortcut without its label, or the label without the shortcut."""
        return any(rows and part in COUNTERPARTS for (_, part), rows in self.cells.items())

    def marks(self, answers: Sequence[int]) -> list[bool]:
        """Return whether each predicted class index is correct."""
        return [answer == output for answer, output in zip(answers, self.outputs, strict=True)]

    def accuracies(self, right: Marks) -> dict[Cell, PartitionAccuracy]:
        """Return the accuracy on each partition of each shortcut, given whether each row is correct."""
        return {
            cell: estimate_accuracy([right[n] for n in rows], [self.rows[n].group for n in rows])
            for cell, rows in self.cells.items()
        }

    def leans(self, answers: Sequence[int], sides: Sequence[Sequence[int]]) -> bool:
        """Test whether any shortcut shifts predictions toward its classes, controlling for the true class.

        `sides` holds the indices of the classes that each shortcut predicts.
        """
        groups = np.unique([placed.group for placed in self.rows], return_inverse=True)[1]
        found = (
            cochran_mantel_haenszel(
                np.array([p.row.cues[n] for p in self.rows]),
                np.isin(answers, side),
                np.array(self.outputs),
                groups,
            )
            for n, side in enumerate(sides)
        )
        return any(math.exp(one.log_p) * len(sides) < _SIGNIFICANCE_LEVEL for one in found)

    def overall(self, right: Marks) -> float | None:
        """Return the accuracy on the user's rows, ignoring edited copies, or None if there are no rows."""
        return sum(right[: self.own_rows]) / self.own_rows if self.own_rows else None

    def score(self, right: Marks) -> float | None:
        """Return the posterior mean of worst-group accuracy, or None if no row contradicts a shortcut."""
        if not self.has_counterexamples:
            return None
        return expected_lowest(
            count_effective_rows(found) for found in self.accuracies(right).values() if found.rows
        )


def expected_lowest(counts: Iterable[tuple[float, float]]) -> float:
    """Return the posterior expectation of the lowest of several accuracies, each with a uniform prior.

    Unlike the lowest observed accuracy, this does not let a group of one or two rows decide the result.

    Args:
        counts: Each group's number of correct rows and its number of rows.
    """
    return float(np.prod([_above(round(float(hits), 2), rows) for hits, rows in counts], axis=0).mean())


@lru_cache(maxsize=4096)
def _above(hits: float, rows: float) -> np.ndarray:
    """Return the posterior probability that an accuracy exceeds each point of a grid from 0 to 1."""
    chances: np.ndarray = 1 - betainc(hits + 1, max(0, rows - hits) + 1, _GRID)
    return chances


def overall_shares(test: Sequence[PlacedRow], population: Sequence[PlacedRow]) -> dict[Partition, float]:
    """Return each partition's fraction of `population`, counting only the partitions that have test rows."""
    tested = {row.partition for row in test}
    sizes = Counter(row.partition for row in population if row.partition in tested)
    return {part: sizes[part] / sizes.total() for part in PARTITIONS if part in tested}


class Scorer:
    """Computes a method's test metrics, from whether it classifies each row correctly.

    Args:
        validation: The validation split.
        test: The test split.
        shares: Each partition's weight in overall accuracy.
    """

    def __init__(self, validation: Held, test: Held, shares: Mapping[Partition, float]) -> None:
        self._validation, self._test, self._shares = validation, test, shares
        self._cells = {cell: rows for cell, rows in test.cells.items() if rows}
        self._strata = [[n for n, row in enumerate(test.rows) if row.partition == part] for part in shares]

    def worst(self, right: Marks) -> tuple[float, Cell]:
        """Return the worst-group test accuracy, and the shortcut's index and partition in which it occurs."""
        # Of two partitions with equal accuracy, the smaller counts as worse, since it is less certain.
        lowest, _, cell = min((_share(right, rows), len(rows), cell) for cell, rows in self._cells.items())
        return lowest, cell

    def overall(self, right: Marks) -> float:
        """Return the overall test accuracy: the mean of the partitions' accuracies, weighted by `shares`."""
        parts = zip(self._shares.values(), self._strata, strict=True)
        return round(sum(share * _share(right, rows) for share, rows in parts), 12)

    def method(self, on_validation: Marks, right: Marks) -> FixMethod:
        """Build a method's result from whether each validation row and each test row is correct.

        The comparisons with other methods are left empty.
        """
        lowest, (number, worst) = self.worst(right)
        # Kish's effective number of rows, which is the real one where the shares are the test rows' own.
        rows = 1 / sum(
            share**2 / len(rows) for share, rows in zip(self._shares.values(), self._strata, strict=True)
        )
        rows *= effective_sample_size(right, [row.group for row in self._test.rows]) / len(right)
        tested, held_out = self._test.accuracies(right), self._validation.accuracies(on_validation)
        links = self._test.links
        return FixMethod(
            worst=worst,
            worst_shortcut=links[number].names.feature,
            worst_accuracy=lowest,
            accuracy=self.overall(right),
            interval=wilson_estimate(self.overall(right), rows).interval,
            partitions={part: tested[number, part] for part in PARTITIONS},
            shortcuts={
                link.names.feature: {part: tested[link.number, part] for part in PARTITIONS} for link in links
            },
            worst_change=None,
            accuracy_change=None,
            validation={part: held_out[number, part] for part in PARTITIONS},
            validation_score=self._validation.score(on_validation),
            validation_accuracy=self._validation.overall(on_validation),
        )

    def changes(self, before: Marks, after: Marks) -> tuple[FixChange, FixChange]:
        """Return the change in worst-group accuracy and in overall accuracy from one method to another.

        Each method is judged on its own worst group, and each change has a paired 95% interval from a
        Bayesian bootstrap.
        """
        first, second = self._resampled(before, after)
        cells = len(self._cells)
        return (
            _change(
                self.worst(after)[0] - self.worst(before)[0],
                second[:, :cells].min(1) - first[:, :cells].min(1),
            ),
            _change(
                self.overall(after) - self.overall(before),
                (second - first)[:, cells:] @ list(self._shares.values()),
            ),
        )

    def _resampled(self, first: Marks, second: Marks) -> tuple[np.ndarray, np.ndarray]:
        """Resample two methods' accuracies jointly, by a Bayesian bootstrap over groups of related rows.

        Returns:
            An array for each method, with a row for each draw. Its columns are each shortcut's non-empty
            partitions, followed by the partitions that overall accuracy weights.
        """
        parts, groups = [*self._cells.values(), *self._strata], defaultdict(list)
        for part, rows in enumerate(parts):
            for n in rows:
                groups[self._test.rows[n].group].append((part, int(first[n]), int(second[n])))
        rng = np.random.default_rng(0)
        cells = rng.gamma(_PRIOR_ROWS, size=(_DRAWS, len(parts), 2, 2))
        # Groups with the same outcomes share a draw: the sum of their weights.
        for outcomes, size in sorted(Counter(tuple(sorted(group)) for group in groups.values()).items()):
            weight = rng.gamma(size, size=_DRAWS)
            for outcome, times in Counter(outcomes).items():
                cells[:, *outcome] += times * weight
        cells /= cells.sum(axis=(2, 3), keepdims=True)
        return cells[:, :, 1, :].sum(axis=2), cells[:, :, :, 1].sum(axis=2)


def _share(right: Marks, rows: Sequence[int]) -> float:
    """Return the accuracy on the rows with these indices."""
    return sum(right[n] for n in rows) / len(rows)


def _change(difference: float, draws: np.ndarray) -> FixChange:
    """Attach the central 95% of some bootstrap draws to a difference, widened to contain that difference."""
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return FixChange(difference=difference, interval=(min(low, difference), max(high, difference)))
