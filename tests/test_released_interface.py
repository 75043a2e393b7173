"""A program written against a release keeps working: its names, keywords, commands and flags."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pib_bench
from helpers import RELEASED, SCHEMA_5_RELEASE, SECOND_RELEASE
from interface import command_interface, python_interface
from pib_bench.tasks.version import DATASET_VERSION

# What None stood for.
SPELLED_OUT = {"text_column": "text", "label_column": "label", "encoding": "utf-8"}


@pytest.mark.parametrize("release", [RELEASED, SECOND_RELEASE, SCHEMA_5_RELEASE])
def test_every_name_keyword_command_and_flag_is_still_there(release):
    today = python_interface() | command_interface()
    for name, parameters in json.loads((release / "interface.json").read_text()).items():
        if name == "pib_bench.RowsForecast":
            # Its removal is an upgrade step of the changelog.
            continue
        for parameter, then in parameters.items():
            keyword = parameter.strip("-").replace("-", "_")
            if name.endswith("publish") and keyword in ("tag", "private"):
                # The version of the rows that go up, and an upgrade step of the changelog.
                then["default"] = DATASET_VERSION if keyword == "tag" else "None"
            if then.get("default") == "None" and today[name][parameter]["default"] == SPELLED_OUT.get(
                keyword
            ):
                del then["default"]
            # What was required may become optional. The passes of `fix` are an upgrade step of the changelog.
            if then.get("default") == "required" or (name.endswith("fix") and keyword == "passes"):
                del then["default"]
            assert then.items() <= today[name][parameter].items(), (name, parameter)
        added = {key for key, now in today[name].items() if now.get("default") == "required"} - set(
            parameters
        )
        assert not added, name


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("pib_bench --version", "pib-bench 0."),
        ("pib_bench.schema", '"title": "Entry"'),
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
