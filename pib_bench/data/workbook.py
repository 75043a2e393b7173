"""Read a table from one sheet of an Excel workbook, streaming its rows."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from pib_bench.data.columns import TITLE_LINES, count_named, find_columns
from pib_bench.data.frames import choose_split
from pib_bench.data.limits import require_unpacked_size
from pib_bench.data.source import Source
from pib_bench.data.table import Table, placed
from pib_bench.errors import PibBenchError, option_name, summarize_error


def read_workbook(path: Path, source: Source) -> Table:
    """Read the sheet that has the requested columns. If several do, the option `data_split` must name one."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            parts = (part for part in archive.infolist() if part.filename.endswith(".xml"))
            require_unpacked_size(sum(part.file_size for part in parts), str(path))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book:
            return _read_sheet({sheet.title: sheet for sheet in book.worksheets}, path, source)
    except PibBenchError:
        raise
    except Exception as error:  # The zip, XML and workbook layers share no base class.
        raise PibBenchError(f"Cannot read {path}: {summarize_error(error).rstrip('.')}.") from error


def _read_sheet(sheets: Mapping[str, Any], path: Path, source: Source) -> Table:
    """Choose the sheet whose header best matches the requested columns, and read its rows."""
    if source.options["data_split"]:
        sheets = {source.options["data_split"]: choose_split(sheets, source, str(path))}
    tops = {name: list(islice(_rows(sheet), TITLE_LINES)) for name, sheet in sheets.items()}
    headers = {name: _find_header(top, source.columns) for name, top in tops.items() if top}
    if not headers:
        raise PibBenchError(f"{path} is empty.")
    fitting = [
        name for name, (found, _) in headers.items() if found == count_named(source.columns, source.columns)
    ]
    if len(fitting) > 1:
        raise PibBenchError(
            f"{path} has several sheets with these columns. "
            f"Give {option_name('data_split')} one of {', '.join(fitting)}."
        )
    sheet = max(headers, key=lambda name: headers[name][0])
    start, origin = headers[sheet][1], f"{path}, sheet {sheet}"
    header = tops[sheet][start][1]
    places = find_columns(source.columns, header, origin)
    rows = (
        (number, [cells[place] if place < len(cells) else "" for place in places])
        for number, cells in islice(_rows(sheets[sheet]), start + 1, None)
        if cells != header
    )
    return Table(str(path), placed(rows, origin, "row"), list(map(str, header)))


def _rows(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    """Yield the number and the values of each non-empty row of a sheet, without its trailing empty cells."""
    # Otherwise one stray cell far to the right would widen every row.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = list(map(_value, row))
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield number, cells


def _value(cell: Any) -> object:
    """Return a spreadsheet cell's value. An empty cell or an error gives `""`, and a whole float an int."""
    if (value := cell.value) is None or cell.data_type == "e":
        return ""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    # Excel writes the first half of a Windows line break as _x000D_, which openpyxl leaves in the text.
    return value.replace("_x000D_", "") if isinstance(value, str) else value


def _find_header(rows: list[tuple[int, list[object]]], wanted: Sequence[str]) -> tuple[int, int]:
    """Find the first row that has the most of the `wanted` column names. Rows above it are a title.

    Returns:
        How many of the names it has, and its index in `rows`.
    """
    found = [count_named(wanted, cells) for _, cells in rows]
    return max(found), found.index(max(found))
