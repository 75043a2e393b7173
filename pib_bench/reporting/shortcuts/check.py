"""Describe the result of `check`: a `Check` of one named shortcut, or a `CheckSearch` with several findings.

A shortcut and the label that it predicts divide the rows into four groups, which results call partitions:
`both`, `neither`, `s_only` (the shortcut without its label) and `t_only` (the label without the shortcut).
The last two are the counterexamples.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pib_bench._util.formatting import percent, pluralize
from pib_bench.data.source import Source
from pib_bench.errors import option_name
from pib_bench.reporting.document import Block, Column, Columns, Line, Table
from pib_bench.reporting.export import to_csv
from pib_bench.reporting.shortcuts.metrics import describe_metrics
from pib_bench.reporting.shortcuts.phrases import (
    COLUMN_CUE_CAVEAT,
    accuracy_phrase,
    capitalize_first,
    challenge_sentences,
    cue_arguments,
    label_list,
    left_out_sentences,
    row_excerpt,
    short_feature,
)
from pib_bench.results.notes import notes_without_warnings
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, LabelNames, PartitionAccuracy
from pib_bench.shortcuts.check import verdicts
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL
from pib_bench.shortcuts.check.harm import LEAST_ROWS
from pib_bench.shortcuts.check.result import (
    Check,
    CheckFinding,
    CheckSearch,
    Intervention,
    PredictedRow,
    WordFlips,
    WrongRow,
)
from pib_bench.shortcuts.table_row import printable_excerpt
from pib_bench.stats.estimates import format_interval

_EXAMPLES_PER_GROUP = 3
_MAX_SHOWN_CLASSES = 10


class _AccuracyRow(NamedTuple):
    """A row of an accuracy table: a group or a class, the classifier's result on it, and any description."""

    name: str
    result: PartitionAccuracy
    description: str = ""


def _interval_cell(row: _AccuracyRow) -> str | None:
    return None if row.result.interval is None else format_interval(row.result.interval, ".1%")


_ACCURACY_COLUMNS: Columns = [
    Column("rows", "result.rows", ","),
    Column("accuracy", "result.accuracy", ".1%"),
    Column("95% CI", _interval_cell, "s"),
]
_EXAMPLE_COLUMNS: Columns = [
    Column("group", "partition"),
    Column("label", lambda row: printable_excerpt(row.label)),
    Column("predicted", lambda row: printable_excerpt(row.predicted)),
    Column("text", row_excerpt),
]
_CSV_COLUMNS: Columns = [
    Column("place", "place"),
    # Only the rows of a `Check` have a partition. For a `CheckSearch`, the column is empty.
    Column("partition", lambda row: getattr(row, "partition", None), key="partition"),
    Column("label", "label"),
    Column("predicted", "predicted"),
    Column("text", "text"),
    Column("pair", "pair"),
]


def describe_check(result: Check | CheckSearch, source: Source, fail_under: float | None) -> list[Block]:
    """Describe either kind of result that `check` returns.

    Args:
        result: The result.
        source: The table's options, from which the arguments that name each finding are written.
        fail_under: The minimum accuracy that the user required, if any.
    """
    blocks = _describe_shortcut(result) if isinstance(result, Check) else _describe_search(result, source)
    if result.metrics:
        dataset = result.dataset or "The data"
        blocks += ["", *describe_metrics(dataset, result.metrics, result.by, result.challenge)]
    blocks += ["", *notes_without_warnings(result.notes, result.warnings)]
    if result.failed:
        failed = "; ".join(result.failed)
        blocks += ["", f"Accuracy is significantly below {percent(fail_under or 0)} on: {failed}."]
    return blocks


def misclassified_rows_csv(rows: Sequence[PredictedRow]) -> str:
    """Return the contents of the CSV file that the option `wrong_rows` writes."""
    return to_csv(Table(_CSV_COLUMNS, rows))


def worst_classes(classes: Mapping[str, PartitionAccuracy]) -> list[tuple[str, PartitionAccuracy]]:
    """List up to ten classes with their results, lowest accuracy first."""
    return sorted(classes.items(), key=lambda item: item[1].accuracy or 0)[:_MAX_SHOWN_CLASSES]


def _class_table(result: Check | CheckSearch) -> Table:
    """Tabulate the accuracy on the ten worst classes, and for a `Check` with and without the shortcut."""
    rows = [_AccuracyRow(name, accuracy) for name, accuracy in worst_classes(result.classes)]
    heading = "label" if len(rows) == len(result.classes) else f"the worst labels, of {len(result.classes):,}"
    columns = [Column[_AccuracyRow](heading, lambda row: printable_excerpt(row.name)), *_ACCURACY_COLUMNS]
    if isinstance(result, Check):
        columns.append(_class_subset_column("with the shortcut", result.classes_with_cue))
        columns.append(_class_subset_column("without it", result.classes_without_cue))
    return Table(columns, rows)


def _class_subset_column(heading: str, by_class: Mapping[str, PartitionAccuracy]) -> Column[_AccuracyRow]:
    """Make a column with the accuracy on a subset of each class's rows, and the size of that subset."""
    return Column(
        heading,
        lambda row: by_class[row.name].accuracy,
        ".1%",
        detail=lambda row: pluralize(by_class[row.name].rows, "row"),
    )


# One named shortcut


def _describe_shortcut(check: Check) -> list[Block]:
    blocks: list[Block] = [verdict_paragraph(check), *left_out_sentences(check.left_out), ""]
    blocks += [_worst_group_sentence(check), *effect_sentences(check), *challenge_sentences(check.challenge)]
    blocks += ["", _group_table(check)]
    if len(check.classes) > 2:
        blocks += ["", _class_table(check)]
    examples = misclassified_examples(check)
    if examples:
        heading = (
            f"Misclassified rows, {len(examples):,} of {len(check.wrong):,}. "
            f"{option_name('wrong_rows')} saves them all."
        )
        blocks += ["", heading, "", Table(_EXAMPLE_COLUMNS, examples)]
    return blocks


def _shortcut_labels(check: Check) -> LabelNames:
    # A result of an earlier release has only `label`.
    return check.shortcut or LabelNames(positive=check.label, negative=None)


def group_descriptions(check: Check) -> dict[Partition, str]:
    """Describe each group in words that follow "rows labelled", such as `'spam' with the shortcut`."""
    labels = _shortcut_labels(check)
    positive = labels.quoted(True)
    negative = labels.quoted(False) if labels.negative else f"other than {positive}"
    return {
        "both": f"{positive} with the shortcut",
        "neither": f"{negative} without the shortcut",
        "s_only": f"{negative} despite the shortcut",
        "t_only": f"{positive} without the shortcut",
    }


def misclassified_examples(check: Check) -> list[WrongRow]:
    """Pick the first few misclassified rows of each group, starting with the worst group."""
    by_group: dict[Partition, list[WrongRow]] = {}
    for row in check.wrong:
        by_group.setdefault(row.partition, []).append(row)
    return [row for rows in by_group.values() for row in rows[:_EXAMPLES_PER_GROUP]]


def _group_table(check: Check) -> Table:
    descriptions = group_descriptions(check)
    rows = [_AccuracyRow(group, result, descriptions[group]) for group, result in check.partitions.items()]
    rows.append(_AccuracyRow("all", check.overall))
    return Table([Column("group", "name"), Column("rows labelled", "description"), *_ACCURACY_COLUMNS], rows)


def verdict_paragraph(check: Check) -> str:
    """Say whether the classifier relies on the shortcut, what to do about it, and the caveats."""
    sentences = [_conclusion_text(check)]
    if check.shortcut and verdicts.is_confirmed(check):
        reliance = (
            f"The classifier relies on {short_feature(check.shortcut.feature)}: adding or removing it "
            "changes more predictions than a control word does."
        )
        sentences.insert(0 if check.verdict == "worse" else 1, reliance)
    elif check.intervention and check.verdict == "worse":
        sentences.append("Adding and removing the word did not confirm that the word itself is the cause.")
    sentences.append("If the classifier was trained on these rows, it will do worse on new ones.")
    return " ".join(sentences)


def _conclusion_text(check: Check) -> str:
    """Put `verdicts.conclusion_of` into words."""
    conclusion = verdicts.conclusion_of(check)
    descriptions = group_descriptions(check)
    significant_groups = verdicts.groups_with_significant_gap(check)
    relevant_gap = f"{100 * verdicts.smallest_relevant_gap(check):.0f} points"
    if conclusion == "worse_on_counterexamples":
        groups = " and ".join(descriptions[group] for group in significant_groups)
        return (
            "The classifier's errors are associated with the shortcut: it does significantly worse where "
            "that misleads (at 95% confidence). Such rows may also be harder or mislabelled, so read the "
            "misclassified ones. If their labels are right, run `fix`, or train with more rows labelled "
            f"{groups}."
        )
    if conclusion == "harder_rows":
        side = "with" if "s_only" in significant_groups else "without"
        return (
            f"The rows {side} the cue are harder for the classifier under every label, and its errors there "
            "do not favour one label. Read those rows, and train on more like them."
        )
    if conclusion == "no_harm":
        return (
            "These rows show no sign that the shortcut harms the classifier: at 95% confidence, it loses "
            f"less than {relevant_gap} of accuracy on either group of counterexamples."
        )
    if conclusion == "shifts_predictions":
        assert check.leans_toward
        return (
            f"The shortcut significantly shifts the classifier's predictions toward "
            f"{check.leans_toward[:40]!r}, which the groups below do not show clearly. Test that with "
            f"{option_name('positive', check.leans_toward)}."
        )
    if conclusion == "harder_classes":
        return (
            "The classifier does worse on some counterexamples, but not significantly among rows of the same "
            "class. Those rows may just belong to harder classes: see the table by label."
        )
    if conclusion == "opposite_gaps":
        return (
            "The classifier does worse on one group of counterexamples, but better on the other. These rows "
            "are too few to tell whether the shortcut misleads it, or some rows are harder under every "
            "label."
        )
    groups = " and ".join(
        f"{descriptions[group]} (you have {check.partitions[group].rows:,})"
        for group in verdicts.groups_needing_rows(check)
    )
    return (
        "These rows are too few to tell whether the shortcut harms the classifier: no drop in accuracy "
        f"is significant, but one of {relevant_gap} is not ruled out. Check again with more rows labelled "
        f"{groups}."
    )


def _worst_group_sentence(check: Check) -> str:
    worst = check.partitions[check.worst]
    return (
        f"The worst group is {check.worst}, the rows labelled {group_descriptions(check)[check.worst]}: "
        f"{worst.correct:,} of {worst.rows:,} are right."
    )


def effect_sentences(check: Check) -> list[str]:
    """State the accuracy lost on each group of counterexamples, and the effect of any word edits."""
    sentences = [_gap_sentence(check, group) for group in COUNTERPARTS]
    label = _shortcut_labels(check).quoted(True)
    for edit, flips in check.flips.items():
        sentences.append(_flips_sentence(edit, flips, label))
    if check.intervention:
        sentences += intervention_sentences(check.intervention, label)
    if any(flips.flipped for flips in check.flips.values()):
        sentences.append("A changed prediction is an error only if the edit leaves the true label unchanged.")
    return sentences


def _gap_sentence(check: Check, group: Partition) -> str:
    """Compare the accuracy on a group of counterexamples with that on the other rows of the same label."""
    descriptions = group_descriptions(check)
    gap = check.gaps.get(group)
    if gap is None:
        empty_group = COUNTERPARTS[group] if check.partitions[group].rows else group
        return f"No row is labelled {descriptions[empty_group]}, so that side of the shortcut is untested."
    if gap.difference >= 0:
        sign, direction = 1, "lower"
    else:
        sign, direction = -1, "higher"
    # Adding 0.0 turns -0.0 into 0.0.
    low, high = sorted(round(100 * sign * end, 1) + 0.0 for end in gap.interval)
    interval = format_interval((low, high), ".1f")
    other_side = "with" if group == "t_only" else "without"
    return (
        f"On rows labelled {descriptions[group]}, accuracy is {100 * abs(gap.difference):.1f} points "
        f"{direction} than on those {other_side} it (95% CI {interval})."
    )


def _flips_sentence(edit: str, flips: WordFlips, label: str) -> str:
    """Say how many predictions changed when the shortcut's word was `added` or `removed`."""
    action = (
        f"Adding {flips.word!r}" if edit == "added" else f"Removing the shortcut, such as {flips.word!r},"
    )
    return (
        f"{action} changed {flips.flipped:,} of {pluralize(flips.rows, 'prediction')} "
        f"(95% CI {format_interval(flips.interval, '.1%')}): {flips.to_label:,} to {label}, and "
        f"{flips.from_label:,} away from it."
    )


def intervention_sentences(intervention: Intervention, label: str) -> list[str]:
    """Say what removing and adding a word did, beside the same edits with a control word."""
    sentences = []
    removed, added = intervention.removed, intervention.added
    if removed:
        sentences.append(
            f"Removing it corrects {removed.changed:,} of {pluralize(removed.rows, 'wrong prediction')}, "
            f"and removing another word corrects {removed.control_changed:,}."
        )
    if added:
        sentences.append(
            f"Adding it turns {added.changed:,} of {pluralize(added.rows, 'right prediction')} into {label}, "
            f"and adding a control word turns {added.control_changed:,}."
        )
    return sentences


# A search over all cues, or several named shortcuts


def _describe_search(search: CheckSearch, source: Source) -> list[Block]:
    accuracy = (
        f"It gets {accuracy_phrase(search.overall, 'row')}. "
        "If it was trained on these rows, it will do worse on new ones."
    )
    blocks: list[Block] = [
        " ".join([*search_summary(search), accuracy]),
        *left_out_sentences(search.left_out),
    ]
    blocks += [*challenge_sentences(search.challenge), ""]
    for number, finding in enumerate(search.findings, start=1):
        lines = [*finding_summary(finding, list(search.classes)), *finding_remarks(finding)]
        for row in finding.examples:
            label, predicted = printable_excerpt(row.label), printable_excerpt(row.predicted)
            lines.append(f"{label!r}, predicted {predicted!r}: {row_excerpt(row)}")
        blocks.append(f"{number}. " + "\n   ".join(lines))
        if not search.named:
            blocks.append(Line(f"   To test it: {cue_arguments(finding, source)}"))
        blocks.append("")
    if verdicts.findings_to_mitigate(search):
        blocks += [
            "If a cue should not decide the label, run `fix`, or label more rows where it misleads.",
            "",
        ]
    return [*blocks, _class_table(search)]


def _list_features(findings: Sequence[CheckFinding]) -> str:
    return "; ".join(short_feature(finding.feature) for finding in findings)


def search_summary(search: CheckSearch) -> list[str]:
    """Summarise a search in a few sentences, of which the first is the main answer."""
    sentences = _search_conclusion(search)
    tentative = verdicts.tentative_findings(search)
    if tentative:
        sentences.append(f"Not significant, but worth testing on new rows: {_list_features(tentative)}.")
    if search.more:
        sentences.append(f"There are more cues: raise {option_name('top')} to see them.")
    return sentences


def _search_conclusion(search: CheckSearch) -> list[str]:
    """Say which cue does the most harm, whether the classifier relies on it, and how that was tested."""
    comparisons = pluralize(search.comparisons, "comparison")
    significant = verdicts.significant_findings(search)
    if not significant and search.named:
        shortcuts = pluralize(len(search.findings), "shortcut")
        return [f"Of the {shortcuts} that you named, none is significantly associated with the errors."]
    if not significant:
        return [
            f"No cue is significantly associated with more errors, in {comparisons}.",
            "That does not rule out a shortcut: these rows may be too few to show it, a cue in fewer than "
            f"{LEAST_ROWS} rows is not tested, and only some sets of words are. If you suspect a shortcut, "
            f"name it with {option_name('spurious_regex')}, which needs fewer rows.",
        ]
    first = significant[0]
    feature = short_feature(first.feature)
    if verdicts.is_confirmed(first):
        headline = f"The classifier relies on {feature}."
    elif verdicts.harms_only_where_absent(first):
        headline = f"The classifier's errors are associated with the absence of {feature}."
    elif first.errors is not None and first.harm < 1:
        headline = f"The predictions are associated with {feature}, but its rows have no excess errors."
    else:
        headline = f"The classifier's errors are associated with {feature}."
    sentences = [headline]
    if first.errors is not None and round(first.harm) >= 1:
        errors = pluralize(len(search.wrong), "error")
        sentences.append(f"About {first.harm:,.0f} of its {errors} are excess errors on rows with that cue.")
    if len(significant) > 1 or search.more:
        count = "Further" if search.more else f"{len(significant) - 1:,} more"
        sentences.append(f"{count} {'cue is' if count == '1 more' else 'cues are'} significant too.")
    return [*sentences, f"The significance level is {SIGNIFICANCE_LEVEL:.0%}, corrected for {comparisons}."]


def finding_tag(finding: Check | CheckFinding) -> str:
    """Sum up in a few words what is known of a cue."""
    if finding.verdict == "even":
        return "no large gap"
    if verdicts.is_confirmed(finding):
        return "relies on it"
    if finding.verdict == "hard_rows":
        return "harder rows"
    is_significant = isinstance(finding, CheckFinding) and verdicts.is_significant(finding)
    return "associated" if finding.verdict == "worse" or is_significant else "unclear"


def finding_effect(finding: CheckFinding, classes: Sequence[str]) -> str:
    """State the error rates with and without a finding's cue, among the rows on which it does harm."""
    if not finding.rows:
        return "No row has it, so it is untested."
    if verdicts.harms_only_where_absent(finding):
        rates = _error_rates(finding.partitions["both"], finding.partitions["t_only"])
        return f"On rows labelled {_labels_of(finding)}, the error rate is {rates}."
    if finding.verdict != "worse":
        return f"The error rate is {_error_rates(finding.with_cue, finding.without_cue)}."
    others = [name for name in classes if name not in (finding.labels or [finding.label])]
    label = label_list(others) if len(others) == 1 else f"other than {_labels_of(finding)}"
    rates = _error_rates(finding.partitions["s_only"], finding.partitions["neither"])
    return f"On rows labelled {label}, the error rate is {rates}."


def _labels_of(finding: CheckFinding) -> str:
    return label_list(finding.labels or [finding.label])


def finding_summary(finding: CheckFinding, classes: Sequence[str]) -> list[str]:
    """State a finding's size and error rates, and then what they mean."""
    title = (
        f"{capitalize_first(finding.feature)}, in {pluralize(finding.rows, 'row')} ({finding_tag(finding)})."
    )
    return [f"{title} {finding_effect(finding, classes)}", *finding_details(finding)]


def finding_details(finding: CheckFinding) -> list[str]:
    """Count a finding's excess errors, interpret them, and give the results of any intervention."""
    if not finding.rows:
        return []
    sentences = []
    # An earlier release counted other errors in `harm`.
    if finding.errors is not None and verdicts.is_significant(finding):
        sentences.append(
            f"Its rows have {pluralize(finding.errors, 'error')}, and about {finding.harm:,.0f} of them are "
            "excess errors that count for no other finding."
        )
    sentences.append(_finding_interpretation(finding))
    if finding.intervention:
        sentences += intervention_sentences(finding.intervention, _labels_of(finding))
    return sentences


def _finding_interpretation(finding: CheckFinding) -> str:
    if finding.verdict == "worse":
        label, groups = _labels_of(finding), finding.partitions
        sentence = f"The predictions there lean toward {label}."
        if groups["both"].rows and groups["t_only"].rows and not verdicts.harms_only_where_absent(finding):
            rates = _error_rates(groups["both"], groups["t_only"])
            sentence += f" On rows with that label, the error rate is {rates}."
        return sentence
    if finding.verdict == "hard_rows":
        return "These rows are harder, and the errors do not favour one label. Train on more like them."
    if finding.verdict == "even":
        return "It does little or no harm: the classifier does about as well where the cue misleads."
    if not verdicts.is_significant(finding):
        return "That difference is not significant. More rows would show whether the cue does harm."
    return "It is not clear whether the cue shifts the predictions toward one label, or marks harder rows."


def finding_remarks(finding: CheckFinding) -> list[str]:
    """Return any further sentences on a finding's cue: that it is a column, its words, and similar cues."""
    if not finding.rows:
        return []
    sentences = []
    if finding.kind == "column":
        sentences.append(COLUMN_CUE_CAVEAT)
    if finding.words:
        sentences.append(f"Its words are {', '.join(finding.words)}.")
    if finding.similar:
        sentences.append(f"Similar cues: {'; '.join(finding.similar)}.")
    return sentences


def _error_rates(with_cue: PartitionAccuracy, without_cue: PartitionAccuracy) -> str:
    return f"{_error_rate(with_cue)} with the cue and {_error_rate(without_cue)} without"


def _error_rate(result: PartitionAccuracy) -> str:
    return "unknown" if result.accuracy is None else f"{1 - result.accuracy:.0%}"
