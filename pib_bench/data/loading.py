"""Load a user's table. Every command that takes one reads it here, once, through the same steps."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeVar

from pib_bench.data.labels import read_labels
from pib_bench.data.multi_label import label_text
from pib_bench.data.raw_table import SKIPPED_VALUE, Place, RawTable, Request, plain_name, raise_missing_column
from pib_bench.data.reading import open_data
from pib_bench.data.related_rows import find_groups, normalize_ids
from pib_bench.data.shortcut import find_shortcut, shortcut_cells
from pib_bench.data.source import Source
from pib_bench.data.table import NO_LABEL, NO_TEXT, GivenSplit, LeftOut, Row, Table
from pib_bench.data.values import as_value
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note
from pib_bench.results.partitions import SplitName

_log = logging.getLogger(__name__)
# Progress is logged for tables with at least this many rows.
_LONG_TABLE = 50_000
_SPLIT_BY_NAME: dict[str, SplitName] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
Cell = TypeVar("Cell")


class ExtraColumns(NamedTuple):
    """The columns that only some commands read. A split that is not scored may lack them.

    Attributes:
        prediction: The column of predicted labels.
        edit: The column in which a text and its edited copy have the same value.
        others: Whether to read every column that no option names, so that its values can be tested as cues.
        ignored: The columns that are not tested as cues all the same.
        score: The column of a classifier's scores.
        by: The columns by whose values the metrics are broken down.
    """

    prediction: str | None = None
    edit: str | None = None
    others: bool = False
    ignored: tuple[str, ...] = ()
    score: str | None = None
    by: tuple[str, ...] = ()


class _Files(NamedTuple):
    """What was read for one table.

    Attributes:
        parts: The user's data and any held-out tables, by their splits. A table on its own has the key `""`.
        notes: Messages for the user on how they were read.
        dataset_splits: As in `Table`.
    """

    parts: dict[GivenSplit, RawTable]
    notes: list[Note]
    dataset_splits: list[str]

    def column(self, cells_of: Callable[[RawTable], Sequence[Cell]]) -> list[Cell]:
        """Concatenate a column over the parts."""
        return [cell for part in self.parts.values() for cell in cells_of(part)]


NO_EXTRA_COLUMNS = ExtraColumns()


def load_table(source: Source, extra: ExtraColumns = NO_EXTRA_COLUMNS) -> Table:
    """Read the user's data with any held-out splits, and find each row's label, shortcuts and related rows.

    A dataset's own validation and test splits are read too, unless the user gave `test_data`, `data_split`
    or `split_column`, or the option `mix` is `paper`.
    """
    marks = (source.options["split_column"], source.options["group_column"])
    request = _request(source, extra, required=[*source.shortcut_columns, *marks], optional=[])
    return _build_table(_read_splits(source, request), source, extra)


def load_test_table(data: object, name_in_memory: str, source: Source, extra: ExtraColumns) -> Table:
    """Read a further table of test rows, such as a challenge set, with the options of the user's main table.

    It may lack the group column. If it lacks a column that a shortcut needs, it gets no shortcuts.
    """
    optional = [*source.shortcut_columns, source.options["group_column"]]
    part = _read_test_data(data, name_in_memory, _request(source, extra, [], optional), "A challenge set")
    source = source.changed(split_column=None)
    if not all(map(part.has, source.shortcut_columns)):
        source = replace(source, shortcuts=())
    return _build_table(_Files({"": part}, [*part.notes], []), source, extra)


def load_unlabelled_table(data: object, name_in_memory: str, source: Source) -> tuple[RawTable, list[Row]]:
    """Read texts without labels, with the options of the user's main table.

    Returns:
        The table with all of its columns, and the rows that have a text, each with its shortcuts.
    """
    request = _request(source, NO_EXTRA_COLUMNS, [], [source.label_column])
    request = replace(request, required=source.shortcut_columns, others="all")
    part = open_data(data, name_in_memory).read(request)
    has_text = list(map(any, _texts(source, part)))
    texts, places = list(compress(_texts(source, part), has_text)), list(compress(part.places, has_text))
    cues = [
        find_shortcut(shortcut, texts, list(compress(shortcut_cells(shortcut, part), has_text)), places)
        for shortcut in source.shortcuts
    ]
    rows = zip(texts, zip(*cues, strict=True), places, strict=True)
    return part, [Row(text, "", row_cues, place=place) for text, row_cues, place in rows]


def report_progress(rows: int, step: str) -> None:
    """Log that a step is starting, but only if the table is large enough for the step to be slow."""
    if rows >= _LONG_TABLE:
        _log.info("%s", f"{step} {rows:,} rows...")


def _request(
    source: Source, extra: ExtraColumns, required: Sequence[str | None], optional: Sequence[str | None]
) -> Request:
    """Ask for the texts, the labels, the `extra` columns, and those of some other names that are not None."""
    optional = [*optional, extra.prediction, extra.edit, extra.score, *extra.by, *extra.ignored]
    return Request(
        texts=source.text_columns,
        required=tuple(name for name in (source.label_column, *required) if name is not None),
        optional=tuple(name for name in optional if name is not None),
        others="cues" if extra.others else None,
        label_column=source.label_column,
        encoding=str(source.options["encoding"]),
        quoting=source.options["quoting"],
    )


def _read_splits(source: Source, request: Request) -> _Files:
    """Read the option `data`, and the option `test_data` or else the dataset's own held-out splits."""
    options = source.options
    data = open_data(options["data"], "The data", options["data_config"])
    main = data.read(request, options["data_split"])
    default = data.default_split("train")
    is_training = default in data.splits and default.casefold().startswith("train")
    is_default_split = is_training and not (options["data_split"] or options["split_column"])
    held_out: dict[GivenSplit, RawTable] = {}
    notes: list[Note] = []
    if options["test_data"] is not None:
        held_out["test"] = _read_test_data(
            options["test_data"], "The test data", request, option_name("test_data")
        )
    elif is_default_split and source.mix == "data":
        # As in GLUE, a held-out split may have no labels.
        lenient = replace(request, required=(), optional=(*request.required, *request.optional))
        for name in data.splits:
            split = _SPLIT_BY_NAME.get(name.casefold(), "train")
            if split != "train" and split not in held_out:
                held_out[split] = data.read(lenient, name)
                if held_out[split].has(source.label_column):
                    _require_columns(request.required, [held_out[split]])
            elif name != default:
                notes.append(f"The split {name!r} is not used.")

    for part in held_out.values():
        label = source.label_column
        if part.has(label) and part.classes.get(label) != main.classes.get(label):
            advice = "Label both alike"
            if options["test_data"] is None:
                advice = f"Take one with {option_name('data_split')}"
            raise PibBenchError(
                f"The training and test rows of {main.origin} declare different classes, "
                f"so their labels may not match. {advice}."
            )
    parts: dict[GivenSplit, RawTable] = {"train" if held_out else "": main, **held_out}
    if held_out:
        sizes = ", ".join(f"{len(part.places):,} {split}" for split, part in parts.items())
        notes.append(f"Read your splits: {sizes} rows.")
    notes = [*(note for part in parts.values() for note in part.notes), *notes]
    return _Files(parts, notes, list(data.splits) if is_default_split else [])


def _read_test_data(data: object, name_in_memory: str, request: Request, subject: str) -> RawTable:
    """Read a table of test rows. Of a dataset with several splits, that is the one named `test`."""
    opened = open_data(data, name_in_memory)
    if not opened.splits:
        return opened.read(request)
    split = opened.default_split("test")
    if split not in opened.splits:
        raise PibBenchError(f"{subject} has several splits, and none is named test. Give the one to test on.")
    return opened.read(request, split)


def _require_columns(names: Sequence[str], parts: Sequence[RawTable]) -> None:
    """Raise `PibBenchError` if one of the columns is in none of the parts."""
    for name in names:
        if parts[-1].places and not any(part.has(name) for part in parts):
            raise_missing_column(name, parts[-1].header, parts[-1].origin)


def _build_table(files: _Files, source: Source, extra: ExtraColumns) -> Table:
    """Turn the cells into rows, of which only those without a text or a label are left out."""
    parts = list(files.parts.values())
    origin, places = parts[0].origin, files.column(lambda part: part.places)
    _require_columns([name for name in (extra.prediction, extra.score) if name is not None], parts)
    texts = files.column(partial(_texts, source))
    label_cells = files.column(lambda part: part.columns[source.label_column])
    is_blank = [
        not "".join([*row, as_value(cell)]).strip() for row, cell in zip(texts, label_cells, strict=True)
    ]
    splits = _given_splits(files, source, is_blank)

    test_places = [place for place, split in zip(places, splits, strict=True) if split == "test"]
    declared = parts[0].classes.get(source.label_column, [])
    labels, keys, label_notes = read_labels(label_cells, places, declared, test_places, source, origin)
    is_used = [any(row) and bool(key) for row, key in zip(texts, keys, strict=True)]
    left_out = [
        LeftOut(NO_LABEL if any(texts[index]) else NO_TEXT, splits[index], place)
        for index, place in enumerate(places)
        if not (is_used[index] or is_blank[index])
    ]

    def used(cells: Sequence[Cell]) -> list[Cell]:
        return list(compress(cells, is_used))

    texts, places = used(texts), used(places)
    cues = [
        find_shortcut(shortcut, texts, used(files.column(partial(shortcut_cells, shortcut))), places)
        for shortcut in source.shortcuts
    ]
    group_ids, edit_ids = (
        normalize_ids(used(files.column(partial(_values, name))), places)
        for name in (source.options["group_column"], extra.edit)
    )
    predictions = used(files.column(partial(_predictions, extra.prediction)))
    scores = used(files.column(partial(_values, extra.score)))
    by_values = used(files.column(partial(_by_values, extra.by)))
    other_columns = _cue_columns(parts, source, extra)
    others = [used(files.column(partial(_other_values, name))) for name in other_columns]
    rows = [
        Row(
            texts=texts[index],
            label=key,
            cues=tuple(column[index] for column in cues),
            split=split,
            prediction=predictions[index],
            group_id=group_ids[index],
            edit_id=edit_ids[index],
            others=tuple(column[index] for column in others),
            score=scores[index],
            by=by_values[index],
            place=places[index],
        )
        for index, (key, split) in enumerate(zip(used(keys), used(splits), strict=True))
    ]

    report_progress(len(rows), "Looking for near-duplicates among")
    groups = find_groups(rows, source)
    for index, name in enumerate(groups.names):
        rows[index] = rows[index]._replace(group=name)
    return Table(
        source=source,
        origin=origin,
        rows=sorted(rows),
        labels=labels,
        left_out=left_out,
        notes=[*files.notes, *label_notes, *groups.notes],
        header=[name for part in parts for name in part.header],
        other_columns=other_columns,
        has_splits=any(splits),
        dataset_splits=files.dataset_splits,
    )


def _given_splits(files: _Files, source: Source, is_blank: Sequence[bool]) -> list[GivenSplit]:
    """Return the split that the user put each row in: by the split column, or by the table that it is in."""
    column = source.options["split_column"]
    if column is None:
        return [split for split, part in files.parts.items() for _ in part.places]
    (part,) = files.parts.values()
    return [
        "" if blank else _split_named(name.strip(), place)
        for name, place, blank in zip(part.values(column), part.places, is_blank, strict=True)
    ]


def _split_named(name: str, place: Place) -> SplitName:
    """Convert a value of the split column, such as `dev`, to `train`, `validation` or `test`."""
    if name.casefold() not in _SPLIT_BY_NAME:
        found = repr(name[:40]) if name else "an empty cell"
        raise PibBenchError(f"{place}: the split's column holds train, validation or test, not {found}.")
    return _SPLIT_BY_NAME[name.casefold()]


def _texts(source: Source, part: RawTable) -> list[tuple[str, ...]]:
    return list(zip(*map(part.values, source.text_columns), strict=True))


def _values(column: str | None, part: RawTable) -> list[str]:
    """Return a named column's cells as strings. If no column is named, all are empty."""
    return [""] * len(part.places) if column is None else part.values(column)


def _predictions(column: str | None, part: RawTable) -> list[str]:
    """Return the predictions, spelled as labels of their type are."""
    if column is None or column in part.classes:
        return _values(column, part)
    return list(map(label_text, part.columns[column]))


def _by_values(columns: Sequence[str], part: RawTable) -> list[tuple[tuple[str, str], ...]]:
    """Return each row's name and value for each of some columns, leaving out those that a part lacks."""
    pairs = [[(name, value) for value in _predictions(name, part)] for name in columns if part.has(name)]
    return list(zip(*pairs, strict=True)) if pairs else [()] * len(part.places)


def _cue_columns(parts: Sequence[RawTable], source: Source, extra: ExtraColumns) -> list[str]:
    """List the columns whose values are tested as cues. They include those of `extra.by`."""
    if not extra.others:
        return []
    for name in extra.ignored:
        if not any(part.has(name) for part in parts):
            raise PibBenchError(
                f"{parts[0].origin} has no column {name!r} for {option_name('ignore_column')}."
            )
    marks = (source.options["split_column"], source.options["group_column"])
    in_use = set(map(plain_name, _request(source, extra._replace(by=()), marks, []).named))
    by = [
        name for name in extra.by if plain_name(name) not in in_use and any(part.has(name) for part in parts)
    ]
    return list(dict.fromkeys([*(name for part in parts for name in part.others), *by]))


def _other_values(column: str, part: RawTable) -> list[str]:
    """Return the cells of a column that no option names. In a part that lacks it, they are not tested."""
    if column in part.columns and part.has(column):
        return part.values(column)
    if column not in part.others:
        return [SKIPPED_VALUE] * len(part.places)
    return [as_value(cell, part.classes.get(column, ())) for cell in part.others[column]]
