"""A program written against a release keeps working: its names, keywords, commands and flags."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import pib_bench
from helpers import RELEASED
from interface import command_interface, python_interface
from pib_bench.tasks.version import DATASET_VERSION


def test_every_name_keyword_command_and_flag_is_still_there():
    today = python_interface() | command_interface()
    for name, parameters in json.loads((RELEASED / "interface.json").read_text()).items():
        for parameter, then in parameters.items():
            if name.endswith("publish") and parameter.endswith("tag"):
                # It is the version of the rows that go up.
                then["default"] = DATASET_VERSION
            assert then.items() <= today[name][parameter].items(), (name, parameter)
        added = {key for key, now in today[name].items() if now.get("default") == "required"} - set(
            parameters
        )
        assert not added, name


@pytest.mark.parametrize(
    "path",
    [
        "data.version.DATASET_VERSION",
        "errors.PibBenchError",
        "explain.results.Remains",
        "explain.results.Saliency",
        "forecast.outlook.Outlook",
        "protocol.Protocol",
        "protocol.Settings",
        "results.entry.ENGINE_VERSION",
        "results.entry.Entry",
        "results.entry.Heading",
        "results.schema.entry_schema",
    ],
)
def test_a_name_imports_from_where_it_was(path):
    module, _, name = path.rpartition(".")
    assert hasattr(importlib.import_module(f"pib_bench.{module}"), name)


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("pib_bench --version", "pib-bench 0."),
        ("pib_bench.results.schema", '"title": "Entry"'),
        ("pib_bench.tasks.release.manifest", "pinned already"),
        ("pib_bench.forecast.refit --help", "--output"),
    ],
)
def test_the_modules_that_the_docs_run(arguments, printed):
    done = subprocess.run([sys.executable, "-m", *arguments.split()], capture_output=True, text=True)
    assert printed in done.stdout + done.stderr


def test_the_metric_is_where_it_was():
    assert Path(pib_bench.METRIC_PATH) == Path(pib_bench.__file__).with_name("metric.py")
    assert "class PibScore" in Path(pib_bench.METRIC_PATH).read_text()
