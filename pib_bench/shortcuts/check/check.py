"""Test a classifier that is already trained for a shortcut."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from pydantic import TypeAdapter

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import Holding, marked
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench._util.terminal import Printer, percent
from pib_bench.errors import PibBenchError, option, require_positive
from pib_bench.options import CheckOptions
from pib_bench.reporting.columns import as_csv
from pib_bench.schema.accuracy import PartitionAccuracy
from pib_bench.schema.notes import logged, told
from pib_bench.schema.partitions import PARTITION_OF, PARTITIONS, Truth
from pib_bench.shortcuts.check.display import WRONG_COLUMNS, check_report
from pib_bench.shortcuts.check.predictions import Predictions, doubts, from_column, from_model, never_given
from pib_bench.shortcuts.check.result import Check, CheckSearch, PredictedRow, WrongRow
from pib_bench.shortcuts.check.search import drop_copied_answers, search
from pib_bench.shortcuts.check.search_display import show_search
from pib_bench.shortcuts.label_map import label_key
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.stats.gaps import accuracy_by, accuracy_of, by_partition, find_gaps, is_under, judge
from pib_bench.tables.held_out import rows_to_check
from pib_bench.tables.label_column import LabelColumn
from pib_bench.tables.labels import Positive, choose_positive, list_labels
from pib_bench.tables.loading import LoadedTable, load_table, report_progress
from pib_bench.tables.observations import Observation
from pib_bench.tables.source import table_source
from pib_bench.tables.splits import read_to_check
from pib_bench.tables.values import label_items

_WRONG_ROWS = marked(b"^" + as_csv(WRONG_COLUMNS, []).strip().encode() + rb"\r?\n", "wrong rows")


@takes_options
def check(
    model: Any = None,
    *,
    prediction_column: str | None = None,
    label_map: Mapping[Any, Any] | None = None,
    output: StrPath | None = None,
    wrong_rows: StrPath | None = None,
    predictions: StrPath | None = None,
    fail_under: float | None = None,
    top: int = 10,
    data: Any,
    **options: Unpack[CheckOptions],
) -> Check | CheckSearch:
    """Find the cues at which a trained classifier fails, or test it for a shortcut that you name.

    Nothing is trained: the model answers with its own head. Give it rows that it was not trained on.
    Where you name splits, only the test rows are used.

    Args:
        model: A fine-tuned classifier: a Hub id, a local folder, or a Transformers model in memory.
        prediction_column: A column of predicted labels, in place of a model.
        label_map: Your label for each of the model's, as in `{"LABEL_0": "ham"}`, or None for one that
            your table lacks. By default they are matched by name, or else by number.
        output: Also write the result to this JSON file.
        wrong_rows: Also write the wrong rows to this CSV file.
        predictions: Also write every row with its prediction to this CSV or JSONL file.
        fail_under: An accuracy, such as 0.8. What is clearly under it is listed in the result's `failed`.
        top: With no shortcut named, the most findings to list.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        With no shortcut named, a `CheckSearch`: the cues that the errors go with, the most harmful first.
        Otherwise a `Check`: accuracy in each partition with its interval, the worst one, a verdict and the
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
    source = table_source(data, options, needs_shortcut=False)
    require_positive(top, "findings")
    if fail_under is not None and not 0 < fail_under <= 1:
        raise PibBenchError(f"{option('fail_under')} is a share, such as 0.8 for 80%, not {fail_under}.")
    if not (named := source.names_shortcut) and options["positive"] is not None:
        raise PibBenchError(
            f"{option('positive')} goes with a named shortcut. Without one, each label is tried."
        )
    if (model is None) == (prediction_column is None):
        raise PibBenchError(f"Give either {option('model')} or {option('prediction_column')}.")
    if model is None and (
        unused := [key for key in ("tokenizer", "revision") if options.get(key) is not None]
    ):
        raise PibBenchError(f"{option(unused[0])} goes with {option('model')}.")
    outputs = source.outputs(model)
    path = outputs.optional(output, Holding("a check", TypeAdapter(Check | CheckSearch).validate_json))
    wrong_path = outputs.optional(wrong_rows, _WRONG_ROWS, "wrong_rows")
    all_path = new_row_file(outputs, predictions, "predictions")

    loaded = load_table(
        source, rows_to_check, lambda given: read_to_check(given, prediction_column, not named)
    )
    table, column, rows = loaded.table, loaded.column, loaded.rows
    if several := next(filter(label_items, (*column.merged, *dict.fromkeys(column.labels))), None):
        raise PibBenchError(f"A check needs one label for each row, and {table.origin} has {several[:80]}.")
    if not named and len(loaded.label_counts) != 1:
        list_labels(loaded)
    chosen = _positive(loaded) if named else Positive(rows[0].label, [], None)
    names = _names(rows, column, chosen.label)
    label = names[chosen.label]
    if prediction_column is not None:
        answers = from_column(rows, table, names, column.unlabelled, prediction_column, label_map)
    else:
        # Imported here, since torch takes seconds to load and a column of predictions does without it.
        from pib_bench.shortcuts.check.classifier import TrainedClassifier

        answers = from_model(TrainedClassifier(model, options), loaded, names, label, label_map)
    truths = [names[row.label] for row in rows]
    notes = [*chosen.notes, *answers.mapping.notes, *answers.notes]
    notes = [*loaded.notes, *logged([*notes, *never_given(answers, truths), *doubts(answers, truths)])]
    predicted = [
        PredictedRow.of(row, truth, predicted=guess)
        for row, truth, guess in zip(rows, truths, answers.names, strict=True)
    ]
    shared = _shared_fields(loaded, predicted, answers) | told(notes)._asdict()

    printer = Printer(options["quiet"])
    result: Check | CheckSearch
    if named:
        result = _named(loaded, predicted, label, fail_under, flips=answers.flips, **shared)
        printer.show(check_report(result, set(names.values())))
    else:
        result = _searched(loaded, predicted, top, fail_under, **shared)
        show_search(printer, result, source)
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


def _positive(loaded: LoadedTable) -> Positive:
    """Choose the shortcut's label. A challenge set may lack it, or have the shortcut in every row."""
    wanted, counts = loaded.column.wanted, loaded.label_counts
    everywhere = all(row.shortcut for row in loaded.rows)
    if wanted is not None and (len(counts) == 1 or (everywhere and wanted in counts)):
        return Positive(wanted, [], None)
    return choose_positive(loaded)


def _names(rows: Sequence[Observation], column: LabelColumn, positive: str) -> dict[str, str]:
    """Name each label. Spellings of one label share a name, and so count as one class."""
    labels = sorted({row.label for row in rows})
    shared = {label_key(column.name(label)): column.name(label) for label in (*labels, positive)}
    return {label: shared[label_key(column.name(label))] for label in (*labels, positive)}


def _shared_fields(loaded: LoadedTable, rows: Sequence[PredictedRow], answers: Predictions) -> dict[str, Any]:
    right, labels = [row.predicted == row.label for row in rows], [row.label for row in rows]
    return {
        "model": answers.model,
        "revision": answers.revision,
        "label_map": dict(zip(answers.theirs, answers.mapping.yours, strict=True)),
        "overall": accuracy_of(right, loaded.groups),
        "classes": accuracy_by(labels, sorted(set(labels)), right, loaded.groups),
    }


def _under(accuracies: Mapping[Any, PartitionAccuracy], share: float | None) -> list[str]:
    return [name for name, found in accuracies.items() if share and is_under(found, share, len(accuracies))]


def _searched(
    loaded: LoadedTable, rows: Sequence[PredictedRow], top: int, fail_under: float | None, **fields: Any
) -> CheckSearch:
    report_progress(len(rows), "Testing the cues of")
    sample = Sample(loaded)
    fields["notes"] += drop_copied_answers(sample, rows)
    findings, comparisons = search(sample, rows)
    parts = {f"the label {name!r}": found for name, found in fields["classes"].items()} | {
        f"{name} of {finding.feature}": found
        for finding in findings
        for name, found in finding.partitions.items()
    }
    return CheckSearch(
        comparisons=comparisons,
        findings=findings[:top],
        more=len(findings) > top,
        failed=_under(parts, fail_under),
        wrong=[row for row in rows if row.predicted != row.label],
        **fields,
    )


def _named(
    loaded: LoadedTable, rows: Sequence[PredictedRow], label: str, fail_under: float | None, **fields: Any
) -> Check:
    places = [
        PARTITION_OF[Truth(t=row.label == label, s=seen.shortcut)]
        for row, seen in zip(rows, loaded.rows, strict=True)
    ]
    partitions = by_partition(places, [row.predicted == row.label for row in rows], loaded.groups)
    # Of partitions that tie, the smaller is the less surely good.
    order = sorted(
        (name for name in PARTITIONS if partitions[name].rows),
        key=lambda name: (partitions[name].accuracy, partitions[name].rows),
    )
    wrong = [
        WrongRow(**dict(row), partition=place)
        for row, place in zip(rows, places, strict=True)
        if row.predicted != row.label
    ]
    return Check(
        label=label,
        partitions=partitions,
        worst=order[0],
        gaps=find_gaps(partitions),
        verdict=judge(partitions),
        failed=_under(partitions, fail_under),
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        **fields,
    )
