"""The commands under `pib-bench leaderboard`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench._util.files import BOARD_FILE, BOARD_FOLDER
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import options_of
from pib_bench.cli.parsing import StrictCommand, with_options
from pib_bench.config import LoadingOptions
from pib_bench.reporting.terminal import Printer

app = typer.Typer(no_args_is_help=True, help="Check and submit entries, and build the leaderboard.")
FolderOption = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The leaderboard's folder.")]


@app.command(cls=StrictCommand)
@with_options(options_of(LoadingOptions, without=["revision"]))
def validate(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY", help="The entries' JSON files.")],
    rerun: Annotated[
        int, typer.Option(metavar="N", help="Train N of each entry's runs again, chosen at random.")
    ] = 0,
    folder: FolderOption = BOARD_FOLDER,
    **options: Any,
) -> None:
    """Check that an entry may be ranked, and recompute its metrics from its runs."""
    printer = Printer()
    for path in entries:
        entry = pib_bench.leaderboard.validate(path, rerun=rerun, folder=folder, **options)
        message = f"{path} is valid: its metrics follow from its {pluralize(len(entry.runs), 'run')}."
        if rerun:
            message += " The repeats are within the margin that the gap between seeds allows."
        printer.line(message)
    caveat = "This cannot prove that the runs took place."
    if not rerun:
        caveat += " --rerun N repeats N of them."
    printer.line(caveat)


@app.command(cls=StrictCommand)
def submit(
    entry: Annotated[Path, typer.Argument(metavar="ENTRY", help="The entry's JSON file.")],
    folder: FolderOption = BOARD_FOLDER,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", metavar="", help="Replace this model's entry on the leaderboard.")
    ] = False,
) -> None:
    """Validate an entry, add it to the leaderboard's folder, and print the steps for a pull request."""
    path = pib_bench.leaderboard.submit(entry, folder, overwrite=overwrite)
    branch = f"entry-{path.stem.replace('.', '-')}"
    git_commands = (
        ["git", "switch", "-c", branch],
        ["git", "add", "--", path.parent.as_posix(), (folder / BOARD_FILE).as_posix()],
        ["git", "commit", "-m", f"Add {path.stem}"],
        ["git", "push", "-u", "origin", branch],
    )
    printer = Printer()
    printer.line(f"Filed as {path}. In a clone of your fork of pib-bench, run:\n")
    for command in git_commands:
        printer.line(f"  {shlex.join(command)}")
    printer.line("\nThen open a pull request from that branch.")


@app.command(cls=StrictCommand)
def build(
    folder: FolderOption = BOARD_FOLDER,
    site: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the pages here, with copies of the files that they link to."),
    ] = None,
    repository: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The repository that takes submissions, for the pages to link to."),
    ] = None,
) -> None:
    """Validate the entries in the leaderboard's folder, and write its JSON and its HTML pages."""
    pib_bench.leaderboard.build(folder, site=site, repository=repository)
    Printer().line(f"Wrote {folder / BOARD_FILE} and {(site or folder) / 'index.html'}")


@app.command(cls=StrictCommand)
def show(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help="The leaderboard's folder. By default leaderboard/, or else the one in this release.",
        ),
    ] = None,
    archive: Annotated[
        bool, typer.Option("--archive", metavar="", help="Print the earlier protocols' tables instead.")
    ] = False,
) -> None:
    """Print the leaderboard."""
    pib_bench.leaderboard.show(folder, archive=archive)
