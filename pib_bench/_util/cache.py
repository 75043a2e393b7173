"""The on-disk cache. Each value is one file, named by a key that the caller hashes from its inputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from pib_bench._util.files import atomic_write, cache_dir, require_writable_folder

T = TypeVar("T")
Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class Store(Generic[T]):
    """A key-value store in one subfolder of the cache.

    It needs no lock, because files are written atomically. If a key is written twice, the last value stays.

    Attributes:
        name: The name of the subfolder.
        suffix: The file extension, such as `.json`.
        load: Reads a value from a path.
        save: Writes a value to a path.
        damage: The exception that `load` raises for a corrupt file.
    """

    name: str
    suffix: str
    load: Callable[[Path], T]
    save: Callable[[T, Path], object]
    damage: type[Exception] = ValueError
    _cache: Path = field(default_factory=cache_dir)

    def get(self, key: str) -> T | None:
        """Return the value under a key, or None if its file is missing or corrupt and must be recomputed."""
        try:
            return self.load(self._path(key))
        except (OSError, self.damage):
            return None

    def put(self, key: str, value: T) -> None:
        """Store a value under a key, replacing any earlier value."""
        with atomic_write(self._path(key)) as temporary_path:
            self.save(value, temporary_path)

    def remove(self, key: str) -> None:
        """Delete the value under a key. Nothing happens if it is missing or cannot be deleted."""
        with suppress(OSError):
            self._path(key).unlink()

    def require_writable(self) -> None:
        """Raise `PibBenchError` if the store's folder cannot be created or written to."""
        require_writable_folder(self._cache / self.name)

    def _path(self, key: str) -> Path:
        return self._cache / self.name / f"{key}{self.suffix}"


def json_store(name: str, kind: type[Record]) -> Store[Record]:
    """Return a store that keeps instances of the pydantic model `kind` as JSON, in the subfolder `name`."""
    return Store(
        name,
        ".json",
        load=lambda path: kind.model_validate_json(path.read_bytes()),
        save=lambda record, path: path.write_bytes(record.model_dump_json().encode()),
    )
