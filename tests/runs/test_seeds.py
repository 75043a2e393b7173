"""Protocols by version, and seeds that are added to them."""

import csv

import pytest

from helpers import TASK, another_run, lstm_entry, saved_entry
from pib_bench import Evaluation, PibBenchError, evaluate, leaderboard, load_protocol, read_entry, report
from pib_bench.cli.parsing import expand_number_lists
from pib_bench.runs.summary import make_entry

SMOKE = {"protocol": "smoke", "tasks": TASK, "output": "e.json", "quiet": True}


def test_a_name_alone_is_the_latest_version():
    assert load_protocol("quick") == load_protocol("quick@3")
    assert load_protocol("quick").version == 3
    assert load_protocol("quick@1") == lstm_entry().protocol == load_protocol(lstm_entry().protocol)
    with pytest.raises(PibBenchError, match="It has quick@1, quick@2, quick@3"):
        load_protocol("quick@4")


def test_added_seeds_reuse_the_runs_of_the_output(cli, new_cache):
    command = ["evaluate", "--model", "lstm", "--protocol", "smoke", "--tasks", TASK, "--output", "e.json"]
    printed = cli(*command)[1]
    assert "One seed" in printed
    assert "Its figures mean nothing" in printed
    first = read_entry("e.json")
    new_cache()
    code, printed = cli(*command, "--seeds", 3, 2)
    assert code == 0
    assert "4 done already" in printed
    assert "resample tasks and seeds" in printed
    entry = read_entry("e.json")
    assert entry.protocol.seeds == [1, 2, 3]
    assert len(entry.runs) == 12
    assert [run for run in entry.runs if run.seed == 1] == first.runs
    assert not Evaluation("lstm", **SMOKE, seeds=[1, 2, 3]).pending
    with pytest.raises(PibBenchError, match="seeds that were not asked for"):
        evaluate("lstm", **SMOKE, seeds=2)


@pytest.mark.parametrize("seeds", [[-1], [1.5], "23"])
def test_a_seed_is_a_whole_number(seeds):
    with pytest.raises(PibBenchError, match="whole numbers"):
        evaluate("lstm", **SMOKE, seeds=seeds)


@pytest.mark.parametrize("typed", ["--seeds 2 3", "--seeds 2,3", "--seeds=2,3", "--seeds 2 --seeds 3"])
def test_seeds_on_the_command_line(typed):
    arguments = expand_number_lists(f"--workers 1 {typed} --positive 0".split(), "--seeds")
    assert " ".join(arguments) == "--workers 1 --seeds 2 --seeds 3 --positive 0"


def test_the_board_accepts_added_seeds_unless_they_could_be_cherry_picked():
    def with_seed(seed):
        entry = lstm_entry()
        runs = [*entry.runs, *(another_run(run, seed=seed) for run in entry.runs)]
        return saved_entry(
            make_entry(entry.model_copy(update={"protocol": entry.protocol.with_seeds(seed)}), runs)
        )

    assert leaderboard.validate(with_seed(2)).tasks[TASK].mean_f == lstm_entry().tasks[TASK].mean_f
    with pytest.raises(PibBenchError, match="could have been picked"):
        leaderboard.validate(with_seed(7))


def test_every_table_of_a_report_says_that_there_is_one_seed():
    entry = lstm_entry()
    page, table, *papers = report(entry.model_copy(update={"runs": entry.runs[:7]}), "out", formats=[])
    html, (names, values) = page.read_text("utf-8"), table.read_text().splitlines()
    *after_figures, after_terms = html.split("</table>")[1:]
    assert len(after_figures) == 2
    assert "Partition" in after_terms
    assert all("One seed" in text.split("</p>")[0] for text in after_figures)
    assert next(csv.DictReader([names, values]))["seeds"] == "1"
    assert len(papers) == 2
    assert all("One seed" in path.read_text() for path in papers)
