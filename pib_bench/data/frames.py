"""Read a table whose columns have types: Arrow data, a `datasets.Dataset` or a pandas DataFrame."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from pib_bench.data.limits import require_row_limit, require_unpacked_size
from pib_bench.data.raw_table import RawTable, Request, TableBuilder
from pib_bench.errors import PibBenchError, summarize_error

BATCH_ROWS = 1024


def read_frame(data: Any, request: Request, origin: str) -> RawTable:
    """Read the requested columns of a table in memory, which messages call `origin`."""
    # Imported here, since they take seconds to load and a text file does without them.
    import pandas

    if isinstance(data, pandas.DataFrame):
        return _read_dataframe(data, request, origin)
    if isinstance(data, pa.Table):
        return read_arrow(
            data.schema, lambda names: data.select(names).to_batches(BATCH_ROWS), request, origin
        )
    import datasets

    if not isinstance(data, datasets.Dataset):
        raise PibBenchError(
            f"The data is a path, a Hub id, a Dataset or a DataFrame, not a {type(data).__name__}."
        )
    require_row_limit(len(data), origin)
    return read_arrow(
        data.features.arrow_schema,
        lambda names: data.with_format("arrow", columns=names).iter(BATCH_ROWS),
        request,
        origin,
    )


def read_arrow(
    schema: pa.Schema, batches: Callable[[list[str]], Iterable[Any]], request: Request, origin: str
) -> RawTable:
    """Read Arrow data batch by batch.

    Args:
        schema: Its columns. The metadata may declare class names, as the `datasets` library writes them.
        batches: Returns the rows in batches, with only the columns of the given names.
        request: The columns to read.
        origin: The name of the data, for messages.
    """
    builder = TableBuilder(request, origin, "row")
    sources = {
        name: schema.names[index]
        for name, index in builder.select(schema.names).items()
        if name in request.named or _is_scalar(schema.types[index])
    }
    number = size = 0
    for batch in batches(list(dict.fromkeys(sources.values()))):
        columns = {}
        for name, source in sources.items():
            if name in request.named:
                # Parquet's metadata understates this size, since it stores a repeated text once.
                size += batch[source].nbytes
                require_unpacked_size(size, origin)
            try:
                columns[name] = batch[source].to_pylist()
            except (ValueError, OverflowError, pa.ArrowException) as error:
                if name in request.named:
                    raise PibBenchError(
                        f"Cannot read the column '{source}' of {origin}: {summarize_error(error)}"
                    ) from error
        for cells in zip(*columns.values(), strict=True):
            number += 1
            builder.add(number, dict(zip(columns, cells, strict=True)))
    features = {}
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return builder.finish(declared_classes(features))


def declared_classes(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel`, or list of them, in a dataset's `Features.to_dict()`."""
    classes = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            classes[column] = inner["names"]
    return classes


def _is_scalar(kind: pa.DataType) -> bool:
    """Return whether a column holds plain values, unlike one of embeddings, images or maps."""
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not (is_binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _read_dataframe(data: Any, request: Request, origin: str) -> RawTable:
    require_row_limit(len(data), origin)
    builder = TableBuilder(request, origin, "row")
    columns = {}
    for name, index in builder.select(list(map(str, data.columns))).items():
        column = data.iloc[:, index]
        columns[name] = column.astype(object).where(column.notna(), None).tolist()
    for number, cells in enumerate(zip(*columns.values(), strict=True), start=1):
        builder.add(number, dict(zip(columns, cells, strict=True)))
    return builder.finish()
