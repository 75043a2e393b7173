"""Read a table from memory: a `Dataset`, a `DatasetDict`, an Arrow table or a pandas DataFrame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from pib_bench.data.columns import find_columns
from pib_bench.data.limits import require_row_limit
from pib_bench.data.source import Source
from pib_bench.data.table import Table, placed
from pib_bench.errors import PibBenchError, option_name

Split = TypeVar("Split")


def read_frame(data: Any, source: Source, origin: str) -> Table:
    """Read the columns that `source` asks for from an in-memory table, which messages call `origin`.

    Of a `DatasetDict`, one split is read: the one that the option `data_split` names, or else `train`.
    """
    # Imported here, since they take seconds to load and a text file does without them.
    import datasets
    import pandas

    if isinstance(data, datasets.DatasetDict):
        table = read_frame(choose_split(data, source, origin), source.changed(data_split=None), origin)
        return replace(table, splits=list(map(str, data)))
    if source.options["data_split"]:
        raise PibBenchError(f"{origin} is one table, which has no splits.")
    if not isinstance(data, datasets.Dataset | pa.Table | pandas.DataFrame):
        raise PibBenchError(
            f"The data is a path, a Hub id, a Dataset or a DataFrame, not a {type(data).__name__}."
        )
    require_row_limit(len(data), origin)
    classes = {}
    header = list(map(str, data.columns if isinstance(data, pandas.DataFrame) else data.column_names))
    if isinstance(data, pandas.DataFrame):
        chosen = (data.iloc[:, place] for place in find_columns(source.columns, list(data.columns), origin))
        columns = [column.astype(object).where(column.notna(), None).tolist() for column in chosen]
    else:
        names = [
            data.column_names[place] for place in find_columns(source.columns, data.column_names, origin)
        ]
        if isinstance(data, pa.Table):
            data = datasets.Dataset(data.select(list(dict.fromkeys(names))), fingerprint="own-data")
        arrow = data.with_format("arrow")[:]
        columns = [arrow[name].to_pylist() for name in names]
        classes = declared_classes(data.features, source, origin)
    return Table(
        origin, placed(enumerate(zip(*columns, strict=True), start=1), origin, "row"), header, classes
    )


def choose_split(splits: Mapping[str, Split], source: Source, origin: str) -> Split:
    """Return the split that the option `data_split` names, or else `train`. It must exist."""
    if (split := source.options["data_split"] or "train") not in splits:
        known = ", ".join(map(str, splits))
        raise PibBenchError(
            f"{origin} has no split '{split}'. Give {option_name('data_split')} one of {known}."
        )
    return splits[split]


def declared_classes(features: Mapping[str, Any], source: Source, origin: str) -> dict[str, list[str]]:
    """Return the class names of each requested column whose feature is a `ClassLabel`, or a list of them."""
    kinds = list(features.values())
    return {
        column: names
        for column, place in zip(
            source.columns, find_columns(source.columns, list(features), origin), strict=True
        )
        if (names := getattr(getattr(kinds[place], "feature", kinds[place]), "names", None))
    }
