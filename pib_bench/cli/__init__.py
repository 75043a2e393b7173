"""The `pib-bench` command: thin wrappers over the Python API."""

import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pib_bench.cli import datasets, evaluate, explain, leaderboard, predict, report, shortcuts
from pib_bench.cli.parsing import StrictCommand, expand_number_lists
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, escape_controls
from pib_bench.reporting.terminal import silence

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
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
app.add_typer(explain.app, name="explain")
app.add_typer(leaderboard.app, name="leaderboard")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pib-bench {version('pib-bench')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Will a pretrained model learn the right feature (t) or a shortcut (s)?"""


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        opening = "Warning: " if record.levelno >= logging.WARNING else ""
        try:
            print(opening + escape_controls(record.getMessage()), file=sys.stderr)
        except BrokenPipeError:
            silence(sys.stderr)


def main() -> None:
    """Run a command, with the log on stderr, advice in flags, and no traceback for bad input."""
    log, handler, before = logging.getLogger("pib_bench"), _ToStderr(), ON_COMMAND_LINE.set(True)
    # On Windows, redirected output has an encoding that lacks most of the world's letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(
            list(expand_number_lists(sys.argv[1:], "--seeds", "--doses", "--rates", "--pick")),
            prog_name="pib-bench",
        )
    except PibBenchError as error:
        sys.exit(f"Error: {error}")
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        ON_COMMAND_LINE.reset(before)
