"""The leaderboard's folder: `entries/`, and the JSON, page and reports that are built from them."""

from itertools import combinations
from pathlib import Path

from pydantic import ValidationError

from pib_bench._util.files import BOARD_FILE, BOARD_FOLDER, StrPath, read_text, shipped, user_path, write_text
from pib_bench._util.terminal import plain_console
from pib_bench.errors import PibBenchError, option, summarize
from pib_bench.leaderboard import display
from pib_bench.leaderboard.board import Board, make_board, table_key
from pib_bench.leaderboard.validation import validate
from pib_bench.reporting.entry_text import model_label
from pib_bench.reporting.page import report_page
from pib_bench.reporting.pages import render
from pib_bench.runs.entry_file import default_path, write_entry
from pib_bench.schema.entry import Entry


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
    new, folder = validate(entry), user_path(folder)
    name = default_path(new).name
    path = folder / "entries" / name
    entries = _filed(folder, but=name if overwrite else None)
    rivals = (folder / "entries" / other for other, filed in entries.items() if _same_row(filed, new))
    # One at most: an entry that matches two filed ones is refused below.
    replaced = path if path.exists() else next(rivals, path)
    if entries.pop(replaced.name, new) != new and not overwrite:
        raise PibBenchError(
            f"{replaced} holds other runs of this model. Pass {option('overwrite', True)} to replace them."
        )
    entries[name] = new
    _require_distinct(entries)
    write_entry(new, path)
    if replaced != path:
        replaced.unlink()
    _write_board(entries, folder)
    return path


def build(folder: StrPath = BOARD_FOLDER) -> Board:
    """Validate every filed entry, and write the board's JSON, its page and each entry's report.

    Args:
        folder: The leaderboard's folder, which holds `entries/`.

    Returns:
        The board.

    Raises:
        PibBenchError: An entry cannot be ranked, or two are of one model.
    """
    folder = user_path(folder)
    if not (folder / "entries").is_dir():
        raise PibBenchError(
            f"There is no {folder / 'entries'}. Run this in a clone, or submit an entry first."
        )
    entries = _filed(folder)
    _require_distinct(entries)
    board = _write_board(entries, folder)
    for name, entry in entries.items():
        write_text(folder / "reports" / f"{name}.html", report_page(entry))
    write_text(folder / "index.html", render("board.html", board=board, display=display))
    return board


def show(folder: StrPath | None = None) -> Board:
    """Print the board.

    Args:
        folder: The leaderboard's folder. By default `leaderboard`, or else the one of this release.

    Returns:
        The board.

    Raises:
        PibBenchError: The folder holds no board.
    """
    path = user_path(folder or BOARD_FOLDER) / BOARD_FILE
    if folder is None and not path.exists():
        path = shipped(f"leaderboard/{BOARD_FILE}")
    try:
        board = Board.model_validate_json(read_text(path))
    except ValidationError as error:
        raise PibBenchError(
            f"{path} is not a board ({summarize(error)}). Run `leaderboard build`."
        ) from error
    plain_console().print(display.board_report(board))
    return board


def _filed(folder: Path, but: str | None = None) -> dict[str, Entry]:
    paths = sorted(folder.glob("entries/[!.]*.json"))
    return {path.name: validate(path) for path in paths if path.name != but}


def _same_row(one: Entry, other: Entry) -> bool:
    """Are they of one model, in one table? It may have two names, or two hashes under two Transformers."""
    a, b = one.model, other.model
    same_model = a.weights_hash == b.weights_hash or (model_label(a), a.revision) == (
        model_label(b),
        b.revision,
    )
    return same_model and a.training_mode() == b.training_mode() and table_key(one) == table_key(other)


def _require_distinct(entries: dict[str, Entry]) -> None:
    for first, second in combinations(entries, 2):
        if _same_row(entries[first], entries[second]):
            raise PibBenchError(
                f"{first} and {second} are entries for the same model and protocol. Keep one."
            )


def _write_board(entries: dict[str, Entry], folder: Path) -> Board:
    board = make_board(entries)
    write_text(folder / BOARD_FILE, board.model_dump_json(indent=2) + "\n")
    return board
