"""Find and read word vectors in GloVe's text format, with or without a word2vec header."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from pib_bench._util.files import opened_text, require_file_size, user_path
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.checkpoint_files import download, hub_error

MAX_FILE_BYTES = 8 * 10**9
_FILE_PATTERNS = ["*.txt", "*.vec"]
_FORMAT_HINT = "Each line holds a word, then its numbers, with spaces between."


@dataclass(frozen=True)
class Vectors:
    """Word vectors, in which row `i` of `table` is the vector of `words[i]`."""

    words: list[str]
    table: NDArray[np.float32]


def locate_vectors(source: str, revision: str | None) -> tuple[Path, str | None]:
    """Find a file of word vectors, and download it if it is on the Hub.

    Args:
        source: A local file, `org/repo/file` on the Hub, or `org/repo` if that has one .txt or .vec file.
        revision: A branch, tag or commit of the Hub repository.

    Returns:
        The file's local path, and the commit that it came from, which is None for a local file.
    """
    path = user_path(source)
    if path.exists():
        if revision:
            raise PibBenchError(f"{source} is a local file, which has no revisions.")
        return path, None

    # In the Hub's local cache, the folder of a revision is named after its commit.
    parts = source.split("/")
    repository = "/".join(parts[:2])
    file_parts = parts[2:]
    if file_parts:
        path = download(repository, "/".join(file_parts), revision, "vectors")
        return path, path.parents[len(file_parts) - 1].name
    try:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_FILE_PATTERNS))
    except Exception as error:  # Each release of the Hub client raises other types for a lost connection.
        raise hub_error(error, "vectors", source, revision) from error
    files: list[Path] = []
    for pattern in _FILE_PATTERNS:
        files += folder.rglob(pattern)
    if len(files) != 1:
        raise PibBenchError(f"{source} holds {len(files)} .txt or .vec files. Name one, as {source}/FILE.")
    return files[0], folder.name


def read_vectors(path: Path) -> Vectors:
    """Read a text file that has a word and its vector on each line. A repeated word keeps its first vector.

    A first line of two integers is a word2vec header, which gives the number of words and of dimensions.
    """
    if path.suffix.lower() in (".zip", ".gz", ".bz2", ".xz"):
        raise PibBenchError(f"{path} is an archive. Unpack it, and name the text file.")
    if path.suffix.lower() == ".bin":
        raise PibBenchError(f"{path} is in a binary format. Save the vectors as text.")
    require_file_size(path, MAX_FILE_BYTES)
    with opened_text(path) as file:
        lines = _numbered_lines(file)
        line_number, first_line = next(lines, (0, ""))
        if not first_line:
            raise PibBenchError(f"{path} holds no vectors.")
        fields = _split_fields(first_line)
        if len(fields) < 2:
            raise PibBenchError(f"{path}, line {line_number}: there is no vector. {_FORMAT_HINT}")
        if len(fields) == 2 and all(field.isdecimal() for field in fields):
            return _parse_lines(path, lines, dimensions=int(fields[1]), expected_count=int(fields[0]))
        return _parse_lines(path, chain([(line_number, first_line)], lines), dimensions=len(fields) - 1)


def _numbered_lines(file: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, stripped and with its line number."""
    for line_number, line in enumerate(file, start=1):
        stripped = line.strip(" \t\n")
        if stripped:
            yield line_number, stripped


def _parse_lines(
    path: Path, lines: Iterable[tuple[int, str]], dimensions: int, expected_count: int | None = None
) -> Vectors:
    """Parse numbered lines of vectors, and check their number against a header's `expected_count`."""
    vectors: dict[str, NDArray[np.float32]] = {}
    count = 0
    for line_number, line in lines:
        try:
            word, vector = _parse_line(line, dimensions)
        except ValueError as error:
            raise PibBenchError(
                f"{path}, line {line_number}: {summarize_error(error)}. {_FORMAT_HINT}"
            ) from error
        vectors.setdefault(word, vector)
        count += 1
    if not vectors:
        raise PibBenchError(f"{path} holds no vectors.")
    if expected_count is not None and count != expected_count:
        raise PibBenchError(
            f"{path} holds {count:,} vectors, and its header says {expected_count:,}. Is it cut short?"
        )
    return Vectors(list(vectors), np.stack(list(vectors.values())))


def _parse_line(line: str, dimensions: int) -> tuple[str, NDArray[np.float32]]:
    """Return a line's word and vector, or raise `ValueError` if the line is malformed."""
    # The vector is taken from the end, since GloVe 840B has words with spaces, such as ". . .".
    fields = _split_fields(line)
    word_parts = fields[:-dimensions]
    has_extra_number = len(word_parts) > 1 and word_parts[-1].lstrip("-")[:1].isdecimal()
    if not word_parts or has_extra_number:
        raise ValueError(f"it has {len(fields) - 1} numbers, where the first line gives {dimensions}")
    vector = np.array(fields[-dimensions:], dtype=np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("a number is not finite")
    return " ".join(word_parts), vector


def _split_fields(line: str) -> list[str]:
    # Not str.split(), since a no-break space is a word in some files.
    return [field for field in line.replace("\t", " ").split(" ") if field]
