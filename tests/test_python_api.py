"""The Python API explains itself, and behaves as a library should."""

import ast
import inspect
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pib_bench
from helpers import ROOT, TASK, lstm_entry, saved_entry
from interface import command_interface
from pib_bench import PibBenchError, evaluate, explain, leaderboard, merge
from pib_bench.cli.explain import METHODS

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (pib_bench, explain, leaderboard)
    for name in module.__all__
}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
SMOKE = {"protocol": "smoke", "tasks": TASK, "quiet": True}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_shows_and_documents_its_arguments_result_and_errors(name):
    parameters, text = inspect.signature(FUNCTIONS[name]).parameters, inspect.getdoc(FUNCTIONS[name])
    arguments, rest = text.split("Args:\n")[1].split("Returns:\n")
    assert re.findall(r"^    \*?(\w+):", arguments, re.M) == list(parameters)
    assert "Raises:" in rest
    assert all(found.kind != found.VAR_KEYWORD for found in parameters.values())


def test_every_class_says_what_it_is_and_every_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    for name, value in PUBLIC.items():
        assert not inspect.isclass(value) or vars(value).get("__doc__"), name
        assert not callable(value) or f"::: {name}\n" in reference, name


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.isclass(value)])
def test_a_result_class_documents_each_of_its_fields(name):
    fields = [field for field in vars(PUBLIC[name]).get("__annotations__", {}) if not field.startswith("_")]
    # Each `explain` result narrows this field of its base class to a constant.
    fields = [field for field in fields if (name.split(".")[1], field) != ("explain", "method")]
    documented = re.findall(r"^    (\w+):", inspect.getdoc(PUBLIC[name]).partition("Attributes:")[2], re.M)
    assert set(fields) <= set(documented)


def test_evaluate_and_its_dry_run_take_the_same_arguments():
    assert inspect.signature(evaluate).parameters == inspect.signature(pib_bench.Evaluation).parameters
    one, each = (
        dict(inspect.signature(function).parameters) for function in (evaluate, pib_bench.evaluate_each)
    )
    assert one.keys() ^ each.keys() == {
        "model",
        "models",
        "revision",
        "revisions",
        "tokenizer",
        "name",
        "predictions",
    }
    assert all(one[name].default == each[name].default for name in one.keys() & each.keys())


@pytest.mark.parametrize(
    "command", ["evaluate", "predict", "audit", "scan", "check", "fix", *(f"explain {m}" for m in METHODS)]
)
def test_each_flag_is_a_keyword_with_the_same_default(command):
    parameters = inspect.signature(FUNCTIONS[f"pib_bench.{command.replace(' ', '.')}"]).parameters
    flags = command_interface()[f"pib-bench {command}"]
    for flag in flags.keys() - {"--model", "--estimator", "--tasks", "--dry-run", "--rows"}:
        default = parameters[flag[2:].replace("-", "_")].default
        assert ("required" if default is inspect.Parameter.empty else str(default)) == flags[flag]["default"]


def test_advice_is_in_keywords_for_a_program_and_in_flags_for_a_shell(cli):
    saved_entry(lstm_entry(), "e.json")
    code, printed = cli(
        "evaluate", "--model", "lstm", "--protocol", "smoke", "--tasks", TASK, "--output", "e.json"
    )
    assert code == 1
    assert "Choose another --output, or pass --overwrite." in printed
    with pytest.raises(PibBenchError, match="Choose another `output`, or pass overwrite=True"):
        evaluate("lstm", **SMOKE, output="e.json")


def test_no_message_below_the_commands_spells_out_a_flag():
    flags = {flag for found in command_interface().values() for flag in found if flag.startswith("--")}
    for path in (ROOT / "pib_bench").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if path.parent.name == "cli" or "argparse" in source:
            continue
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                assert not flags & set(re.findall(r"--[a-z-]+", node.value)), path


def test_a_result_needs_no_file():
    entry = evaluate("lstm", **SMOKE, save=False)
    assert explain.reduce("lstm", rows=1, protocol="smoke", save=False, quiet=True).sentences
    assert not list(Path().iterdir())
    assert evaluate("lstm", **SMOKE, output="e.json") == entry == merge(["e.json"], save=False)
    assert list(Path().iterdir()) == [Path("e.json")]
    with pytest.raises(PibBenchError, match="writes nothing"):
        evaluate("lstm", **SMOKE, save=False, output="other.json")


def test_messages_go_through_logging(caplog, capsys):
    Path("vectors.txt").write_text("the 1 2\nof 3 4\n")
    with caplog.at_level(logging.INFO, "pib_bench"):
        evaluate("lstm", **SMOKE, vectors="vectors.txt")
    (_, first, loading), (_, second, unknown) = caplog.record_tuples
    assert (first, second) == (logging.INFO, logging.WARNING)
    assert capsys.readouterr() == ("", "")
    assert "Loading lstm" in loading
    assert "does not know" in unknown


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import pib_bench.cli.commands", "torch numpy pyarrow matplotlib"),
        (
            "import pib_bench.leaderboard, pib_bench.reporting.entry.report, pib_bench.benchmark.merge",
            "torch",
        ),
    ],
)
def test_help_validation_and_reports_load_no_heavy_library(code, unwanted):
    check = f"{code}; import sys; print(*set({unwanted.split()}) & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout
        == "\n"
    )
