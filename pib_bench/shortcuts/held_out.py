"""Which of a user's rows `scan` reads, and which `check` does. Without splits, each reads them all."""

from dataclasses import replace

from pib_bench._util.terminal import count
from pib_bench.data.own.label_column import read_labels
from pib_bench.data.own.observations import likeness
from pib_bench.data.own.source import Source
from pib_bench.data.own.table import Place, Table
from pib_bench.data.own.values import as_text
from pib_bench.errors import PibBenchError


def rows_to_scan(table: Table, source: Source) -> Table:
    """Leave out the test rows and their copies, which `evaluate` does not train on either."""
    table, tested = _with_test_rows(table, source)
    if not tested:
        return table
    copies = _copies(table, source, tested)
    records = [record for record in table.records if record[0] not in copies]
    if all(table.folds.get(place) != "train" for place, _ in records):
        raise PibBenchError(f"{table.origin} has no training rows that are not held out too.")
    notes = [f"Left out {count(len(copies), 'row')} with the text of a test row."] * bool(copies)
    return replace(table, records=records, notes=[*table.notes, *notes]).for_training()


def rows_to_check(table: Table, source: Source) -> Table:
    """Keep the test rows, and warn of whatever makes them say less than they seem to."""
    table, tested = _with_test_rows(table, source)
    held, notes = table.held_out() if tested else table, []
    if table.folds and not tested:
        notes.append("Warning: Your splits hold no labelled rows to test on, so all rows are used.")
    if tested:
        groups = {table.groups[place] for place in tested if place in table.groups}
        kin = {place for place, group in table.groups.items() if group in groups and place not in tested}
        if leaks := kin | _copies(table, source, tested):
            notes.append(
                f"Warning: The other splits have {count(len(leaks), 'row')} with the text or group of a "
                f"test row, {table.such_as(leaks)}. A classifier that has seen those looks better than it is."
            )
    grouped = [table.groups[place] for place, _ in held.records if place in table.groups]
    if len(set(grouped)) < len(grouped):
        notes.append(
            f"Warning: {len(grouped):,} of these rows come in {count(len(set(grouped)), 'group')}. The "
            "intervals and the verdict take each row as independent, and are too sure if a group's are alike."
        )
    return replace(held, notes=[*held.notes, *notes])


def _with_test_rows(table: Table, source: Source) -> tuple[Table, set[Place]]:
    """Find the labelled test rows. Where there are none, as in GLUE, the validation rows take their place."""
    if not table.folds:
        return table, set()
    column = read_labels(table, source)
    labelled = [
        place
        for (place, _), label in zip(table.records, column.labels, strict=True)
        if label and label not in column.unlabelled
    ]
    if tested := {place for place in labelled if table.folds.get(place) == "test"}:
        return table, tested
    tested = {place for place in labelled if table.folds.get(place) == "validation"}
    note = "There are no labelled test rows, so your validation rows take their place."
    return replace(
        table,
        records=[record for record in table.records if table.folds.get(record[0]) != "test"],
        folds={place: "test" if fold == "validation" else fold for place, fold in table.folds.items()},
        notes=[*table.notes, *[note] * bool(tested)],
    ), tested


def _copies(table: Table, source: Source, tested: set[Place]) -> set[Place]:
    """Find the rows of other splits that have the text of a tested row."""
    keys = {
        place: tuple(likeness(as_text(cell, str(place))) for cell in cells[: source.text_columns])
        for place, cells in table.records
    }
    texts = {keys[place] for place in tested if all(keys[place])}
    return {place for place, key in keys.items() if key in texts and table.folds.get(place) != "test"}
