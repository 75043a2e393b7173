"""Render blocks and progress bars in the terminal. This is the only module that imports Rich."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import rich.box
import rich.console
import rich.progress
import rich.table
import rich.text

from pib_bench.errors import escape_controls
from pib_bench.reporting.document import Block, HighlightedText, Line, Table, describe_written

# The least width of output that is redirected to a file, where Rich would assume 80 columns.
_REDIRECTED_WIDTH = 160

# Takes the fraction of the work that is done, and a status text.
UpdateProgress = Callable[[float, str], None]


class Printer:
    """Prints results on stdout, unless it is `quiet`. Warnings go through `logging` instead."""

    def __init__(self, quiet: bool = False) -> None:
        self._stdout = _plain_console(stderr=False, quiet=quiet)
        self._stderr = _plain_console(stderr=True, quiet=quiet)
        self._console = self._stdout

    def show(self, *blocks: Block) -> None:
        """Print each block, starting on a new line."""
        for block in blocks:
            if isinstance(block, Line):
                self._console.print(block.text, soft_wrap=True)
            elif isinstance(block, Table):
                self._console.print(_rich_table(block))
            elif isinstance(block, HighlightedText):
                self._console.print(_rich_text(block))
            else:
                self._console.print(block)

    def line(self, text: str) -> None:
        """Print a text without wrapping it, so that a path or a command in it can be copied."""
        self.show(Line(text))

    def wrote(self, *paths: object) -> None:
        """Say which files were written. A path of None is skipped."""
        self.show(*describe_written(*paths))

    @contextmanager
    def progress_bar(self, status: str) -> Iterator[UpdateProgress | None]:
        """Show a progress bar on stderr, below anything that is printed meanwhile.

        Yields:
            A function that updates the bar, or None if stderr is not a terminal or the printer is quiet.
        """
        if self._stderr.quiet or not self._stderr.is_terminal:
            yield None
            return
        bar = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}"),
            console=self._stderr,
            transient=True,
            # Otherwise Rich would send results to stderr, and a file that takes stdout would miss them.
            redirect_stdout=self._stdout.is_terminal,
        )
        bar_id = bar.add_task(status, total=1)
        if self._stdout.is_terminal:
            # Rich keeps text from overwriting the bar only if both go through the same console.
            self._console = self._stderr
        try:
            with bar:
                yield lambda fraction, text: bar.update(bar_id, completed=fraction, description=text)
        finally:
            self._console = self._stdout


def silence(stream: IO[str]) -> None:
    """Discard further output to a closed pipe, as after `| head`, so that the command can still finish."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _PlainConsole(rich.console.Console):
    """A console that escapes control characters and survives a closed pipe."""

    def render_str(self, text: str, **options: Any) -> rich.text.Text:
        return super().render_str(escape_controls(text), **options)

    def on_broken_pipe(self) -> None:
        silence(self.file)


def _plain_console(stderr: bool, quiet: bool) -> rich.console.Console:
    """Make a console that prints users' text literally, so that a name such as `NP[bold]` is not markup."""
    console = _PlainConsole(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _REDIRECTED_WIDTH)
    return console


def _rich_table(table: Table) -> rich.table.Table:
    rendered = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for column in table.columns:
        rendered.add_column(
            column.heading,
            justify="right" if column.style else "left",
            overflow="fold",
            no_wrap=not column.wrap,
        )
    for row in table.rows:
        cells = []
        for column in table.columns:
            lines = [line for line in (column.cell(row), column.detail(row)) if line]
            cells.append("\n".join(lines))
        rendered.add_row(*cells)
    return rendered


def _rich_text(sentence: HighlightedText) -> rich.text.Text:
    words = []
    for word, strength in sentence.words:
        # From white at strength 0 to orange at strength 1.
        green, blue = 255 - round(90 * strength), 255 - round(220 * strength)
        words.append(rich.text.Text(escape_controls(word), f"black on rgb(255,{green},{blue})"))
    return rich.text.Text(" ").join(words)
