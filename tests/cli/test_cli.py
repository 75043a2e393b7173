import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, TASK, TOY_DECLARATION, TOY_GRAMMAR, reviews, toy_task, write_csv
from pib_bench.results.protocol import PROTOCOL_FOLDER

SMOKE = (PROTOCOL_FOLDER / "smoke.toml").read_text()


def test_tasks_lists_what_matches(cli):
    code, printed = cli("tasks", "--tasks", "npi-*")
    assert code == 0
    assert printed.count("npi-") == 4
    assert "sva-" not in printed


def test_sample_shows_each_partition(cli):
    code, printed = cli("sample", TASK, "-n", "2")
    lines = printed.splitlines()
    assert code == 0
    assert lines[::3] == ["both (label 1)", "neither (label 0)", "s_only (label 0)", "t_only (label 1)"]
    assert [line.startswith("  The ") for line in lines[1::3]] == [False, True, False, True]


def test_a_users_text_is_not_markup(cli, tmp_path):
    declaration = TOY_DECLARATION.replace("target = {", 'target = { description = "[/bold] :smile:",')
    code, printed = cli(
        "tasks", "--task-dir", toy_task(tmp_path / "t", declaration=declaration), "--tasks", "toy"
    )
    assert code == 0
    assert "[/bold] :smile:" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model nobody/nothing", "'nobody/nothing', which this machine lacks: HF_HUB_OFFLINE is set"),
        ("--model ./missing/model/folder", "Unknown model"),
        pytest.param(f"--model {'x' * 300}", "Unknown model", id="too long for a path"),
        ("--model .", "no config.json"),
        ("--model lstm --tasks sva-base-lexicl", "Did you mean 'sva-base-lexical'"),
        ("--model lstm --protocol quik", "Did you mean 'quick'"),
        ("--model lstm --output file/entry.json", "file is a file, not a folder"),
        ("--model lstm --output .", "it is a folder"),
        (f"--model lstm --tasks {TASK} --output file", "file holds something else than an entry"),
        ("--model lstm --output new/", "not a folder"),
        ("--model lstm --precision half", "Unknown precision"),
        ("--model lstm --lora", "trains whole"),
        ("--model lstm --device tpu", "Unknown device"),
        ("--model lstm --device cuda:99", "no device 'cuda:99'"),
        ("--model lstm --workers 0", "1 or more"),
        ("--model lstm --task-dir missing", "does not exist"),
        ("--model lstm --vectors missing.txt", "vectors 'missing.txt', which this machine lacks"),
        ("--model gpt2 --vectors file", "go with the model lstm"),
    ],
)
def test_bad_input_to_evaluate_is_named_before_any_training(cli, cache, arguments, message):
    Path("file").write_text("mine")
    code, printed = cli("evaluate", *arguments.split())
    assert code == 1
    assert message in printed
    assert not (cache / "runs").exists()
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("passes = 1", "passes = ", "line"),
        ("passes = 1", "passes = 1\nepochs = 3", "settings.epochs"),
        ("rates = [0, 0.2]", "rates = [0, 20]", "rates.1"),
        ("learning_rates = [1e-4]", "learning_rates = [1e-4, 1e-3]", "calibration"),
        ("train_rows = 64", "train_rows = 9000", "4,500 are needed"),
        ('name = "mine"', 'name = "quick"', "name of its own"),
    ],
)
def test_a_bad_protocol_file_is_named(cli, old, new, message):
    Path("p.toml").write_text(SMOKE.replace('"smoke"', '"mine"').replace(old, new))
    code, printed = cli("evaluate", "--model", "lstm", "--protocol", "p.toml", "--tasks", TASK)
    assert code == 1
    assert message in printed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Opening[+ADV] ->", "Opening[+ADV ->", "toy.fcfg, line 3"),
        ("toy.fcfg", "absent.fcfg", "Cannot read"),
        ("{ OK = true }", "{ OKAY = true }", "Did you mean 'OK'"),
        ("{ ADV = true }", '{ ADV = "maybe" }', "no sentence"),
        ("{ ADV = false }", "{}", "spurious.holds and spurious.fails overlap"),
        ("train = 80", "train = 90000", "distinct sentences"),
        ("train = 80", "train = 9000000", "rows.train"),
        ("tasks.toy", f"tasks.{TASK}", "Two tasks are named"),
        ("tasks.toy", 'tasks."../toy"', "name"),
        (
            "N[NUM=sg] Vt[TENSE=pres, NUM=pl]",
            "N[NUM=sg] Vt[TENSE=pres, NUM=sg]",
            "where t holds and where it fails",
        ),
    ],
)
def test_a_bad_task_is_named(cli, tmp_path, old, new, message):
    folder = toy_task(tmp_path / "t", TOY_GRAMMAR.replace(old, new), TOY_DECLARATION.replace(old, new))
    code, printed = cli("build", "data", "--task-dir", folder, "--tasks", "toy")
    assert code == 1
    assert message in printed
    assert not Path("data").exists()


def test_the_page_on_writing_a_task_runs_as_printed(cli, bert):
    page = (ROOT / "docs/new-task.md").read_text()
    Path("reflexives").mkdir()
    for language in ("fcfg", "toml"):
        Path(f"reflexives/reflexives.{language}").write_text(
            page.split(f"```{language}\n")[1].split("```")[0]
        )
    commands = [shlex.split(line)[1:] for line in page.splitlines() if line.startswith("pib-bench ")]
    assert [command[0] for command in commands] == ["sample", "audit", "evaluate", "build"]
    for command in commands:
        stand_ins = ["--protocol", "smoke"] if command[0] == "evaluate" else []
        code, printed = cli(*(bert if word == "google-t5/t5-small" else word for word in command), *stand_ins)
        assert code == 0, printed
        assert "reflexive-nearest" in printed or "themselves." in printed


@pytest.mark.parametrize("command", ["evaluate", "predict", "audit"])
def test_the_help_explains_the_data_option(cli, command):
    code, printed = cli(command, "--help")
    assert code == 0
    assert "FILE_OR_ID" in printed
    assert "A CSV" in printed


def test_a_result_is_written_though_nobody_reads_the_output(tmp_path):
    table, output = tmp_path / "rows.csv", tmp_path / "check.json"
    table.write_text(
        "text,label,prediction\n" + "".join(f"row {n},{n % 2},{(n + (n < 10)) % 2}\n" for n in range(100))
    )
    reading, writing = os.pipe()
    os.close(reading)
    command = ["check", "--data", table, "--prediction-column", "prediction", "--output", output]
    done = subprocess.run([sys.executable, "-m", "pib_bench", *command], stdout=writing, stderr=writing)
    os.close(writing)
    assert done.returncode == 0
    assert json.loads(output.read_text())["overall"]["correct"] == 90


def test_scan_and_audit_lead_with_their_answers(cli):
    write_csv("a.csv", reviews())
    assert cli("scan", "--data", "a.csv")[1].startswith("The strongest cue is")
    assert cli("audit", "--data", "a.csv", "--spurious-regex", "often")[1].startswith("Passed:")
