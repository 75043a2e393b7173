"""Read a user's table together with the splits and the groups of related rows that the user supplied.

Splits may come from a split column, a separate `test_data` table, or a dataset's own named splits. The code
calls a train, validation or test split a fold.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from pib_bench.data.columns import plain_name
from pib_bench.data.limits import require_row_limit
from pib_bench.data.reading import IN_MEMORY, read_split
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.data.values import as_value
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import SPLIT_NAMES, SplitName

_FOLD_NAMES: dict[SplitName, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
_FOLD_OF = {name: fold for fold, names in _FOLD_NAMES.items() for name in names}


def read_table(source: Source) -> Table:
    """Read the user's data and any held-out splits into one table that records each row's split.

    A dataset's own validation and test splits are read automatically, unless the user gave `test_data`,
    `data_split` or `split_column`, or the option `mix` is `paper`.
    """
    table = _read_marked(source)
    others: dict[SplitName, Table] = {}
    notes: list[Note] = []
    if source.options["test_data"] is not None:
        others["test"] = _named_apart(read_test_data(source), table, "test")
    elif (
        source.options["data_split"] is None
        and source.options["split_column"] is None
        and source.mix == "data"
    ):
        for name in table.splits:
            if (fold := _FOLD_OF.get(name.casefold(), "train")) != "train" and fold not in others:
                try:
                    others[fold] = _named_apart(_read_marked(source.changed(data_split=name)), table, name)
                except PibBenchError as error:
                    notes.append(
                        TableWarning(kind="splits", message=f"The split {name!r} is left out. {error}")
                    )
            elif name != "train":
                notes.append(f"The split {name!r} is not used.")
    table = replace(table, notes=table.notes + notes)
    if any(other.classes != table.classes for other in others.values()):
        advice = (
            f"Take one with {option_name('data_split')}"
            if source.options["test_data"] is None
            else "Label both alike"
        )
        raise PibBenchError(
            f"The training and test rows of {table.origin} declare different classes, "
            f"so their labels may not match. {advice}."
        )
    return _joined({"train": table, **others}) if others else table


def read_test_data(source: Source) -> Table:
    """Read the option `test_data`. If that is a dataset with several splits, read the one named `test`."""
    given = source.changed(data=source.options["test_data"], data_config=None, data_split=None)
    try:
        return _read_marked(given.changed(data_split="test"))
    except PibBenchError as error:
        table = _read_marked(given)
        if len(table.splits) < 2:
            return table
        if "test" in table.splits:
            raise
        raise PibBenchError(
            f"{option_name('test_data')} has several splits, and none is named test. Give the one to test on."
        ) from error


def _read_marked(source: Source) -> Table:
    """Read one table, and move its split and group columns from the cells to `folds` and `groups`."""
    marks = [
        name for name in (source.options["split_column"], source.options["group_column"]) if name is not None
    ]
    table = read_split(replace(source, other_columns=(*source.other_columns, *marks)))
    width = len(source.columns)

    def cells_of(name: str | None) -> dict[Place, str]:
        if name is None:
            return {}
        position, classes = width + marks.index(name), table.classes.get(name, [])
        return {
            place: as_value(cells[position], classes).strip()
            for place, cells in table.records
            if any(cell is not None and str(cell).strip() for cell in cells)
        }

    return replace(
        table,
        records=[(place, cells[:width]) for place, cells in table.records] if marks else table.records,
        folds={place: _fold(name, place) for place, name in cells_of(source.options["split_column"]).items()},
        groups={place: name for place, name in cells_of(source.options["group_column"]).items() if name},
    )


def _fold(name: str, place: Place) -> SplitName:
    """Convert a value of the split column, such as `dev`, to `train`, `validation` or `test`."""
    if (fold := _FOLD_OF.get(name.casefold())) is None:
        found = repr(name[:40]) if name else "an empty cell"
        raise PibBenchError(f"{place}: the split's column holds train, validation or test, not {found}.")
    return fold


def _named_apart(table: Table, first: Table, name: str) -> Table:
    """Add the split's `name` to a table's row locations, if they would collide with those of `first`."""
    if not {place.origin for place, _ in table.records} & {place.origin for place, _ in first.records}:
        return table
    return _moved(table, lambda origin: f"{origin}, split {name}")


def renamed(table: Table, name: str) -> Table:
    """Give an in-memory table a name for use in messages. A table that was read from a path keeps its own."""
    if table.origin != IN_MEMORY:
        return table
    return replace(_moved(table, lambda _: name), origin=name)


def _moved(table: Table, origin: Callable[[str], str]) -> Table:
    """Return a copy of a table in which `origin` has been applied to the origin of each row's location."""
    moved = {place: place._replace(origin=origin(place.origin)) for place, _ in table.records}
    return replace(
        table,
        records=[(moved[place], cells) for place, cells in table.records],
        groups={moved[place]: group for place, group in table.groups.items()},
    )


def _joined(tables: dict[SplitName, Table]) -> Table:
    """Concatenate the tables of several splits, and record which split each row came from."""
    first = tables["train"]
    require_row_limit(sum(len(table.records) for table in tables.values()), first.origin)
    sizes = Counter({fold: len(table.records) for fold, table in tables.items()})
    read = ", ".join(f"{sizes[fold]:,} {fold}" for fold in SPLIT_NAMES if sizes[fold])
    return replace(
        first,
        records=[record for table in tables.values() for record in table.records],
        header=[name for name in first.header if all(name in table.header for table in tables.values())],
        notes=[
            *(note for table in tables.values() for note in table.notes),
            f"Read your splits: {read} rows.",
        ],
        folds={place: fold for fold, table in tables.items() for place, _ in table.records},
        groups={place: group for table in tables.values() for place, group in table.groups.items()},
    )


def read_whole_table(source: Source) -> tuple[Table, Source]:
    """Read a table with all of its uniquely named columns, and return it with a source that lists them."""
    table = read_table(source)
    whole = _with_other_columns(source, table.header)
    return read_table(whole) if whole.other_columns else table, whole


def read_to_check(source: Source, prediction_column: str | None, every_column: bool) -> tuple[Table, Source]:
    """Read a table for `check`, with any column of predictions as the last cell of each record.

    If the test rows are in a separate table, only that table needs the extra columns.

    Args:
        source: The table, and the options for reading it.
        prediction_column: The column of predictions, if there is one.
        every_column: Whether to read all other columns too, so that their values can be tested as cues.

    Returns:
        The table, and a source that lists the extra columns except for the predictions.
    """
    last, apart = (
        () if prediction_column is None else (prediction_column,),
        source.options["test_data"] is not None,
    )
    whole = source
    if every_column:
        whole = _with_other_columns(source, (read_test_data if apart else read_table)(source).header, *last)
    wider = replace(whole, other_columns=(*whole.other_columns, *last))
    if not (apart and wider.other_columns):
        return read_table(wider), whole
    table, test, blank = read_table(source), read_test_data(wider), [None] * len(wider.other_columns)
    places = [place for place, _ in table.records if table.folds[place] == "test"]
    cells = dict(zip(places, (found for _, found in test.records), strict=True))
    records = [(place, cells.get(place, (*found, *blank))) for place, found in table.records]
    return replace(table, records=records, classes=test.classes), whole


def _with_other_columns(source: Source, header: list[str], *but: str) -> Source:
    """Return a source that also reads each unused, uniquely named column of `header`, except `but`."""
    marks = (source.options["split_column"] or "", source.options["group_column"] or "")
    taken = {"", *map(plain_name, (*source.columns, *marks, *but))}
    others = (name for name, times in Counter(header).items() if times == 1 and plain_name(name) not in taken)
    return replace(source, other_columns=tuple(others))
