"""The command that joins shards."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench._util.keywords import flag
from pib_bench._util.terminal import count, plain_console
from pib_bench.cli.options import with_options


@with_options(overwrite=flag("Replace an entry that holds other results."))
def merge(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY...")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The entry to write. By default, one in results/.")
    ] = None,
    **options: Any,
) -> None:
    """Join the partial entries that `evaluate --shard` wrote."""
    # Imported here, so that --help answers at once.
    from pib_bench.reporting.entry_text import closing_report
    from pib_bench.runs.entry_file import default_path
    from pib_bench.runs.summary import whole_tasks

    entry = pib_bench.merge(entries, output, **options)
    console = plain_console()
    if entry.partial:
        unfinished = count(len(entry.dataset.tasks) - whole_tasks(entry.tasks.values()), "task")
        console.print(
            f"The entry is still partial: runs are missing from {unfinished}. "
            "Merge the other shards too, or give it to `evaluate` as --output.",
            soft_wrap=True,
        )
    else:
        console.print(closing_report(entry))
    console.print(f"\nWrote {output or default_path(entry)}", soft_wrap=True)
