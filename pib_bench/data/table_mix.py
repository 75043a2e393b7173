"""Draw training sets from a user's table that keep its label proportions but vary its counterexamples.

Counterexamples are the rows that have the shortcut without its label (`s_only`) or the label without the
shortcut (`t_only`), and a rate is their combined fraction of a training set. Between 0 and the table's own
rate, the two kinds keep their ratio. Above it one or both grow, up to the balanced rate, at which the
shortcut is equally common under both labels. That balance is not reached if the training split lacks one
kind, or if the shortcut is already more common under the other label.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import pyarrow as pa

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import COUNTERPARTS, TableInfo
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_rows

Counts = dict[Partition, int]
# A partition with fewer rows than this does not limit the size of a training set.
_BINDING_ROWS = 20


def training_size(table: TableInfo, most: int) -> int:
    """Return the largest training set size, up to `most`, that keeps the table's proportions without repeats.

    A partition with under 20 rows, or with no training rows, does not limit the size.
    """
    total = sum(table.rows.values())
    binding = [part for part, rows in table.rows.items() if rows >= _BINDING_ROWS and table.train[part]]
    return min(most, sum(table.train.values()), *(table.train[p] * total // table.rows[p] for p in binding))


@dataclass(frozen=True)
class TableMixes:
    """The training sets of one size that can be drawn from a table, at different counterexample rates.

    Attributes:
        table: The number of rows in each of the table's partitions.
        size: The number of rows in each training set.
    """

    table: TableInfo
    size: int

    @property
    def own_rate(self) -> float:
        """The fraction of counterexamples in a training set with the table's own proportions."""
        return sum(self._own.values()) / self.size

    @property
    def balanced_rate(self) -> float:
        """The fraction of counterexamples at which the shortcut is least predictive of the label."""
        return sum(self._balanced.values()) / self.size

    @property
    def stands_for_table(self) -> bool:
        """Whether a training set is at least half of the training split, and so is taken to represent it."""
        return 2 * self.size >= sum(self.table.train.values())

    @property
    def can_balance(self) -> bool:
        """Whether the training split has both kinds of counterexample.

        If not, the shortcut still predicts the label at the highest rate.
        """
        return all(self.table.train[kind] for kind in COUNTERPARTS)

    def rates(self) -> list[float]:
        """List the counterexample rates to train at, in ascending order.

        They are 0, the table's own rate, the balanced rate, and up to two log-spaced rates between the last
        two.
        """
        own, balanced = sum(self._own.values()), sum(self._balanced.values())
        start = max(own, 1)
        steps = 3 if balanced > 6 * start else 2 if balanced > 1.5 * start else 1
        between = (round(start * (balanced / start) ** (step / steps)) for step in range(1, steps))
        return [count / self.size for count in sorted({0, own, *between, balanced})]

    def counts(self, rate: float) -> Counts:
        """Return each partition's size at a counterexample rate, which is capped at the balanced rate."""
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
        """Draw a shuffled training set at a counterexample rate, repeating rows where they are too few."""
        parts = []
        for partition, count in self.counts(rate).items():
            distinct = min(count, self.table.train[partition])
            if distinct:
                drawn = draw_rows(rows, "train", partition, distinct, seed)
                parts.append(drawn.take(list(islice(cycle(range(distinct)), count))))
        return pa.concat_tables(parts).take(
            shuffled(range(self.size), seeded_random("mix", rows.task.name, seed))
        )

    @cached_property
    def _label_rows(self) -> Counts:
        """The number of rows of each label in a training set, which is at least 1.

        The key `s_only` stands for the negative label, and `t_only` for the positive one.
        """
        rows = self.table.rows
        positive = round(self.size * (rows["both"] + rows["t_only"]) / sum(rows.values()))
        positive = max(1, min(positive, self.size - 1))
        return {"s_only": self.size - positive, "t_only": positive}

    def _share(self, kind: Partition) -> float:
        """Return the fraction of a label's rows in the table that are counterexamples of this kind."""
        return self.table.rows[kind] / (self.table.rows[kind] + self.table.rows[COUNTERPARTS[kind]])

    @cached_property
    def _own(self) -> Counts:
        """The number of counterexamples of each kind in a training set with the table's own proportions.

        It is capped at the number that the training split has.
        """
        return {
            kind: min(round(self._share(kind) * rows), self.table.train[kind])
            for kind, rows in self._label_rows.items()
        }

    @cached_property
    def _balanced(self) -> Counts:
        """How many counterexamples of each kind make the shortcut equally common under both labels.

        The aim is half of each label's rows, or the nearest fraction that only adds counterexamples. A kind
        that the training split lacks gets 0, and no kind gets fewer than at the table's own rate.
        """
        common = sorted([self._share("s_only"), 0.5, 1 - self._share("t_only")])[1]
        shares: dict[Partition, float] = {"s_only": common, "t_only": 1 - common}
        return {
            kind: max(self._own[kind], math.floor(shares[kind] * rows)) if self.table.train[kind] else 0
            for kind, rows in self._label_rows.items()
        }
