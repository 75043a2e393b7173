"""Reading users' files, and writing ours so that a crash leaves no half of one."""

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
BOARD_FOLDER = Path("leaderboard")
BOARD_FILE = "leaderboard.json"
_REPLACE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)


def user_path(path: StrPath) -> Path:
    """Expand a leading ~ or ~user.

    At a name such as `~old.json`, `Path.expanduser` would raise, and Windows would make up a user's folder.
    """
    first = next(iter(Path(path).parts), "")
    is_home = first == "~" or os.path.isdir(os.path.expanduser(first))  # noqa: PTH111, PTH112
    return Path(os.path.expanduser(path) if is_home else path)  # noqa: PTH111


def packaged_file(name: str) -> Path:
    """Find data that a wheel holds inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name


def cache_dir() -> Path:
    """Return where built rows and finished runs are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "pib-bench"
    return user_path(os.environ.get("PIB_BENCH_CACHE") or default).absolute()


def read_text(path: Path) -> str:
    with opened_text(path) as file:
        return file.read()


@contextmanager
def opened_text(path: Path, encoding: str = "utf-8", advice: str = "Save it as UTF-8.") -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield file
    except UnicodeError as error:
        raise PibBenchError(f"{path} is not {encoding.upper()} text. {advice}") from error
    except OSError as error:
        raise PibBenchError(f"Cannot read {path}: {summarize_error(error)}.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise PibBenchError(f"{path}: {error}.") from error


def json_objects(lines: Iterable[str], origin: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise PibBenchError(f"{origin}, line {number}: JSON Lines has one whole object on each line.")
        yield number, row


def require_file_size(path: Path, limit: int, advice: str = "") -> None:
    if path.is_file() and path.stat().st_size > limit:
        size = f"{limit // 10**9} GB" if limit >= 10**9 else f"{limit // 10**6} MB"
        raise PibBenchError(f"{path} is over the limit of {size}. {advice}".rstrip())


def require_writable_folder(folder: Path, *inside: str) -> None:
    """Prove that the folder can be made and can take a file of any such name, before work depends on it."""
    folder = Path(os.path.normpath(folder))
    try:
        nearest = next(
            (place for place in (folder, *folder.absolute().parents) if os.path.lexists(place)), None
        )
        if nearest is None:
            raise PibBenchError(f"Cannot write to {folder}: there is no such drive.")
        if not nearest.is_dir():
            what = "a file, not a folder" if nearest.exists() else "a link that leads nowhere"
            raise PibBenchError(f"Cannot write to {folder}: {nearest} is {what}.")
        # Not `tempfile`, which on Windows answers a refusal by trying other names, for hours.
        (trial := nearest / _scratch_name()).mkdir()
        try:
            for name in (*folder.absolute().relative_to(nearest.absolute()).parts, *inside):
                (trial / name).touch()
        finally:
            shutil.rmtree(trial, ignore_errors=True)
    except OSError as error:
        raise PibBenchError(f"Cannot write to {folder}: {summarize_error(error)}.") from error


def slug(name: str) -> str:
    """Make a name that is safe as part of a file's name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[-80:].lstrip("-") or "model"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step once it is whole."""
    # Absolute, since Arrow takes a relative path with a colon for a URI.
    scratch = path.absolute().with_name(_scratch_name())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        _replace(scratch, path)
    except OSError as error:
        raise PibBenchError(f"Cannot write {path}: {summarize_error(error)}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _scratch_name() -> str:
    return f".{uuid.uuid4().hex}.tmp"


def _replace(scratch: Path, path: Path) -> None:
    """Rename, with patience: Windows refuses while a reader or a virus scanner has either file open."""
    for pause in _REPLACE_PAUSES:
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(pause)
    scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file is replaced."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None
