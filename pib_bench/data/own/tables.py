"""The wanted columns of a file, a Hub dataset, a `Dataset` or a DataFrame."""

import codecs
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pib_bench._util.files import json_objects, opened_text, require_file_size, user_path
from pib_bench.data.own.columns import find_columns, plain_name
from pib_bench.data.own.delimited import read_delimited
from pib_bench.data.own.source import MAX_FILE_BYTES, MAX_ROWS, Source
from pib_bench.data.own.values import are_yes_and_no
from pib_bench.errors import PibBenchError, option, summarize

Record = tuple[int, Sequence[object]]
_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".tab", ".txt", "")


@dataclass(frozen=True)
class Table:
    """A table's records, each with its line or row number, and a cell for each of the source's columns."""

    origin: str
    unit: str
    records: list[Record]
    label_names: list[str] = field(default_factory=list)

    def place(self, number: int) -> str:
        return f"{self.origin}, {self.unit} {number}"


def read_table(source: Source) -> Table:
    if not isinstance(source.data, str | os.PathLike):
        return _from_object(source.data, source, "The data")
    name = os.fspath(source.data)
    path = user_path(name)
    suffix = path.suffix.lower()
    if path.is_dir() or not (path.exists() or suffix in {*_JSON, *_DELIMITED, ".parquet"} - {""}):
        return _from_object(_load_dataset(name, source), source, name)
    if source.data_config or source.data_split:
        raise PibBenchError(f"{name} is one file, which has no configs or splits.")
    require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
    if suffix == ".parquet":
        return _from_parquet(path, source)
    if suffix not in (*_JSON, *_DELIMITED):
        raise PibBenchError(f"Cannot read a {suffix} file. Save {name} as CSV, TSV, JSON Lines or Parquet.")
    with opened_text(
        path, _codec(source.encoding), advice=f"Name its encoding with {option('encoding')}."
    ) as file:
        lines = file.readlines()
    read = _read_json if suffix in _JSON else read_delimited
    records: list[Record] = list(islice(read(lines, source.columns, name), MAX_ROWS + 1))
    _require_size(len(records), name)
    return Table(name, "line", records)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError as error:
        raise PibBenchError(f"Unknown encoding '{encoding}'. Try cp1252 or utf-16.") from error
    return codecs.lookup(encoding).name


def _require_size(rows: int, origin: str) -> None:
    if rows > MAX_ROWS:
        raise PibBenchError(f"{origin} has more than {MAX_ROWS:,} rows, the limit. Take a sample.")


def _read_json(lines: list[str], wanted: Sequence[str], origin: str) -> Iterator[Record]:
    """Yield the wanted cells of JSON Lines. A key that a later row lacks is an empty cell, as a null is."""
    keys: list[str] = []
    for number, row in json_objects(lines, origin):
        keys = keys or [list(row)[place] for place in find_columns(wanted, list(row), origin)]
        if not all(key in row for key in keys):
            by_plain_name = {plain_name(key): value for key, value in row.items()}
            row = {key: by_plain_name.get(plain_name(key)) for key in keys} | row
        yield number, [row[key] for key in keys]


def _from_parquet(path: Path, source: Source) -> Table:
    try:
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            _require_size(parquet.metadata.num_rows, str(path))
            names = parquet.schema_arrow.names
            wanted = [names[place] for place in find_columns(source.columns, names, str(path))]
            table = parquet.read(columns=list(dict.fromkeys(wanted)))
    except (OSError, pa.ArrowException) as error:
        raise PibBenchError(f"Cannot read {path}: {summarize(error).rstrip('.')}.") from error
    return _from_object(table, source, str(path))


def _load_dataset(name: str, source: Source) -> Any:
    # Imported here, since it takes seconds to load and a file does without it.
    import datasets

    try:
        return datasets.load_dataset(os.fspath(user_path(name)), source.data_config)
    except Exception as error:  # The library reports a bad name, config or file with many unrelated types.
        raise PibBenchError(
            f"{name} is not a file, and `datasets` cannot load it: {summarize(error)}"
        ) from error


def _from_object(data: Any, source: Source, origin: str) -> Table:
    import datasets
    import pandas

    if isinstance(data, datasets.DatasetDict):
        if (split := source.data_split or "train") not in data:
            raise PibBenchError(
                f"{origin} has no split '{split}'. Give {option('data_split')} one of {', '.join(data)}."
            )
        data = data[split]
    elif source.data_split:
        raise PibBenchError(f"{origin} is one table, which has no splits.")
    if isinstance(data, pa.Table):
        data = datasets.Dataset(data, fingerprint="own-data")
    if not isinstance(data, datasets.Dataset | pandas.DataFrame):
        raise PibBenchError(
            f"The data is a path, a Hub id, a Dataset or a DataFrame, not a {type(data).__name__}."
        )
    _require_size(len(data), origin)
    label_names: list[str] = []
    if isinstance(data, pandas.DataFrame):
        chosen = (data.iloc[:, place] for place in find_columns(source.columns, list(data.columns), origin))
        columns = [column.astype(object).where(column.notna(), None).tolist() for column in chosen]
    else:
        names = [
            data.column_names[place] for place in find_columns(source.columns, data.column_names, origin)
        ]
        columns = [data.with_format("arrow")[:][name].to_pylist() for name in names]
        classes = [getattr(data.features[name], "names", []) for name in names]
        label_names = classes[source.columns.index(source.label_column)]
        if source.spurious_column and are_yes_and_no(classes[-1]):
            # Such names say more than their order, which may put yes first.
            columns[-1] = list(map(dict(enumerate(classes[-1])).get, columns[-1]))
    return Table(origin, "row", list(enumerate(zip(*columns, strict=True), start=1)), label_names)
