"""Stopping early, by `minutes` or Ctrl-C: what is kept, what is reported, and that nothing is repeated."""

import json
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest

from helpers import TASK, interrupted, reproducible_results, variant
from made_up_ladders import SMALL, TINY, made_up_ladders
from pib_bench import Evaluation, PibBenchError, compare, evaluate, evaluate_each, merge, read_entry, report
from pib_bench.reporting.entry.ladders import summarize_ladders
from pib_bench.reporting.entry.series import SERIES_COLUMNS, SeriesRow
from pib_bench.runs import ladder
from pib_bench.runs.early_estimate import overall_count_tasks
from pib_bench.runs.execution import run_job
from pib_bench.runs.registry import make_job
from pib_bench.runs.summary import make_entry

OPTIONS = {"protocol": TINY, "tasks": "sva-*", "workers": 1, "quiet": True}
ONE_TASK = OPTIONS | {"tasks": TASK}


@pytest.fixture(scope="module")
def unbroken(all_rows):
    return evaluate("lstm", **OPTIONS, save=False)


@pytest.fixture
def clock(monkeypatch):
    """A clock on which each rung takes a minute, and nothing else takes time. It lists the rungs that end."""
    clock, run_rung = SimpleNamespace(rungs=[], now=0), ladder._run_rung

    def timed_rung(tokenized, count):
        rung = run_rung(tokenized, count)
        clock.rungs.append((tokenized.job.id.task, count))
        clock.now += 60
        return rung

    monkeypatch.setattr(ladder, "_run_rung", timed_rung)
    stand_in = SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    for module in ("api.evaluate", "benchmark.runner", "runs.plan", "training.learner"):
        monkeypatch.setattr(f"pib_bench.{module}.time", stand_in)
    return clock


def every_rung(entry):
    return sorted((run.task, rung.counterexamples) for run in entry.runs for rung in run.rungs)


def test_a_ladder_done_rung_by_rung_is_the_one_done_whole(all_rows):
    evaluation = Evaluation("lstm", **ONE_TASK)
    (run,) = (run for run in evaluation.run().runs if run.kind == "ladder")
    job = make_job(run.id, all_rows[TASK], TINY, "lstm")
    whole = run_job(evaluation._runner.session.backbone, job, run.learning_rate, run.key)
    assert len(run.rungs) > 1
    assert whole.model_dump(exclude={"seconds"}) == run.model_dump(exclude={"seconds"})


@pytest.mark.parametrize("kept", ["cache", "entry", "merged entry"])
def test_no_finished_rung_is_repeated(clock, new_cache, kept):
    stopped = interrupted(Evaluation("lstm", **ONE_TASK, output="e.json"), after=2)
    assert (len(stopped.runs), len(stopped.unfinished_rungs)) == (0, 2)
    if kept != "cache":
        new_cache()
    if kept == "merged entry":
        merge(["e.json"], "other.json")
    entry = evaluate("lstm", **ONE_TASK, output="e.json" if kept == "entry" else "other.json")
    assert sorted(clock.rungs) == every_rung(entry)
    assert not entry.unfinished_rungs


def test_minutes_give_an_estimate_and_the_same_command_goes_on(unbroken, clock, capsys):
    # Each of these ladders has four rungs.
    stopped = evaluate("lstm", **OPTIONS | {"quiet": False}, minutes=18)
    assert (clock.now, stopped.partial, len(stopped.unfinished_rungs)) == (18 * 60, True, 2)
    assert {run.kind for run in stopped.runs} == {"ladder"}
    estimate = stopped.overall.estimate
    assert (estimate.tasks, estimate.lower_bound, estimate.imputed) == (4, True, True)
    (path,) = Path("results").iterdir()
    assert {"count", "interval", "tasks"} <= json.loads(path.read_text())["overall"]["estimate"].keys()
    answer_text = "no run of lstm learned in its first 4 tasks"
    assert answer_text in capsys.readouterr().out
    page = report(path, formats=["svg"])[0].read_text()
    assert answer_text in page
    assert 'id="codelengths"' not in page
    (table,) = Path().rglob("*-mdl.csv")
    assert pandas.read_csv(table).kept.isna().all()
    assert stopped.to_pandas().mdl_s_bits.isna().tolist() == [True] * 4
    assert len(compare([stopped, unbroken], quiet=True).tasks) == 4

    entry = evaluate("lstm", **OPTIONS)
    assert reproducible_results(entry) == reproducible_results(unbroken)
    assert sorted(clock.rungs) == every_rung(entry)
    assert "estimate" not in json.loads(path.read_text())["overall"]


def test_the_running_estimate_is_shown_beside_tasks_that_were_finished_before(capsys):
    evaluate("lstm", **ONE_TASK)
    evaluate("lstm", **OPTIONS | {"quiet": False})
    ladders = capsys.readouterr().out.partition("Estimate for all 7")[2].partition("\n\n")[0].splitlines()[1:]
    assert len(ladders) == 7
    assert ladders[-1].count("did not learn") == 2


def test_work_that_is_still_going_at_the_deadline_is_abandoned(clock, monkeypatch):
    run_rung = ladder._run_rung

    def slow_second_rung(tokenized, count):
        clock.now += 3600 * bool(count)
        return run_rung(tokenized, count)

    monkeypatch.setattr(ladder, "_run_rung", slow_second_rung)
    entry = evaluate("lstm", **ONE_TASK, minutes=10)
    assert (clock.rungs, len(entry.unfinished_rungs)) == ([(TASK, 0)], 1)


def test_too_little_time_gives_no_number(cli):
    code, printed = cli("evaluate", "--model", "lstm", "--tasks", "sva-*", "--minutes", "1e-6")
    assert code == 0
    assert "no estimate yet" in printed
    assert "No further run or rung ended" in " ".join(printed.split())
    (path,) = Path("results").iterdir()
    assert read_entry(path).overall is None


def test_time_may_run_out_before_a_learning_rate_is_chosen(bert):
    calibration = {"tasks": [TASK], "rows": 32}
    protocol = variant("demo@3", SMALL | {"learning_rates": [1e-4, 1e-3]}, calibration=calibration)
    entry = evaluate(bert, **ONE_TASK | {"protocol": protocol}, minutes=1e-6)
    assert (entry.partial, entry.learning_rate) == (True, None)


def test_each_of_several_models_gets_its_own_minutes(bert, clock, capsys, monkeypatch):
    # So that no cell of the table wraps.
    monkeypatch.setenv("COLUMNS", "400")
    entries = evaluate_each(["lstm", bert], **OPTIONS | {"quiet": False}, minutes=16)
    assert [entry.overall.estimate.tasks for entry in entries] == [4, 4]
    assert " ".join(capsys.readouterr().out.split()).count("- did not learn -") == 2


def test_an_estimate_from_runs_that_learned_is_given_as_a_count():
    whole = made_up_ladders("m", [3] * 20)
    first = overall_count_tasks(whole)[:4]
    entry = make_entry(whole, [run for run in whole.runs if run.task in first])
    (column,) = (column for column in SERIES_COLUMNS if column.heading == "Counterexamples needed")
    assert column.cell(SeriesRow("m", entry)).endswith("estimated from 4 tasks")
    answer = summarize_ladders(entry)
    assert f"needs about {entry.overall.estimate.count} counterexamples among" in answer[0]
    assert "in the 4 tasks where it has one, it still rejects 100%" in answer[2]


def test_workers_give_the_figures_of_one_process(unbroken):
    assert reproducible_results(evaluate("lstm", **OPTIONS | {"workers": 2})) == reproducible_results(
        unbroken
    )


@pytest.mark.parametrize("minutes", ["0", "-1", "nan", "inf"])
def test_minutes_are_a_number_above_zero(cli, minutes):
    code, printed = cli("evaluate", "--model", "lstm", "--minutes", minutes)
    assert (code, "--minutes is a number above 0" in printed) == (1, True)


@pytest.mark.parametrize("damage", [{"rungs": []}, {"kind": "sweep"}])
def test_a_damaged_rung_is_named(damage):
    interrupted(Evaluation("lstm", **ONE_TASK, output="e.json"), after=1)
    stored = json.loads(Path("e.json").read_text())
    stored["unfinished_rungs"][0] |= damage
    Path("e.json").write_text(json.dumps(stored))
    with pytest.raises(PibBenchError, match="unfinished rung 1 is damaged"):
        read_entry("e.json")
