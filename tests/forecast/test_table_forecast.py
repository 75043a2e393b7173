"""The forecast for a user's table."""

import json
import math
import re
from pathlib import Path

import pandas
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

from helpers import ROOT, reviews, write_csv
from pib_bench import Evaluation, PibBenchError, check, predict
from pib_bench.data.own_rows import load_own
from pib_bench.data.selection import Selection
from pib_bench.data.source import table_source
from pib_bench.data.table import Place
from pib_bench.executors.choice import choose_executor
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.frozen_head import HeadSweep, sweep_conditions, sweep_jobs
from pib_bench.forecast.pool import PoolRow, pick_rows
from pib_bench.forecast.table_fit import Anchor, Cell, Line, fit_tables, shipped_table_fit
from pib_bench.forecast.task_forecast import NO_BETTER, RateForecast, TaskForecast
from pib_bench.models.backbone import ModelSpec
from pib_bench.reporting.legacy import plain_console
from pib_bench.results.own_table import LabelNames
from pib_bench.session import Session

OPTIONS = {"data": "a.csv", "spurious_regex": "often", "quiet": True}


def forecast_of(model, rows, **options):
    write_csv("a.csv", rows)
    return predict(model, **OPTIONS, **options).models[0].tasks["own-data"]


def test_the_frozen_head_is_a_logistic_head_on_transformers_own_states(bert):
    write_csv("a.csv", reviews())
    selection = Selection([], load_own(table_source("a.csv", OPTIONS)))
    session = Session(ModelSpec(str(bert)), selection, choose_executor("local", "cpu"), 1)
    jobs = sweep_jobs(selection.own, sweep_conditions(selection.own, "encoder"))
    found = HeadSweep(jobs).run(session)
    model, tokenizer = AutoModel.from_pretrained(bert), AutoTokenizer.from_pretrained(bert)

    def states(texts):
        return model(**tokenizer(texts, return_tensors="pt")).last_hidden_state.mean(dim=1)

    for job, errors in zip(jobs, found.errors, strict=True):
        with torch.no_grad():
            train, test = states(job.train.texts), states(job.tests["s_only"])
        mean, spread = train.mean(dim=0), train.std(dim=0, correction=0)
        head = LogisticRegression(C=0.03).fit((train - mean) / spread, job.train.labels)
        assert errors["s_only"] == pytest.approx(head.predict((test - mean) / spread).mean(), abs=0.05)


def test_an_anchor_moves_the_curve_in_log_odds_and_its_rows_widen_the_interval():
    line = Line(slope=2, reach=(-0.1, 0.1))
    # Odds of 1 to 4, halved twice.
    sure, unsure = (line.estimate(-math.log(2), Anchor(0.2, rows)) for rows in (math.inf, 10))
    assert sure.error == unsure.error == pytest.approx(1 / 17)
    assert (
        sure.interval[1] == pytest.approx(math.sin(math.asin(17**-0.5) + 0.1) ** 2)
        and sure.interval[1] < unsure.interval[1]
    )


@pytest.mark.parametrize(("wrong", "rows"), [(0, 2), (0, 200), (3, 10), (5, 5)])
def test_a_measured_error_has_wilsons_interval_also_where_all_rows_agree(wrong, rows):
    expected = stats.binomtest(wrong, rows).proportion_ci(0.8, method="wilson")
    assert Line(slope=0).estimate(0, Anchor(wrong / rows, rows)).interval == pytest.approx(expected)


@pytest.mark.parametrize("change", [-30, -3, 1, 30])
@pytest.mark.parametrize(("wrong", "rows"), [(0, 56), (3, 3)])
def test_the_ends_of_an_anchors_interval_move_as_its_error_does(wrong, rows, change):
    line, ends = Line(slope=2), stats.binomtest(wrong, rows).proportion_ci(0.8, method="wilson")
    expected = [line.estimate(change, Anchor(end)).error for end in ends]
    assert line.estimate(change, Anchor(wrong / rows, rows)).interval == pytest.approx(expected)


def test_the_forecast_starts_from_a_check_of_the_same_shortcut_and_fine_tunes_nothing(bert, cache):
    data = pandas.DataFrame(reviews(), columns=["text", "label"])
    data["guess"] = [int("often" in text) if n % 2 else label for n, (text, label) in enumerate(reviews())]
    given = {"data": data, "prediction_column": "guess", "quiet": True}
    checked = check(**given, spurious_regex="often", output="check.json")
    for anchor in ("check.json", check(**given, spurious_regex=["often", "king"], positive=1)):
        found = forecast_of(bert, reviews(), anchor=anchor)
        assert found.own_errors() == {
            kind: 1 - checked.partitions[kind].accuracy for kind in ("s_only", "t_only")
        }
    assert found.anchored and not list(cache.glob("runs/*"))
    first, second = found.rows_to_add[:2]
    assert (first.rows, second.rows) == (checked.partitions["s_only"].rows, 3 * first.rows_now)
    assert second.error <= first.error <= first.error_now
    with pytest.raises(PibBenchError, match="did not test this shortcut"):
        forecast_of(bert, reviews(), anchor=check(**given, spurious_regex="king", positive=1))


def test_a_large_table_is_forecast_at_its_own_size():
    rows = [
        (f"{n} {'often' if (n % 2 == 0) != (n % 20 < 2) else 'x'} w{n * 7919}", 1 - n % 2)
        for n in range(4000)
    ]
    own = load_own(table_source(write_csv("a.csv", rows), OPTIONS | {"near_copies": "apart"}))
    # Of 200 counterexamples of each kind, 50 are test rows and 20 validation rows, which leaves 65%.
    assert sweep_conditions(own, "encoder").settings.train_rows == 2600


def test_the_rows_to_label_are_new_likely_counterexamples_whatever_the_pools_labels(bert):
    table = reviews(60, 60, 20, 20)
    rest = sorted(set(reviews(150, 150, 45, 45)) - set(table))
    pool = pandas.DataFrame([*rest, *table], columns=["text", "label"])
    for name, texts in (("a.jsonl", pool[["text"]]), ("b.jsonl", pool.assign(label="x")[::-1])):
        forecast_of(bert, table, pool=texts, to_label=name, label_rows=20)
    picked, again = (pandas.read_json(name, lines=True) for name in ("a.jsonl", "b.jsonl"))
    assert len(picked) == 20 and list(picked.text) == list(again.text) and not picked.label.any()
    against = {text: ("often" in text) != label for text, label in rest}
    assert sum(against[text] for text in picked.text) >= 40 * sum(against.values()) / len(rest)


def test_the_kind_with_twice_the_error_gets_four_in_five_rows():
    pool = [PoolRow((str(n),), n < 50, Place("", "", n)) for n in range(100)]
    picked = pick_rows(pool, range(100), {"s_only": 0.2, "t_only": 0.4}, 10)
    assert sorted(row.place.number for row in picked) == [0, 1, *range(92, 100)]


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


def words_on(found):
    with (console := plain_console()).capture() as printed:
        console.print(forecast_report("model", [found], LabelNames(positive="a", negative="b")))
    return " ".join(printed.get().split())


def unlearnable():
    """Nothing in the text tells the rare label, and no row would show the error of saying no."""
    rows = enumerate(reviews(0, 100, 500, 0))
    return [(text, int("often" in text and n % 7 == 0)) for n, (text, _) in rows]


def checked_on(rows, guess):
    data = pandas.DataFrame(
        [(*row, guess(n, row[1])) for n, row in enumerate(rows)], columns=["text", "label", "guess"]
    )
    return check(data=data, prediction_column="guess", spurious_regex="often", positive=1, quiet=True)


def test_a_head_that_always_says_no_has_not_dropped_the_shortcut(bert):
    found = forecast_of(bert, unlearnable())
    assert found.own_errors()["s_only"] < 0.1 and found.rate_needed is None and not found.rows_to_add
    words = words_on(found)
    assert "might not learn the task" in words and "as it is, may be guessing" in words
    learned = forecast_of(bert, reviews(t_only=0))
    assert learned.rate_needed is not None and learned.rows_to_add and "guessing" not in words_on(learned)
    with (console := plain_console()).capture() as printed:
        console.print(closing_report({"lost": [found], "sound": [learned]}, shipped_table_fit()))
    assert re.search(r"lost +- +-.*sound +\d+%", printed.get(), re.DOTALL)


def test_a_sound_anchor_does_not_vouch_for_the_rates_at_which_the_head_guesses(bert):
    alone = forecast_of(bert, unlearnable())
    found = forecast_of(bert, unlearnable(), anchor=checked_on(unlearnable(), lambda _, label: label))
    expected = [rate.guessing and rate.rate != alone.own_rate for rate in alone.rates]
    assert [rate.guessing for rate in found.rates] == expected and not found.rows_to_add


@pytest.mark.parametrize(
    ("rows", "guess", "guessing"),
    [
        (reviews(t_only=0), lambda n, label: label, False),
        (reviews(t_only=0), lambda n, label: 0, True),
        (reviews(t_only=0), lambda n, label: 1, True),
        (reviews(neither=0), lambda n, label: label, False),
        (reviews(3, 3), lambda n, label: label, False),
        # Half right, among 20 classes.
        (
            [(text, label or 2 + n % 19) for n, (text, label) in enumerate(reviews())],
            lambda n, label: label if n % 2 else 2,
            False,
        ),
    ],
)
def test_a_checked_classifier_counts_as_guessing_only_if_it_leans_to_one_label(bert, rows, guess, guessing):
    found = forecast_of(bert, reviews(t_only=0), anchor=checked_on(rows, guess), positive=1)
    assert {rate.guessing for rate in found.rates} == {guessing} == {"might not learn" in words_on(found)}
    assert not (guessing and (found.rate_needed is not None or found.rows_to_add))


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
    assert verdict in words_on(found)
    if "should help" in verdict:
        rates[-1].guessing = True
        assert "may come from guessing" in words_on(found) and "should help" not in words_on(found)


def test_the_papers_mix_gets_the_protocols_rates_and_a_warning(bert):
    found = forecast_of(bert, reviews(), mix="paper")
    assert [rate.rate for rate in found.rates] == [0, 0.05, 0.2] and NO_BETTER in found.warnings


def test_the_shipped_fit_follows_from_the_corpus():
    lines = (ROOT / "benchmarks/forecast_corpus.jsonl").read_text().splitlines()
    assert fit_tables(list(map(Cell.model_validate_json, lines)), 1280) == shipped_table_fit()
