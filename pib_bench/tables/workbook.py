"""Read a sheet of an Excel workbook."""

from collections.abc import Sequence
from pathlib import Path

from pib_bench.errors import PibBenchError, option, summarize
from pib_bench.tables.columns import TITLE_LINES, count_named, find_columns
from pib_bench.tables.frames import choose_split
from pib_bench.tables.source import Source
from pib_bench.tables.table import Table, placed


def read_workbook(path: Path, source: Source) -> Table:
    """Read the sheet that has the wanted columns. Where several do, `data_split` names one."""
    sheets = _sheets(path)
    if source.options["data_split"]:
        sheets = {source.options["data_split"]: choose_split(sheets, source, str(path))}
    headers = {name: _find_header(rows, source.columns) for name, rows in sheets.items() if rows}
    if not headers:
        raise PibBenchError(f"{path} is empty.")
    fitting = [
        name for name, (found, _) in headers.items() if found == count_named(source.columns, source.columns)
    ]
    if len(fitting) > 1:
        raise PibBenchError(
            f"{path} has several sheets with these columns. "
            f"Give {option('data_split')} one of {', '.join(fitting)}."
        )
    sheet = max(headers, key=lambda name: headers[name][0])
    start, origin = headers[sheet][1], f"{path}, sheet {sheet}"
    header, *body = sheets[sheet][start:]
    places = find_columns(source.columns, header, origin)
    rows = (
        (n, [cells[place] for place in places]) for n, cells in enumerate(body, start + 2) if cells != header
    )
    return Table(str(path), placed(rows, origin, "row"), list(map(str, header)))


def _sheets(path: Path) -> dict[str, list[list[object]]]:
    import pandas

    try:
        frames = pandas.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # The zip, XML and workbook layers share no base class.
        raise PibBenchError(f"Cannot read {path}: {summarize(error).rstrip('.')}.") from error
    # Excel writes the first half of a Windows line break as _x000D_, which openpyxl leaves in the text.
    return {
        name: [
            [cell.replace("_x000D_", "") if isinstance(cell, str) else cell for cell in row]
            for row in frame.values
        ]
        for name, frame in frames.items()
    }


def _find_header(rows: list[list[object]], wanted: Sequence[str]) -> tuple[int, int]:
    """Return the most wanted names that a row has, and the first such row. Any above it are a title."""
    found = [count_named(wanted, row) for row in rows[:TITLE_LINES]]
    return max(found), found.index(max(found))
