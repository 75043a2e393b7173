"""Test a classifier that is already trained for a shortcut."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from pydantic import TypeAdapter

from pib_bench._util.files import write_text
from pib_bench._util.formatting import percent
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import FileType, file_matching
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import CheckOptions
from pib_bench.data.held_out import rows_to_check
from pib_bench.data.label_column import LabelColumn
from pib_bench.data.labels import list_labels
from pib_bench.data.loading import LoadedTable, load_table, report_progress
from pib_bench.data.source import Source
from pib_bench.data.splits import read_to_check
from pib_bench.data.table import Place, Table
from pib_bench.data.values import label_items
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.reporting.legacy import as_csv
from pib_bench.reporting.terminal import Printer
from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.results.notes import TableWarning, logged, told
from pib_bench.shortcuts.challenge.reading import read_challenges
from pib_bench.shortcuts.challenge.related import related_places, trained_on
from pib_bench.shortcuts.challenge.scoring import Challenges
from pib_bench.shortcuts.check.answers import FALSE_ALARM
from pib_bench.shortcuts.check.display import WRONG_COLUMNS, check_report
from pib_bench.shortcuts.check.harm import Cues
from pib_bench.shortcuts.check.one_shortcut import one_link, one_shortcut, turned_to_errors
from pib_bench.shortcuts.check.predictions import Predictions, doubts, from_column, from_model, never_given
from pib_bench.shortcuts.check.result import Check, CheckSearch, PredictedRow
from pib_bench.shortcuts.check.search import drop_copied_answers, judge_each, search
from pib_bench.shortcuts.check.search_display import show_search
from pib_bench.shortcuts.label_map import label_key
from pib_bench.shortcuts.links import Link
from pib_bench.shortcuts.named import Named, as_list, named_shortcuts, storable
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.shortcuts.shared_results import Challenge
from pib_bench.stats.gaps import accuracy_by, accuracy_of, is_under

_WRONG_ROWS = file_matching(b"^" + as_csv(WRONG_COLUMNS, []).strip().encode() + rb"\r?\n", "wrong rows")


@takes_options(CheckOptions)
def check(
    model: Any = None,
    *,
    data: Any,
    **options: Unpack[CheckOptions],
) -> Check | CheckSearch:
    """Find the cues at which a trained classifier fails, or test it for shortcuts that you name.

    Nothing is trained: the model answers with its own head. Give it rows that it was not trained on.
    Where you name splits, only the test rows are used.

    Args:
        model: A fine-tuned classifier: a Hub id, a local folder, or a Transformers model in memory.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        With no shortcut named, a `CheckSearch`: the cues that the errors go with, the most harmful first.
        With several, or with `shortcuts`, a `CheckSearch` that lists each.
        With one, a `Check`: accuracy in each partition with its interval, the worst one, a verdict and the
        wrong rows. Where the shortcut is a word, also how many predictions flip when it is added or removed.

    Raises:
        PibBenchError: The model has no trained head, its labels cannot be matched to yours, or the data
            or an option is bad.

    Examples:
        >>> import pandas
        >>> rows = [(f"pay {n} please", "refund", "refund") for n in range(20)]
        >>> rows += [(f"call {n}", "other", "other") for n in range(20)]
        >>> rows += [("call please", "other", "refund")]
        >>> table = pandas.DataFrame(rows, columns=["text", "label", "guess"])
        >>> found = check(data=table, prediction_column="guess", spurious_regex="please", quiet=True)
        >>> found.worst, found.partitions["s_only"].accuracy, found.verdict
        ('s_only', 0.0, 'unclear')
    """
    prediction_column = options["prediction_column"]
    label_map = options["label_map"]
    output = options["output"]
    wrong_rows = options["wrong_rows"]
    predictions = options["predictions"]
    fail_under = options["fail_under"]
    top = options["top"]
    source, shortcuts = named_shortcuts(data, options, to_mend=False)
    require_positive(top, "findings")
    if fail_under is not None and not 0 < fail_under <= 1:
        raise PibBenchError(f"{option_name('fail_under')} is a share, such as 0.8 for 80%, not {fail_under}.")
    if (model is None) == (prediction_column is None):
        raise PibBenchError(f"Give either {option_name('model')} or {option_name('prediction_column')}.")
    if model is None and (
        unused := [key for key in ("tokenizer", "revision") if options.get(key) is not None]
    ):
        raise PibBenchError(f"{option_name(unused[0])} goes with {option_name('model')}.")
    outputs = source.outputs(model, options["shortcuts"], *as_list(options["challenge_data"]))
    path = outputs.optional(output, FileType("a check", TypeAdapter(Check | CheckSearch).validate_json))
    wrong_path = outputs.optional(wrong_rows, _WRONG_ROWS, "wrong_rows")
    all_path = new_row_file(outputs, predictions, "predictions")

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
    notes = [*loaded.notes, *challenges.notes, *logged(dict.fromkeys(notes))]
    tested = {
        seen.texts: row.predicted == row.label for seen, row in zip(loaded.rows, predicted, strict=True)
    }
    shared = _shared_fields(loaded, predicted, answers) | told(notes)._asdict()
    challenged = partial(challenges.score, further, tested=tested)

    printer = Printer(options["quiet"])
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
        printer.show(check_report(result))
    else:
        result = _searched(shortcuts, loaded, predicted, challenged, top, fail_under, **shared)
        show_search(printer, result, source)
    predicted += [
        PredictedRow.of(row, every[row.label], predicted=guess)
        for row, guess in zip(challenges.rows, further, strict=True)
    ]
    if result.failed:
        printer.show(
            f"\nAccuracy is clearly under {percent(fail_under or 0)} on: {'; '.join(result.failed)}."
        )
    if path:
        write_text(path, result.model_dump_json(indent=2) + "\n")
    if wrong_path:
        write_text(wrong_path, as_csv(WRONG_COLUMNS, result.wrong))
    if all_path:
        write_rows(all_path, [row.model_dump(exclude_none=True) for row in predicted], as_data=False)
    printer.wrote(path, wrong_path, all_path)
    return result


def _load(
    source: Source, shortcuts: Sequence[Named], options: CheckOptions, prediction_column: str | None
) -> tuple[LoadedTable, dict[str, str], Challenges]:
    """Read the rows to check, the name of each of their labels, and the challenge sets."""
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
    """Name each label. Spellings of one label share a name, and so count as one class."""
    labels = sorted(labels, key=lambda label: (label == column.wanted, label))
    shared = {label_key(column.name(label)): column.name(label) for label in labels}
    return {label: shared[label_key(column.name(label))] for label in labels}


def _shared_fields(loaded: LoadedTable, rows: Sequence[PredictedRow], answers: Predictions) -> dict[str, Any]:
    right, labels = [row.predicted == row.label for row in rows], [row.label for row in rows]
    return {
        "model": answers.model,
        "revision": answers.revision,
        "label_map": dict(zip(answers.theirs, answers.mapping.yours, strict=True)),
        "overall": accuracy_of(right, loaded.groups),
        "classes": accuracy_by(labels, sorted(set(labels)), right, loaded.groups),
    }


def _under(
    parts: Mapping[Any, PartitionAccuracy], result: Check | CheckSearch, share: float | None
) -> list[str]:
    """List the parts, and the challenge sets and their partitions, that are clearly under a share."""
    every = dict(parts)
    for name, found in result.challenge.sets.items() if result.challenge else ():
        every[name] = found
        for feature, cells in found.shortcuts.items():
            every |= {f"{part} of {feature} in {name}": one for part, one in cells.items()}
    return [name for name, found in every.items() if share and is_under(found, share, len(every))]


def _searched(
    shortcuts: Sequence[Named],
    loaded: LoadedTable,
    rows: Sequence[PredictedRow],
    challenged: Callable[[Sequence[Link]], Challenge | None],
    top: int,
    fail_under: float | None,
    **fields: Any,
) -> CheckSearch:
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
        if shortcuts or finding.p_adjusted < FALSE_ALARM
        for name, found in finding.partitions.items()
    }
    result.failed = _under({"all rows": result.overall} | parts, result, fail_under)
    return result
