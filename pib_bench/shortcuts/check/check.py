"""Run `check`: load a table, get a trained classifier's predictions, and test them for shortcuts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pib_bench.config import CheckOptions
from pib_bench.data.held_out import rows_to_check
from pib_bench.data.label_column import LabelColumn
from pib_bench.data.labels import list_labels
from pib_bench.data.loading import LoadedTable, load_table, report_progress
from pib_bench.data.source import Source
from pib_bench.data.splits import read_to_check
from pib_bench.data.table import Place, Table
from pib_bench.data.values import label_items
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import TableWarning, log_table_warnings, to_stored_notes
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.challenge.reading import read_challenges
from pib_bench.shortcuts.challenge.related import related_places, trained_on
from pib_bench.shortcuts.challenge.scoring import Challenges
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.one_shortcut import one_link, one_shortcut, turned_to_errors
from pib_bench.shortcuts.check.predictions import Predictions, doubts, from_column, from_model, never_given
from pib_bench.shortcuts.check.result import Check, CheckSearch, PredictedRow
from pib_bench.shortcuts.check.search import drop_copied_answers, judge_each, search
from pib_bench.shortcuts.label_map import label_key
from pib_bench.shortcuts.links import Link
from pib_bench.shortcuts.named import Named, storable
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.shortcuts.shared_results import Challenge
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


def check_classifier(
    model: object, source: Source, shortcuts: Sequence[Named], options: CheckOptions
) -> CheckOutcome:
    """Get a classifier's predictions for a table, and test how its errors depend on shortcuts.

    Args:
        model: The classifier, or None if `options` names a column of predictions.
        source: The table, and the options for reading it.
        shortcuts: The shortcuts to test. If there are none, the table's common cues are searched.
        options: The options of `check`, already validated.
    """
    prediction_column = options["prediction_column"]
    label_map = options["label_map"]
    fail_under = options["fail_under"]
    loaded, names, challenges = _load(source, shortcuts, options, prediction_column)
    alone = len(shortcuts) == 1 and options["shortcuts"] is None
    link = one_link(shortcuts[0], loaded) if alone else None
    if link:
        names = _names([*loaded.label_counts, *link.labels], loaded.column)
    every = challenges.names | names
    if prediction_column is not None:
        missing = loaded.column.unlabelled
        answers = from_column(loaded.rows, loaded.table, every, missing, prediction_column, label_map)
        of_sets = [
            from_column(rows, table.table, every, table.column.unlabelled, prediction_column, label_map)
            for table, rows in challenges.by_set()
        ]
    else:
        # Imported here, since torch takes seconds to load and a column of predictions does without it.
        from pib_bench.shortcuts.check.classifier import TrainedClassifier

        classifier = TrainedClassifier(model, options)
        answers = from_model(classifier, loaded, every, label_map)
        challenge_texts = [row.texts for row in challenges.rows]
        of_sets = [replace(answers, outputs=classifier.predict(challenge_texts, "challenge texts"))]
    further, truths = (
        [name for one in of_sets for name in one.names],
        [names[row.label] for row in loaded.rows],
    )
    predicted = [
        PredictedRow.of(row, truth, predicted=guess)
        for row, truth, guess in zip(loaded.rows, truths, answers.names, strict=True)
    ]
    link = link and turned_to_errors(link, shortcuts[0], loaded, predicted)
    strays = (note for one in of_sets for note in one.mapping.notes if isinstance(note, TableWarning))
    notes = [*(link.notes if link else []), *answers.mapping.notes, *strays, *answers.notes]
    notes += [*never_given(answers, truths), *doubts(answers, truths)]
    notes = [*loaded.notes, *challenges.notes, *log_table_warnings(dict.fromkeys(notes))]
    tested = {
        seen.texts: row.predicted == row.label for seen, row in zip(loaded.rows, predicted, strict=True)
    }
    shared = _shared_fields(loaded, predicted, answers) | to_stored_notes(notes)._asdict()
    challenged = partial(challenges.score, further, tested=tested)

    result: Check | CheckSearch
    if link:
        flips = {edit: one.toward(link.names.classes) for edit, one in answers.edits.items()}
        shared |= {
            "flips": flips,
            "keywords": storable(shortcuts[0].keywords),
            "challenge": challenged([link]),
        }
        result = one_shortcut(link, loaded, predicted, **shared)
        result.failed = _under(result.partitions, result, fail_under)
    else:
        result = _searched(shortcuts, loaded, predicted, challenged, options["top"], fail_under, **shared)
    predicted += [
        PredictedRow.of(row, every[row.label], predicted=guess)
        for row, guess in zip(challenges.rows, further, strict=True)
    ]
    return CheckOutcome(result, predicted)


def _load(
    source: Source, shortcuts: Sequence[Named], options: CheckOptions, prediction_column: str | None
) -> tuple[LoadedTable, dict[str, str], Challenges]:
    """Read the rows to check and the challenge sets, without rows that are related to the training split.

    Returns:
        The table, the user's spelling of each normalised label, and the challenge sets.
    """
    tables = read_challenges(options["challenge_data"], source, options["edit_column"], prediction_column)
    known = set[Place]()

    def choose(table: Table, given: Source) -> Table:
        if table.folds:
            known.update(trained_on(table, related_places(table, given, tables, options["edit_column"])))
        return rows_to_check(table, given)

    loaded = load_table(source, choose, lambda given: read_to_check(given, prediction_column, not shortcuts))
    column = loaded.column
    if several := next(filter(label_items, (*column.merged, *dict.fromkeys(column.labels))), None):
        raise PibBenchError(
            f"A check needs one label for each row, and {loaded.table.origin} has {several[:80]}."
        )
    if len(loaded.label_counts) != 1:
        list_labels(loaded)
    names = _names(loaded.label_counts, column)
    return loaded, names, Challenges(tables, names, loaded, options["edit_column"]).without(known)


def _names(labels: Iterable[str], column: LabelColumn) -> dict[str, str]:
    """Map each normalised label to the user's spelling. Variants of one label become one class."""
    labels = sorted(labels, key=lambda label: (label == column.wanted, label))
    shared = {label_key(column.name(label)): column.name(label) for label in labels}
    return {label: shared[label_key(column.name(label))] for label in labels}


def _shared_fields(loaded: LoadedTable, rows: Sequence[PredictedRow], answers: Predictions) -> dict[str, Any]:
    """Compute the fields that both kinds of result have: the model, the label map and the accuracies."""
    right, labels = [row.predicted == row.label for row in rows], [row.label for row in rows]
    return {
        "model": answers.model,
        "revision": answers.revision,
        "label_map": dict(zip(answers.theirs, answers.mapping.yours, strict=True)),
        "overall": estimate_accuracy(right, loaded.groups),
        "classes": estimate_group_accuracies(labels, sorted(set(labels)), right, loaded.groups),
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
    shortcuts: Sequence[Named],
    loaded: LoadedTable,
    rows: Sequence[PredictedRow],
    challenged: Callable[[Sequence[Link]], Challenge | None],
    top: int,
    fail_under: float | None,
    **fields: Any,
) -> CheckSearch:
    """Build the result for several named shortcuts or, if there are none, for a search over all cues.

    Args:
        shortcuts: The named shortcuts.
        loaded: The table.
        rows: Its rows with their predictions.
        challenged: Scores the challenge sets, given the shortcuts to break their accuracy down by.
        top: The maximum number of findings that a search lists.
        fail_under: The minimum accuracy that the user requires, if any.
        **fields: Further fields of the result.
    """
    links: list[Link] = []
    if shortcuts:
        findings, comparisons, links = judge_each(shortcuts, loaded, rows)
    else:
        report_progress(len(rows), "Testing the cues of")
        sample = Sample(loaded)
        fields["notes"] += drop_copied_answers(sample, rows)
        findings, comparisons = search(Cues(sample), rows)
    listed = findings if shortcuts else findings[:top]
    result = CheckSearch(
        named=bool(shortcuts),
        challenge=challenged(links),
        comparisons=comparisons,
        findings=listed,
        more=len(findings) > len(listed),
        failed=[],
        wrong=[row for row in rows if row.predicted != row.label],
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
