"""Read a table from one file, choosing the format by the file's suffix.

The formats are CSV, TSV, JSON, JSON Lines, xlsx and Parquet. Text formats may be compressed with gzip, bzip2
or xz.
"""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pib_bench._util.files import require_file_size
from pib_bench.data.columns import TITLE_LINES, find_columns
from pib_bench.data.delimited import read_delimited
from pib_bench.data.frames import read_frame
from pib_bench.data.json_records import read_json
from pib_bench.data.limits import (
    MAX_FILE_BYTES,
    MAX_LINES,
    MAX_ROWS,
    require_row_limit,
    require_unpacked_size,
)
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.data.workbook import read_workbook
from pib_bench.errors import PibBenchError, option_name, summarize_error

_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CHUNK_BYTES = 2**24
_CHUNK_ROWS = 1024


def is_table_file(path: Path) -> bool:
    """Return whether a path's suffix is one of a supported table format. The file need not exist."""
    return path.suffix.lower() in (".parquet", ".xlsx") or _text_suffix(path) in (*_JSON, *_DELIMITED)


def read_file(path: Path, source: Source) -> Table:
    """Read the columns that `source` asks for from a file. A file without a suffix is read as CSV or TSV.

    Raises:
        PibBenchError: The format is unsupported, or the file is unreadable, malformed or over a size limit.
    """
    origin, suffix = str(path), path.suffix.lower()
    if not is_table_file(path) and _text_suffix(path):
        raise PibBenchError(f"Cannot read a {suffix} file. Save {path} as CSV, TSV, JSON, xlsx or Parquet.")
    if source.options["data_config"] or (source.options["data_split"] and suffix != ".xlsx"):
        raise PibBenchError(f"{path} is one file, which has no configs or splits.")
    try:
        require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
        if suffix == ".xlsx":
            return read_workbook(path, source)
        if suffix == ".parquet":
            return _read_parquet(path, source)
        lines = _read_lines(path, str(source.options["encoding"]))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise PibBenchError(f"Cannot read {path}: {summarize_error(error).rstrip('.')}.") from error
    if _text_suffix(path) in _JSON:
        return read_json(lines, source.columns, origin)
    return read_delimited(lines, source, origin)


def _text_suffix(path: Path) -> str:
    """Return a path's suffix in lower case, ignoring compression: `.csv` for `rows.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


def _read_lines(path: Path, encoding: str) -> list[str]:
    """Decompress and decode a text file, after checking that it is within the size limits."""
    try:
        "".encode(encoding)
    except LookupError as error:
        raise PibBenchError(f"Unknown encoding '{encoding}'. Try cp1252 or utf-16.") from error
    codec = codecs.lookup(encoding).name
    with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
        size = breaks = 0
        # Nothing is kept until the file is known to be within the limits.
        while chunk := file.read(_CHUNK_BYTES):
            require_unpacked_size(size := size + len(chunk), str(path))
            breaks += max(chunk.count(b"\n"), chunk.count(b"\r"))
        file.seek(0)
        text = io.TextIOWrapper(file, "utf-8-sig" if codec == "utf-8" else codec)
        try:
            if breaks > MAX_ROWS:
                _require_few_rows(text, path)
                text.seek(0)
            return text.readlines()
        except UnicodeError as error:
            raise PibBenchError(
                f"{path} is not {codec.upper()} text. Name its encoding with {option_name('encoding')}."
            ) from error


def _require_few_rows(lines: Iterable[str], path: Path) -> None:
    """Raise `PibBenchError` if a text file certainly has too many rows or lines, without parsing it.

    A row may span several lines, so only the lines that clearly start a row are counted.
    """
    is_json = _text_suffix(path) in _JSON
    rows, quoted, opening = -TITLE_LINES, False, ""
    for number, line in enumerate(lines, start=1):
        if is_json:
            opening = opening or (line[: line.index("{") + 1] if line.lstrip().startswith("{") else "")
            rows += bool(opening) and line.startswith(opening)
        else:
            rows += not quoted and not line.isspace()
            quoted ^= line.count('"') % 2 == 1
        require_row_limit(rows, str(path))
        if number > MAX_LINES:
            raise PibBenchError(f"{path} has more than {MAX_LINES:,} lines, the limit. Take a sample.")


def _read_parquet(path: Path, source: Source) -> Table:
    """Read the requested columns of a Parquet file, after checking its row count and unpacked size."""
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        require_row_limit(parquet.metadata.num_rows, str(path))
        names = parquet.schema_arrow.names
        wanted = [names[place] for place in find_columns(source.columns, names, str(path))]
        columns, size = list(dict.fromkeys(wanted)), 0
        # Parquet's metadata understates the unpacked size, since a repeated text is stored once.
        for batch in parquet.iter_batches(_CHUNK_ROWS, columns=columns):
            require_unpacked_size(size := size + batch.nbytes, str(path))
        table = read_frame(parquet.read(columns=columns), source, str(path))
    return replace(table, header=names)
