"""Read a dataset's folder, or its repository on the Hub."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pib_bench._util.formatting import pluralize
from pib_bench.data.files import is_table_file, read_file
from pib_bench.data.frames import choose_split, declared_classes, read_frame
from pib_bench.data.limits import require_row_limit
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.errors import PibBenchError, hub_outage, option_name, summarize_error

_SHOWN_FILES = 5
# Our reader finds the delimiter by itself, and the rest do not bear on parsing.
_PLAIN_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features", "sep", "delimiter"}


def read_folder(folder: Path, source: Source) -> Table:
    """Read a saved dataset, or the files of a split as each would be read alone. Nothing is cached."""
    import datasets

    origin, location = str(folder), str(folder.resolve())
    if _is_saved(folder):
        if source.options["data_config"]:
            raise PibBenchError(f"{folder} is a saved dataset, which has no configs.")
        with _explained(f"Cannot read {folder}"):
            saved = datasets.load_from_disk(location)
        return read_frame(saved, source, origin)
    with tempfile.TemporaryDirectory() as cache:
        with _explained(f"Cannot read {folder}"):
            builder = datasets.load_dataset_builder(location, source.options["data_config"], cache_dir=cache)
        paths = [Path(file) for file in choose_split(builder.config.data_files, source, origin)]
        # `datasets` would read a saved dataset's cached copies as more rows.
        if homes := sorted(filter(_is_saved, {path.parent for path in paths})):
            if any(path.parent != homes[0] for path in paths):
                raise PibBenchError(f"{folder} holds several datasets. Name one, such as {homes[0]}.")
            return read_folder(homes[0], source.changed(data_config=None, data_split=None))
        if all(map(is_table_file, paths)) and not _sets_parsing(builder.config):
            names = [
                folder / path.relative_to(location) if path.is_relative_to(location) else path
                for path in paths
            ]
            table = _read_files(names, builder.info.features, source, origin)
            return replace(table, splits=list(map(str, builder.config.data_files)))
        with _explained(f"Cannot read {folder}"):
            built = datasets.load_dataset(
                location, source.options["data_config"], cache_dir=cache, keep_in_memory=True
            )
    return read_frame(built, source, origin)


def read_hub(name: str, source: Source) -> Table:
    import datasets

    with _explained(f"{name} is not a file or folder, and cannot be loaded from the Hub"):
        splits = datasets.load_dataset(name, source.options["data_config"])
    return read_frame(splits, source, name)


def _is_saved(folder: Path) -> bool:
    """Did `save_to_disk` write this folder?"""
    one_table = all((folder / name).exists() for name in ("state.json", "dataset_info.json"))
    return one_table or (folder / "dataset_dict.json").exists()


def _sets_parsing(config: Any) -> bool:
    """Does the card say how to parse the files, as with `column_names`? Only `datasets` can follow that."""
    plain = type(config)()
    settings = {field.name for field in fields(config)} - _PLAIN_SETTINGS
    return any(getattr(config, name) != getattr(plain, name) for name in settings)


def _read_files(paths: list[Path], features: Any, source: Source, origin: str) -> Table:
    tables, rows = [], 0
    for path in paths:
        tables.append(read_file(path, source.changed(data_config=None, data_split=None)))
        require_row_limit(rows := rows + len(tables[-1].records), origin)
        if tables[-1].classes != tables[0].classes:
            raise PibBenchError(
                f"{paths[0]} and {path} declare different classes, so their labels do not match."
            )
    classes = tables[0].classes | (declared_classes(features, source, origin) if features else {})
    shown = ", ".join(map(str, paths[:_SHOWN_FILES])) + (" and more" if paths[_SHOWN_FILES:] else "")
    records = [record for table in tables for record in table.records]
    header = [name for name in tables[0].header if all(name in table.header for table in tables)]
    return Table(origin, records, header, classes, [f"Read {pluralize(len(paths), 'file')}: {shown}."])


@contextmanager
def _explained(opening: str) -> Iterator[None]:
    from datasets.exceptions import DatasetGenerationError

    try:
        yield
    except Exception as error:  # The library reports a bad name, config or file with many unrelated types.
        wrapped = error.__cause__ if isinstance(error, DatasetGenerationError) else None
        reason = hub_outage(error) or summarize_error(wrapped if isinstance(wrapped, Exception) else error)
        if reason.startswith("Config name is missing"):
            reason = (
                f"name a config with {option_name('data_config')}. {reason.partition(' Example of usage')[0]}"
            )
        raise PibBenchError(f"{opening}: {reason}") from error
