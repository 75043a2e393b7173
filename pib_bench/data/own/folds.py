"""From a user's table to a task's rows: four partitions in three folds."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa
from scipy.cluster.hierarchy import DisjointSet

from pib_bench._util.stable import digest
from pib_bench._util.terminal import count
from pib_bench.data.own.label_column import read_labels
from pib_bench.data.own.labels import choose_positive
from pib_bench.data.own.observations import Observation, Observations, likeness, observe
from pib_bench.data.own.reading import read_table
from pib_bench.data.own.source import OwnTask, Source
from pib_bench.data.rows import TaskRows
from pib_bench.errors import PibBenchError
from pib_bench.schema.partitions import CORE_PARTITIONS, FOLDS, PARTITIONS, TRUTH, Fold, Partition, Truth
from pib_bench.schema.texts import PAIR_SEPARATOR

MIN_PARTITION_ROWS = 40
_FOLD_SHARES: dict[Fold, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
_PARTITION_OF = {truth: partition for partition, truth in TRUTH.items()}
MEANINGS: dict[Partition, str] = {
    "both": "the positive label and the shortcut",
    "neither": "the negative label and no shortcut",
    "s_only": "the negative label despite the shortcut",
    "t_only": "the positive label without the shortcut",
}


@dataclass(frozen=True)
class OwnRows:
    rows: TaskRows
    sizes: Counter[tuple[Fold, Partition]]
    observations: Observations
    notes: list[str]
    unlinked: str | None = None

    def size(self, partition: Partition) -> int:
        return sum(self.sizes[fold, partition] for fold in FOLDS)

    @property
    def s_only_rate(self) -> float:
        """Without `t_only` rows, which the sweep does not train on either."""
        return self.size("s_only") / sum(map(self.size, CORE_PARTITIONS))

    def shortages(self) -> list[str]:
        short = [
            f"{partition} has {count(size, 'row')} and needs {MIN_PARTITION_ROWS}: "
            f"add {MIN_PARTITION_ROWS - size} with {MEANINGS[partition]}"
            for partition in CORE_PARTITIONS
            if (size := self.size(partition)) < MIN_PARTITION_ROWS
        ]
        return short or [
            f"{partition} has too few different first texts to fill its {fold} fold"
            for partition in CORE_PARTITIONS
            for fold in FOLDS
            if self.sizes[fold, partition] < _FOLD_SHARES[fold] * MIN_PARTITION_ROWS / 2
        ]

    def require_enough(self) -> None:
        if shortages := self.shortages():
            raise PibBenchError(f"Too few rows: {'; '.join(shortages)}.")


def load_own(source: Source) -> OwnRows:
    """Read a table, and cut it into partitions and folds.

    The result does not depend on the order of the table's rows.
    """
    table = read_table(source)
    column = read_labels(table, source)
    seen = observe(table, column, source)
    positive = choose_positive(seen, column, table, source)
    groups: dict[str, list[tuple[str, Partition]]] = defaultdict(list)
    for row, group_name in zip(seen.kept, _group_names(seen.kept), strict=True):
        partition = _PARTITION_OF[Truth(t=row.label == positive.label, s=row.shortcut)]
        groups[group_name].append((PAIR_SEPARATOR.join(row.texts), partition))
    totals = Counter(partition for group in groups.values() for _, partition in group)
    sizes: Counter[tuple[Fold, Partition]] = Counter()
    placed = []
    for key in sorted(groups, key=digest):
        scarcest = min(
            {partition for _, partition in groups[key]}, key=lambda p: (totals[p], PARTITIONS.index(p))
        )
        _, fold = min(((sizes[fold, scarcest] + 0.5) / _FOLD_SHARES[fold], fold) for fold in FOLDS)
        for text, partition in sorted(groups[key]):
            sizes[fold, partition] += 1
            placed.append((fold, text, int(TRUTH[partition].t), partition))
    columns = dict(zip(("fold", "text", "label", "partition"), zip(*placed, strict=True), strict=True))
    rows = TaskRows(OwnTask(totals["t_only"]), pa.table(columns), digest(columns))
    return OwnRows(rows, sizes, seen, [*table.notes, *positive.notes, *seen.notes(table)], positive.unlinked)


def _group_names(rows: list[Observation]) -> list[str]:
    """Name each row's group.

    Pairs that share a first text, as NLI's share a premise, stay in one fold. So do (a, b) and (b, a).
    """
    keys = [tuple(map(likeness, row.texts)) for row in rows]
    present = set(keys)
    mirrored = [key for key in keys if len(key) == 2 and key[::-1] in present]
    linked = DisjointSet(first for first, _ in mirrored)
    for first, second in mirrored:
        linked.merge(first, second)
    names = {text: name for group in linked.subsets() for name in [min(group)] for text in group}
    return [names.get(key[0], key[0]) for key in keys]
