"""No command replaces one of its inputs, or a file that it did not write. It says so before any work."""

import sys
from pathlib import Path

import pytest

from helpers import lstm_entry, reviews, saved_entry, write_csv

TABLE = "--data a.csv --spurious-regex often"
CHECK = f"check {TABLE} --prediction-column guess"


@pytest.fixture(autouse=True)
def files(cache, monkeypatch):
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
def test_nothing_of_the_users_is_replaced(command, cli):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, printed = cli(*command.split())
    assert code == 1 and "--output" in printed.replace("--wrong-rows", "--output").replace(
        "--export", "--output"
    )
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_wrong_rows_that_were_given_notes_are_the_users(cli):
    assert [cli(*CHECK.split(), "--wrong-rows", "wrong.csv")[0] for _ in range(2)] == [0, 0]
    Path("wrong.csv").write_text(Path("wrong.csv").read_text().strip() + ",note\n")
    assert cli(*CHECK.split(), "--wrong-rows", "wrong.csv")[0] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="a link takes an administrator")
@pytest.mark.parametrize(
    "output", ["link", "link/model", "x" * 300], ids=["dead link", "below one", "long name"]
)
def test_fix_finds_a_bad_folder_before_it_trains(output, bert, cli):
    Path("link").symlink_to("gone/away")
    code, printed = cli("fix", "--model", bert, *TABLE.split(), "--output", output)
    assert code == 1 and "Cannot write to" in printed
