"""The commands of the leaderboard."""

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
from pib_bench.reporting.legacy import plain_console

app = typer.Typer(no_args_is_help=True, help="Check and submit entries, and build the leaderboard.")
Folder = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The leaderboard's folder.")]


@app.command(cls=StrictCommand)
@with_options(options_of(LoadingOptions, without=["revision"]))
def validate(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY...")],
    rerun: Annotated[int, typer.Option(metavar="N", help="Repeat N of its runs, chosen at random.")] = 0,
    folder: Folder = BOARD_FOLDER,
    **options: Any,
) -> None:
    """Check that an entry may be ranked, and recompute its figures from its runs."""
    for path in entries:
        entry = pib_bench.leaderboard.validate(path, rerun=rerun, folder=folder, **options)
        repeated = " The repeats differ by no more than seeds do." if rerun else ""
        _say(f"{path} is valid: its figures follow from its {pluralize(len(entry.runs), 'run')}.{repeated}")
    _say("This cannot prove that the runs took place." + ("" if rerun else " --rerun N repeats N of them."))


@app.command(cls=StrictCommand)
def submit(
    entry: Annotated[Path, typer.Argument(metavar="ENTRY")],
    folder: Folder = BOARD_FOLDER,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace this model's filed entry.")] = False,
) -> None:
    """Validate an entry, file it, and print the steps for a pull request."""
    path = pib_bench.leaderboard.submit(entry, folder, overwrite=overwrite)
    branch = f"entry-{path.stem.replace('.', '-')}"
    steps = (
        ["git", "switch", "-c", branch],
        ["git", "add", "--", path.parent.as_posix(), (folder / BOARD_FILE).as_posix()],
        ["git", "commit", "-m", f"Add {path.stem}"],
        ["git", "push", "-u", "origin", branch],
    )
    _say(f"Filed as {path}. In a clone of your fork of pib-bench, run:\n")
    _say("\n".join(f"  {shlex.join(step)}" for step in steps))
    _say("\nThen open a pull request from that branch.")


@app.command(cls=StrictCommand)
def build(
    folder: Folder = BOARD_FOLDER,
    site: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the pages here, with all that they link to.")
    ] = None,
    repository: Annotated[str | None, typer.Option(metavar="URL", help="For the pages to link to.")] = None,
) -> None:
    """Validate the filed entries, and write the board's JSON and pages."""
    pib_bench.leaderboard.build(folder, site=site, repository=repository)
    _say(f"Wrote {folder / BOARD_FILE} and {(site or folder) / 'index.html'}")


@app.command(cls=StrictCommand)
def show(
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="By default, leaderboard, or this release's.")
    ] = None,
    archive: Annotated[
        bool, typer.Option("--archive", help="Print the earlier protocols' tables instead.")
    ] = False,
) -> None:
    """Print the board."""
    pib_bench.leaderboard.show(folder, archive=archive)


def _say(text: str) -> None:
    plain_console().print(text, soft_wrap=True)
