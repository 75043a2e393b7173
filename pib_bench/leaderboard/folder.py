"""Read and write the leaderboard's folder.

The folder holds the accepted entries in `entries/`, and the ranking that is built from them in
`leaderboard.json`. An entry in `entries/` is called *filed*.
"""

import logging
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from pydantic import ValidationError

from pib_bench._util.files import BOARD_FILE, StrPath, read_text, write_text
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.leaderboard.board import Board, make_board, table_key
from pib_bench.leaderboard.validation import (
    MAX_SUBMISSION_BYTES,
    find_copied_run,
    is_same_model,
    read_valid_entry,
)
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import default_path, read_entry, write_entry

_log = logging.getLogger(__name__)
# Recognises a board that any release wrote, so that it may be replaced.
BOARD_JSON_TYPE = file_matching(rb'"tables".*"published"', "a board")


def read_filed_entries(folder: Path, skip: str | None = None) -> dict[str, Entry]:
    """Read and validate the entries in a leaderboard's folder, and return them by file name.

    Args:
        folder: The leaderboard's folder, which holds `entries/`.
        skip: The name of a file to leave out.
    """
    return {path.name: read_valid_entry(path) for path in _filed_paths(folder) if path.name != skip}


def _filed_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("entries/[!.]*.json"))


def require_original_runs(entry: Entry, source: StrPath, folder: Path) -> None:
    """Raise `PibBenchError` if a run of the entry is on the leaderboard already, under another model or name.

    Args:
        entry: The entry to check.
        source: The entry's file, for the message.
        folder: The leaderboard's folder.
    """
    for path in _filed_paths(folder):
        copied_run = find_copied_run(entry, read_entry(path, MAX_SUBMISSION_BYTES))
        if copied_run:
            raise PibBenchError(
                f"{source} cannot be ranked: its runs are those of a filed entry of another name or model. "
                f"{path} has {copied_run.describe()} too."
            )


def require_distinct_entries(entries: Mapping[str, Entry]) -> None:
    """Raise `PibBenchError` if one model has two entries in a table, or if two models share a run."""
    for first, second in combinations(entries, 2):
        if _is_same_row(entries[first], entries[second]):
            raise PibBenchError(
                f"{first} and {second} are entries for the same model and protocol. Keep one."
            )
        copied_run = find_copied_run(entries[second], entries[first])
        if copied_run:
            raise PibBenchError(
                f"{first} and {second} name two models, but share {copied_run.describe()}. One is a copy."
            )


def _is_same_row(first: Entry, second: Entry) -> bool:
    """Return whether two entries are of the same model, and belong in the same table of the leaderboard."""
    return is_same_model(first.model, second.model) and table_key(first) == table_key(second)


def add_entry(entry: Entry, folder: Path, overwrite: bool) -> Path:
    """Write a validated entry to `entries/`, rebuild `leaderboard.json`, and return the entry's path.

    Args:
        entry: The entry to add.
        folder: The leaderboard's folder.
        overwrite: Whether to replace a different entry of the same model in the same table.
    """
    name = default_path(entry).name
    path = folder / "entries" / name
    entries = read_filed_entries(folder, skip=name if overwrite else None)

    # At most one entry is replaced. If a second one matches too, `require_distinct_entries` refuses.
    replaced_path = path
    if not path.exists():
        for other_name, other in entries.items():
            if _is_same_row(other, entry):
                replaced_path = path.with_name(other_name)
                break
    replaced_entry = entries.pop(replaced_path.name, None)
    if replaced_entry is not None and replaced_entry != entry and not overwrite:
        raise PibBenchError(
            f"{replaced_path} holds other runs of this model. "
            f"Pass {option_name('overwrite', True)} to replace them."
        )
    entries[name] = entry
    require_distinct_entries(entries)

    write_entry(entry, path)
    if replaced_path != path:
        replaced_path.unlink()
    write_board(make_board(entries), folder)
    return path


def write_board(board: Board, folder: Path) -> None:
    """Write `leaderboard.json` to a folder. A file of that name that holds anything else is not replaced."""
    path = Outputs().file(folder / BOARD_FILE, BOARD_JSON_TYPE, "folder")
    write_text(path, board.model_dump_json(indent=2) + "\n")


def read_board(path: Path) -> Board:
    """Read a `leaderboard.json`. One of schema 2 is recomputed from the entries beside it, if there are any.

    Raises:
        PibBenchError: The file cannot be read, or is not a board.
    """
    try:
        board = Board.model_validate_json(read_text(path))
    except ValidationError as error:
        raise PibBenchError(
            f"{path} is not a board ({summarize_error(error)}). Run `leaderboard build`."
        ) from error
    if board.schema_version != 2:
        return board
    entries = read_filed_entries(path.parent)
    if entries:
        return make_board(entries)
    _log.warning(
        "An earlier release built this board, and its intervals are too narrow. "
        "%s has no entries to correct them from.",
        path.parent / "entries",
    )
    return board
