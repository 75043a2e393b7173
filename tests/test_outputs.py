"""Before doing any work, a command refuses to overwrite its inputs or a file that it did not write."""

import sys
from pathlib import Path

import pytest

from helpers import lstm_entry, reviews, saved_entry, write_csv

TABLE = "--data a.csv --spurious-regex often"
CHECK = f"check {TABLE} --prediction-column guess"


@pytest.fixture(autouse=True)
def user_files(cache, monkeypatch):
    """Write the files that must not be overwritten, and make any attempt at training fail."""
    monkeypatch.setattr("pib_bench.training.learner.Learner.__init__", None)
    monkeypatch.setattr("pib_bench.shortcuts.fix.fix.Methods", None)
    write_csv("a.csv", [(text, label, label) for text, label in reviews()], ("text", "label", "guess"))
    saved_entry(lstm_entry())
    for name in ("mine.json", "mine.csv", "report.html"):
        Path(name).write_text("mine")


@pytest.mark.parametrize(
    "command",
    [
        f"evaluate --model lstm {TABLE} --output a.csv --overwrite",
        f"evaluate --model lstm {TABLE} --output mine.json --overwrite",
        f"predict --model lstm {TABLE} --output mine.json",
        f"{CHECK} --wrong-rows a.csv",
        f"{CHECK} --wrong-rows mine.csv",
        f"{CHECK} --output entry.json",
        f"audit {TABLE} --export a.csv",
        "scan --data a.csv --output mine.json",
        "merge entry.json --output mine.json --overwrite",
        "compare entry.json entry.json --output entry.json",
        "report entry.json --output .",
    ],
)
def test_no_file_of_the_user_is_overwritten(command, cli):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, printed = cli(*command.split())
    assert code == 1
    assert any(flag in printed for flag in ("--output", "--wrong-rows", "--export"))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_wrong_rows_file_is_overwritten_only_until_the_user_edits_it(cli):
    assert [cli(*CHECK.split(), "--wrong-rows", "wrong.csv")[0] for _ in range(2)] == [0, 0]
    Path("wrong.csv").write_text(Path("wrong.csv").read_text().strip() + ",note\n")
    assert cli(*CHECK.split(), "--wrong-rows", "wrong.csv")[0] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need administrator rights")
@pytest.mark.parametrize(
    "output", ["link", "link/model", "x" * 300], ids=["dead link", "below one", "long name"]
)
def test_fix_refuses_an_unwritable_folder_before_training(output, bert, cli):
    Path("link").symlink_to("gone/away")
    code, printed = cli("fix", "--model", bert, *TABLE.split(), "--output", output)
    assert code == 1
    assert "Cannot write to" in printed
