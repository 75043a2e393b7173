"""The commands `report` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

import pib_bench
from pib_bench.reporting.terminal import Printer


def report(
    entry: Annotated[
        list[Path],
        typer.Argument(metavar="ENTRY_OR_RESULTS", help="Entries, or any results of scan, check and fix."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR_OR_HTML", help="Where to write the page. By default, a folder in results/."
        ),
    ] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="The format of an entry's plots: svg, pdf or png. You may give several. By default, the "
            "first two.",
        ),
    ] = None,
    no_examples: Annotated[
        bool,
        typer.Option("--no-examples", metavar="", help="Quote no sentences or rows on the page."),
    ] = False,
    task_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder of your own tasks, to quote their sentences."),
    ] = None,
) -> None:
    """Write one HTML page about the results of scan, check and fix, or about entries, with their plots."""
    options = {"formats": formats} if formats else {}
    paths = pib_bench.report(entry, output, examples=not no_examples, task_dir=task_dir, **options)
    printer = Printer()
    for path in paths:
        printer.line(f"Wrote {path}")


def compare(
    entries: Annotated[
        list[Path], typer.Argument(metavar="ENTRY", help="Two or more entries, made under one protocol.")
    ],
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the result as JSON.")] = None,
    latex: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the tables as LaTeX.")] = None,
    figure: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also plot the error curves, as .svg, .pdf or .png.")
    ] = None,
) -> None:
    """Compare entries task by task, and test whether one model does better."""
    pib_bench.compare(entries, output=output, latex=latex, figure=figure)
