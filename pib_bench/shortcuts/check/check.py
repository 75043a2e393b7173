"""Test a classifier that is already trained for a shortcut."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import json_of, marked
from pib_bench._util.terminal import Printer
from pib_bench.errors import PibBenchError, option
from pib_bench.options import CheckOptions
from pib_bench.reporting.columns import as_csv
from pib_bench.schema.notes import Note, logged, told
from pib_bench.schema.partitions import PARTITIONS, TRUTH
from pib_bench.shortcuts.check.display import WRONG_COLUMNS, check_report
from pib_bench.shortcuts.check.predictions import Predictions, doubts, from_column, from_model, never_given
from pib_bench.shortcuts.check.result import Check, WrongRow
from pib_bench.shortcuts.label_map import label_key
from pib_bench.stats.gaps import accuracy_of, by_partition, find_gaps, judge
from pib_bench.tables.held_out import rows_to_check
from pib_bench.tables.label_column import LabelColumn
from pib_bench.tables.labels import Positive, choose_positive
from pib_bench.tables.loading import LoadedTable, load_table
from pib_bench.tables.observations import Observation
from pib_bench.tables.source import table_source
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
    data: Any,
    **options: Unpack[CheckOptions],
) -> Check:
    """Measure a trained classifier's accuracy where a shortcut holds and where it misleads.

    Nothing is trained: the model answers with its own head. Give it rows that it was not trained on.
    Where you name splits, only the test rows are used.

    Args:
        model: A fine-tuned classifier: a Hub id, a local folder, or a Transformers model in memory.
        prediction_column: A column of predicted labels, in place of a model.
        label_map: Your label for each of the model's, as in `{"LABEL_0": "ham"}`, or None for one that
            your table lacks. By default they are matched by name, or else by number.
        output: Also write the result to this JSON file.
        wrong_rows: Also write the wrong rows to this CSV file.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        Accuracy in each partition with its interval, the worst one, a verdict and the wrong rows. Where
        the shortcut is a word, also how many predictions flip when it is added or removed.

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
    source = table_source(data, options)
    if (model is None) == (prediction_column is None):
        raise PibBenchError(f"Give either {option('model')} or {option('prediction_column')}.")
    if model is None and (
        unused := [key for key in ("tokenizer", "revision") if options.get(key) is not None]
    ):
        raise PibBenchError(f"{option(unused[0])} goes with {option('model')}.")
    outputs = source.outputs(model)
    path = outputs.optional(output, json_of(Check, "a check"))
    wrong_path = outputs.optional(wrong_rows, _WRONG_ROWS, "wrong_rows")

    loaded = load_table(source, rows_to_check, prediction_column=prediction_column)
    table, column, rows = loaded.table, loaded.column, loaded.rows
    if several := next(filter(label_items, (*column.merged, *dict.fromkeys(column.labels))), None):
        raise PibBenchError(f"A check needs one label for each row, and {table.origin} has {several[:80]}.")
    chosen = _positive(loaded)
    names = _names(rows, column, chosen.label)
    label = names[chosen.label]
    if prediction_column is not None:
        predictions = from_column(rows, table, names, column.unlabelled, prediction_column, label_map)
    else:
        # Imported here, since torch takes seconds to load and a column of predictions does without it.
        from pib_bench.shortcuts.check.classifier import TrainedClassifier

        predictions = from_model(TrainedClassifier(model, options), loaded, names, label, label_map)
    result = _score(loaded, names, label, predictions, chosen.notes)

    printer = Printer(options["quiet"])
    printer.show(check_report(result, set(names.values())))
    if path:
        write_text(path, result.model_dump_json(indent=2) + "\n")
    if wrong_path:
        write_text(wrong_path, as_csv(WRONG_COLUMNS, result.wrong))
    printer.wrote(path, wrong_path)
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


def _score(
    loaded: LoadedTable, names: dict[str, str], label: str, predictions: Predictions, notes: list[Note]
) -> Check:
    partition_of = {tuple(truth): name for name, truth in TRUTH.items()}
    truths, guesses = [names[row.label] for row in loaded.rows], predictions.labels
    notes = logged([*notes, *predictions.mapping.notes, *predictions.notes])
    notes += logged([*never_given(predictions, truths), *doubts(predictions, truths)])
    places = [
        partition_of[truth == label, row.shortcut] for truth, row in zip(truths, loaded.rows, strict=True)
    ]
    right = [guess == truth for guess, truth in zip(guesses, truths, strict=True)]
    wrong = [
        WrongRow.of(
            row,
            truths[n],
            predicted=guesses[n] or predictions.theirs[predictions.outputs[n]],
            partition=places[n],
        )
        for n, row in enumerate(loaded.rows)
        if not right[n]
    ]
    partitions = by_partition(places, right, loaded.groups)
    # Of partitions that tie, the smaller is the less surely good.
    order = sorted(
        (name for name in PARTITIONS if partitions[name].rows),
        key=lambda name: (partitions[name].accuracy, partitions[name].rows),
    )
    return Check(
        model=predictions.model,
        revision=predictions.revision,
        label=label,
        label_map=dict(zip(predictions.theirs, predictions.mapping.yours, strict=True)),
        overall=accuracy_of(right, loaded.groups),
        partitions=partitions,
        worst=order[0],
        gaps=find_gaps(partitions),
        verdict=judge(partitions),
        flips=predictions.flips,
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        **told([*loaded.notes, *notes])._asdict(),
    )
