"""Parse CSV and TSV files. The header gives the delimiter, and may follow a title."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from pib_bench._util.row_files import PLACE_COLUMNS, unescape_spreadsheet_cell
from pib_bench.data.limits import MAX_ROW_CHARACTERS
from pib_bench.data.raw_table import TITLE_LINES, RawTable, Request, TableBuilder, count_named
from pib_bench.errors import PibBenchError, option_name

DIALECTS: dict[str, dict[str, Any]] = {
    "standard": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}
_DELIMITERS = ",\t;|"
# A cell of a TSV file that is quoted as a CSV writer does it for a text that contains quotes.
_ESCAPED_CELL = re.compile(r'(?:^|\t)"[^"\t]*(?:""[^"\t]*)+"(?:\t|\r?$)')
_PLACE = re.compile(r", (line|row|record) \d+$")
# With this many lines that look like rows, a quoted cell is suspect however it starts.
_MANY_ROWS = 10


class _QuotingError(PibBenchError):
    """A file's quotes are malformed, or seem to enclose whole rows."""


class _Header(NamedTuple):
    """A file's column names, its delimiter, and the number of lines up to the end of the names."""

    names: list[str]
    delimiter: str
    height: int

    @property
    def width(self) -> int:
        """The number of columns up to the last that has a name."""
        return max((index + 1 for index, name in enumerate(self.names) if name.strip()), default=0)


def read_csv(open_lines: Callable[[], Iterator[str]], request: Request, origin: str) -> RawTable:
    """Read a CSV or TSV file with the quoting that the user named, or else with standard quoting.

    Many TSV files use no quoting. One that is not valid under standard quoting is read without, if nothing
    in it speaks against that.

    Args:
        open_lines: Returns the file's lines, from its start.
        request: The columns to read.
        origin: The file's name, for messages.
    """
    lines = open_lines()
    top = list(islice(lines, 2 * TITLE_LINES))
    header = _find_header(top, request.named, origin)
    # The limit is the whole process's, so it is put back.
    limit = csv.field_size_limit(MAX_ROW_CHARACTERS)
    try:
        return _read_rows(chain(top, lines), header, request.quoting, request, origin)
    except _QuotingError:
        if request.quoting or header.delimiter != "\t" or not _may_be_unquoted(open_lines(), header):
            raise
        return _read_rows(open_lines(), header, "none", request, origin)
    finally:
        csv.field_size_limit(limit)


def _find_header(lines: list[str], wanted: Sequence[str], origin: str) -> _Header:
    """Find the first line, and the delimiter, that give the most of the `wanted` column names."""
    candidates = []
    for start, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in _DELIMITERS if line.strip() else ():
            names, height = _first_record(lines[start : start + TITLE_LINES], delimiter)
            rank = (count_named(wanted, names), -start, len(names))
            candidates.append((rank, _Header(names, delimiter, start + height)))
    if not candidates:
        raise PibBenchError(f"{origin} is empty.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _first_record(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the first record, and the number of lines that it takes."""
    first_line = lines[0].rstrip("\r\n")
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return first_line.split(delimiter), 1
    # In a TSV file, a quote that runs over lines with tabs is likelier a stray one.
    if any("\n" in cell and "\t" in cell for cell in cells):
        return first_line.split(delimiter), 1
    return cells, reader.line_num


def _may_be_unquoted(lines: Iterator[str], header: _Header) -> bool:
    """Return whether each line of a TSV file is a whole row, and no cell has quotes that were escaped."""
    tabs = header.width - 1
    body = filter(str.strip, islice(lines, header.height, None))
    return all(line.count("\t") >= tabs and not _ESCAPED_CELL.search(line) for line in body)


def _read_rows(
    lines: Iterator[str], header: _Header, quoting: str | None, request: Request, origin: str
) -> RawTable:
    """Parse the rows under the header. If `quoting` is None, quotes that enclose whole rows are an error."""
    builder = TableBuilder(request, origin, "line")
    selected, width = builder.select(header.names), header.width
    place_index = next((header.names.index(name) for name in PLACE_COLUMNS if name in header.names), None)
    label_index = selected.get(request.label_column)
    long_records = []
    for number, height, cells in _records(lines, header, quoting or "standard", origin):
        if any(cell.strip() for cell in cells[width:]):
            raise PibBenchError(
                f"{origin}, line {number}: {len(cells)} cells under {width} columns. Put a text that holds "
                f"{header.delimiter!r} in double quotes, or give each column a name."
            )
        # Files that were joined end to end repeat their header.
        if not any(cells) or [cells[0].lstrip("\ufeff"), *cells[1:]] == header.names:
            continue
        if height > 1 and quoting is None:
            long_records.append((number, _labels_of_lines(cells, header, label_index)))
        cells += [""] * (len(header.names) - len(cells))
        if place_index is not None and _PLACE.search(cells[place_index]):
            # pib-bench wrote this row, and guarded it against a spreadsheet.
            cells = list(map(unescape_spreadsheet_cell, cells))
        builder.add(number, {name: cells[index] for name, index in selected.items()})
    table = builder.finish()
    # An empty cell is no sign of a row, since many lines of a letter end in a comma.
    labels = set(table.columns.get(request.label_column, ())) - {"", None}
    _require_no_enclosed_rows(long_records, labels, origin)
    return table


def _records(
    lines: Iterator[str], header: _Header, quoting: str, origin: str
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the first line number, the number of lines and the cells of each record under the header."""
    header_line = next(islice(lines, header.height - 1, None))
    # A space after each delimiter of the header belongs to the delimiter, and not to the cells.
    is_spaced = header_line.count(f"{header.delimiter} ") == len(header.names) - 1 > 0
    reader = csv.reader(
        lines, delimiter=header.delimiter, strict=True, skipinitialspace=is_spaced, **DIALECTS[quoting]
    )
    number = header.height + 1
    try:
        for cells in reader:
            following = header.height + reader.line_num + 1
            yield number, following - number, cells
            number = following
    except csv.Error as error:
        raise _QuotingError(
            f'{origin}, line {number}: {error}. A quoted text ends with ", and doubles each " inside it. '
            f'If your file writes \\" instead, pass {option_name("quoting", "backslash")}. '
            f"If its quotes are ordinary characters, pass {option_name('quoting', 'none')}."
        ) from error


def _labels_of_lines(cells: list[str], header: _Header, label_index: int | None) -> list[tuple[str, ...]]:
    """For each line of a record, list what its label might be if that line were a row of its own."""
    labels: list[tuple[str, ...]] = []
    for line in re.split(r"[\r\n]+", header.delimiter.join(cells)):
        parts = line.split(header.delimiter)
        if len(parts) < max(2, header.width):
            labels.append(())
        elif label_index is None:
            labels.append(("",) if len(parts) == header.width else ())
        else:
            # A text may hold the delimiter, so the label is counted from either end.
            labels.append((parts[label_index], parts[label_index - header.width]))
    return labels


def _require_no_enclosed_rows(
    records: list[tuple[int, list[tuple[str, ...]]]], labels: set[object], origin: str
) -> None:
    """Refuse a record whose lines look like rows. It is valid CSV, but two stray quotes give the same."""
    for number, lines in records:
        # In a table without labels, the number of cells is all that marks a row, and that is weak evidence.
        is_row = [not (labels or {""}).isdisjoint(candidates) for candidates in lines]
        if 2 * sum(is_row) > len(lines) and ((labels and is_row[0]) or sum(is_row) >= _MANY_ROWS):
            raise _QuotingError(
                f"{origin}, line {number}: a quoted cell runs over {len(lines):,} lines that look like rows. "
                f"If its quotes are ordinary characters, pass {option_name('quoting', 'none')}. "
                f"If it is one cell, pass {option_name('quoting', 'standard')}."
            )
