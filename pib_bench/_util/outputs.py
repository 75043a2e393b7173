"""Check a command's output paths before its work starts.

An output must be writable, and must not be one of the command's inputs or other outputs. It may replace an
existing file only if that file is empty or holds the same type of result, because any other file may have
taken the user hours to make. The writing itself is done later, by `files.atomic_write`.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from pib_bench._util.files import StrPath, require_writable_folder, user_path
from pib_bench.errors import PibBenchError, option_name, summarize_error

# A larger file is assumed not to be a result, so it is neither read nor replaced.
_MAX_RESULT_BYTES = 10**9


class FileType(NamedTuple):
    """A type of result file. An output may overwrite an existing file only if that file has this type.

    Attributes:
        noun: What error messages call such a file, such as "an entry".
        recognizes: Takes a file's bytes, and returns a true value if the file has this type. Otherwise it
            returns a false value or raises `ValueError`.
    """

    noun: str
    recognizes: Callable[[bytes], object]


# The type of an output that may overwrite only an empty file.
NEW_FILE_ONLY = FileType("", lambda _: False)


def json_file_of(kind: type[BaseModel], noun: str) -> FileType:
    """Return the type of the JSON files that the pydantic model `kind` accepts. Messages call them `noun`."""
    return FileType(noun, kind.model_validate_json)


def file_matching(pattern: bytes, noun: str) -> FileType:
    """Return the type of the files in which a regular expression has a match. Messages call them `noun`."""
    return FileType(noun, re.compile(pattern, re.DOTALL).search)


class Outputs:
    """Checks the paths that one command will write, and remembers them so that no two options share one.

    Args:
        *inputs: The command's inputs, which must not be overwritten. Those that are not paths are ignored.
    """

    def __init__(self, *inputs: object) -> None:
        self._input_paths = [user_path(path) for path in inputs if isinstance(path, str | os.PathLike)]
        self._keyword_by_path: dict[str, str] = {}

    def file(self, name: StrPath, holding: FileType, keyword: str = "output") -> Path:
        """Check that a file can be written without destroying anything, and return its path.

        Args:
            name: The path as the user gave it.
            holding: The type of file that will be written, and so may be overwritten.
            keyword: The option that gave the path, for error messages.

        Raises:
            PibBenchError: The path is not writable, is an input or another output, or holds other content.
        """
        if str(name).endswith(("/", "\\")):
            raise PibBenchError(f"The output is a file, such as {name}entry.json, not a folder.")
        path = self.claim(name, keyword)
        require_writable_folder(path.parent, path.name)
        try:
            if path.exists():
                _require_replaceable(path, holding, keyword)
        except OSError as error:
            raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
        return path

    def optional(self, name: StrPath | None, holding: FileType, keyword: str = "output") -> Path | None:
        """Check an output file as `file` does, or return None if the user did not ask for this output."""
        if name is None:
            return None
        return self.file(name, holding, keyword)

    def claim(self, name: StrPath, keyword: str = "output") -> Path:
        """Reserve a file or a folder for the option `keyword`, and return its path.

        Raises:
            PibBenchError: The path is one of the command's inputs, or another option has reserved it.
        """
        path = user_path(name)
        if self._is_input(path):
            raise PibBenchError(f"{path} is an input of this command. Choose another {option_name(keyword)}.")
        owner = self._keyword_by_path.setdefault(os.path.realpath(path), keyword)
        if owner != keyword:
            raise PibBenchError(f"Give {option_name(owner)} and {option_name(keyword)} different names.")
        return path

    def _is_input(self, path: Path) -> bool:
        # Unlike `Path.exists`, `os.path.exists` never raises an error, even for a name that is too long.
        if not os.path.exists(path):  # noqa: PTH110
            return False
        return any(os.path.exists(other) and path.samefile(other) for other in self._input_paths)  # noqa: PTH110


def require_saving(output: StrPath | None, save: bool) -> None:
    """Raise `PibBenchError` if the user gave an output path together with `save=False`."""
    if output is not None and not save:
        raise PibBenchError(
            f"{option_name('save', False)} writes nothing, so it takes no {option_name('output')}."
        )


def _require_replaceable(path: Path, file_type: FileType, keyword: str) -> None:
    """Raise `PibBenchError` unless an existing path is a writable file that is empty or has this type."""
    # An output is renamed into place, which would even replace a device such as /dev/null.
    if not path.is_file():
        problem = "a folder" if path.is_dir() else "not a plain file"
        raise PibBenchError(f"Cannot write {path}: it is {problem}.")
    if not os.access(path, os.W_OK):
        raise PibBenchError(f"Cannot write {path}: it is read-only.")
    if not _is_empty_or_of_type(path, file_type):
        problem = f"holds something else than {file_type.noun}" if file_type.noun else "exists already"
        raise PibBenchError(f"{path} {problem}. Choose another {option_name(keyword)}, or delete it.")


def _is_empty_or_of_type(path: Path, file_type: FileType) -> bool:
    size = path.stat().st_size
    if size == 0:
        return True
    if size > _MAX_RESULT_BYTES or file_type is NEW_FILE_ONLY:
        return False
    try:
        return bool(file_type.recognizes(path.read_bytes()))
    except ValueError:
        return False
