"""From each method's right and wrong predictions to its figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import betainc

from pib_bench.data.folds import PlacedRow
from pib_bench.results.accuracy import COUNTERPARTS, PartitionAccuracy
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.shortcuts.fix.result import FixChange, FixMethod
from pib_bench.shortcuts.links import Link
from pib_bench.stats.gaps import accuracy_of, evidence_of
from pib_bench.stats.shares import effective_rows, share_in
from pib_bench.stats.strata import excess_of

# A shortcut's number, and one of its partitions.
Cell = tuple[int, Partition]
Marks = Sequence[bool]
_GRID = (np.arange(1000) + 0.5) / 1000
_FALSE_ALARM = 0.025
_DRAWS = 4000
# Of each way that two methods can be right or wrong. Or else two rows that both change would seem certain.
_PRIOR_ROWS = 0.5


@dataclass(frozen=True)
class Held:
    """Held-out rows, with each one's right output. Those after the first `own_rows` are edited copies."""

    rows: Sequence[PlacedRow]
    outputs: Sequence[int]
    links: Sequence[Link]
    own_rows: int

    @cached_property
    def cells(self) -> dict[Cell, list[int]]:
        cells: dict[Cell, list[int]] = {(link.number, part): [] for link in self.links for part in PARTITIONS}
        for link in self.links:
            for number, placed in enumerate(self.rows):
                cells[link.number, link.partition(placed.row)].append(number)
        return cells

    @property
    def has_counterexamples(self) -> bool:
        return any(rows and part in COUNTERPARTS for (_, part), rows in self.cells.items())

    def marks(self, answers: Sequence[int]) -> list[bool]:
        return [answer == output for answer, output in zip(answers, self.outputs, strict=True)]

    def accuracies(self, right: Marks) -> dict[Cell, PartitionAccuracy]:
        return {
            cell: accuracy_of([right[n] for n in rows], [self.rows[n].group for n in rows])
            for cell, rows in self.cells.items()
        }

    def leans(self, answers: Sequence[int], sides: Sequence[Sequence[int]]) -> bool:
        """Does a shortcut pull the answers toward its side, among rows of one class?"""
        groups = np.unique([placed.group for placed in self.rows], return_inverse=True)[1]
        found = (
            excess_of(
                np.array([p.row.cues[n] for p in self.rows]),
                np.isin(answers, side),
                np.array(self.outputs),
                groups,
            )
            for n, side in enumerate(sides)
        )
        return any(math.exp(one.log_p) * len(sides) < _FALSE_ALARM for one in found)

    def overall(self, right: Marks) -> float | None:
        return sum(right[: self.own_rows]) / self.own_rows if self.own_rows else None

    def score(self, right: Marks) -> float | None:
        """Return the expected accuracy of the worst partition. None without counterexamples."""
        if not self.has_counterexamples:
            return None
        return expected_lowest(evidence_of(found) for found in self.accuracies(right).values() if found.rows)


def expected_lowest(counts: Iterable[tuple[float, float]]) -> float:
    """Return the expected lowest of some shares, given each one's hits and rows and a uniform prior.

    Unlike the lowest that was seen, it does not let one or two rows outweigh all the rest.
    """
    return float(np.prod([_above(round(float(hits), 2), rows) for hits, rows in counts], axis=0).mean())


@lru_cache(maxsize=4096)
def _above(hits: float, rows: float) -> np.ndarray:
    chances: np.ndarray = 1 - betainc(hits + 1, max(0, rows - hits) + 1, _GRID)
    return chances


def overall_shares(test: Sequence[PlacedRow], population: Sequence[PlacedRow]) -> dict[Partition, float]:
    """Return the share of a population in each partition that has test rows."""
    tested = {row.partition for row in test}
    sizes = Counter(row.partition for row in population if row.partition in tested)
    return {part: sizes[part] / sizes.total() for part in PARTITIONS if part in tested}


class Scorer:
    """Scores marks on the test rows. Overall accuracy weights each row's own partition by `shares`."""

    def __init__(self, validation: Held, test: Held, shares: Mapping[Partition, float]) -> None:
        self._validation, self._test, self._shares = validation, test, shares
        self._cells = {cell: rows for cell, rows in test.cells.items() if rows}
        self._strata = [[n for n, row in enumerate(test.rows) if row.partition == part] for part in shares]

    def worst(self, right: Marks) -> tuple[float, Cell]:
        # Of partitions that tie, the smaller is the less surely good.
        lowest, _, cell = min((_share(right, rows), len(rows), cell) for cell, rows in self._cells.items())
        return lowest, cell

    def overall(self, right: Marks) -> float:
        parts = zip(self._shares.values(), self._strata, strict=True)
        return round(sum(share * _share(right, rows) for share, rows in parts), 12)

    def method(self, on_validation: Marks, right: Marks) -> FixMethod:
        lowest, (number, worst) = self.worst(right)
        # Kish's effective number of rows, which is the real one where the shares are the test rows' own.
        rows = 1 / sum(
            share**2 / len(rows) for share, rows in zip(self._shares.values(), self._strata, strict=True)
        )
        rows *= effective_rows(right, [row.group for row in self._test.rows]) / len(right)
        tested, held_out = self._test.accuracies(right), self._validation.accuracies(on_validation)
        links = self._test.links
        return FixMethod(
            worst=worst,
            worst_shortcut=links[number].names.feature,
            worst_accuracy=lowest,
            accuracy=self.overall(right),
            interval=share_in(self.overall(right), rows).interval,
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
        """Set one method against another: in the worst partition of each, and overall."""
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
        """Draw two methods' accuracy in each cell and stratum, by a Bayesian bootstrap over groups."""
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
    return sum(right[n] for n in rows) / len(rows)


def _change(difference: float, draws: np.ndarray) -> FixChange:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return FixChange(difference=difference, interval=(min(low, difference), max(high, difference)))
