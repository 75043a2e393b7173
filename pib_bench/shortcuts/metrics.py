"""Compute a classifier's standard metrics on some rows, in all and for each value of a column."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pib_bench.data.positive_label import named_labels
from pib_bench.data.source import Shortcut
from pib_bench.data.table import Row, Table
from pib_bench.data.values import as_truth
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.shared_results import Breakdown, Metrics
from pib_bench.stats.association import Indices, as_indices
from pib_bench.stats.classification import Floats, binary_metrics, macro_metrics, roc_auc, weighted_proportion
from pib_bench.stats.group_accuracy import estimate_accuracy

MAX_VALUES = 1000
# With more classes than this, a confusion matrix lists only the cells that are not 0.
_FULL_MATRIX_CLASSES = 30
# Each row's probability of some labels, by the label's name. It is empty if there are no scores.
Scores = Mapping[str, Floats]


class Averaging(NamedTuple):
    """Which labels the metrics are about.

    Attributes:
        positive: The labels that count as positive for the error rates and ROC AUC. If there are none, those
            are macro averages.
        is_binary: Whether precision, recall and F1 are for those labels too, and not macro averages.
    """

    positive: tuple[str, ...]
    is_binary: bool


@dataclass(frozen=True)
class ScoredRows:
    """Some rows with a classifier's predictions, as arrays.

    Attributes:
        names: The sorted names of all true and predicted labels.
        truths: Each row's true label, as an index into `names`.
        predictions: Each row's predicted label, likewise.
        groups: A number for each row's group of related rows.
        scores: Each row's probabilities.
        weights: Each row's weight in every metric but ROC AUC and the confusion matrix.
    """

    names: NDArray[np.str_]
    truths: Indices
    predictions: Indices
    groups: Indices
    scores: Scores
    weights: Floats

    @classmethod
    def of(
        cls,
        truths: Sequence[str],
        predictions: Sequence[str],
        groups: Sequence[Hashable],
        scores: Scores,
        weights: Floats | None = None,
    ) -> Self:
        """Build it from the names of each row's labels and of its group."""
        names = sorted({*truths, *predictions})
        numbers = {name: number for number, name in enumerate(names)}
        return cls(
            np.array(names, dtype=object),
            np.array([numbers[name] for name in truths]),
            np.array([numbers[name] for name in predictions]),
            as_indices(groups),
            scores,
            np.ones(len(truths)) if weights is None else weights,
        )

    def subset(self, indices: Sequence[int]) -> Self:
        """Return the rows with these indices."""
        rows = np.array(indices)
        return replace(
            self,
            truths=self.truths[rows],
            predictions=self.predictions[rows],
            groups=self.groups[rows],
            weights=self.weights[rows],
            scores={name: scores[rows] for name, scores in self.scores.items()},
        )

    def metrics(self, averaging: Averaging) -> Metrics:
        """Compute every metric that these rows define, with its confidence interval."""
        truths, predictions, groups = self.truths, self.predictions, self.groups
        estimates = {} if averaging.is_binary else macro_metrics(truths, predictions, groups, self.weights)
        if averaging.positive:
            is_positive = np.array([name in averaging.positive for name in self.names])
            binary = binary_metrics(is_positive[truths], is_positive[predictions], groups, self.weights)
            estimates = {name: value for name, value in estimates.items() if not name.endswith("_rate")}
            estimates = binary | estimates
            scores = [self.scores[name] for name in averaging.positive if name in self.scores]
            problems = [(is_positive[truths], np.sum(scores, axis=0))] if scores else []
        else:
            problems = [(self.names[truths] == name, scores) for name, scores in self.scores.items()]
        area = roc_auc(problems, groups)
        if area:
            estimates["roc_auc"] = area
        values = dict(estimate_accuracy((truths == predictions).tolist(), groups.tolist()))
        accuracy = weighted_proportion(truths == predictions, groups, self.weights)
        values |= {"accuracy": accuracy.value, "interval": accuracy.interval}
        values |= {name: estimate.value for name, estimate in estimates.items()}
        return Metrics(
            **values,
            intervals={name: estimate.interval for name, estimate in estimates.items()},
            average="binary" if averaging.is_binary else "macro",
            positive=list(averaging.positive),
            confusion=self._confusion(),
        )

    def breakdown(self, rows: Sequence[Row], averaging: Averaging) -> Breakdown:
        """Compute the metrics for each value of each of the rows' `by` columns, lowest accuracy first."""
        indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, row in enumerate(rows):
            for column, value in row.by:
                indices[column][value].append(index)
        breakdown = {}
        for column, indices_by_value in indices.items():
            metrics = {
                value: self.subset(some).metrics(averaging) for value, some in indices_by_value.items()
            }
            order = sorted(metrics.items(), key=lambda item: (item[1].accuracy, -item[1].rows, item[0]))
            breakdown[column] = dict(order)
        return breakdown

    def _confusion(self) -> dict[str, dict[str, int]]:
        """Count the rows by their true label, and then by their predicted label."""
        names = self.names[np.union1d(self.truths, self.predictions)]
        empty_row = dict.fromkeys(names, 0) if len(names) <= _FULL_MATRIX_CLASSES else {}
        confusion = {name: dict(empty_row) for name in self.names[np.unique(self.truths)]}
        cells, counts = np.unique([self.truths, self.predictions], axis=1, return_counts=True)
        for truth, prediction, count in zip(*self.names[cells], counts.tolist(), strict=True):
            confusion[truth][prediction] = count
        return confusion


def choose_averaging(table: Table, shortcut_labels: Sequence[str] = ()) -> Averaging:
    """Decide which labels the metrics are about: those that the user named as positive, or else all.

    With two classes, macro averages of the error rates would just equal each other. So one label is positive
    for those in any case: the shortcut's, or else the one that means yes, or else the rarer one.
    """
    labels, counts = table.labels, table.label_counts
    if table.source.positive:
        keys = named_labels(Shortcut("", {}, table.source.positive), table)
        return Averaging(tuple(map(labels.name, keys)), True)
    names = [labels.name(key) for key in sorted(counts, key=counts.__getitem__)]
    if len(names) > 2:
        return Averaging((), False)
    meaning_yes = [name for name in names if as_truth(name)]
    # The only label of a table need not be the positive one.
    rarer = names[:1] if len(names) == 2 else []
    return Averaging(tuple((shortcut_labels or meaning_yes or rarer)[:1]), False)


def require_by_columns(columns: Sequence[str], tables: Sequence[Table]) -> None:
    """Raise `PibBenchError` if a column of the option `by` is in no table, or has too many values."""
    for column in columns:
        values = {value for table in tables for row in table.rows for name, value in row.by if name == column}
        if not values:
            raise PibBenchError(f"{tables[0].origin} has no column {column!r} for {option_name('by')}.")
        if len(values) > MAX_VALUES:
            raise PibBenchError(
                f"The column {column!r} has {len(values):,} values, and {option_name('by')} takes at most "
                f"{MAX_VALUES:,}. Put them into fewer groups."
            )
