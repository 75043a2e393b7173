"""The leaderboard's folder: `entries/`, and the JSON and pages that are built from them."""

import logging
from itertools import combinations
from pathlib import Path

from pydantic import ValidationError

from pib_bench._util.files import (
    BOARD_FILE,
    BOARD_FOLDER,
    StrPath,
    packaged_file,
    read_text,
    user_path,
    write_text,
)
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.leaderboard import display
from pib_bench.leaderboard.board import Board, compared_board, make_board, table_key
from pib_bench.leaderboard.copies import borrowed_run, filed_paths, same_model
from pib_bench.leaderboard.site import Site
from pib_bench.leaderboard.validate import validate
from pib_bench.reporting.html import A_PAGE
from pib_bench.reporting.legacy import plain_console
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import AN_ENTRY, default_path, entry_json, write_entry

_log = logging.getLogger(__name__)
_A_BOARD = file_matching(rb'"tables".*"published"', "a board")


def submit(entry: StrPath, folder: StrPath = BOARD_FOLDER, *, overwrite: bool = False) -> Path:
    """Validate an entry, file it, and rebuild the board's JSON.

    Args:
        entry: The entry's file.
        folder: The leaderboard's folder.
        overwrite: Replace this model's filed entry, if that holds other runs.

    Returns:
        Where the entry is filed.

    Raises:
        PibBenchError: The entry cannot be ranked, or the board holds its model already.
    """
    new, folder = validate(entry, folder=folder), user_path(folder)
    name = default_path(new).name
    path = folder / "entries" / name
    entries = _filed(folder, but=name if overwrite else None)
    rivals = (folder / "entries" / other for other, filed in entries.items() if _same_row(filed, new))
    # One at most: an entry that matches two filed ones is refused below.
    replaced = path if path.exists() else next(rivals, path)
    if entries.pop(replaced.name, new) != new and not overwrite:
        raise PibBenchError(
            f"{replaced} holds other runs of this model. Pass {option_name('overwrite', True)} to replace them."
        )
    entries[name] = new
    _require_distinct(entries)
    write_entry(new, path)
    if replaced != path:
        replaced.unlink()
    _write_board(make_board(entries), folder)
    return path


def build(
    folder: StrPath = BOARD_FOLDER, *, site: StrPath | None = None, repository: str | None = None
) -> Board:
    """Validate every filed entry, and write the board's JSON and its pages.

    Args:
        folder: The leaderboard's folder, which holds `entries/`.
        site: Write the pages to this folder instead, with copies of all that they link to.
        repository: The address of the repository that takes submissions, for the pages to link to.

    Returns:
        The board.

    Raises:
        PibBenchError: An entry cannot be ranked, or two are of one model or share runs.
    """
    folder = user_path(folder)
    if not (folder / "entries").is_dir():
        raise PibBenchError(
            f"There is no {folder / 'entries'}. Run this in a clone, or submit an entry first."
        )
    if repository is not None and not repository.startswith(("https://", "http://")):
        raise PibBenchError(
            f"{option_name('repository')} is an address that starts with https://, not {repository}."
        )
    entries = _filed(folder)
    _require_distinct(entries)
    board, comparisons = compared_board(entries)
    _write_board(board, folder)
    root = folder if site is None else user_path(site)
    files = {name: (page, A_PAGE) for name, page in Site(board, comparisons, entries, repository).pages()}
    if root.resolve() != folder.resolve():
        files |= {f"entries/{name}": (entry_json(entry), AN_ENTRY) for name, entry in entries.items()}
        files[BOARD_FILE] = read_text(folder / BOARD_FILE), _A_BOARD
    paths = {Outputs().file(root / name, holding, "site"): text for name, (text, holding) in files.items()}
    for path, text in paths.items():
        write_text(path, text)
    return board


def show(folder: StrPath | None = None, *, archive: bool = False) -> Board:
    """Print the board.

    Args:
        folder: The leaderboard's folder. By default `leaderboard`, or else the one of this release.
        archive: Print the tables of earlier versions of the protocols, in place of the current ones.

    Returns:
        The board.

    Raises:
        PibBenchError: The folder holds no board.
    """
    path = user_path(folder or BOARD_FOLDER) / BOARD_FILE
    if folder is None and not path.exists():
        path = packaged_file(f"leaderboard/{BOARD_FILE}")
    try:
        board = Board.model_validate_json(read_text(path))
    except ValidationError as error:
        raise PibBenchError(
            f"{path} is not a board ({summarize_error(error)}). Run `leaderboard build`."
        ) from error
    if board.schema_version == 2:
        board = _corrected(board, path.parent)
    plain_console().print(display.board_report(board, archive))
    return board


def _corrected(board: Board, folder: Path) -> Board:
    """Compute an earlier release's board anew, if its entries are there."""
    if entries := _filed(folder):
        return make_board(entries)
    _log.warning(
        "%s",
        f"An earlier release built this board, and its intervals are too narrow. {folder / 'entries'} has "
        "no entries to correct them from.",
    )
    return board


def _filed(folder: Path, but: str | None = None) -> dict[str, Entry]:
    return {path.name: validate(path, folder=None) for path in filed_paths(folder) if path.name != but}


def _same_row(one: Entry, other: Entry) -> bool:
    return same_model(one.model, other.model) and table_key(one) == table_key(other)


def _require_distinct(entries: dict[str, Entry]) -> None:
    for first, second in combinations(entries, 2):
        if _same_row(entries[first], entries[second]):
            raise PibBenchError(
                f"{first} and {second} are entries for the same model and protocol. Keep one."
            )
        if run := borrowed_run(entries[second], entries[first]):
            raise PibBenchError(
                f"{first} and {second} name two models, but share {run.describe()}. One is a copy."
            )


def _write_board(board: Board, folder: Path) -> None:
    write_text(
        Outputs().file(folder / BOARD_FILE, _A_BOARD, "folder"), board.model_dump_json(indent=2) + "\n"
    )
