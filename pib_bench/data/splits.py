"""Read a table with what its owner says of its rows: their splits, and the groups that stay together."""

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
from pib_bench.results.partitions import FOLDS, Fold

_FOLD_NAMES: dict[Fold, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
_FOLD_OF = {name: fold for fold, names in _FOLD_NAMES.items() for name in names}


def read_table(source: Source) -> Table:
    """Read the data with its other splits or its `test_data`. The paper's mix takes one split unless told."""
    table = _read_marked(source)
    others: dict[Fold, Table] = {}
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
    """Read `test_data`: one table, or the split named test of a dataset that has several."""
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
    """Read one table, and take the cells of its split and group columns out of its records."""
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


def _fold(name: str, place: Place) -> Fold:
    if (fold := _FOLD_OF.get(name.casefold())) is None:
        found = repr(name[:40]) if name else "an empty cell"
        raise PibBenchError(f"{place}: the split's column holds train, validation or test, not {found}.")
    return fold


def _named_apart(table: Table, first: Table, name: str) -> Table:
    """Make a table's places differ from the first's, as those of two splits in memory do not."""
    if not {place.origin for place, _ in table.records} & {place.origin for place, _ in first.records}:
        return table
    return _moved(table, lambda origin: f"{origin}, split {name}")


def renamed(table: Table, name: str) -> Table:
    """Give a table that came from memory a name, so that messages tell it from the others."""
    if table.origin != IN_MEMORY:
        return table
    return replace(_moved(table, lambda _: name), origin=name)


def _moved(table: Table, origin: Callable[[str], str]) -> Table:
    moved = {place: place._replace(origin=origin(place.origin)) for place, _ in table.records}
    return replace(
        table,
        records=[(moved[place], cells) for place, cells in table.records],
        groups={moved[place]: group for place, group in table.groups.items()},
    )


def _joined(tables: dict[Fold, Table]) -> Table:
    first = tables["train"]
    require_row_limit(sum(len(table.records) for table in tables.values()), first.origin)
    sizes = Counter({fold: len(table.records) for fold, table in tables.items()})
    read = ", ".join(f"{sizes[fold]:,} {fold}" for fold in FOLDS if sizes[fold])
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
    """Also read every other column that an option could name. The source that is returned lists them."""
    table = read_table(source)
    whole = _with_other_columns(source, table.header)
    return read_table(whole) if whole.other_columns else table, whole


def read_to_check(source: Source, prediction_column: str | None, every_column: bool) -> tuple[Table, Source]:
    """Also read the predictions, as each record's last cell. The training rows' own table may lack both."""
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
    marks = (source.options["split_column"] or "", source.options["group_column"] or "")
    taken = {"", *map(plain_name, (*source.columns, *marks, *but))}
    others = (name for name, times in Counter(header).items() if times == 1 and plain_name(name) not in taken)
    return replace(source, other_columns=tuple(others))
