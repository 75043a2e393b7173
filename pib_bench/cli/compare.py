"""The command that compares entries."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench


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
