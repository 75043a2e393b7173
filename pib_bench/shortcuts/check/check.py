"""Run `check`: load a table, get a trained classifier's predictions, and test them for shortcuts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pib_bench.config import CheckOptions
from pib_bench.data.labels import Labels
from pib_bench.data.leakage import rows_to_check
from pib_bench.data.loading import ExtraColumns, load_table, report_progress
from pib_bench.data.positive_label import Positive
from pib_bench.data.source import Shortcut, Source, as_list
from pib_bench.data.table import Table
from pib_bench.data.values import are_yes_and_no
from pib_bench.data.vocabulary import Vocabulary
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import TableWarning, log_table_warnings, to_stored_notes
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.challenge import Challenges, read_challenge_sets
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL, Answer
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.intervention import TESTED_FINDINGS, Interventions
from pib_bench.shortcuts.check.one_shortcut import one_shortcut, positive_for_check, turned_to_errors
from pib_bench.shortcuts.check.predictions import (
    Predictions,
    doubts,
    from_column,
    from_model,
    from_scores,
    never_given,
    read_scores,
)
from pib_bench.shortcuts.check.result import Check, CheckSearch
from pib_bench.shortcuts.check.search import judge_each, search
from pib_bench.shortcuts.metrics import Averaging, ScoredRows, Scores, choose_averaging, require_by_columns
from pib_bench.shortcuts.named import storable
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.shortcuts.shared_results import Breakdown, Challenge
from pib_bench.shortcuts.table_row import in_file_order
from pib_bench.shortcuts.word_edits import Texts, WordEditor
from pib_bench.stats.group_accuracy import (
    estimate_accuracy,
    estimate_group_accuracies,
    is_significantly_below,
)

if TYPE_CHECKING:
    from pib_bench.shortcuts.check.classifier import TrainedClassifier

_EDITABLE_KINDS = ("word", "phrase", "words", "topic", "negation", "punctuation", "named")


class CheckOutcome(NamedTuple):
    """What `check_classifier` computes.

    Attributes:
        result: The result that `check` returns.
        predicted_rows: Every row that was checked, with its prediction, followed by the challenge sets' rows.
    """

    result: Check | CheckSearch
    predicted_rows: list[Answer]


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

    classifier = _load_classifier(model, options)
    predictions, of_sets = _predict(classifier, table, challenges, positive, options)
    rows = _with_predictions(table, predictions)
    truths = [row.label for row in rows]
    if positive:
        positive = turned_to_errors(positive, table, rows)
    later_notes = [*(positive.notes if positive else []), *predictions.mapping.notes, *predictions.notes]
    later_notes += [note for one in of_sets for note in one.mapping.notes if isinstance(note, TableWarning)]
    later_notes += [*never_given(predictions, truths), *doubts(predictions, table, truths)]
    notes += log_table_warnings(dict.fromkeys(later_notes))

    # A column of scores has settled which label is positive already.
    shortcut_labels = positive.names.classes if positive and options["score_column"] is None else ()
    averaging = choose_averaging(table, shortcut_labels)
    fields = _shared_fields(table, rows, predictions, averaging) | to_stored_notes(notes)._asdict()
    fields["left_out"] = table.left_out_counts | challenges.left_out_counts
    score_challenges = partial(
        challenges.score,
        [name for one in of_sets for name in one.names],
        _joined_scores(of_sets),
        averaging,
        tested={row.place: one.predicted == one.label for row, one in zip(table.rows, rows, strict=True)},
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
    if classifier:

        def classify(texts: Sequence[Texts]) -> list[str]:
            return predictions.names_of(classifier.predict(texts, "edited texts").outputs)

        _intervene(result, table, Interventions(classify, table, rows))

    every_row = in_file_order(table, rows)
    for challenge_set, one in zip(challenges.sets.values(), of_sets, strict=True):
        every_row += in_file_order(challenge_set, _with_predictions(challenge_set, one))
    return CheckOutcome(result, every_row)


def _load(source: Source, options: CheckOptions) -> tuple[Table, Challenges]:
    """Read the rows to check and the challenge sets, without rows that are related to the training split."""
    extra = ExtraColumns(
        prediction=options["prediction_column"],
        edit=options["edit_column"],
        others=not source.shortcuts,
        ignored=tuple(as_list(options["ignore_column"])),
        score=options["score_column"],
        by=tuple(dict.fromkeys(as_list(options["by"]))),
    )
    sets = read_challenge_sets(options, source, extra)
    whole = load_table(source, extra)
    table = rows_to_check(whole)
    table.require_labels(1)
    table.require_single_labels()
    require_by_columns(extra.by, [table, *sets.values()])
    return table, Challenges.of(sets, whole, has_edits=extra.edit is not None).without_leakage()


def _load_classifier(model: object, options: CheckOptions) -> "TrainedClassifier | None":
    if model is None:
        return None
    # Imported here, since torch takes seconds to load and a column of predictions does without it.
    from pib_bench.shortcuts.check.classifier import TrainedClassifier

    return TrainedClassifier(model, options)


def _predict(
    classifier: "TrainedClassifier | None",
    table: Table,
    challenges: Challenges,
    positive: Positive | None,
    options: CheckOptions,
) -> tuple[Predictions, list[Predictions]]:
    """Return the predictions for the table and for each challenge set, from the model or from columns."""
    # A table with one label may be tested for another.
    named = positive.names.classes if positive else choose_averaging(table).positive
    keys = [challenges.labels.find(name) or name for name in named]
    labels = challenges.labels.only([*challenges.labels.names, *keys])
    if classifier is None:
        predictions, *of_sets = (
            _from_columns(one, table, labels, options) for one in (table, *challenges.sets.values())
        )
        return predictions, of_sets
    predictions = from_model(classifier, table, labels, options["label_map"])
    return predictions, [
        predictions.of_rows(classifier.predict([row.texts for row in one.rows], "challenge texts"))
        for one in challenges.sets.values()
    ]


def _from_columns(rows: Table, main: Table, labels: Labels, options: CheckOptions) -> Predictions:
    """Read the predictions for the main table or a challenge set from its predicted labels or its scores."""
    if options["score_column"] is None:
        return from_column(rows, labels, options["label_map"])
    positive = choose_averaging(main).positive
    if not (main.source.positive or are_yes_and_no(map(main.labels.name, main.label_counts))):
        raise PibBenchError(f"Name the label that the scores are for, with {option_name('positive')}.")
    if options["prediction_column"] is None:
        return from_scores(rows, labels, positive[0], options["threshold"])
    scores = {positive[0]: read_scores(rows, are_probabilities=False)}
    return replace(from_column(rows, labels, options["label_map"]), scores=scores)


def _joined_scores(parts: Sequence[Predictions]) -> Scores:
    """Concatenate one classifier's scores for several tables."""
    names = parts[0].scores if parts else {}
    return {name: np.concatenate([part.scores[name] for part in parts]) for name in names}


def _intervene(result: Check | CheckSearch, table: Table, interventions: Interventions) -> None:
    """Fill in the interventions: for a named shortcut, or for the leading findings that are words."""
    texts = [row.texts for row in table.rows]
    if isinstance(result, Check):
        editor = WordEditor.for_table(table.source, table.source.shortcuts[0], texts)
        if editor and result.shortcut:
            result.intervention = interventions.test(editor, result.shortcut.classes)
        return
    tested = 0
    for finding in result.findings:
        if finding.kind in _EDITABLE_KINDS and tested < TESTED_FINDINGS:
            editor = WordEditor.for_table(table.source, Shortcut("", finding.keywords, ()), texts)
            if editor:
                finding.intervention = interventions.test(editor, finding.labels)
                tested += 1


def _with_predictions(table: Table, predictions: Predictions) -> list[Answer]:
    return [
        Answer(row, table.labels.name(row.label), name)
        for row, name in zip(table.rows, predictions.names, strict=True)
    ]


def _shared_fields(
    table: Table, rows: Sequence[Answer], predictions: Predictions, averaging: Averaging
) -> dict[str, Any]:
    """Compute the fields that both kinds of result have, such as the label map and the metrics."""
    right, labels = [row.predicted == row.label for row in rows], [row.label for row in rows]
    scored = ScoredRows.of(labels, [row.predicted for row in rows], table.groups, predictions.scores)
    return {
        "model": predictions.model,
        "revision": predictions.revision,
        "dataset": table.origin,
        "label_map": dict(zip(predictions.theirs, predictions.mapping.yours, strict=True)),
        "overall": estimate_accuracy(right, table.groups),
        "metrics": scored.metrics(averaging),
        "by": scored.breakdown(table.rows, averaging),
        "classes": estimate_group_accuracies(labels, sorted(set(labels)), right, table.groups),
        "vocabulary": Vocabulary.of(table.rows),
    }


def _under(
    parts: Mapping[Any, PartitionAccuracy], result: Check | CheckSearch, share: float | None
) -> list[str]:
    """Name the subsets of rows whose accuracy is significantly below `share`, the option `fail_under`.

    The subsets are `parts`, each value of a `by` column, each challenge set, and each such part of a
    challenge set. The tests are corrected for their number.
    """

    def by_value(breakdown: Breakdown, suffix: str = "") -> dict[str, PartitionAccuracy]:
        return {
            f"{column} {value!r}{suffix}": metrics
            for column, values in breakdown.items()
            for value, metrics in values.items()
        }

    every = dict(parts) | by_value(result.by)
    for name, found in result.challenge.sets.items() if result.challenge else ():
        every |= {name: found} | by_value(found.by, f" in {name}")
        for feature, cells in found.shortcuts.items():
            every |= {f"{part} of {feature} in {name}": one for part, one in cells.items()}
    return [
        name for name, found in every.items() if share and is_significantly_below(found, share, len(every))
    ]


def _searched(
    table: Table,
    rows: Sequence[Answer],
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
        fields["notes"] += sample.set_aside_columns([row.label for row in rows], "the label")
        fields["notes"] += sample.set_aside_columns([row.predicted for row in rows], "the prediction")
        fields["notes"] += sample.set_aside_columns(
            [row.predicted == row.label for row in rows], "the errors"
        )
        findings, comparisons = search(Cues(sample), rows)
    listed = findings if shortcuts else findings[:top]
    result = CheckSearch(
        named=bool(shortcuts),
        challenge=score_challenges(positives),
        comparisons=comparisons,
        findings=listed,
        more=len(findings) > len(listed),
        failed=[],
        wrong=[row.to_result() for row in in_file_order(table, rows) if row.predicted != row.label],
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
