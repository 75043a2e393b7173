"""Read CSV and TSV files as spreadsheets and scripts write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pib_bench.errors import PibBenchError
from pib_bench.tables.columns import TITLE_LINES, count_named, find_columns
from pib_bench.tables.source import MAX_FILE_BYTES, Source
from pib_bench.tables.table import Table, placed

_DELIMITERS = ",\t;|"
_CELL = r'(?:"[^"]*(?:""[^"]*)*"|[^"\t]*)'
_QUOTED_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*")
_DOUBLED_QUOTE = re.compile(r'[^\t]""')
Record = tuple[int, list[str]]


def read_delimited(lines: list[str], source: Source, origin: str) -> Table:
    start, delimiter, header = _find_header(lines, source.columns, origin)
    rows = _rows(lines, start, delimiter, header, source, origin)
    return Table(origin, placed(rows, origin, "line"), header)


def _rows(
    lines: list[str], start: int, delimiter: str, header: list[str], source: Source, origin: str
) -> Iterator[Record]:
    """Yield each row's line number, and its cells in the wanted columns."""
    places = find_columns(source.columns, header, origin)
    body = lines[start + 1 :]
    width = max(place for place, name in enumerate(header) if name.strip()) + 1
    if delimiter == "\t" and _is_unquoted(body, width):
        records: Iterator[Record] = enumerate((line.rstrip("\n").split("\t") for line in body), start + 2)
    else:
        records = _quoted_records(
            body, delimiter, start + 2, origin, len(header), places[source.text_columns]
        )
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
    """Find the line and the delimiter that give the most of the wanted names.

    Any lines above it are a title.
    """
    candidates = [
        (
            number,
            delimiter,
            next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)),
        )
        for number, line in enumerate(lines[:TITLE_LINES])
        if line.strip()
        for delimiter in _DELIMITERS
    ]
    if not candidates:
        raise PibBenchError(f"{origin} is empty.")
    return max(candidates, key=lambda line: (count_named(wanted, line[2]), -line[0], len(line[2])))


def _is_unquoted(body: list[str], width: int) -> bool:
    """Is a quote here part of its text?

    Most TSV files have a row on each line and no quoting, so that a quote is part of its text.
    """
    lines = [line.rstrip("\n") for line in body if line.strip()]
    stray = sum(not _QUOTED_ROW.fullmatch(line) for line in lines)
    doubled = sum(bool(_DOUBLED_QUOTE.search(line) and _QUOTED_ROW.fullmatch(line)) for line in lines)
    return all(line.count("\t") >= width - 1 for line in lines) and stray > doubled


def _quoted_records(
    body: list[str], delimiter: str, first_number: int, origin: str, width: int, label_place: int
) -> Iterator[Record]:
    """Parse quoted cells.

    Two stray quotes would make one text of the rows between them, which their labels give away.
    """
    labels = Counter(
        cells[label_place]
        for line in body
        if '"' not in line and len(cells := line.rstrip("\n").split(delimiter)) == width
    )

    def is_a_row(line: str) -> bool:
        cells = line.rstrip("\n").split(delimiter)
        return len(cells) == width and labels[cells[label_place]] > 1

    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = first_number
    # A cell of an unused column may have any length. The limit is the whole process's, so it is put back.
    limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        for cells in reader:
            lines = body[number - first_number : reader.line_num]
            if len(lines) > 1 and sum(map(is_a_row, lines)) > max(1, len(lines) / 2):
                raise csv.Error("a quote opens here that runs over the next rows")
            yield number, cells
            number = first_number + reader.line_num
    except csv.Error as error:
        raise PibBenchError(
            f'{origin}, line {number}: {error}. A quoted text ends with ", and doubles each " inside it.'
        ) from error
    finally:
        csv.field_size_limit(limit)
