"""Training sets that keep a table's labels in their proportions, and vary its counterexamples.

A rate here is the share of counterexamples of both kinds. From 0 to the table's own rate, they keep their
proportion. From there both kinds grow, until the shortcut is as common under one label as under the other.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import pyarrow as pa

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.own_table import TableInfo
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.tasks.mixes import draw
from pib_bench.tasks.rows import TaskRows

Counts = dict[Partition, int]
# A smaller partition has too few rows to keep its share exactly, and must not shrink the rest.
_BINDING_ROWS = 20


def training_size(table: TableInfo, most: int) -> int:
    """Return the largest size, up to `most`, at which the table's own proportions need no row twice."""
    total = sum(table.rows.values())
    binding = [part for part, rows in table.rows.items() if rows >= _BINDING_ROWS and table.train[part]]
    return min(most, sum(table.train.values()), *(table.train[p] * total // table.rows[p] for p in binding))


@dataclass(frozen=True)
class TableMixes:
    """The training sets of one size that a table gives."""

    table: TableInfo
    size: int

    @property
    def own_rate(self) -> float:
        return sum(self._own.values()) / self.size

    @property
    def balanced_rate(self) -> float:
        return sum(self._balanced.values()) / self.size

    @property
    def stands_for_table(self) -> bool:
        """Is a training set at least half of the training rows? Only then does it show what they lack."""
        return 2 * self.size >= sum(self.table.train.values())

    @property
    def can_balance(self) -> bool:
        """Are there rows of both kinds to train on? Else the shortcut stays of use at the highest rate."""
        return all(self.table.train[kind] for kind in COUNTERPARTS)

    def rates(self) -> list[float]:
        """List 0, the table's own rate, the balanced one, and up to two between those on a log scale."""
        own, balanced = sum(self._own.values()), sum(self._balanced.values())
        start = max(own, 1)
        steps = 3 if balanced > 6 * start else 2 if balanced > 1.5 * start else 1
        between = (round(start * (balanced / start) ** (step / steps)) for step in range(1, steps))
        return [count / self.size for count in sorted({0, own, *between, balanced})]

    def counts(self, rate: float) -> Counts:
        """Count the rows of each partition, at a rate up to the balanced one."""
        wanted = round(min(rate, self.balanced_rate) * self.size)
        low, high = self._own, self._balanced
        if wanted <= sum(low.values()):
            low, high = dict.fromkeys(COUNTERPARTS, 0), low
        way = (wanted - sum(low.values())) / max(1, sum(high.values()) - sum(low.values()))
        s_only = round(low["s_only"] + way * (high["s_only"] - low["s_only"]))
        counts: Counts = {"s_only": s_only, "t_only": wanted - s_only}
        counts |= {fitting: self._label_rows[kind] - counts[kind] for kind, fitting in COUNTERPARTS.items()}
        return {part: counts[part] for part in PARTITIONS}

    def draw(self, rows: TaskRows, rate: float, seed: int) -> pa.Table:
        """Draw a shuffled training set. A partition that has too few rows repeats them in turn."""
        parts = [
            draw(rows, "train", part, different, seed).take(list(islice(cycle(range(different)), count)))
            for part, count in self.counts(rate).items()
            if (different := min(count, self.table.train[part]))
        ]
        return pa.concat_tables(parts).take(
            shuffled(range(self.size), seeded_random("mix", rows.task.name, seed))
        )

    @cached_property
    def _label_rows(self) -> Counts:
        """For each kind of counterexample, the training rows with its label. Each label gets at least one."""
        rows = self.table.rows
        positive = round(self.size * (rows["both"] + rows["t_only"]) / sum(rows.values()))
        positive = max(1, min(positive, self.size - 1))
        return {"s_only": self.size - positive, "t_only": positive}

    def _share(self, kind: Partition) -> float:
        return self.table.rows[kind] / (self.table.rows[kind] + self.table.rows[COUNTERPARTS[kind]])

    @cached_property
    def _own(self) -> Counts:
        return {
            kind: min(round(self._share(kind) * rows), self.table.train[kind])
            for kind, rows in self._label_rows.items()
        }

    @cached_property
    def _balanced(self) -> Counts:
        """Put the shortcut on half of each label's rows, or as near that as adding counterexamples can."""
        common = sorted([self._share("s_only"), 0.5, 1 - self._share("t_only")])[1]
        shares: dict[Partition, float] = {"s_only": common, "t_only": 1 - common}
        return {
            kind: max(self._own[kind], math.floor(shares[kind] * rows)) if self.table.train[kind] else 0
            for kind, rows in self._label_rows.items()
        }
