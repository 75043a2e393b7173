"""Read CSV and TSV files, detecting the delimiter, the header line and whether cells are quoted."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pib_bench._util.formatting import pluralize
from pib_bench._util.row_files import unescape_spreadsheet_cell
from pib_bench.data.columns import TITLE_LINES, count_named, find_columns
from pib_bench.data.limits import MAX_FILE_BYTES
from pib_bench.data.source import Source
from pib_bench.data.table import Table, placed
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note, TableWarning

_DELIMITERS = ",\t;|"
_CELL = r'(?:"[^"]*(?:""[^"]*)*"|[^"\t]*)'
_QUOTED_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*")
_DOUBLED_QUOTE = re.compile(r'[^\t]""')
Record = tuple[int, list[str]]
# The end of a `Place` in one of our exports, where its comma makes it a quoted cell.
_PLACE = re.compile(r', (line|row|record) \d+"')


def read_delimited(lines: list[str], source: Source, origin: str) -> Table:
    """Parse the lines of a CSV or TSV file into a table with the columns that `source` asks for.

    `origin` is the file's name, for messages.
    """
    start, delimiter, header = _find_header(lines, source.columns, origin)
    records = placed(_rows(lines, start, delimiter, header, source, origin), origin, "line")
    if _is_our_export(header, lines):
        # Undo the escaping of spreadsheet formulas.
        records = [
            (place, [unescape_spreadsheet_cell(str(cell)) for cell in cells]) for place, cells in records
        ]
    table = Table(origin, records, header)
    label_place = find_columns([source.label_column], header, origin)[0]
    return replace(table, notes=_swallowed_rows(table, source, delimiter, label_place))


def _is_our_export(header: Sequence[str], lines: Sequence[str]) -> bool:
    """Return whether pib-bench wrote this file, going by its columns or by the locations under `place`."""
    if {"shortcut", "partition", "place"} <= set(header):
        return True
    # The rows to label that `predict` writes have the user's own columns, and `place`.
    return "place" in header and any(_PLACE.search(line) for line in lines)


def _swallowed_rows(table: Table, source: Source, delimiter: str, label_place: int) -> list[Note]:
    """Warn if a quoted, multi-line text contains lines that look like rows of the table.

    That is valid CSV, but two stray quotes have the same effect, and silently merge the rows between them.
    """
    labels = {cells[source.text_columns] for _, cells in table.records}
    places = [
        place
        for place, cells in table.records
        for text in map(str, cells[: source.text_columns])
        for line in text.split("\n")[:-1]
        if len(parts := line.split(delimiter)) == len(table.header) and parts[label_place] in labels
    ]
    if not places:
        return []
    message = (
        f"Quoted texts hold {pluralize(len(places), 'line')} shaped like a row, {table.such_as(places)}. "
        'If the quotes are stray, put each such text in double quotes, and double each " inside it.'
    )
    return [TableWarning(kind="rows", message=message)]


def _rows(
    lines: list[str], start: int, delimiter: str, header: list[str], source: Source, origin: str
) -> Iterator[Record]:
    """Yield the line number and the requested cells of each row after the header, which ends at `start`."""
    places = find_columns(source.columns, header, origin)
    body = lines[start + 1 :]
    width = max(place for place, name in enumerate(header) if name.strip()) + 1
    if delimiter == "\t" and _is_unquoted(body, width):
        records: Iterator[Record] = enumerate((line.rstrip("\n").split("\t") for line in body), start + 2)
    else:
        records = _quoted_records(body, delimiter, start + 2, origin)
    for number, cells in records:
        if any(cell.strip() for cell in cells[width:]):
            raise PibBenchError(
                f"{origin}, line {number}: {len(cells)} cells under {width} columns. "
                f"Put a text that holds {delimiter!r} in double quotes, or give each column a name."
            )
        # Files that were joined end to end repeat their header.
        if [cell.lstrip("\ufeff") for cell in cells] != header:
            yield number, [cells[place] if place < len(cells) else "" for place in places]


def _find_header(lines: list[str], wanted: Sequence[str], origin: str) -> tuple[int, str, list[str]]:
    """Find the header and the delimiter that match the most of the `wanted` column names.

    The header must start within the first `TITLE_LINES` lines. Those above it are taken for a title.

    Returns:
        The index of the header's last line, the delimiter, and the column names.
    """
    candidates = [
        (number, number + height - 1, delimiter, names)
        for number, line in enumerate(lines[:TITLE_LINES])
        if line.strip()
        for delimiter in _DELIMITERS
        for height, names in [_first_record(lines[number : number + TITLE_LINES], delimiter)]
    ]
    if not candidates:
        raise PibBenchError(f"{origin} is empty.")
    return max(candidates, key=lambda line: (count_named(wanted, line[3]), -line[0], len(line[3])))[1:]


def _first_record(lines: list[str], delimiter: str) -> tuple[int, list[str]]:
    """Parse the first CSV record of some lines, and return how many lines it spans and its cells.

    A record spans several lines if a quoted cell contains line breaks.
    """
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        names = next(reader)
        # In a TSV file, a quote that runs over lines with tabs is likelier a stray one.
        if not any("\n" in name and "\t" in name for name in names):
            return reader.line_num, names
    return 1, next(
        csv.reader([lines[0][: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    )


def _is_unquoted(body: list[str], width: int) -> bool:
    """Guess whether a TSV file uses no quoting, so that a double quote is an ordinary character.

    Most TSV files are like that. The guess is yes if every line has all `width` cells, and more lines have a
    stray quote than have a correctly doubled one.
    """
    lines = [line.rstrip("\n") for line in body if line.strip()]
    stray = sum(not _QUOTED_ROW.fullmatch(line) for line in lines)
    doubled = sum(bool(_DOUBLED_QUOTE.search(line) and _QUOTED_ROW.fullmatch(line)) for line in lines)
    return all(line.count("\t") >= width - 1 for line in lines) and stray > doubled


def _quoted_records(body: list[str], delimiter: str, first_number: int, origin: str) -> Iterator[Record]:
    """Parse lines with standard CSV quoting, and yield each record's first line number and its cells."""
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = first_number
    # A cell of an unused column may have any length. The limit is the whole process's, so it is put back.
    limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        for cells in reader:
            yield number, cells
            number = first_number + reader.line_num
    except csv.Error as error:
        raise PibBenchError(
            f'{origin}, line {number}: {error}. A quoted text ends with ", and doubles each " inside it.'
        ) from error
    finally:
        csv.field_size_limit(limit)
