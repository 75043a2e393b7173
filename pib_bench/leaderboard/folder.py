"""The leaderboard's folder: `entries/`, and the JSON, page and reports that are built from them."""

from pathlib import Path

from pydantic import ValidationError

from pib_bench.errors import PibBenchError, summarize
from pib_bench.files import StrPath, read_text, shipped, write_text
from pib_bench.leaderboard import display
from pib_bench.leaderboard.board import Board, make_board
from pib_bench.leaderboard.validation import validate
from pib_bench.pages import render
from pib_bench.reporting.page import report_page
from pib_bench.results.display import model_label
from pib_bench.results.entry import Entry
from pib_bench.results.entry_file import default_path, write_entry
from pib_bench.terminal import plain_console

DEFAULT_FOLDER = Path("leaderboard")
BOARD_FILE = "leaderboard.json"


def submit(entry: StrPath, folder: StrPath = DEFAULT_FOLDER, *, overwrite: bool = False) -> Path:
    """Validate an entry, file it and rebuild the board's JSON. Returns where it is filed."""
    new, folder = validate(entry), Path(folder).expanduser()
    name = default_path(new).name
    path = folder / "entries" / name
    entries = _filed(folder, but=name if overwrite else None)
    if entries.setdefault(name, new) != new:
        raise PibBenchError(f"{path} holds other runs of this model. Pass --overwrite to replace them.")
    _require_distinct(entries)
    write_entry(new, path)
    _write_board(entries, folder)
    return path


def build(folder: StrPath = DEFAULT_FOLDER) -> Board:
    """Validate every filed entry, and write the board's JSON, its page and each entry's report."""
    folder = Path(folder).expanduser()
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
    """Print the board of a folder: by default `leaderboard`, or else the one that this release came with."""
    path = Path(folder or DEFAULT_FOLDER).expanduser() / BOARD_FILE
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


def _require_distinct(entries: dict[str, Entry]) -> None:
    first_names: dict[object, str] = {}
    for name, entry in entries.items():
        table = entry.protocol.name, entry.protocol.version, entry.dataset.version
        if (
            first := first_names.setdefault((table, model_label(entry.model), entry.model.weights_hash), name)
        ) != name:
            raise PibBenchError(f"{first} and {name} are entries for the same model and protocol. Keep one.")


def _write_board(entries: dict[str, Entry], folder: Path) -> Board:
    board = make_board(entries)
    write_text(folder / BOARD_FILE, board.model_dump_json(indent=2) + "\n")
    return board
