"""The lazy namespace `pib_bench.explain`."""

import ast
from pathlib import Path

import pib_bench
from pib_bench import explain


def test_the_stub_lists_the_public_names_with_their_modules():
    stub = ast.parse(Path(explain.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    listed = {alias.name: statement.module for statement in stub.body for alias in statement.names}
    assert listed == {name: getattr(explain, name).__module__ for name in explain.__all__}


def test_its_report_does_not_replace_the_top_level_one():
    assert explain.report is not pib_bench.report
