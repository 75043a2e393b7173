"""The command that writes an entry's report."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench
from pib_bench._util.terminal import plain_console


def report(
    entry: Annotated[Path, typer.Argument(metavar="ENTRY")],
    output: Annotated[
        Path | None, typer.Option(metavar="DIR_OR_HTML", help="By default, a folder in results/.")
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", help="svg, pdf or png. By default, the first two.")
    ] = None,
) -> None:
    """Write an entry as one HTML page, with figures and tables for a paper."""
    paths = pib_bench.report(entry, output, formats=formats) if formats else pib_bench.report(entry, output)
    plain_console().print("\n".join(f"Wrote {path}" for path in paths), soft_wrap=True)
