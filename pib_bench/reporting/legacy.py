"""Rich tables for the modules that do not return blocks yet. Delete it with its last caller."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pib_bench.reporting import document, export, terminal


def plain_console(stderr: bool = False) -> Console:
    return terminal._plain_console(stderr, quiet=False)


def table(*headings: str, text_columns: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    return result


def as_terminal(columns: document.Columns, rows: Iterable[Any]) -> Table:
    return terminal._rich_table(document.Table(columns, rows))


def as_csv(columns: document.Columns, rows: Iterable[Any]) -> str:
    return export.to_csv(document.Table(columns, rows))


def as_latex(columns: document.Columns, rows: Iterable[Any], note: str = "") -> str:
    return export.to_latex(document.Table(columns, rows), note)
