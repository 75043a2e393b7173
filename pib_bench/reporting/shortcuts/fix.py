"""Describe the result of `fix`, which compares ways of training against a shortcut, and its dry-run plan.

A shortcut and the label that it predicts divide the rows into four groups, which results call partitions.
Worst-group accuracy is the lowest accuracy among those groups. Counterexamples are the rows that have the
shortcut without its label, or the label without the shortcut.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pib_bench._util.formatting import format_duration, pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Block, Column, Columns, Line, Table
from pib_bench.reporting.shortcuts.phrases import left_out_sentences
from pib_bench.results.notes import notes_without_warnings
from pib_bench.results.partitions import PARTITIONS, Partition, SplitName
from pib_bench.results.user_table import LabelNames
from pib_bench.shortcuts.fix import verdicts
from pib_bench.shortcuts.fix.result import Fix, FixChange, FixMethod, FixPlan, Method
from pib_bench.stats.estimates import format_interval

_METHOD_DESCRIPTIONS: dict[Method, str] = {
    "original": "your model, unchanged",
    "plain": "ordinary fine-tuning",
    "control": "ordinary fine-tuning with tuned decision thresholds",
    "offset": "logit adjustment for the shortcut",
    "edit": "data augmentation that adds and removes the shortcut's word",
    "balanced": "group-balanced sampling",
    "last_layer": "last-layer retraining (DFR) on the validation split",
}


def describe_plan(plan: FixPlan, labels: LabelNames) -> list[Block]:
    """Describe a dry run: the estimated time, and the size of each group in each split."""
    return [
        _time_estimate(plan),
        "",
        _split_size_table(plan.rows, labels),
        "",
        *notes_without_warnings(plan.notes, plan.warnings),
    ]


def training_notice(plan: FixPlan, arithmetic: str) -> str:
    """Return the message that is logged before training. `arithmetic` names the precision that it uses."""
    return f"{_time_estimate(plan)} It trains in {arithmetic}."


def _time_estimate(plan: FixPlan) -> str:
    rows = pluralize(sum(plan.rows["train"].values()), "row")
    shortest, longest = map(format_duration, plan.seconds)
    duration = shortest if shortest == longest else f"{shortest} to {longest}"
    return f"Training {' and '.join(plan.trained)} on {rows} is likely to take {duration}."


def describe_fix(fix: Fix) -> list[Block]:
    """Describe a result: the outcome, every method's accuracy, why one was saved, and what to do next."""
    has_one_shortcut = len(fix.shortcuts) < 2
    blocks: list[Block] = [*outcome_sentences(fix), *left_out_sentences(fix.left_out), ""]
    blocks += ["Accuracy on the test split, with 95% confidence intervals:", ""]
    blocks += [method_table(fix, show_groups=has_one_shortcut), ""]
    if has_one_shortcut:
        labels = fix.shortcuts[0] if fix.shortcuts else fix.labels
        blocks.append(_split_size_table(fix.rows, labels))
    else:
        blocks.append(_shortcut_table(fix))
    distinct_trade_offs = {(trade.worst_accuracy, trade.accuracy) for trade in fix.trade}
    if len(distinct_trade_offs) > 1:
        blocks += ["", f"The trade-off at other values of {option_name('max_loss')}:", ""]
        blocks.append(trade_off_table(fix))
    blocks += ["", *selection_sentences(fix), *advice_sentences(fix)]
    return [*blocks, "", *notes_without_warnings(fix.notes, fix.warnings)]


def describe_usage(folder: Path, text_pairs: bool) -> list[Block]:
    """Show the Python call that classifies a text, or a pair of texts, with the saved model."""
    text = '{"text": "...", "text_pair": "..."}' if text_pairs else '"..."'
    call = f'transformers.pipeline("text-classification", {str(folder)!r})({text}, truncation=True)'
    return ["", Line(f"Use it with: {call}")]


# Tables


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
        rows.append(_MethodRow(name, _METHOD_DESCRIPTIONS[method], result))
    if fix.baseline:
        rows.append(_MethodRow("TF-IDF", "a linear classifier on word and character n-grams", fix.baseline))

    columns = [Column[_MethodRow]("method", "name", detail=lambda row: row.description)]
    if show_groups:
        columns += [_group_column(group) for group in PARTITIONS]
    columns.append(Column("worst group", "result.worst_accuracy", ".1%", detail=_worst_group_interval))
    columns.append(Column("overall", "result.accuracy", ".1%", detail=_overall_interval))
    if fix.methods["plain"].challenge:
        columns.append(Column("challenge", _challenge_accuracy, ".1%"))
    return Table(columns, rows)


def _group_column(group: Partition) -> Column[_MethodRow]:
    return Column(group, lambda row: row.result.partitions[group].accuracy, ".1%")


def _worst_group_interval(row: _MethodRow) -> str | None:
    interval = row.result.partitions[row.result.worst].interval
    return None if interval is None else format_interval(interval, ".1f", 100)


def _overall_interval(row: _MethodRow) -> str:
    return format_interval(row.result.interval, ".1f", 100)


def _challenge_accuracy(row: _MethodRow) -> float | None:
    return row.result.challenge.accuracy if row.result.challenge else None


def trade_off_table(fix: Fix) -> Table:
    """Tabulate the worst-group and overall accuracy of the model that each `max_loss` would have saved."""
    columns: Columns = [
        Column(
            "allowed loss",
            lambda trade: 100 * trade.max_loss,
            "g",
            text=lambda trade: f"{100 * trade.max_loss:g} points",
        ),
        Column("worst group", "worst_accuracy", ".1%"),
        Column("overall", "accuracy", ".1%"),
    ]
    return Table(columns, fix.trade)


def _shortcut_table(fix: Fix) -> Table:
    """Tabulate each shortcut's worst-group accuracy, before and after mitigation."""
    before = fix.methods[verdicts.reference_method(fix)]
    after = fix.methods[fix.chosen]
    columns: Columns = [
        Column("shortcut", str),
        Column("worst group before", lambda shortcut: verdicts.worst_group_accuracy(before, shortcut), ".1%"),
        Column("worst group after", lambda shortcut: verdicts.worst_group_accuracy(after, shortcut), ".1%"),
    ]
    return Table(columns, before.shortcuts)


def _split_size_table(sizes: Mapping[SplitName, Mapping[Partition, int]], labels: LabelNames) -> Table:
    """Tabulate the number of rows that each group has in each split."""
    columns = [Column[Partition]("group", str), Column[Partition]("rows labelled", labels.meaning)]
    for split, group_sizes in sizes.items():
        columns.append(Column(split, group_sizes.__getitem__, ","))
    return Table(columns, PARTITIONS)


# Sentences


def outcome_sentences(fix: Fix) -> list[str]:
    """Compare the saved model with the user's own classifier, or else with ordinary fine-tuning."""
    reference = verdicts.reference_method(fix)
    before, after = fix.methods[reference], fix.methods[fix.chosen]
    improvement = verdicts.improvement_of(fix)
    if improvement is None:
        return [
            f"No mitigation was applied: the saved model comes from {_METHOD_DESCRIPTIONS['plain']}. "
            f"Its overall accuracy is {after.accuracy:.1%}, and it gets {after.worst_accuracy:.1%} right in "
            f"its worst group, the rows labelled {fix.meaning(after.worst, after.worst_shortcut)}.",
            *_challenge_sentences(fix),
        ]

    reference_name = "your model" if reference == "original" else "ordinary fine-tuning"
    opening = "The cost: overall" if improvement.overall.difference < 0 else "Overall"
    overall = (
        f"{opening} accuracy goes from {before.accuracy:.1%} to {after.accuracy:.1%}: "
        f"{_format_change(improvement.overall)}."
    )
    if improvement.verdict == "untested":
        caveat = (
            "No test row goes against the shortcut, so the test split shows only what mitigation costs, "
            f"compared with {reference_name}."
        )
        return [*_challenge_sentences(fix), caveat, overall]

    if improvement.verdict == "better":
        significance = "That gain is significant on these test rows."
    elif improvement.verdict == "worse":
        significance = f"That is significantly worse than {reference_name}, so do not use the saved model."
    else:
        significance = (
            f"That is not significant, so these rows do not show that it is better than {reference_name}."
        )
    worst_group = (
        f"On its worst group of test rows the saved model gets {after.worst_accuracy:.1%} right, where "
        f"{reference_name} gets {before.worst_accuracy:.1%}: {_format_change(improvement.worst_group)}."
    )
    return [f"{worst_group} {significance}", overall, *_challenge_sentences(fix), *_cause_sentences(fix)]


def _format_change(change: FixChange) -> str:
    interval = format_interval(change.interval, "+.1f", 100)
    return f"{100 * change.difference:+.1f} points, 95% CI {interval}"


def _challenge_sentences(fix: Fix) -> list[str]:
    """State how the accuracy on the challenge sets changed, if there are any."""
    before = fix.methods[verdicts.reference_method(fix)].challenge
    after = fix.methods[fix.chosen].challenge
    if before is None or after is None:
        return []
    rows = pluralize(after.rows, "challenge row")
    if fix.challenge_change is None:
        return [f"It gets {after.accuracy:.1%} of the {rows} right."]
    sentences = [
        f"On the {rows}, accuracy goes from {before.accuracy:.1%} to {after.accuracy:.1%}: "
        f"{_format_change(fix.challenge_change)}."
    ]
    if before.pairs and after.pairs and after.pairs.rows:
        sentences.append(
            f"A text and its edited copy are both right in {after.pairs.accuracy:.1%} of "
            f"{pluralize(after.pairs.rows, 'pair')}, against {before.pairs.accuracy:.1%} before."
        )
    return sentences


def _cause_sentences(fix: Fix) -> list[str]:
    """Say that mitigation beats the control, or else that a significant gain is not attributed to it."""
    if fix.credited and fix.over_control:
        return [
            "Against a control with the same rows and training steps, mitigating the shortcut gains "
            f"{_format_change(fix.over_control)} in the worst group."
        ]
    if verdicts.has_unattributed_gain(fix):
        return [
            "The gain is not attributed to a mitigation method: more training, or a tuned decision "
            "threshold, may give as much."
        ]
    return []


def selection_sentences(fix: Fix) -> list[str]:
    """Say which method was saved, why if there was a choice, and which cost too much overall accuracy."""
    saved = f"The saved model is {fix.chosen}: {_METHOD_DESCRIPTIONS[fix.chosen]}."
    if len(fix.methods_asked) != 1:
        saved += f" {_selection_reason(fix)}"
    rejected = [method for method in verdicts.methods_over_max_loss(fix) if method != fix.chosen]
    if not rejected:
        return [saved]
    return [
        saved,
        f"On the validation split, {' and '.join(rejected)} cost more overall accuracy than "
        f"{option_name('max_loss')} allows.",
    ]


def _selection_reason(fix: Fix) -> str:
    saved = fix.methods[fix.chosen]
    if saved.validation_score is None:
        return "No validation row goes against the shortcut, so it was chosen without evidence that it helps."
    reason = "It was chosen on the validation split, by its worst-group and its overall accuracy."
    scarce_groups = []
    for group in verdicts.scarce_validation_groups(fix):
        rows = pluralize(saved.validation[group].rows, "row")
        scarce_groups.append(f"{rows} labelled {fix.meaning(group, saved.worst_shortcut)}")
    if scarce_groups:
        reason += f" That split has only {' and '.join(scarce_groups)}, so another method may be better."
    return reason


def advice_sentences(fix: Fix) -> list[str]:
    """State the limits of the result, and what to try next."""
    sentences = []
    for shortcut, group in verdicts.untested_groups(fix):
        sentences.append(
            f"No test row is labelled {fix.meaning(group, shortcut)}, "
            "so that side of the shortcut is untested."
        )
    weak = verdicts.weak_group(fix)
    if weak:
        sentences.append(_weak_group_advice(fix, weak))
    baseline = verdicts.better_baseline(fix)
    if baseline:
        sentences.append(
            f"A linear classifier on TF-IDF does better overall, with {baseline.accuracy:.1%}, and its "
            f"worst-group accuracy is {baseline.worst_accuracy:.1%}."
        )
    sentences.append(f"Each method was trained once. Another {option_name('seed')} gives other results.")
    return sentences


def _weak_group_advice(fix: Fix, weak: verdicts.WeakGroup) -> str:
    description = fix.meaning(weak.group, fix.methods[fix.chosen].worst_shortcut)
    errors = f"{1 - weak.accuracy:.0%} of the rows labelled {description} wrong"
    if weak.underfit:
        return (
            f"The saved model gets {errors}, though the shortcut does not mislead there. It may be "
            f"underfitting: try a larger model, more epochs ({option_name('passes')}) or a higher "
            f"{option_name('learning_rate')}."
        )
    return (
        f"The saved model still gets {errors}. Label more such rows: `pib-bench predict` with "
        f"{option_name('pool')} finds likely ones."
    )
