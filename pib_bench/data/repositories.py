"""Read a table from a dataset folder on disk, or from a dataset repository on the Hugging Face Hub."""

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
# Settings of a dataset card that our own readers can ignore. They detect the delimiter themselves.
_PLAIN_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features", "sep", "delimiter"}


def read_folder(folder: Path, source: Source) -> Table:
    """Read one split from a folder, without leaving anything in the `datasets` cache.

    The folder may come from `save_to_disk`, or hold data files. Those are parsed by our own file readers,
    unless their format or the dataset card's settings require the `datasets` library.
    """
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
    """Download the dataset with this Hub id, and read one split of it."""
    import datasets

    with _explained(f"{name} is not a file or folder, and cannot be loaded from the Hub"):
        splits = datasets.load_dataset(name, source.options["data_config"])
    return read_frame(splits, source, name)


def _is_saved(folder: Path) -> bool:
    """Return whether a folder was written by `save_to_disk` of the `datasets` library."""
    one_table = all((folder / name).exists() for name in ("state.json", "dataset_info.json"))
    return one_table or (folder / "dataset_dict.json").exists()


def _sets_parsing(config: Any) -> bool:
    """Return whether a dataset card has parsing options that only `datasets` can apply.

    An example is `column_names`.
    """
    plain = type(config)()
    settings = {field.name for field in fields(config)} - _PLAIN_SETTINGS
    return any(getattr(config, name) != getattr(plain, name) for name in settings)


def _read_files(paths: list[Path], features: Any, source: Source, origin: str) -> Table:
    """Read the files of one split, and concatenate them into a table."""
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
    """Turn any error of the `datasets` library into a `PibBenchError` whose message starts with `opening`."""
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
