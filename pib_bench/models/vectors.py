"""Read word vectors in GloVe's text format, with or without a word2vec header."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from pib_bench._util.files import opened_text, require_file_size, user_path
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.hub_faults import hub_fault
from pib_bench.models.repository import download

MAX_FILE_BYTES = 8 * 10**9
_PATTERNS = ["*.txt", "*.vec"]
_FORMAT = "Each line holds a word, then its numbers, with spaces between."


@dataclass(frozen=True)
class Vectors:
    words: list[str]
    table: NDArray[np.float32]


def locate_vectors(source: str, revision: str | None) -> tuple[Path, str | None]:
    """Find a local file, or `org/repo[/file]` on the Hub with its revision resolved to a commit."""
    path = user_path(source)
    if path.exists():
        if revision:
            raise PibBenchError(f"{source} is a local file, which has no revisions.")
        return path, None
    parts = source.split("/")
    repository, inside = "/".join(parts[:2]), parts[2:]
    if inside:
        path = download(repository, "/".join(inside), revision, "vectors")
        return path, path.parents[len(inside) - 1].name
    try:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # Each release of the Hub's client has other types for a lost connection.
        raise hub_fault(error, "vectors", source, revision) from error
    files = sorted(file for pattern in _PATTERNS for file in folder.rglob(pattern))
    if len(files) != 1:
        raise PibBenchError(f"{source} holds {len(files)} .txt or .vec files. Name one, as {source}/FILE.")
    return files[0], folder.name


def read_vectors(path: Path) -> Vectors:
    if path.suffix.lower() in (".zip", ".gz", ".bz2", ".xz"):
        raise PibBenchError(f"{path} is an archive. Unpack it, and name the text file.")
    if path.suffix.lower() == ".bin":
        raise PibBenchError(f"{path} is in a binary format. Save the vectors as text.")
    require_file_size(path, MAX_FILE_BYTES)
    with opened_text(path) as file:
        lines = ((number, line.strip(" \t\n")) for number, line in enumerate(file, start=1))
        filled = ((number, line) for number, line in lines if line)
        number, first = next(filled, (0, ""))
        fields = _fields(first)
        if len(fields) == 2 and all(field.isdecimal() for field in fields):
            return _read_rows(path, filled, width=int(fields[1]), promised=int(fields[0]))
        if first and len(fields) < 2:
            raise PibBenchError(f"{path}, line {number}: there is no vector. {_FORMAT}")
        return _read_rows(path, chain([(number, first)] if first else [], filled), width=len(fields) - 1)


def _read_rows(
    path: Path, lines: Iterable[tuple[int, str]], width: int, promised: int | None = None
) -> Vectors:
    rows: dict[str, NDArray[np.float32]] = {}
    seen = 0
    for number, line in lines:
        try:
            word, vector = _read_row(line, width)
        except ValueError as error:
            raise PibBenchError(f"{path}, line {number}: {summarize_error(error)}. {_FORMAT}") from error
        rows.setdefault(word, vector)
        seen += 1
    if not rows:
        raise PibBenchError(f"{path} holds no vectors.")
    if promised not in (None, seen):
        raise PibBenchError(
            f"{path} holds {seen:,} vectors, and its header says {promised:,}. Is it cut short?"
        )
    return Vectors(list(rows), np.stack(list(rows.values())))


def _read_row(line: str, width: int) -> tuple[str, NDArray[np.float32]]:
    # GloVe 840B has words with spaces, such as ". . .".
    fields = _fields(line)
    word, numbers = fields[:-width], fields[-width:]
    if not word or (len(word) > 1 and word[-1].lstrip("-")[:1].isdecimal()):
        raise ValueError(f"it has {len(fields) - 1} numbers, where the first line gives {width}")
    vector = np.array(numbers, dtype=np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("a number is not finite")
    return " ".join(word), vector


def _fields(line: str) -> list[str]:
    # Not str.split(), since a no-break space is a word in some files.
    return [field for field in line.replace("\t", " ").split(" ") if field]
