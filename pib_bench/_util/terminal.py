"""Shared conventions for terminal output."""

import math
import os
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from pib_bench.errors import escape_controls

_LOG_WIDTH = 160


def silence(stream: IO[str]) -> None:
    """Discard a stream whose reader, such as `head`, has left, so that the command still writes its files."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_controls(text), **options)

    def on_broken_pipe(self) -> None:
        silence(self.file)


def plain_console(stderr: bool = False) -> Console:
    """Make a console that prints users' text as it is: a name such as `NP[bold]` is not markup."""
    console = _PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _LOG_WIDTH)
    return console


class Printer:
    """Prints results on stdout, unless it is `quiet`. Progress and warnings go through `logging`."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = plain_console()
        self.console.quiet = quiet

    def show(self, *parts: RenderableType) -> None:
        self.console.print(*parts)

    def line(self, text: str) -> None:
        """Print a text without breaking it, so that a path or a command in it can be copied."""
        self.console.print(text, soft_wrap=True)

    def wrote(self, *paths: object) -> None:
        if written := [str(path) for path in paths if path]:
            self.line(f"\nWrote {' and '.join(written)}")


def table(*headings: str, text_columns: int = 1) -> Table:
    """Start a table whose first columns hold text and the rest figures. Nothing is ever cut off."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    return result


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def percent_down(share: float) -> str:
    """Write a share as a percentage, rounded down to a tenth, so that a near miss never shows as the mark."""
    return f"{math.floor(share * 1000 + 1e-6) / 10:g}%"


def figure(value: float | str | None, style: str) -> str:
    return "-" if value is None else format(value, style)
