"""Find, read and write files.

Failures are raised as `PibBenchError`, with a message that names the file. Writes are atomic, so that a
crashed process leaves no partly written file under the final name. It may leave a hidden `.tmp` file.
"""

import json
import os
import re
import shutil
import time
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from pib_bench.errors import PibBenchError, summarize_error

StrPath = str | os.PathLike[str]
# The leaderboard's default folder, and the file in it that holds the ranking.
BOARD_FOLDER = Path("leaderboard")
BOARD_FILE = "leaderboard.json"
_RETRY_DELAY_SECONDS = (0.01, 0.05, 0.2, 0.5, 1, 2)
_MAX_SLUG_CHARACTERS = 80


def user_path(path: StrPath) -> Path:
    """Convert a path that the user gave to a `Path`, expanding a leading `~` or `~user`.

    A name such as `~old.json` is left as it is. `Path.expanduser` would raise an error for it or, on
    Windows, invent a home folder for a user of that name.
    """
    parts = Path(path).parts
    first_part = parts[0] if parts else ""
    if first_part == "~" or os.path.isdir(os.path.expanduser(first_part)):  # noqa: PTH111, PTH112
        return Path(os.path.expanduser(path))  # noqa: PTH111
    return Path(path)


def packaged_file(name: str) -> Path:
    """Return the path of bundled data, which is inside the package in a wheel and beside it in a clone."""
    package = Path(__file__).parents[1]
    if (package / name).exists():
        return package / name
    return package.parent / name


def cache_dir() -> Path:
    """Return the folder that caches generated datasets and finished runs.

    It is `PIB_BENCH_CACHE` if that is set, and otherwise `pib-bench` in `XDG_CACHE_HOME` or `~/.cache`.
    """
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "pib-bench"
    return user_path(os.environ.get("PIB_BENCH_CACHE") or default).absolute()


def slug(name: str) -> str:
    """Turn a name, such as a model's Hub id, into a short string that is safe to use in a file name."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")
    return safe_name[-_MAX_SLUG_CHARACTERS:].lstrip("-") or "model"


def file_signature(path: Path) -> tuple[int, int, int] | None:
    """Return a file's inode, modification time and size, to detect a change. None if it cannot be found."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_text(path: Path) -> str:
    """Read a whole UTF-8 file, or raise `PibBenchError` if that fails."""
    with opened_text(path) as file:
        return file.read()


@contextmanager
def opened_text(path: Path, encoding: str = "utf-8", advice: str = "Save it as UTF-8.") -> Iterator[TextIO]:
    """Open a text file for reading, and turn any I/O or decoding error in the context into `PibBenchError`.

    Args:
        path: The file.
        encoding: Its encoding. With UTF-8, a byte order mark is skipped.
        advice: What the error message suggests if the file is not in that encoding.
    """
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield file
    except UnicodeError as error:
        raise PibBenchError(f"{path} is not {encoding.upper()} text. {advice}") from error
    except OSError as error:
        raise PibBenchError(f"Cannot read {path}: {summarize_error(error)}.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, or raise `PibBenchError` if it is unreadable or invalid."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise PibBenchError(f"{path}: {error}.") from error


def json_objects(lines: Iterable[str], origin: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Parse JSON Lines, and yield each object with its line number from 1. Blank lines are skipped.

    Args:
        lines: The lines of the file.
        origin: The file's name, for the error message.

    Raises:
        PibBenchError: A line is not a JSON object.
    """
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise PibBenchError(
                f"{origin}, line {line_number}: JSON Lines has one whole object on each line."
            )
        yield line_number, row


def require_file_size(path: Path, limit: int, advice: str = "") -> None:
    """Raise `PibBenchError` if a file is larger than `limit` bytes. `advice` ends the message."""
    if path.is_file() and path.stat().st_size > limit:
        size = f"{limit // 10**9} GB" if limit >= 10**9 else f"{limit // 10**6} MB"
        raise PibBenchError(f"{path} is over the limit of {size}. {advice}".rstrip())


def require_writable_folder(folder: Path, *file_names: str) -> None:
    """Check that a folder can be created and written to, before any slow work depends on it.

    The check writes into a temporary folder and deletes it. It does not create `folder`.

    Args:
        folder: The folder, which need not exist yet.
        *file_names: The files that will be written in it. The file system must accept their names.

    Raises:
        PibBenchError: The folder or one of the files could not be created.
    """
    folder = Path(os.path.normpath(folder))
    try:
        existing = _nearest_existing_path(folder)
        if existing is None:
            raise PibBenchError(f"Cannot write to {folder}: there is no such drive.")
        if not existing.is_dir():
            problem = "a file, not a folder" if existing.exists() else "a link that leads nowhere"
            raise PibBenchError(f"Cannot write to {folder}: {existing} is {problem}.")
        # Not `tempfile`: if permission is denied on Windows, it goes on trying other names for hours.
        trial_folder = existing / _temporary_name()
        trial_folder.mkdir()
        try:
            missing_folders = folder.absolute().relative_to(existing.absolute()).parts
            for name in (*missing_folders, *file_names):
                (trial_folder / name).touch()
        finally:
            shutil.rmtree(trial_folder, ignore_errors=True)
    except OSError as error:
        raise PibBenchError(f"Cannot write to {folder}: {summarize_error(error)}.") from error


def _nearest_existing_path(path: Path) -> Path | None:
    """Return the path if it exists, or else its nearest ancestor that does. A broken link counts."""
    for candidate in (path, *path.absolute().parents):
        if os.path.lexists(candidate):
            return candidate
    return None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the context ends without an error.

    Missing parent folders are created. An `OSError` is raised as `PibBenchError`.
    """
    # Absolute, because Arrow mistakes a relative path with a colon for a URI.
    temporary_path = path.absolute().with_name(_temporary_name())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        _replace_with_retries(temporary_path, path)
    except OSError as error:
        raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically, in UTF-8 and with Unix line endings."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def _temporary_name() -> str:
    return f".{uuid.uuid4().hex}.tmp"


def _replace_with_retries(source: Path, target: Path) -> None:
    """Rename `source` to `target`. Windows refuses while a reader or a virus scanner has either one open."""
    for delay in _RETRY_DELAY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)
