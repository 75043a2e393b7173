"""The forecast for a user's table."""

import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

from helpers import ROOT, reviews, write_csv
from pib_bench import Evaluation, predict
from pib_bench._util.terminal import plain_console
from pib_bench.executors.choice import choose_executor
from pib_bench.forecast.curve import fit_curves
from pib_bench.forecast.display import forecast_report
from pib_bench.forecast.stand_ins import StandIns, stand_ins, sweep_conditions, sweep_jobs
from pib_bench.forecast.table_fit import Cell, Signals, shipped_table_fit
from pib_bench.forecast.task_forecast import NO_BETTER, RateForecast, TaskForecast
from pib_bench.models.backbone import ModelSpec
from pib_bench.schema.own_table import LabelNames
from pib_bench.session import Session
from pib_bench.tables.own_rows import load_own
from pib_bench.tables.selection import Selection
from pib_bench.tables.source import table_source

OPTIONS = {"data": "a.csv", "spurious_regex": "often", "quiet": True}


def forecast_of(model, rows, **options):
    write_csv("a.csv", rows)
    return predict(model, **OPTIONS, **options).models[0].tasks["own-data"]


def test_the_frozen_stand_in_is_a_logistic_head_on_transformers_own_states(bert):
    write_csv("a.csv", reviews())
    selection = Selection([], load_own(table_source("a.csv", OPTIONS)))
    session = Session(ModelSpec(str(bert)), selection, choose_executor("local", "cpu"), 1)
    jobs = sweep_jobs(selection.own, sweep_conditions(selection.own, "encoder"))
    (found,) = stand_ins(session, [jobs])
    model, tokenizer = AutoModel.from_pretrained(bert), AutoTokenizer.from_pretrained(bert)

    def states(texts):
        return model(**tokenizer(texts, return_tensors="pt")).last_hidden_state.mean(dim=1)

    for job, errors in zip(jobs, found.errors, strict=True):
        with torch.no_grad():
            train, test = states(job.train.texts), states(job.tests["s_only"])
        mean, spread = train.mean(dim=0), train.std(dim=0, correction=0)
        head = LogisticRegression(C=0.03).fit((train - mean) / spread, job.train.labels)
        assert errors["s_only"][1] == pytest.approx(head.predict((test - mean) / spread).mean(), abs=0.05)
    # One word gives the label, which a bag of words finds once the shortcut is of no use.
    assert found.errors[-1]["s_only"][2] == found.errors[-1]["t_only"][2] == 0


def test_the_short_run_counts_by_how_far_it_lies_from_the_stand_ins():
    given = {"stand_ins": [0.5, 0.5, 0.1], "own_stand_ins": [0.5, 0.5, 0.5]}
    assert Signals(**given, short=None).inputs()["errors"] == [0.5, 0.5, 0.1, 0]
    assert Signals(**given, short=0.75).inputs()["log odds"] == pytest.approx(
        [0, 0, -math.log(9), math.log(3)]
    )


@pytest.mark.parametrize(("apart", "runs"), [(0.05, 0), (0.4, 1)])
def test_it_fine_tunes_only_where_the_stand_ins_disagree(bert, cache, monkeypatch, apart, runs):
    def made_up(_, sweeps):
        return [StandIns(errors=[{"s_only": [0.2, 0.2, 0.2 + apart]}] * len(sweeps[0]))]

    monkeypatch.setattr("pib_bench.forecast.table_forecast.stand_ins", made_up)
    forecast_of(bert, reviews())
    assert len(list(cache.glob("runs/*"))) == runs


def test_the_command_forecasts_the_rates_of_evaluate_for_both_kinds(cli, bert):
    write_csv("a.csv", [(text, "thanks" if label else "blame") for text, label in reviews()])
    models = ["--model", bert, "--model", "lstm"]
    code, printed = cli(
        "predict", *models, "--data", "a.csv", "--spurious-regex", "often", "--output", "p.json"
    )
    words = " ".join(printed.split())
    assert code == 0 and "rows that are 'blame' with the shortcut" in words and "mean over rates" in words
    assert "never tried on a model without pretraining" in words and NO_BETTER in words
    found = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["own-data"]
    planned = [run.id.rate for run in Evaluation(bert, **OPTIONS).runs if run.id.rate is not None]
    assert [rate["rate"] for rate in found["rates"]] == planned and found["own_rate"] in planned
    assert found["rates"][0]["t_only_error"] > found["rates"][-1]["t_only_error"]


def test_a_table_without_s_only_rows_gets_a_forecast_for_t_only(bert):
    found = forecast_of(bert, reviews(s_only=0))
    assert found.ratio is None and found.rate_needed is None
    assert all(rate.s_only_error is None for rate in found.rates)
    # The verb gives the label away, unless those rows have the other label's verb.
    hidden = [
        (text.replace("thanks", "blames") + " too" * label, label) for text, label in reviews(0, 0, 0, 20)
    ]
    misled = forecast_of(bert, reviews(s_only=0, t_only=0) + hidden)
    assert found.rates[0].t_only_error < 0.15 and misled.rates[0].t_only_error > 0.6
    warned = "\n".join(found.warnings)
    assert "no test row is '0' with the shortcut" in warned and "one kind of counterexample" in warned
    assert "repeats your 8 training rows of '1' without the shortcut" in warned


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([0.8, 0.2], "likely to take the shortcut, and more counterexamples should help."),
        ([0.35, 0.2], "should help, though the intervals overlap."),
        ([0.05, 0.04], "unlikely to take the shortcut, though an interval reaches 15%."),
        ([0.9, 0.85], "cannot tell a shortcut from a hard task"),
        ([0.9], "cannot tell a shortcut from a hard task"),
    ],
)
def test_errors_that_stay_high_are_not_blamed_on_the_task(errors, verdict):
    rates = [
        RateForecast(rate=n / 2, s_only_error=error, interval=(max(0, error - 0.1), error + 0.1))
        for n, error in enumerate(errors)
    ]
    unused = {"rows_per_partition": 0, "rate_needed": None, "rate_needed_interval": (None, None)}
    found = TaskForecast(task="own-data", rates=rates, own_rate=0, warnings=[], **unused)
    with (console := plain_console()).capture() as printed:
        console.print(forecast_report("model", [found], LabelNames(positive="a", negative="b")))
    assert verdict in " ".join(printed.get().split())


def test_the_papers_mix_gets_the_protocols_rates_and_a_warning(bert):
    found = forecast_of(bert, reviews(), mix="paper")
    assert [rate.rate for rate in found.rates] == [0, 0.05, 0.2] and NO_BETTER in found.warnings


def test_the_shipped_fit_follows_from_the_corpus():
    lines = (ROOT / "benchmarks/forecast_corpus.jsonl").read_text().splitlines()
    cases = [Cell.model_validate_json(line).case() for line in lines]
    shipped, again = shipped_table_fit().curves, fit_curves(cases, ["source", "model"])
    for case in cases[::5]:
        assert again.estimate(case.signals).error == pytest.approx(
            shipped.estimate(case.signals).error, abs=0.01
        )


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3), st.integers(0, 2), st.floats(0, 1))
def test_a_stand_in_that_errs_more_never_lowers_the_forecast(errors, place, share):
    def forecast(stand_ins):
        signals = Signals(stand_ins=stand_ins, own_stand_ins=[0.3] * 3, short=0.4)
        return shipped_table_fit().curves.estimate(signals.inputs()).error

    worse = [error + share * (1 - error) * (number == place) for number, error in enumerate(errors)]
    assert forecast(worse) >= forecast(errors) - 1e-12
