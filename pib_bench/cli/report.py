"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench
from pib_bench.reporting.legacy import plain_console


def report(
    entry: Annotated[list[Path], typer.Argument(metavar="ENTRY_OR_RESULTS...")],
    output: Annotated[
        Path | None, typer.Option(metavar="DIR_OR_HTML", help="By default, a folder in results/.")
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", help="svg, pdf or png. By default, the first two.")
    ] = None,
) -> None:
    """Write one HTML page: of the JSON of scan, check and fix, or of an entry, with figures for a paper."""
    paths = pib_bench.report(entry, output, formats=formats) if formats else pib_bench.report(entry, output)
    plain_console().print("\n".join(f"Wrote {path}" for path in paths), soft_wrap=True)


def compare(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY...")],
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the result as JSON.")] = None,
    latex: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the tables as LaTeX.")] = None,
    figure: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also draw the curves of error, as .svg, .pdf or .png.")
    ] = None,
) -> None:
    """Set entries side by side, and test whether one model does better."""
    pib_bench.compare(entries, output=output, latex=latex, figure=figure)
