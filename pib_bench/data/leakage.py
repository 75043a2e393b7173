"""Choose which rows each command may use when the user gave splits, and remove leakage between them.

Leakage means that related rows, such as duplicates, near-duplicates or rows with the same value in the group
column, are in different splits.
"""

from collections.abc import Collection
from dataclasses import replace

from pib_bench.data.raw_table import Place
from pib_bench.data.table import Row, Table
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.partitions import SplitName


def related_to(kind: str) -> str:
    """Return the reason for leaving out rows that are related to a row of some kind, such as `training`."""
    return f"with the text or group of a {kind} row, or a near-duplicate of its text"


def rows_to_train(table: Table) -> Table:
    """Leave out the training and validation rows that are related to a row of a later split.

    The order is train, validation, test. Without labelled test rows, the validation split becomes the test
    split. If that has none either, the user's splits are discarded, so that new ones are made.

    Raises:
        PibBenchError: No training row would be left.
    """
    if not table.has_splits:
        return table
    table = _with_test_rows(table)
    if not _rows_of(table, "test"):
        return replace(
            table,
            rows=[row._replace(split="") for row in table.rows],
            has_splits=False,
            notes=[*table.notes, "Your splits hold no labelled rows to test on, so some are set aside."],
        )
    leaks = _related(_rows_of(table, "validation"), _rows_of(table, "test"))
    leaks += _related(_rows_of(table, "train"), _rows_of(table, "validation", "test"))
    table = table.without(leaks, related_to("held-out"))
    if not _rows_of(table, "train"):
        raise PibBenchError(
            f"{table.origin} has no training rows that are not held out too: each is one "
            f"{related_to('held-out')}. {_advice(table)}"
        )
    return table


def without_training_rows(table: Table, places: Collection[Place], reason: str) -> Table:
    """Leave out the rows at some places, except those in the test split.

    Raises:
        PibBenchError: No training row would be left.
    """
    related = [row for row in table.rows if row.split != "test" and row.place in places]
    table = table.without(related, reason)
    if related and not any(row.split in ("", "train") for row in table.rows):
        raise PibBenchError(f"Each training row of {table.origin} is one {reason}. {_advice(table)}")
    return table


def like_training_rows(table: Table) -> set[Place]:
    """Return the user's training rows, together with the held-out rows that are related to one of them."""
    return {row.place for row in _related(table.rows, _rows_of(table, "train"))}


def rows_to_scan(table: Table) -> Table:
    """Keep the training and validation rows, so that the test rows do not influence which cues are found."""
    table = rows_to_train(table)
    if not table.has_splits:
        return table
    return table.of_splits(("train", "validation"), "The test rows are not scanned.")


def rows_to_check(table: Table) -> Table:
    """Keep the test rows that are not related to a training row. If the user gave no splits, keep all rows.

    Without labelled test rows, the validation split takes the test split's place.

    Raises:
        PibBenchError: No labelled test row would be left, or only a dataset's training split was read.
    """
    if not (table.has_splits or table.dataset_splits):
        return table
    table = _with_test_rows(table)
    if not _rows_of(table, "test"):
        advice = f"Name rows that it has not seen with {option_name('test_data')}"
        if table.dataset_splits:
            advice += f", or give {option_name('data_split')} one of {', '.join(table.dataset_splits)}"
        raise PibBenchError(
            f"{table.origin} has no test or validation split with labels, and its training split would "
            f"flatter the classifier. {advice}."
        )
    leaks = _related(_rows_of(table, "test"), _rows_of(table, "train"))
    table = table.without(leaks, related_to("training"))
    table = table.of_splits(("test",), "Only the test rows are used.")
    if not table.rows:
        raise PibBenchError(
            f"Each test row of {table.origin} is one {related_to('training')}. {_advice(table)}"
        )
    return table


def _with_test_rows(table: Table) -> Table:
    """If the test split has no labels, as in GLUE, let the validation split take its place."""
    if _rows_of(table, "test") or not _rows_of(table, "validation"):
        return table
    table = table.of_splits(
        ("train", "validation"), "There are no labelled test rows, so your validation rows are tested on."
    )
    return replace(
        table,
        rows=[row._replace(split="test") if row.split == "validation" else row for row in table.rows],
        left_out=[row._replace(split="test") if row.split == "validation" else row for row in table.left_out],
    )


def _rows_of(table: Table, *splits: SplitName) -> list[Row]:
    return [row for row in table.rows if row.split in splits]


def _related(rows: Collection[Row], others: Collection[Row]) -> list[Row]:
    """Return those of `rows` that are in the same group of related rows as any of `others`."""
    groups = {row.group for row in others}
    return [row for row in rows if row.group in groups]


def _advice(table: Table) -> str:
    """Return the advice that ends an error about leakage between splits."""
    apart = f" If similar texts are not related, pass {option_name('near_copies', 'apart')}."
    return "Split the table by group." + (apart if table.source.options["near_copies"] == "group" else "")
