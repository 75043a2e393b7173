"""Read a table from one file, in the format that its suffix names.

The formats are CSV, TSV, JSON, JSON Lines, xlsx and Parquet. The text formats may be compressed. Every file
is streamed, so that one which passes a limit is refused before it fills the memory.
"""

import bz2
import codecs
import gzip
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from pib_bench._util.files import json_objects, require_file_size
from pib_bench.data import limits
from pib_bench.data.csv_files import read_csv
from pib_bench.data.frames import BATCH_ROWS, read_arrow
from pib_bench.data.raw_table import TITLE_LINES, RawTable, Request, TableBuilder, count_named
from pib_bench.errors import PibBenchError, option_name, summarize_error

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_CSV_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ARRAY_SIGN = re.compile(r"\s*([\[,]?)\s*(\]\s*\Z)?")
NumberedObjects = Iterator[tuple[int, dict[str, Any]]]


def is_table_file(path: Path) -> bool:
    """Return whether a path's suffix is one of a supported table format. The file need not exist."""
    is_binary = path.suffix.lower() in (".parquet", ".xlsx")
    return is_binary or _format_suffix(path) in (*_JSON_SUFFIXES, *_CSV_SUFFIXES)


def read_file(path: Path, request: Request, sheet: str | None = None, name: str | None = None) -> RawTable:
    """Read the requested columns of a file. One without a suffix is read as CSV or TSV.

    Args:
        path: The file.
        request: The columns to read.
        sheet: The sheet of a workbook. By default, it is the one that has the columns.
        name: What messages call the file. By default, its path.

    Raises:
        PibBenchError: The format is unsupported, or the file is unreadable, malformed or over a limit.
    """
    origin, suffix = name or str(path), _format_suffix(path)
    if suffix and not is_table_file(path):
        raise PibBenchError(
            f"Cannot read a {path.suffix.lower()} file. Save {origin} as CSV, TSV, JSON, xlsx or Parquet."
        )
    if sheet and suffix != ".xlsx":
        raise PibBenchError(f"{origin} is one file, which has no splits.")
    try:
        require_file_size(path, limits.MAX_FILE_BYTES, "Take a sample.")
        if suffix == ".xlsx":
            return _read_workbook(path, request, sheet, origin)
        if suffix == ".parquet":
            return _read_parquet(path, request, origin)
        if suffix in _JSON_SUFFIXES:
            return _read_json(path, request, origin)
        return read_csv(partial(_lines, path, request.encoding, origin), request, origin)
    except UnicodeError as error:
        raise PibBenchError(
            f"{origin} is not {request.encoding.upper()} text. Name its encoding with "
            f"{option_name('encoding')}."
        ) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise _unreadable(origin, error) from error


def _unreadable(origin: str, error: Exception) -> PibBenchError:
    return PibBenchError(f"Cannot read {origin}: {summarize_error(error).rstrip('.')}.")


def _format_suffix(path: Path) -> str:
    """Return a path's suffix in lower case, ignoring compression: `.csv` for `rows.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def _open_text(path: Path, encoding: str) -> TextIO:
    """Open a text file that may be compressed. Line breaks are not translated, since texts may hold them."""
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    file: TextIO = _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding, newline="")
    return file


def _lines(path: Path, encoding: str, origin: str) -> Iterator[str]:
    """Yield the lines of a text file, until it passes a limit on size."""
    size = 0
    with _open_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, limits.MAX_ROW_CHARACTERS + 1), ""), 1):
            size += len(line)
            limits.require_unpacked_size(size, origin)
            if len(line) > limits.MAX_ROW_CHARACTERS:
                raise PibBenchError(
                    f"{origin}, line {number}: a row is over the limit of {limits.MAX_ROW_CHARACTERS:,} "
                    "characters."
                )
            if number > limits.MAX_LINES:
                raise PibBenchError(
                    f"{origin} has more than {limits.MAX_LINES:,} lines, the limit. Take a sample."
                )
            yield line


def _read_json(path: Path, request: Request, origin: str) -> RawTable:
    """Read JSON Lines, or a JSON array of objects. A key that an object lacks is an empty cell."""
    with _open_text(path, request.encoding) as file:
        start = file.read(2**16).lstrip()
    is_array, is_indented = start.startswith("["), start.startswith(("{\n", "{\r"))
    if is_array:
        objects = _array_items(path, request.encoding, origin)
    else:
        objects = json_objects(_lines(path, request.encoding, origin), origin)
    first = [] if is_indented else list(islice(objects, 2))
    # By default, pandas writes a whole table as one object, of which each value is a column.
    if is_indented or (
        len(first) == 1 and all(isinstance(cell, dict | list) for cell in first[0][1].values())
    ):
        raise PibBenchError(
            f"{origin} needs an object for each row, on a line of its own or in an array. "
            "From pandas, write it with to_json(orient='records', lines=True)."
        )
    builder = TableBuilder(request, origin, "record" if is_array else "line")
    select = lru_cache(partial(builder.select, is_complete=False))
    for number, item in chain(first, objects):
        values = list(item.values())
        builder.add(number, {name: values[index] for name, index in select(tuple(item)).items()})
    return builder.finish()


def _array_items(path: Path, encoding: str, origin: str) -> NumberedObjects:
    """Yield each object of a JSON array with its number. `json.load` would need the whole file in memory."""
    decoder, text, position, size = json.JSONDecoder(), "", 0, 0
    with _open_text(path, encoding) as file:
        for number in count(1):
            # Keep at least the longest allowed row in the buffer.
            if len(text) - position < limits.MAX_ROW_CHARACTERS:
                more = file.read(limits.MAX_ROW_CHARACTERS)
                size += len(more)
                limits.require_unpacked_size(size, origin)
                if more:
                    text, position = text[position:] + more, 0
            signs = _ARRAY_SIGN.match(text, position)
            assert signs
            if signs[2] and signs[1] == ("[" if number == 1 else ""):
                return
            try:
                if signs[2] or signs[1] != ("[" if number == 1 else ","):
                    raise ValueError("a comma or the last bracket is out of place")
                item, position = decoder.raw_decode(text, signs.end())
            except (ValueError, RecursionError) as error:
                raise PibBenchError(
                    f"{origin} is not a JSON array, or record {number} is over the limit of "
                    f"{limits.MAX_ROW_CHARACTERS:,} characters: {getattr(error, 'msg', error)}."
                ) from error
            if not isinstance(item, dict):
                raise PibBenchError(
                    f"{origin}, record {number}: each item of the array is an object with keys."
                )
            yield number, item


def _read_parquet(path: Path, request: Request, origin: str) -> RawTable:
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        limits.require_row_limit(parquet.metadata.num_rows, origin)
        return read_arrow(
            parquet.schema_arrow,
            lambda names: parquet.iter_batches(BATCH_ROWS, columns=names),
            request,
            origin,
        )


def _read_workbook(path: Path, request: Request, sheet: str | None, origin: str) -> RawTable:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
        limits.require_unpacked_size(size, origin)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book:
            sheets = {worksheet.title: worksheet for worksheet in book.worksheets}
            sheet = sheet or _choose_sheet(sheets, request, origin)
            if sheet not in sheets:
                raise PibBenchError(
                    f"{origin} has no sheet '{sheet}'. Give {option_name('data_split')} one of "
                    f"{', '.join(sheets)}."
                )
            return _read_sheet(sheets[sheet], request, f"{origin}, sheet {sheet}")
    except PibBenchError:
        raise
    except Exception as error:  # The zip, XML and workbook layers share no base class.
        raise _unreadable(origin, error) from error


def _choose_sheet(sheets: Mapping[str, Any], request: Request, origin: str) -> str:
    """Return the name of the sheet that has the most of the required columns. Only one may have them all."""
    wanted = (*request.texts, *request.required)
    matches = {}
    for name, sheet in sheets.items():
        top = islice(_sheet_rows(sheet), TITLE_LINES)
        matches[name] = max((count_named(wanted, cells) for _, cells in top), default=-1)
    complete = [name for name in sheets if matches[name] == count_named(wanted, wanted)]
    if len(complete) > 1:
        raise PibBenchError(
            f"{origin} has several sheets with these columns. "
            f"Give {option_name('data_split')} one of {', '.join(complete)}."
        )
    return max(sheets, key=matches.__getitem__)


def _read_sheet(sheet: Any, request: Request, origin: str) -> RawTable:
    """Read the rows under a sheet's header, which is the first row with the most of the requested names."""
    rows = _sheet_rows(sheet)
    top = list(islice(rows, TITLE_LINES))
    if not top:
        raise PibBenchError(f"{origin} is empty.")
    start = max(range(len(top)), key=lambda index: count_named(request.named, top[index][1]))
    header = top[start][1]
    builder = TableBuilder(request, origin, "row")
    selected = builder.select(list(map(str, header)))
    for number, cells in chain(top[start + 1 :], rows):
        if cells != header:
            builder.add(
                number, {name: cells[index] for name, index in selected.items() if index < len(cells)}
            )
    return builder.finish()


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, Sequence[object]]]:
    """Yield the number and the values of each non-empty row of a sheet, without its trailing empty cells."""
    # Otherwise one stray cell far to the right would widen every row.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = list(map(_sheet_value, row))
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield number, cells


def _sheet_value(value: object) -> object:
    """Return a spreadsheet's value with `""` for an empty cell, and a whole float as an int."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        # Excel writes a carriage return like this, and openpyxl does not decode it.
        return value.replace("_x000D_", "\r")
    return "" if value is None else value
