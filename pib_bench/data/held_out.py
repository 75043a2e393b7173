"""Choose which rows each command may use when the user gave splits, and remove leakage between them.

Leakage means that related rows, such as duplicates, near-duplicates or rows with the same value in the group
column, are in different splits. Every function here expects a table whose groups have been assigned.
"""

from collections.abc import Collection
from dataclasses import replace

from pib_bench._util.formatting import pluralize
from pib_bench.data.label_column import read_labels
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import TableWarning
from pib_bench.results.partitions import SPLIT_NAMES, SplitName

RELATED = "the text or group of a {} row, or a near copy of its text"


def rows_to_train(table: Table, source: Source) -> Table:
    """Drop the training and validation rows that are related to a labelled row of a later split.

    The order is train, validation, test. Without labelled test rows, the validation split becomes the test
    split. If that has none either, the user's splits are discarded, so that new ones are made.

    Raises:
        PibBenchError: No training row would be left.
    """
    table, labelled = _with_test_rows(table, source)
    if not labelled["test"]:
        notes = (
            ["Your splits hold no labelled rows to test on, so some are set aside."] if table.folds else []
        )
        return replace(table, folds={}, notes=[*table.notes, *notes])
    leaks = _related(table, labelled["train"] | labelled["validation"], labelled["test"])
    leaks |= _related(table, labelled["train"], labelled["validation"])
    if labelled["train"] <= leaks:
        raise PibBenchError(
            f"{table.origin} has no training rows that are not held out too: each has "
            f"{RELATED.format('held-out')}. {_advice(source)}"
        )
    return _without(table, leaks, f"with {RELATED.format('held-out')}")


def without_training_rows(table: Table, source: Source, related: set[Place], reason: str) -> Table:
    """Drop the rows in `related` from the table, except those in the test split, and add a warning.

    `reason` completes the sentence "Left out 3 rows with ...".

    Raises:
        PibBenchError: No row would be left outside the test split.
    """
    training = {
        place for place, _ in table.records if place in table.groups and table.folds.get(place) != "test"
    }
    if training and training <= related:
        raise PibBenchError(f"Each training row of {table.origin} has {reason}. {_advice(source)}")
    return _without(table, training & related, f"with {reason}")


def like_training_rows(table: Table) -> set[Place]:
    """Return the user's training rows, together with the held-out rows that are related to one of them."""
    training = [place for place in table.groups if table.folds.get(place) == "train"]
    return _related(table, table.groups, training)


def rows_to_scan(table: Table, source: Source) -> Table:
    """Keep the training and validation rows, so that the test rows do not influence which cues are found.

    If the user gave no labelled test or validation split, all rows are kept.
    """
    return _of_folds(rows_to_train(table, source), ("train", "validation"), "The test rows are left out.")


def rows_to_check(table: Table, source: Source) -> Table:
    """Keep the test rows that are not related to a training row. If the user gave no splits, keep all rows.

    Without labelled test rows, the validation split takes the test split's place.

    Raises:
        PibBenchError: No labelled test row would be left.
    """
    if not table.folds:
        return table
    table, labelled = _with_test_rows(table, source)
    if not labelled["test"]:
        raise PibBenchError(
            f"The splits of {table.origin} hold no labelled rows to test on, and training rows would flatter "
            f"the classifier. Name rows that it has not seen with {option_name('test_data')}."
        )
    seen = _related(table, labelled["test"], labelled["train"])
    if labelled["test"] <= seen:
        raise PibBenchError(
            f"Each test row of {table.origin} has {RELATED.format('training')}. {_advice(source)}"
        )
    table = _without(table, seen, f"with {RELATED.format('training')}")
    return _of_folds(table, ("test",), "Only the test rows are used.")


def _with_test_rows(table: Table, source: Source) -> tuple[Table, dict[SplitName, set[Place]]]:
    """Return the table and the labelled rows of each split, which are none if the user gave no splits.

    If the test split has no labels, as in GLUE, and the validation split has some, the latter replaces it.
    """
    labelled: dict[SplitName, set[Place]] = {fold: set() for fold in SPLIT_NAMES}
    if not table.folds:
        return table, labelled
    column = read_labels(table, source)
    for (place, _), label in zip(table.records, column.labels, strict=True):
        if label and label not in column.unlabelled and place in table.groups:
            labelled[table.folds[place]].add(place)
    if labelled["test"] or not labelled["validation"]:
        return table, labelled
    return replace(
        table,
        records=[record for record in table.records if table.folds.get(record[0]) != "test"],
        folds={place: "test" if fold == "validation" else fold for place, fold in table.folds.items()},
        notes=[*table.notes, "There are no labelled test rows, so your validation rows are tested on."],
    ), labelled | {"validation": set(), "test": labelled["validation"]}


def _related(table: Table, rows: Collection[Place], others: Collection[Place]) -> set[Place]:
    """Return those of `rows` that are in the same group of related rows as any of `others`."""
    groups = {table.groups[place] for place in others}
    return {place for place in rows if table.groups[place] in groups}


def _without(table: Table, places: set[Place], reason: str) -> Table:
    """Drop some rows from a table, and add a warning that gives the `reason`."""
    if not places:
        return table
    warning = TableWarning(
        kind="splits", message=f"Left out {pluralize(len(places), 'row')} {reason}, {table.such_as(places)}."
    )
    return replace(
        table, records=[one for one in table.records if one[0] not in places], notes=[*table.notes, warning]
    )


def _of_folds(table: Table, folds: tuple[SplitName, ...], note: str) -> Table:
    """Keep only the rows of some splits. If that drops any row, add `note` to the table's notes."""
    kept = [record for record in table.records if table.folds.get(record[0], "train") in folds]
    return (
        table if len(kept) == len(table.records) else replace(table, records=kept, notes=[*table.notes, note])
    )


def _advice(source: Source) -> str:
    """Return the advice that ends an error about leakage between splits."""
    apart = f" If similar texts are not related, pass {option_name('near_copies', 'apart')}."
    return "Split the table by group." + (apart if source.options["near_copies"] == "group" else "")
