"""Open the data that an option names, be it a file, a folder, a Hub id or an object, and read its splits."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from pib_bench._util.cache import json_store
from pib_bench._util.files import user_path
from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import digest
from pib_bench.data.files import is_table_file, read_file
from pib_bench.data.frames import declared_classes, read_frame
from pib_bench.data.limits import require_row_limit
from pib_bench.data.raw_table import RawTable, Request, classes_by_column
from pib_bench.errors import PibBenchError, hub_outage, option_name, summarize_error

_SHOWN_FILES = 5
# Settings of a dataset card that our own readers can ignore. They find the delimiter themselves.
_PLAIN_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features", "sep", "delimiter"}
Reader = Callable[[Request], RawTable]


@dataclass(frozen=True)
class OpenedData:
    """A table, or a dataset with named splits, of which no row has been read yet.

    Attributes:
        origin: Its name, for messages.
        splits: A function that reads each split, by its name. It is empty for a single table.
        read_table: Reads a single table, given the request and any sheet of a workbook.
    """

    origin: str
    splits: Mapping[str, Reader]
    read_table: Callable[[Request, str | None], RawTable] | None = None

    def default_split(self, preferred: str) -> str:
        """Return the split to read if the user names none: the only one, or else `preferred`."""
        return next(iter(self.splits)) if len(self.splits) == 1 else preferred

    def read(self, request: Request, split: str | None = None) -> RawTable:
        """Read a single table, or one split of a dataset: by default its only one, or else `train`."""
        if self.read_table:
            return self.read_table(request, split)
        split = split or self.default_split("train")
        if split not in self.splits:
            raise PibBenchError(
                f"{self.origin} has no split '{split}'. "
                f"Give {option_name('data_split')} one of {', '.join(self.splits)}."
            )
        return self.splits[split](request)


class _DataFiles(BaseModel):
    """The local files of a dataset, which our own readers parse.

    Attributes:
        splits: For each split, the path of each file by the name that messages give it.
        classes: The class names of each column that the dataset's card declares.
    """

    splits: dict[str, dict[str, Path]]
    classes: dict[str, list[str]]


def open_data(data: object, name_in_memory: str, config: str | None = None) -> OpenedData:
    """Find out what kind of data this is, and which splits it has.

    A name is taken for a Hub id only if no such path exists and it lacks the suffix of a table file.

    Args:
        data: The value of an option such as `data`.
        name_in_memory: What messages call it if it is an object, and not a name.
        config: The config of a folder or Hub dataset.
    """
    if not isinstance(data, str | os.PathLike):
        return _open_object(data, name_in_memory)
    # A Hub id must keep its forward slash, which a `Path` on Windows would turn into a backslash.
    name = data if isinstance(data, str) else PurePath(data).as_posix()
    if not name:
        raise PibBenchError(f"{option_name('data')} is empty. Name a file, a folder or a Hub dataset.")
    path = user_path(name)
    if os.path.isdir(path):  # noqa: PTH112 - `Path` raises at a name that is too long.
        return _open_folder(path, config)
    if not (os.path.exists(path) or is_table_file(path)):  # noqa: PTH110
        return _open_hub_dataset(name, config)
    if config:
        raise PibBenchError(f"{path} is one file, which has no configs.")
    return OpenedData(str(path), {}, partial(read_file, path))


def _open_object(data: Any, origin: str) -> OpenedData:
    """Open a `DatasetDict` or a single table in memory."""
    # The library is slow to import, and no object can be of its classes until it has been.
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(data, datasets.DatasetDict):
        readers = {}
        for split, rows in data.items():
            name = origin if split == "train" else f"{origin}, split {split}"
            readers[str(split)] = partial(read_frame, rows, origin=name)
        return OpenedData(origin, readers)

    def read_table(request: Request, split: str | None) -> RawTable:
        if split:
            raise PibBenchError(f"{origin} is one table, which has no splits.")
        return read_frame(data, request, origin)

    return OpenedData(origin, {}, read_table)


def _open_folder(folder: Path, config: str | None) -> OpenedData:
    """Open a folder from `save_to_disk`, or one of data files, and leave nothing in the `datasets` cache."""
    import datasets

    origin, location, failure = str(folder), folder.resolve(), f"Cannot read {folder}"
    if _is_saved_dataset(folder):
        if config:
            raise PibBenchError(f"{folder} is a saved dataset, which has no configs.")
        with _library_errors(failure):
            return _open_object(datasets.load_from_disk(str(location)), origin)
    with tempfile.TemporaryDirectory() as cache, _library_errors(failure):
        builder = datasets.load_dataset_builder(str(location), config, cache_dir=cache)
        paths = {str(split): list(map(Path, files)) for split, files in builder.config.data_files.items()}
        every_path = [path for files in paths.values() for path in files]
        if any(_is_saved_dataset(path.parent) for path in every_path):
            return _open_saved_splits(paths, origin)
        if not _can_parse(builder, every_path):
            return _open_object(
                _load(builder, str(location), config, cache_dir=cache, keep_in_memory=True), origin
            )
    # The library calls any file that names no split `train`, although it may well hold test rows.
    if list(paths) == ["train"] and not any(
        "train" in os.path.relpath(path, location).casefold() for path in every_path
    ):
        paths = {"data": every_path}
    named = {
        split: {str(folder / os.path.relpath(path, location)): path for path in files}
        for split, files in paths.items()
    }
    return _open_files(_DataFiles(splits=named, classes=_card_classes(builder)), origin)


def _open_saved_splits(paths: Mapping[str, list[Path]], origin: str) -> OpenedData:
    """Open a folder whose splits are saved datasets. `load_dataset` would read their caches as more rows."""
    import datasets

    splits = datasets.DatasetDict()
    for split, files in paths.items():
        folders = sorted({path.parent for path in files})
        if len(folders) > 1 or not _is_saved_dataset(folders[0]):
            raise PibBenchError(f"{origin} holds several datasets. Name one, such as {folders[0]}.")
        splits[split] = datasets.load_from_disk(str(folders[0]))
    return _open_object(splits, origin)


def _open_hub_dataset(name: str, config: str | None) -> OpenedData:
    """Download a dataset from the Hub. Its CSV files are read as local ones are, and not by pandas."""
    import datasets

    # The library can only find a dataset offline if it has parsed it, so we note where the files are.
    store, key = json_store("hub-tables", _DataFiles), digest([name, config])
    downloaded = store.get(key)
    if downloaded and not all(
        path.exists() for files in downloaded.splits.values() for path in files.values()
    ):
        downloaded = None
    with _library_errors(f"{name} is not a file or folder, and cannot be loaded from the Hub"):
        try:
            builder = datasets.load_dataset_builder(name, config)
        except Exception as error:
            if downloaded and hub_outage(error):
                return _open_files(downloaded, name)
            raise
        # Offline, the builder has no files and reads the library's cache.
        urls = builder.config.data_files or {}
        if downloaded and not urls:
            return _open_files(downloaded, name)
        paths = [Path(url) for files in urls.values() for url in files]
        if not (_is_csv(builder) and _can_parse(builder, paths)):
            return _open_object(_load(builder, name, config), name)
        splits = {}
        for split, files in urls.items():
            names = [f"{name}/{url.partition('@')[2].partition('/')[2]}" for url in files]
            splits[str(split)] = dict(
                zip(names, datasets.DownloadManager().download(list(files)), strict=True)
            )
    downloaded = _DataFiles(splits=splits, classes=_card_classes(builder))
    with suppress(PibBenchError):
        store.put(key, downloaded)
    return _open_files(downloaded, name)


def _is_saved_dataset(folder: Path) -> bool:
    """Return whether a folder was written by `save_to_disk` of the `datasets` library."""
    is_one_table = all((folder / name).exists() for name in ("state.json", "dataset_info.json"))
    return is_one_table or (folder / "dataset_dict.json").exists()


def _is_csv(builder: Any) -> bool:
    return hasattr(builder.config, "keep_default_na")


def _can_parse(builder: Any, paths: list[Path]) -> bool:
    """Return whether our readers know the files' formats, and the card sets no option for parsing."""
    defaults = type(builder.config)()
    settings = {field.name for field in fields(builder.config)} - _PLAIN_SETTINGS
    is_default = all(getattr(builder.config, name) == getattr(defaults, name) for name in settings)
    return is_default and all(map(is_table_file, paths))


def _load(builder: Any, name: str, config: str | None, **options: Any) -> Any:
    """Let the `datasets` library parse a dataset. In a CSV file, a word such as `None` stays as it is."""
    import datasets

    if _is_csv(builder):
        options |= {"keep_default_na": False, "na_values": builder.config.na_values or [""]}
    return datasets.load_dataset(name, config, **options)


def _card_classes(builder: Any) -> dict[str, list[str]]:
    return declared_classes(builder.info.features.to_dict()) if builder.info.features else {}


def _open_files(files: _DataFiles, origin: str) -> OpenedData:
    readers = {
        split: partial(_read_files, paths, files.classes, origin) for split, paths in files.splits.items()
    }
    return OpenedData(origin, readers)


def _read_files(
    paths: Mapping[str, Path], classes: Mapping[str, list[str]], origin: str, request: Request
) -> RawTable:
    """Read the files of one split, and concatenate them."""
    tables: list[RawTable] = []
    for name, path in paths.items():
        tables.append(read_file(path, request, name=name))
        require_row_limit(sum(len(table.places) for table in tables), origin)
        if tables[-1].classes != tables[0].classes:
            raise PibBenchError(
                f"{tables[0].origin} and {name} declare different classes, so their labels do not match."
            )
    first = tables[0]
    shared = [name for name in first.others if all(name in table.others for table in tables)]
    shown = ", ".join(list(paths)[:_SHOWN_FILES]) + (" and more" if len(paths) > _SHOWN_FILES else "")
    return RawTable(
        origin,
        header=list(dict.fromkeys(name for table in tables for name in table.header)),
        places=[place for table in tables for place in table.places],
        columns={name: [cell for table in tables for cell in table.columns[name]] for name in first.columns},
        others={name: [cell for table in tables for cell in table.others[name]] for name in shared},
        classes=first.classes | classes_by_column(first, classes),
        notes=[f"Read {pluralize(len(paths), 'file')}: {shown}."],
    )


@contextmanager
def _library_errors(opening: str) -> Iterator[None]:
    """Turn any error of the `datasets` library into a `PibBenchError` whose message starts with `opening`."""
    from datasets.exceptions import DatasetGenerationError

    try:
        yield
    except PibBenchError:
        raise
    except Exception as error:  # The library reports a bad name, config or file with many unrelated types.
        wrapped = error.__cause__ if isinstance(error, DatasetGenerationError) else None
        reason = hub_outage(error) or summarize_error(wrapped if isinstance(wrapped, Exception) else error)
        if reason.startswith("Config name is missing"):
            reason = (
                f"name a config with {option_name('data_config')}. {reason.partition(' Example of usage')[0]}"
            )
        raise PibBenchError(f"{opening}: {reason}") from error
