"""How the command line reads and shows its options."""

import re
from typing import Annotated

import pytest
import typer

from interface import command_interface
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


@pytest.mark.parametrize("command", [name.split()[1:] for name in command_interface()], ids=" ".join)
def test_help_shows_no_python_type(cli, command):
    code, printed = cli(*command, "--help")
    assert code == 0
    assert not re.search(r"<(bool|int|float|str|path|list)", printed)


def test_help_groups_the_options_in_a_fixed_order(cli):
    _, printed = cli("evaluate", "--help")
    groups = re.findall(r"╭─ ([\w ]+) ─", printed)
    assert groups == [
        "Options",
        "Training",
        "Model loading",
        "Hardware",
        "Your own data",
        "Shortcut",
        "Output",
    ]
