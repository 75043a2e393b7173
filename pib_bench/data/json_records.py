"""Read a table from JSON Lines, or from a JSON array of objects."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from pib_bench._util.files import json_objects
from pib_bench.data.columns import find_column, find_columns
from pib_bench.data.table import Table, placed
from pib_bench.errors import PibBenchError, summarize_error

# For each list of keys that a record has, the index of each wanted column among them.
Layouts = dict[tuple[str, ...], list[int | None]]
_BEFORE_RECORD = re.compile(r"\[\s*"), re.compile(r"\s*,\s*")
_ARRAY_END = re.compile(r"\s*\]\s*\Z")


def read_json(lines: list[str], wanted: Sequence[str], origin: str) -> Table:
    """Read the `wanted` keys of each JSON object as a table's columns. A missing key is an empty cell.

    Raises:
        PibBenchError: The JSON is malformed, or a wanted key is missing from every object.
    """
    is_array = next(filter(None, map(str.strip, lines)), "").startswith("[")
    rows, unit = (_array(lines, origin), "record") if is_array else (json_objects(lines, origin), "line")
    layouts: Layouts = {}
    records = placed(_cells(rows, wanted, layouts, origin), origin, unit)
    header = list(dict.fromkeys(key for keys in layouts for key in keys))
    absent = [
        column for n, column in enumerate(wanted) if all(found[n] is None for found in layouts.values())
    ]
    if layouts:
        find_columns(absent, header, origin)
    return Table(origin, records, header)


def _array(lines: list[str], origin: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the content of each object in a JSON array.

    Objects are parsed one at a time, so that reading can stop at the limit on rows.
    """
    text, decoder = "".join(lines), json.JSONDecoder()
    end = text.index("[")
    try:
        for number in count(1):
            if _ARRAY_END.match(text, end + (number == 1)):
                return
            if not (sign := _BEFORE_RECORD[number > 1].match(text, end)):
                raise json.JSONDecodeError("Expecting ',' or a last ']'", text, end)
            row, end = decoder.raw_decode(text, sign.end())
            if not isinstance(row, dict):
                raise PibBenchError(
                    f"{origin}, record {number}: each item of the array is an object with keys."
                )
            yield number, row
    except (ValueError, RecursionError) as error:
        raise PibBenchError(f"{origin} is not a JSON array: {summarize_error(error)}.") from error


def _cells(
    rows: Iterable[tuple[int, dict[str, Any]]], wanted: Sequence[str], layouts: Layouts, origin: str
) -> Iterator[tuple[int, list[object]]]:
    """Yield each object's number and its values for the `wanted` keys.

    `layouts` caches where the wanted keys are, for each distinct list of keys. It is filled as a side effect.
    """
    for number, row in rows:
        if (keys := tuple(row)) not in layouts:
            layouts[keys] = [find_column(column, keys, origin) for column in wanted]
        yield number, [None if place is None else row[keys[place]] for place in layouts[keys]]
