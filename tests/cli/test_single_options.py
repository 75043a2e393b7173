"""An option that takes one value is given once."""

from typing import Annotated

import pytest
import typer

from pib_bench import PibBenchError
from pib_bench.cli.parsing import StrictCommand

app = typer.Typer(add_completion=False)


@app.command(cls=StrictCommand)
def echo(
    files: list[str],
    rows: Annotated[str, typer.Option("--rows", "-n")] = "",
    tasks: list[str] | None = None,
    quiet: bool = False,
):
    return files, rows, tasks, quiet


@pytest.mark.parametrize("line", ["a --rows 1 --rows 2", "--rows=1 a -n2"])
def test_a_repeated_option_is_refused(line):
    with pytest.raises(PibBenchError, match="--rows takes one value, and was given 2 times"):
        app(line.split(), standalone_mode=False)


def test_lists_flags_and_values_that_look_like_options_may_repeat():
    line = "a b --tasks x --tasks y --quiet --quiet --rows --rows"
    assert app(line.split(), standalone_mode=False) == (["a", "b"], "--rows", ["x", "y"], True)
