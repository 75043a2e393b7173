"""Assemble the commands of `pib-bench` into one application, and run it."""

import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pib_bench.cli import datasets, evaluate, explain, leaderboard, predict, report, shortcuts
from pib_bench.cli.parsing import CommandGroup, StrictCommand, expand_number_lists
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, escape_controls
from pib_bench.reporting.terminal import silence

app = typer.Typer(
    cls=CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    shortcuts.scan,
    shortcuts.check,
    evaluate.evaluate,
    predict.predict,
    shortcuts.fix,
    report.report,
    report.compare,
    evaluate.merge,
    datasets.tasks,
    datasets.sample,
    datasets.audit,
    datasets.build,
    datasets.publish,
):
    app.command(cls=StrictCommand)(command)
app.add_typer(explain.app, name="explain", cls=CommandGroup)
app.add_typer(leaderboard.app, name="leaderboard", cls=CommandGroup)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pib-bench {version('pib-bench')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", metavar="", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Will a pretrained model learn the right feature (t) or a shortcut (s)?"""


class _StderrHandler(logging.Handler):
    """Prints log messages on stderr, with control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        try:
            print(prefix + escape_controls(record.getMessage()), file=sys.stderr)
        except BrokenPipeError:
            silence(sys.stderr)


def run() -> None:
    """Run the command line. Log messages go to stderr, and bad input gets a message without a traceback."""
    # On Windows, redirected output has a legacy encoding that cannot represent most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("pib_bench")
    handler = _StderrHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Messages then name options as flags, not as Python keywords.
    token = ON_COMMAND_LINE.set(True)
    try:
        arguments = expand_number_lists(sys.argv[1:], "--seeds", "--doses", "--rates", "--pick")
        app(list(arguments), prog_name="pib-bench")
    except PibBenchError as error:
        sys.exit(f"Error: {error}")
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        ON_COMMAND_LINE.reset(token)
