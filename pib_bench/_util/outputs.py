"""Check where results will go, before the work starts. `files.replacing` then writes them whole."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from pib_bench._util.files import StrPath, require_writable_folder, user_path
from pib_bench.errors import PibBenchError, option_name, summarize_error

# No result of ours is larger, so a larger file is someone else's.
_MOST_BYTES = 10**9


class FileType(NamedTuple):
    """What an output may hold already, and so be replaced. Anything else may have cost hours."""

    noun: str
    recognizes: Callable[[bytes], object]


def json_file_of(kind: type[BaseModel], noun: str) -> FileType:
    return FileType(noun, kind.model_validate_json)


def file_matching(pattern: bytes, noun: str) -> FileType:
    return FileType(noun, re.compile(pattern, re.DOTALL).search)


NOTHING = FileType("", lambda _: False)


class Outputs:
    """The files that one command writes. None may be another of them, or one of the command's `inputs`."""

    def __init__(self, *inputs: object) -> None:
        self._inputs = [user_path(one) for one in inputs if isinstance(one, str | os.PathLike)]
        self._claimed: dict[str, str] = {}

    def file(self, name: StrPath, holding: FileType, keyword: str = "output") -> Path:
        """Return the path of an output, once it is known to be writable and to put nothing at risk."""
        if str(name).endswith(("/", "\\")):
            raise PibBenchError(f"The output is a file, such as {name}entry.json, not a folder.")
        path = self.claim(name, keyword)
        require_writable_folder(path.parent, path.name)
        try:
            # Files are replaced, not opened, which would also replace a device such as /dev/null.
            if path.exists() and not path.is_file():
                raise PibBenchError(
                    f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}."
                )
            if path.exists() and not os.access(path, os.W_OK):
                raise PibBenchError(f"Cannot write {path}: it is read-only.")
            if path.exists() and not _holds(path, holding):
                what = f"holds something else than {holding.noun}" if holding.noun else "exists already"
                raise PibBenchError(f"{path} {what}. Choose another {option_name(keyword)}, or delete it.")
        except OSError as error:
            raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
        return path

    def optional(self, name: StrPath | None, holding: FileType, keyword: str = "output") -> Path | None:
        return None if name is None else self.file(name, holding, keyword)

    def claim(self, name: StrPath, keyword: str = "output") -> Path:
        """Reserve a file or a folder for one output."""
        path = user_path(name)
        if os.path.exists(path) and any(os.path.exists(one) and path.samefile(one) for one in self._inputs):  # noqa: PTH110
            raise PibBenchError(f"{path} is an input of this command. Choose another {option_name(keyword)}.")
        if (other := self._claimed.setdefault(os.path.realpath(path), keyword)) != keyword:
            raise PibBenchError(f"Give {option_name(other)} and {option_name(keyword)} different names.")
        return path


def require_saving(output: StrPath | None, save: bool) -> None:
    """Refuse an output that would never be written."""
    if output is not None and not save:
        raise PibBenchError(
            f"{option_name('save', False)} writes nothing, so it takes no {option_name('output')}."
        )


def _holds(path: Path, holding: FileType) -> bool:
    if (size := path.stat().st_size) == 0 or size > _MOST_BYTES or holding is NOTHING:
        return size == 0
    try:
        return bool(holding.recognizes(path.read_bytes()))
    except ValueError:
        return False
