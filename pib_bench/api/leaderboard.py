"""The public functions of `pib_bench.leaderboard`: `validate`, `submit`, `build` and `show`."""

from collections.abc import Mapping
from pathlib import Path

from pib_bench._util.files import (
    BOARD_FILE,
    BOARD_FOLDER,
    StrPath,
    packaged_file,
    read_text,
    user_path,
    write_text,
)
from pib_bench._util.outputs import Outputs
from pib_bench.errors import PibBenchError, option_name
from pib_bench.leaderboard.board import Board, make_board_with_comparisons
from pib_bench.leaderboard.folder import (
    BOARD_JSON_TYPE,
    add_entry,
    read_board,
    read_filed_entries,
    require_distinct_entries,
    require_original_runs,
    write_board,
)
from pib_bench.leaderboard.reruns import require_reruns_agree, rerun_sample
from pib_bench.leaderboard.validation import read_valid_entry
from pib_bench.reporting.html import HTML_PAGE_TYPE
from pib_bench.reporting.leaderboard.board import describe_board
from pib_bench.reporting.leaderboard.reruns import describe_reruns
from pib_bench.reporting.leaderboard.site import Site
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import ENTRY_FILE, entry_json


def validate(
    entry: StrPath,
    *,
    rerun: int = 0,
    device: str = "auto",
    trust_remote_code: bool = False,
    folder: StrPath | None = BOARD_FOLDER,
) -> Entry:
    """Check that an entry may be ranked on the leaderboard.

    The entry must be complete for the versions of the protocol, dataset and engine that it names, and its
    metrics must follow from its runs. Only `rerun` gives evidence that those runs took place.

    Args:
        entry: The entry's file.
        rerun: Train this many of its runs again, chosen at random from all but the calibration, and print
            the results. The entry is refused if they differ by clearly more than two seeds usually do.
        device: Where to train them: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        trust_remote_code: Run the custom code that comes with the model.
        folder: The leaderboard's folder. The entry is refused if one of its runs is there already, under
            another model or name. None skips that check.

    Returns:
        The entry.

    Raises:
        PibBenchError: The entry may not be ranked. The message gives the first reason.

    Examples:
        >>> import pib_bench
        >>> entry = pib_bench.leaderboard.validate("entry.json")
        >>> entry.model.name, entry.protocol.name
        ('FacebookAI/roberta-base', 'two-sided')
    """
    if rerun < 0:
        raise PibBenchError(f"{option_name('rerun')} is a number of runs, not {rerun}.")
    valid_entry = read_valid_entry(entry)
    if folder is not None:
        require_original_runs(valid_entry, entry, user_path(folder))
    if rerun:
        reruns = rerun_sample(valid_entry, rerun, device, trust_remote_code)
        Printer().show(*describe_reruns(reruns))
        require_reruns_agree(reruns)
    return valid_entry


def submit(entry: StrPath, folder: StrPath = BOARD_FOLDER, *, overwrite: bool = False) -> Path:
    """Validate an entry, copy it into the leaderboard's folder, and rebuild `leaderboard.json`.

    Args:
        entry: The entry's file.
        folder: The leaderboard's folder.
        overwrite: Replace this model's entry under the same protocol, if that holds other runs.

    Returns:
        The path of the copy, in the folder's `entries/`.

    Raises:
        PibBenchError: The entry may not be ranked, or the leaderboard has another entry of its model under
            the same protocol and `overwrite` is off.

    Examples:
        >>> import pib_bench
        >>> pib_bench.leaderboard.submit("entry.json").as_posix()
        'leaderboard/entries/FacebookAI-roberta-base.two-sided....json'
    """
    valid_entry = validate(entry, folder=folder)
    return add_entry(valid_entry, user_path(folder), overwrite)


def build(
    folder: StrPath = BOARD_FOLDER, *, site: StrPath | None = None, repository: str | None = None
) -> Board:
    """Validate every entry in the leaderboard's folder, and write `leaderboard.json` and the HTML pages.

    Args:
        folder: The leaderboard's folder, which holds `entries/`.
        site: Write the pages to this folder instead, with copies of the JSON files that they link to.
        repository: The URL of the repository that takes submissions, for the pages to link to.

    Returns:
        The leaderboard.

    Raises:
        PibBenchError: An entry may not be ranked, one model has two entries in the same table, or entries of
            different models share a run.

    Examples:
        >>> import pib_bench
        >>> board = pib_bench.leaderboard.build("leaderboard", site="public")  # Open public/index.html.
        >>> [row.label for row in board.tables[0].rows]
        ['google-t5/t5-small']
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
    entries = read_filed_entries(folder)
    require_distinct_entries(entries)
    board, comparisons = make_board_with_comparisons(entries)
    write_board(board, folder)
    site_folder = folder if site is None else user_path(site)
    pages = Site(board, comparisons, entries, repository).render_pages()
    _write_site(site_folder, pages, entries, folder)
    return board


def _write_site(
    site_folder: Path, pages: Mapping[str, str], entries: Mapping[str, Entry], board_folder: Path
) -> None:
    """Write the pages and, outside the leaderboard's own folder, copies of the JSON files that they link to.

    Every path is checked before any file is written.
    """
    files = [(name, page, HTML_PAGE_TYPE) for name, page in pages.items()]
    if site_folder.resolve() != board_folder.resolve():
        files += [(f"entries/{name}", entry_json(entry), ENTRY_FILE) for name, entry in entries.items()]
        files.append((BOARD_FILE, read_text(board_folder / BOARD_FILE), BOARD_JSON_TYPE))
    text_by_path = {}
    for name, text, file_type in files:
        text_by_path[Outputs().file(site_folder / name, file_type, "site")] = text
    for path, text in text_by_path.items():
        write_text(path, text)


def show(folder: StrPath | None = None, *, archive: bool = False) -> Board:
    """Print the leaderboard.

    Args:
        folder: The leaderboard's folder. By default `leaderboard` or, if that holds no leaderboard, the one
            that comes with this release.
        archive: Print the tables of earlier versions of the protocols, in place of the current ones.

    Returns:
        The leaderboard.

    Raises:
        PibBenchError: The folder holds no leaderboard.

    Examples:
        >>> import pib_bench
        >>> board = pib_bench.leaderboard.show("leaderboard")
        Protocol two-sided (version 1), ...
        >>> board.tables[0].rows[0].label
        'google-t5/t5-small'
    """
    path = user_path(folder or BOARD_FOLDER) / BOARD_FILE
    if folder is None and not path.exists():
        path = packaged_file(f"leaderboard/{BOARD_FILE}")
    board = read_board(path)
    Printer().show(*describe_board(board, archive))
    return board
