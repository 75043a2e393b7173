"""Tabulate a classifier's standard metrics: in all, as a confusion matrix, and by the values of a column."""

from collections.abc import Mapping
from functools import partial

from pib_bench.reporting.document import Block, Column, Table
from pib_bench.reporting.shortcuts.phrases import label_list
from pib_bench.shortcuts.shared_results import Breakdown, Challenge, Metrics
from pib_bench.shortcuts.table_row import printable_excerpt
from pib_bench.stats.estimates import format_interval

METRIC_NAMES = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "false_positive_rate": "false-positive rate",
    "false_negative_rate": "false-negative rate",
}
_SHOWN_VALUES = 30
_SHOWN_CLASSES = 8
_SHOWN_CONFUSIONS = 10


def _metric_text(metrics: Metrics, key: str) -> str:
    """Format a metric: ROC AUC as a fraction, any other as a percentage, and an undefined one as a dash."""
    value = getattr(metrics, key)
    if value is None:
        return "-"
    return f"{value:.3f}" if key == "roc_auc" else f"{value:.1%}"


def _interval_text(metrics: Metrics, key: str) -> str | None:
    """Format a metric's confidence interval on the metric's own scale, or return None if it has none."""
    interval = metrics.interval if key == "accuracy" else metrics.intervals.get(key)
    if interval is None:
        return None
    return format_interval(interval, ".3f") if key == "roc_auc" else format_interval(interval, ".1f", 100)


def averaging_sentence(metrics: Metrics) -> str:
    """Say which labels the metrics are about."""
    if metrics.average == "binary":
        return f"The positive label is {label_list(metrics.positive)}."
    if metrics.positive:
        return (
            "Precision, recall and F1 are averages over the labels. For the error rates, the positive label "
            f"is {label_list(metrics.positive)}."
        )
    return "Apart from accuracy, the metrics are averages over the labels."


def metrics_table(metrics_by_name: Mapping[str, Metrics]) -> Table:
    """Tabulate a few sets of metrics side by side, with a line for each metric that any of them defines."""
    columns = [Column[str]("metric", METRIC_NAMES.__getitem__)]
    for name, metrics in metrics_by_name.items():
        text, interval = partial(_metric_text, metrics), partial(_interval_text, metrics)
        columns.append(Column(printable_excerpt(name), text, "s", detail=interval))
    return Table(columns, _defined_metrics(metrics_by_name))


def _breakdown_table(column: str, metrics_by_value: Mapping[str, Metrics]) -> Table:
    """Tabulate the metrics with a line for each value of a column. Only the accuracy shows its interval."""
    columns = [
        Column[str](printable_excerpt(column), lambda value: printable_excerpt(value) or "(empty)"),
        Column[str]("rows", lambda value: metrics_by_value[value].rows, ","),
    ]

    def metric_column(key: str) -> Column[str]:
        def interval(value: str) -> str | None:
            return _interval_text(metrics_by_value[value], key) if key == "accuracy" else None

        return Column(
            METRIC_NAMES[key], lambda value: _metric_text(metrics_by_value[value], key), "s", detail=interval
        )

    keys = _defined_metrics(metrics_by_value)
    if any(metrics.average == "macro" for metrics in metrics_by_value.values()):
        # Such averages count a label that a value's rows lack as 0, so they would mislead here.
        keys = [key for key in keys if key not in ("precision", "recall", "f1")]
    return Table([*columns, *map(metric_column, keys)], metrics_by_value)


def _defined_metrics(metrics: Mapping[str, Metrics]) -> list[str]:
    return [key for key in METRIC_NAMES if any(getattr(one, key) is not None for one in metrics.values())]


def confusion_table(metrics: Metrics) -> Table:
    """Tabulate the confusion matrix or, with many classes, the most common confusions."""
    confusion = metrics.confusion
    predicted = sorted({name for counts in confusion.values() for name in counts})
    if len(predicted) <= _SHOWN_CLASSES:
        headings = ["label", *(f"predicted {printable_excerpt(name)}" for name in predicted)]
        rows = [
            [printable_excerpt(label), *(f"{counts.get(name, 0):,}" for name in predicted)]
            for label, counts in confusion.items()
        ]
        return Table.from_cells(headings, rows)
    cells = [
        (count, label, name)
        for label, counts in confusion.items()
        for name, count in counts.items()
        if count and name != label
    ]
    cells.sort(key=lambda cell: -cell[0])
    rows = [[*map(printable_excerpt, names), f"{count:,}"] for count, *names in cells[:_SHOWN_CONFUSIONS]]
    return Table.from_cells(["label", "most often mistaken for", "rows"], rows, text_columns=2)


def breakdown_tables(dataset: str, by: Breakdown, challenge: Challenge | None) -> dict[str, Table]:
    """Tabulate the metrics by each column of the main table and of each challenge set, under its caption."""
    breakdowns = {dataset: by}
    if challenge:
        breakdowns |= {name: result.by for name, result in challenge.sets.items()}
    tables = {}
    for name, breakdown in breakdowns.items():
        for column, values in breakdown.items():
            order = "worst first"
            if len(values) > _SHOWN_VALUES:
                order = f"the worst {_SHOWN_VALUES} of {len(values):,} values"
            shown = dict(list(values.items())[:_SHOWN_VALUES])
            tables[f"{name} by {column!r}, {order}"] = _breakdown_table(column, shown)
    return tables


def describe_metrics(
    dataset: str, metrics: Metrics, by: Breakdown, challenge: Challenge | None
) -> list[Block]:
    """Describe the metrics on a table and on any challenge sets, with their breakdowns."""
    metrics_by_name = {dataset: metrics}
    for name, result in challenge.sets.items() if challenge else ():
        if result.metrics:
            metrics_by_name[name] = result.metrics
    blocks: list[Block] = [f"Metrics, with 95% confidence intervals. {averaging_sentence(metrics)}", ""]
    blocks += [metrics_table(metrics_by_name), "", confusion_table(metrics)]
    for caption, table in breakdown_tables(dataset, by, challenge).items():
        blocks += ["", f"{caption}:", "", table]
    return blocks
