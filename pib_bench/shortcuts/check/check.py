"""Run `check`: load a table, get a trained classifier's predictions, and test them for shortcuts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pib_bench.config import CheckOptions
from pib_bench.data.leakage import rows_to_check
from pib_bench.data.loading import ExtraColumns, load_table, report_progress
from pib_bench.data.positive_label import Positive
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.data.vocabulary import Vocabulary
from pib_bench.results.notes import TableWarning, log_table_warnings, to_stored_notes
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.challenge import Challenges, read_challenge_sets
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.one_shortcut import one_shortcut, positive_for_check, turned_to_errors
from pib_bench.shortcuts.check.predictions import Predictions, doubts, from_column, from_model, never_given
from pib_bench.shortcuts.check.result import Check, CheckSearch, PredictedRow
from pib_bench.shortcuts.check.search import drop_copied_answers, judge_each, search
from pib_bench.shortcuts.named import storable
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.shortcuts.shared_results import Challenge
from pib_bench.shortcuts.table_row import in_file_order
from pib_bench.stats.group_accuracy import (
    estimate_accuracy,
    estimate_group_accuracies,
    is_significantly_below,
)


class CheckOutcome(NamedTuple):
    """What `check_classifier` computes.

    Attributes:
        result: The result that `check` returns.
        predicted_rows: Every row that was checked, with its prediction, followed by the challenge sets' rows.
    """

    result: Check | CheckSearch
    predicted_rows: list[PredictedRow]


def check_classifier(model: object, source: Source, options: CheckOptions) -> CheckOutcome:
    """Get a classifier's predictions for a table, and test how its errors depend on shortcuts.

    Args:
        model: The classifier, or None if `options` names a column of predictions.
        source: The table's options and the shortcuts to test. Without any, its common cues are searched.
        options: The options of `check`, already validated.
    """
    table, challenges = _load(source, options)
    notes = log_table_warnings([*table.all_notes, *challenges.notes])
    positive = None
    if len(source.shortcuts) == 1 and options["shortcuts"] is None:
        positive = positive_for_check(table)

    predictions, of_sets = _predict(model, table, challenges, positive, options)
    rows = _with_predictions(table, predictions)
    truths = [row.label for row in rows]
    if positive:
        positive = turned_to_errors(positive, table, rows)
    later_notes = [*(positive.notes if positive else []), *predictions.mapping.notes, *predictions.notes]
    later_notes += [note for one in of_sets for note in one.mapping.notes if isinstance(note, TableWarning)]
    later_notes += [*never_given(predictions, truths), *doubts(predictions, table, truths)]
    notes += log_table_warnings(dict.fromkeys(later_notes))

    fields = _shared_fields(table, rows, predictions) | to_stored_notes(notes)._asdict()
    tested = {row.place: one.predicted == one.label for row, one in zip(table.rows, rows, strict=True)}
    score_challenges = partial(
        challenges.score, [name for one in of_sets for name in one.names], tested=tested
    )
    result: Check | CheckSearch
    if positive:
        fields["flips"] = {
            edit: one.toward(positive.names.classes) for edit, one in predictions.edits.items()
        }
        fields["keywords"] = storable(source.shortcuts[0].keywords)
        result = one_shortcut(positive, table, rows, challenge=score_challenges([positive]), **fields)
        result.failed = _under(result.partitions, result, options["fail_under"])
    else:
        result = _searched(table, rows, score_challenges, options["top"], options["fail_under"], **fields)

    every_row = in_file_order(table, rows)
    for challenge_set, one in zip(challenges.sets.values(), of_sets, strict=True):
        every_row += in_file_order(challenge_set, _with_predictions(challenge_set, one))
    return CheckOutcome(result, every_row)


def _load(source: Source, options: CheckOptions) -> tuple[Table, Challenges]:
    """Read the rows to check and the challenge sets, without rows that are related to the training split."""
    extra = ExtraColumns(options["prediction_column"], options["edit_column"], others=not source.shortcuts)
    sets = read_challenge_sets(options["challenge_data"], source, extra)
    whole = load_table(source, extra)
    table = rows_to_check(whole)
    table.require_labels(1)
    table.require_single_labels()
    return table, Challenges.of(sets, whole, has_edits=extra.edit is not None).without_leakage()


def _predict(
    model: object, table: Table, challenges: Challenges, positive: Positive | None, options: CheckOptions
) -> tuple[Predictions, list[Predictions]]:
    """Return the predictions for the table and for each challenge set, from the model or from a column."""
    # A table with one label may be tested for another.
    labels = challenges.labels.only([*challenges.labels.names, *sorted(positive.keys if positive else ())])
    if options["prediction_column"] is not None:
        predictions, *of_sets = (
            from_column(one, labels, options["label_map"]) for one in (table, *challenges.sets.values())
        )
        return predictions, of_sets
    # Imported here, since torch takes seconds to load and a column of predictions does without it.
    from pib_bench.shortcuts.check.classifier import TrainedClassifier

    classifier = TrainedClassifier(model, options)
    predictions = from_model(classifier, table, labels, options["label_map"])
    return predictions, [
        replace(predictions, outputs=classifier.predict([row.texts for row in one.rows], "challenge texts"))
        for one in challenges.sets.values()
    ]


def _with_predictions(table: Table, predictions: Predictions) -> list[PredictedRow]:
    return [
        PredictedRow.of(row, table.labels.name(row.label), predicted=name)
        for row, name in zip(table.rows, predictions.names, strict=True)
    ]


def _shared_fields(table: Table, rows: Sequence[PredictedRow], predictions: Predictions) -> dict[str, Any]:
    """Compute the fields that both kinds of result have, such as the label map and the accuracies."""
    right, labels = [row.predicted == row.label for row in rows], [row.label for row in rows]
    return {
        "model": predictions.model,
        "revision": predictions.revision,
        "label_map": dict(zip(predictions.theirs, predictions.mapping.yours, strict=True)),
        "overall": estimate_accuracy(right, table.groups),
        "classes": estimate_group_accuracies(labels, sorted(set(labels)), right, table.groups),
        "left_out": table.left_out_counts,
        "vocabulary": Vocabulary.of(table.rows),
    }


def _under(
    parts: Mapping[Any, PartitionAccuracy], result: Check | CheckSearch, share: float | None
) -> list[str]:
    """Name the subsets of rows whose accuracy is significantly below `share`, the option `fail_under`.

    The subsets are `parts`, each challenge set, and each partition of a challenge set. The tests are
    corrected for their number.
    """
    every = dict(parts)
    for name, found in result.challenge.sets.items() if result.challenge else ():
        every[name] = found
        for feature, cells in found.shortcuts.items():
            every |= {f"{part} of {feature} in {name}": one for part, one in cells.items()}
    return [
        name for name, found in every.items() if share and is_significantly_below(found, share, len(every))
    ]


def _searched(
    table: Table,
    rows: Sequence[PredictedRow],
    score_challenges: Callable[[Sequence[Positive]], Challenge | None],
    top: int,
    fail_under: float | None,
    **fields: Any,
) -> CheckSearch:
    """Build the result for several named shortcuts or, if there are none, for a search over all cues.

    Args:
        table: The table.
        rows: Its rows with their predictions.
        score_challenges: Scores the challenge sets, given the shortcuts to break their accuracy down by.
        top: The maximum number of findings that a search lists.
        fail_under: The minimum accuracy that the user requires, if any.
        **fields: Further fields of the result.
    """
    shortcuts = table.source.shortcuts
    positives: list[Positive] = []
    if shortcuts:
        findings, comparisons, positives = judge_each(table, rows)
    else:
        report_progress(len(rows), "Testing the cues of")
        sample = Sample(table)
        fields["notes"] += drop_copied_answers(sample, rows)
        findings, comparisons = search(Cues(sample), rows)
    listed = findings if shortcuts else findings[:top]
    result = CheckSearch(
        named=bool(shortcuts),
        challenge=score_challenges(positives),
        comparisons=comparisons,
        findings=listed,
        more=len(findings) > len(listed),
        failed=[],
        wrong=[row for row in in_file_order(table, rows) if row.predicted != row.label],
        **fields,
    )
    parts = {f"the label {name!r}": found for name, found in result.classes.items()} | {
        f"{name} of {finding.feature}": found
        for finding in findings
        if shortcuts or finding.p_adjusted < SIGNIFICANCE_LEVEL
        for name, found in finding.partitions.items()
    }
    result.failed = _under({"all rows": result.overall} | parts, result, fail_under)
    return result
