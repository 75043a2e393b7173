"""The command that joins shards."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench
from pib_bench.cli.options import Overwrite
from pib_bench.terminal import count, plain_console


def merge(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY...")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The entry to write. By default, one in results/.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Join the partial entries that `evaluate --shard` wrote."""
    # Imported here, so that --help answers at once.
    from pib_bench.results.display import verdict_of
    from pib_bench.results.entry_file import default_path

    entry = pib_bench.merge(entries, output, overwrite=overwrite)
    console = plain_console()
    if entry.partial:
        unfinished = count(len(entry.dataset.tasks) - len(entry.tasks), "task")
        console.print(
            f"The entry is still partial: runs are missing from {unfinished}. "
            "Merge the other shards too, or give it to `evaluate` as --output.",
            soft_wrap=True,
        )
    else:
        console.print(verdict_of(entry))
    console.print(f"\nWrote {output or default_path(entry)}", soft_wrap=True)
