"""Results that are kept in the cache, one file each, under the hash of all that decides them."""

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
    """A folder of the cache. It needs no lock: files appear whole, and two writers of a key agree."""

    name: str
    suffix: str
    load: Callable[[Path], T]
    save: Callable[[T, Path], object]
    # What `load` raises at a damaged file.
    damage: type[Exception] = ValueError
    _cache: Path = field(default_factory=cache_dir)

    def get(self, key: str) -> T | None:
        """Return what is kept under a key. None also for a damaged file, whose work is then done again."""
        try:
            return self.load(self._cache / self.name / f"{key}{self.suffix}")
        except (OSError, self.damage):
            return None

    def put(self, key: str, value: T) -> None:
        with atomic_write(self._cache / self.name / f"{key}{self.suffix}") as scratch:
            self.save(value, scratch)

    def remove(self, key: str) -> None:
        with suppress(OSError):
            (self._cache / self.name / f"{key}{self.suffix}").unlink()

    def require_writable(self) -> None:
        require_writable_folder(self._cache / self.name)


def json_store(name: str, kind: type[Record]) -> Store[Record]:
    return Store(
        name,
        ".json",
        load=lambda path: kind.model_validate_json(path.read_bytes()),
        save=lambda record, path: path.write_bytes(record.model_dump_json().encode()),
    )
