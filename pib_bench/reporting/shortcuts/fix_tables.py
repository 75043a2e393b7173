"""Tabulate a result of `fix`: the metrics before and after, every method, and the trade-off."""

from collections.abc import Mapping
from typing import NamedTuple

from pib_bench.reporting.document import Column, Columns, Table
from pib_bench.reporting.shortcuts.fix_sentences import METHOD_DESCRIPTIONS, reference_name
from pib_bench.reporting.shortcuts.metrics import METRIC_NAMES
from pib_bench.reporting.shortcuts.phrases import cue_phrase
from pib_bench.results.partitions import PARTITIONS, Partition, SplitName
from pib_bench.results.user_table import LabelNames
from pib_bench.shortcuts.fix import verdicts
from pib_bench.shortcuts.fix.result import Fix, FixMethod, FixTrade
from pib_bench.shortcuts.shared_results import Metrics
from pib_bench.stats.estimates import format_interval


class _MethodRow(NamedTuple):
    """A row of the table of methods."""

    name: str
    description: str
    result: FixMethod


def method_table(fix: Fix, show_groups: bool) -> Table:
    """Tabulate the test accuracy of each method and of the baseline. `show_groups` adds each group's."""
    rows = []
    for method, result in fix.methods.items():
        name = f"{method} (saved)" if method == fix.chosen else method
        strength = f", at {result.strength:.0%} strength" if result.strength < 1 else ""
        rows.append(_MethodRow(name, METHOD_DESCRIPTIONS[method] + strength, result))
    if fix.baseline:
        rows.append(_MethodRow("TF-IDF", "a linear classifier on word and character n-grams", fix.baseline))

    columns = [Column[_MethodRow]("method", "name", detail=lambda row: row.description)]
    if show_groups:
        columns += [_group_column(group) for group in PARTITIONS]
    if fix.settings.reduce != "worst-group":
        columns.append(Column("gap", "result.harm", ".1%"))
    columns.append(Column("worst group", "result.worst_accuracy", ".1%", detail=_worst_group_interval))
    columns.append(Column("overall", "result.accuracy", ".1%", detail=_overall_interval))
    if fix.methods["plain"].challenge:
        columns.append(Column("challenge", _challenge_accuracy, ".1%"))
    return Table(columns, rows)


def _group_column(group: Partition) -> Column[_MethodRow]:
    return Column(group, lambda row: row.result.partitions[group].accuracy, ".1%")


def _worst_group_interval(row: _MethodRow) -> str | None:
    interval = (row.result.worst_group or row.result.partitions[row.result.worst]).interval
    return None if interval is None else format_interval(interval, ".1f", 100)


def _overall_interval(row: _MethodRow) -> str:
    return format_interval(row.result.interval, ".1f", 100)


def _challenge_accuracy(row: _MethodRow) -> float | None:
    return row.result.challenge.accuracy if row.result.challenge else None


def trade_off_table(fix: Fix) -> Table | None:
    """Tabulate the model that each `max_loss` would have saved, or return None if they are all alike."""
    distinct: dict[object, FixTrade] = {}
    for trade in fix.trade:
        distinct.setdefault(tuple(trade.model_dump(exclude={"max_loss"}).values()), trade)
    if len(distinct) < 2:
        return None
    columns: list[Column[FixTrade]] = [
        Column("allowed loss", lambda trade: _format_bound(trade.max_loss)),
        Column("method", "method"),
        Column("worst group", "worst_accuracy", ".1%"),
        Column("overall", "accuracy", ".1%"),
        Column("predictions that flip", "flip_rate", ".1%"),
        Column("challenge", "challenge_accuracy", ".1%"),
    ]
    if fix.settings.reduce != "worst-group":
        columns.insert(2, Column("gap", "harm", ".1%"))
    return Table([column for column in columns if column.value(fix.trade[0]) is not None], distinct.values())


def _format_bound(max_loss: float) -> str:
    return "any" if max_loss == 1 else f"{100 * max_loss:g} points"


class _Value(NamedTuple):
    """A fraction with its confidence interval."""

    value: float | None
    interval: tuple[float, float] | None


def before_and_after_table(fix: Fix) -> Table:
    """Tabulate the main metrics of the reference and, if it is another model, of the saved one."""
    reference = verdicts.reference_method(fix)
    models = {reference_name(fix): fix.methods[reference]}
    if fix.chosen != reference:
        models["saved model"] = fix.methods[fix.chosen]
    values = {name: _main_metrics(fix, result) for name, result in models.items()}

    def column(name: str) -> Column[str]:
        def interval(metric: str) -> str | None:
            bounds = values[name].get(metric, _Value(None, None)).interval
            return None if bounds is None else format_interval(bounds, ".1f", 100)

        return Column(
            name, lambda metric: values[name].get(metric, _Value(None, None)).value, ".1%", detail=interval
        )

    metrics = dict.fromkeys(metric for by_metric in values.values() for metric in by_metric)
    return Table([Column("metric", str), *map(column, models)], metrics)


def _main_metrics(fix: Fix, result: FixMethod) -> dict[str, _Value]:
    """Collect a model's metrics by their names: the usual ones, and then those that show the harm."""

    def value(metrics: Metrics, key: str) -> _Value:
        return _Value(getattr(metrics, key), metrics.intervals.get(key))

    values = {"accuracy": _Value(result.accuracy, result.interval)}
    for key in ("precision", "recall", "f1") if result.metrics else ():
        assert result.metrics
        values[METRIC_NAMES[key]] = value(result.metrics, key)
    if fix.settings.reduce == "worst-group":
        worst = result.worst_group or result.partitions[result.worst]
        values["worst-group accuracy"] = _Value(worst.accuracy, worst.interval)
    else:
        key = verdicts.ERROR_RATES[fix.settings.reduce]
        feature = verdicts.most_harmful_shortcut(fix)
        for has_cue, by_shortcut in ((True, result.with_cue), (False, result.without_cue)):
            if feature in by_shortcut:
                values[f"{METRIC_NAMES[key]}, {cue_phrase(feature, has_cue)}"] = value(
                    by_shortcut[feature], key
                )
        # Fewer errors of one kind on the rows with the shortcut are paid for in the other kind.
        price = "recall" if fix.settings.reduce == "false-positives" else "false_positive_rate"
        if feature in result.with_cue:
            values[f"{METRIC_NAMES[price]}, {cue_phrase(feature, True)}"] = value(
                result.with_cue[feature], price
            )
    if result.flips:
        values["predictions that the word flips"] = _Value(result.flips.rate, result.flips.interval)
    if result.challenge:
        values["accuracy on the challenge rows"] = _Value(
            result.challenge.accuracy, result.challenge.interval
        )
    return {name: one for name, one in values.items() if one.value is not None}


def shortcut_table(fix: Fix) -> Table:
    """Tabulate each shortcut's worst-group accuracy, before and after mitigation."""
    before = fix.methods[verdicts.reference_method(fix)]
    after = fix.methods[fix.chosen]
    columns: Columns = [
        Column("shortcut", str),
        Column("worst group before", lambda shortcut: verdicts.worst_group_accuracy(before, shortcut), ".1%"),
        Column("worst group after", lambda shortcut: verdicts.worst_group_accuracy(after, shortcut), ".1%"),
    ]
    return Table(columns, before.shortcuts)


def split_size_table(sizes: Mapping[SplitName, Mapping[Partition, int]], labels: LabelNames) -> Table:
    """Tabulate the number of rows that each group has in each split."""
    columns = [Column[Partition]("group", str), Column[Partition]("rows labelled", labels.meaning)]
    for split, group_sizes in sizes.items():
        columns.append(Column(split, group_sizes.__getitem__, ","))
    return Table(columns, PARTITIONS)
