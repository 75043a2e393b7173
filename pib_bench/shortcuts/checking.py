"""Test a classifier that is already trained for a shortcut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pib_bench._util.files import StrPath, free_output, output_file, read_text, write_text
from pib_bench._util.terminal import Printer
from pib_bench.data.own.label_column import LabelColumn, read_labels
from pib_bench.data.own.labels import choose_positive
from pib_bench.data.own.observations import Observation, observe
from pib_bench.data.own.reading import read_split
from pib_bench.data.own.source import Source, source_of
from pib_bench.data.own.splits import read_table
from pib_bench.data.own.table import Table
from pib_bench.data.own.values import label_items
from pib_bench.errors import PibBenchError, option
from pib_bench.reporting.columns import as_csv
from pib_bench.runs.gaps import accuracy_of, find_gaps, judge
from pib_bench.schema.partitions import PARTITIONS, TRUTH
from pib_bench.shortcuts.check_display import WRONG_COLUMNS, check_report
from pib_bench.shortcuts.check_result import Check, WrongRow
from pib_bench.shortcuts.held_out import rows_to_check
from pib_bench.shortcuts.label_map import label_key
from pib_bench.shortcuts.predictions import Predictions, doubts, from_column, from_model


def check(
    model: Any = None,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    prediction_column: str | None = None,
    label_map: Mapping[Any, Any] | None = None,
    output: StrPath | None = None,
    wrong_rows: StrPath | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
    data: Any,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | None = None,
    spurious_regex: str | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
) -> Check:
    """Measure a trained classifier's accuracy where a shortcut holds and where it misleads.

    Nothing is trained: the model answers with its own head. Give it rows that it was not trained on.

    Args:
        model: A fine-tuned classifier: a Hub id, a local folder, or a Transformers model in memory.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        prediction_column: A column of predicted labels, in place of a model.
        label_map: Your label for each of the model's, as in `{"LABEL_0": "ham"}`, or None for one that
            your table lacks. By default they are matched by name, or else by number.
        output: Also write the result to this JSON file.
        wrong_rows: Also write the wrong rows to this CSV file.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        trust_remote_code: Run code that comes with the model.
        quiet: Print no tables. Progress goes to the logger `pib_bench` either way.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column are related. A note warns of what follows.
        split_column: A column that says train, validation or test for each row. Only test rows are used.
        test_data: Your own test rows, in a second table like `data`. Only they are used.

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
    keywords = dict(locals())
    if (source := source_of(keywords)) is None:
        raise PibBenchError(f"Name your table with {option('data')}.")
    if (model is None) == (prediction_column is None):
        raise PibBenchError(f"Give either {option('model')} or {option('prediction_column')}.")
    if model is None and (unused := [key for key in ("tokenizer", "revision") if keywords[key] is not None]):
        raise PibBenchError(f"{option(unused[0])} goes with {option('model')}.")
    path = None if output is None else free_output(output, Check, "a check")
    wrong_path = None if wrong_rows is None else _free_csv(wrong_rows, path)

    table = _read_rows(source, prediction_column)
    column = read_labels(table, source)
    if several := next(filter(label_items, (*column.merged, *dict.fromkeys(column.labels))), None):
        raise PibBenchError(f"A check needs one label for each row, and {table.origin} has {several[:80]}.")
    seen = observe(table, column, source)
    chosen = choose_positive(seen, column, table, source)
    rows, names = seen.kept, _names(seen.kept, column, chosen.label)
    label = names[chosen.label]
    if model is None:
        predictions = from_column(rows, table, names, column.unlabelled, keywords)
    else:
        predictions = from_model(rows, source, names, label, keywords)
    result = _score(rows, names, label, predictions, [*table.notes, *chosen.notes, *seen.notes(table)])

    printer = Printer(quiet)
    printer.show(check_report(result, set(names.values())))
    if path:
        write_text(path, result.model_dump_json(indent=2) + "\n")
    if wrong_path:
        write_text(wrong_path, as_csv(WRONG_COLUMNS, result.wrong))
    printer.wrote(path, wrong_path)
    return result


def _read_rows(source: Source, prediction_column: str | None) -> Table:
    """Read the rows to check, with any predictions as their last cell."""
    wider = replace(source, other_columns=() if prediction_column is None else (prediction_column,))
    if source.test_data is None or prediction_column is None:
        return rows_to_check(read_table(wider), source)
    # The training rows' table need not have predictions.
    table = read_table(source)
    test = read_split(replace(wider, data=source.test_data, data_config=None, data_split=None))
    places = [place for place, _ in table.records if table.folds[place] == "test"]
    cells = dict(zip(places, (found for _, found in test.records), strict=True))
    records = [(place, cells.get(place, (*found, None))) for place, found in table.records]
    return rows_to_check(replace(table, records=records, classes=test.classes), source)


def _free_csv(name: StrPath, output: Path | None) -> Path:
    """Return the path for the wrong rows, unless it holds anything else, such as the data itself."""
    path = output_file(name)
    taken = (
        path.exists() and path.stat().st_size and not read_text(path).startswith(as_csv(WRONG_COLUMNS, []))
    )
    if taken or (output and path.resolve() == output.resolve()):
        raise PibBenchError(
            f"{path} holds something else than wrong rows. Choose another {option('wrong_rows')}."
        )
    return path


def _names(rows: Sequence[Observation], column: LabelColumn, positive: str) -> dict[str, str]:
    """Name each label. Spellings of one label share a name, and so count as one class."""
    labels = sorted({row.label for row in rows})
    shared = {label_key(column.name(label)): column.name(label) for label in (*labels, positive)}
    return {label: shared[label_key(column.name(label))] for label in labels}


def _score(
    rows: Sequence[Observation], names: dict[str, str], label: str, predictions: Predictions, notes: list[str]
) -> Check:
    partition_of = {tuple(truth): name for name, truth in TRUTH.items()}
    truths = [names[row.label] for row in rows]
    right: dict[str, list[bool]] = {name: [] for name in PARTITIONS}
    wrong = []
    for row, truth, guess, output in zip(rows, truths, predictions.labels, predictions.outputs, strict=True):
        partition = partition_of[truth == label, row.shortcut]
        right[partition].append(guess == truth)
        if guess != truth:
            predicted = predictions.theirs[output] if guess is None else guess
            wrong.append(WrongRow.of(row, truth, predicted=predicted, partition=partition))
    partitions = {name: accuracy_of(right[name]) for name in PARTITIONS}
    # Of partitions that tie, the smaller is the less surely good.
    order = sorted(
        (name for name in PARTITIONS if right[name]),
        key=lambda name: (partitions[name].accuracy, partitions[name].rows),
    )
    gaps = find_gaps(partitions)
    return Check(
        model=predictions.model,
        revision=predictions.revision,
        label=label,
        label_map=dict(zip(predictions.theirs, predictions.mapping.yours, strict=True)),
        overall=accuracy_of([mark for marks in right.values() for mark in marks]),
        partitions=partitions,
        worst=order[0],
        gaps=gaps,
        verdict=judge(gaps),
        flips=predictions.flips,
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        notes=[*notes, *predictions.mapping.notes, *predictions.notes, *doubts(predictions, truths)],
    )
