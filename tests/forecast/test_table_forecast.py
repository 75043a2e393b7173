"""The forecast for a user's table."""

import json
import math
import random
from pathlib import Path

import pandas
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

from helpers import ROOT, reviews, write_csv
from own_tables import content
from pib_bench import Evaluation, PibBenchError, RateForecast, TaskForecast, check, predict
from pib_bench.data.own_rows import load_own
from pib_bench.data.selection import TableSelection
from pib_bench.data.source import table_source
from pib_bench.data.table import Place
from pib_bench.executors import choose_executor
from pib_bench.forecast.anchors import Anchor
from pib_bench.forecast.frozen_head import HeadSweep, head_conditions, jobs_for_rates
from pib_bench.forecast.pool import PoolRow, pick_rows
from pib_bench.forecast.results import UNVALIDATED_WARNING, current_rate, table_conclusion
from pib_bench.forecast.table_forecast import (
    CorpusRecord,
    LogOddsLine,
    fit_table_forecast,
    load_table_fit,
)
from pib_bench.models.backbone import ModelSpec
from pib_bench.reporting.document import Table
from pib_bench.reporting.forecast import describe_forecast_summary, describe_model_forecast
from pib_bench.results.partitions import TRUTH
from pib_bench.results.user_table import LabelNames
from pib_bench.session import Session
from tiny_models import VOCABULARY

OPTIONS = {"data": "a.csv", "spurious_regex": "often", "quiet": True}
WORDS = sorted(word for word in VOCABULARY if word.isalpha())


def forecast_rows(model, rows, **options):
    """Run `predict` on (text, label) rows whose shortcut is the word "often"."""
    write_csv("a.csv", rows)
    return predict(model, **OPTIONS, **options).models[0].tasks["own-data"]


def table_cells(table):
    return [[column.cell(row) for column in table.columns] for row in table.rows]


def described_text(forecast):
    """Join the sentences and the table cells that describe a forecast."""
    texts = []
    for block in describe_model_forecast("model", [forecast], LabelNames(positive="a", negative="b")):
        if isinstance(block, Table):
            texts += [" ".join(cells) for cells in table_cells(block)]
        else:
            texts.append(block)
    return "\n".join(texts)


def unlearnable_rows():
    """Nothing in the text predicts the rare positive label, and no t_only row would show its errors."""
    rows = reviews(0, 100, 500, 0)
    return [(text, int("often" in text and index % 7 == 0)) for index, (text, _) in enumerate(rows)]


def check_classifier(rows, classify):
    """Run `check` on the predictions of `classify`, a function of a row's index and true label."""
    records = [(text, label, classify(index, label)) for index, (text, label) in enumerate(rows)]
    data = pandas.DataFrame(records, columns=["text", "label", "guess"])
    return check(data=data, prediction_column="guess", spurious_regex="often", positive=1, quiet=True)


def test_the_frozen_head_matches_a_logistic_regression_on_plain_transformers_states(bert):
    write_csv("a.csv", reviews())
    table = load_own(table_source("a.csv", OPTIONS))
    session = Session(ModelSpec(str(bert)), TableSelection(table), choose_executor("local", "cpu"), 1)
    jobs = jobs_for_rates(table, head_conditions(table, "encoder"))
    head_errors = HeadSweep(jobs).run(session).errors
    model = AutoModel.from_pretrained(bert)
    tokenizer = AutoTokenizer.from_pretrained(bert)

    @torch.no_grad()
    def mean_states(texts):
        return model(**tokenizer(texts, return_tensors="pt")).last_hidden_state.mean(dim=1)

    for job, errors in zip(jobs, head_errors, strict=True):
        train = mean_states(job.train.texts)
        test = mean_states(job.tests["s_only"])
        mean = train.mean(dim=0)
        deviation = train.std(dim=0, correction=0)
        head = LogisticRegression(C=0.03).fit((train - mean) / deviation, job.train.labels)
        assert errors["s_only"] == pytest.approx(head.predict((test - mean) / deviation).mean(), abs=0.05)


def test_an_anchor_is_shifted_in_log_odds_and_few_rows_widen_the_interval():
    line = LogOddsLine(slope=2, reach=(-0.1, 0.1))
    # Odds of 1 to 4, halved twice.
    exact = line.estimate(-math.log(2), Anchor(0.2, rows=math.inf))
    from_few_rows = line.estimate(-math.log(2), Anchor(0.2, rows=10))
    assert exact.error == from_few_rows.error == pytest.approx(1 / 17)
    assert exact.interval[1] == pytest.approx(math.sin(math.asin(17**-0.5) + 0.1) ** 2)
    assert exact.interval[1] < from_few_rows.interval[1]


@pytest.mark.parametrize(("wrong", "rows"), [(0, 2), (0, 200), (3, 10), (5, 5)])
def test_a_measured_error_has_wilsons_interval_also_where_all_rows_agree(wrong, rows):
    expected = stats.binomtest(wrong, rows).proportion_ci(0.8, method="wilson")
    assert LogOddsLine(slope=0).estimate(0, Anchor(wrong / rows, rows)).interval == pytest.approx(expected)


@pytest.mark.parametrize("change", [-30, -3, 1, 30])
@pytest.mark.parametrize(("wrong", "rows"), [(0, 56), (3, 3)])
def test_the_ends_of_an_anchors_interval_move_as_its_error_does(wrong, rows, change):
    line = LogOddsLine(slope=2)
    ends = stats.binomtest(wrong, rows).proportion_ci(0.8, method="wilson")
    expected = [line.estimate(change, Anchor(end)).error for end in ends]
    assert line.estimate(change, Anchor(wrong / rows, rows)).interval == pytest.approx(expected)


def test_the_forecast_starts_from_a_check_of_the_same_shortcut_and_fine_tunes_nothing(bert, cache):
    data = pandas.DataFrame(reviews(), columns=["text", "label"])
    # Every second prediction follows the shortcut.
    data["guess"] = [
        int("often" in text) if index % 2 else label for index, (text, label) in enumerate(reviews())
    ]
    check_options = {"data": data, "prediction_column": "guess", "quiet": True}
    checked = check(**check_options, spurious_regex="often", output="check.json")
    measured_errors = {kind: 1 - checked.partitions[kind].accuracy for kind in ("s_only", "t_only")}
    for anchor in ("check.json", check(**check_options, spurious_regex=["often", "king"], positive=1)):
        forecast = forecast_rows(bert, reviews(), anchor=anchor)
        assert forecast.own_errors() == measured_errors
    assert forecast.anchored
    assert not list(cache.glob("runs/*"))

    with pytest.raises(PibBenchError, match="did not test this shortcut"):
        forecast_rows(bert, reviews(), anchor=check(**check_options, spurious_regex="king", positive=1))


def test_an_anchor_is_taken_from_held_out_rows_but_not_from_another_table(bert):
    rows = random.Random(0).sample(reviews(), 270)
    held_out = check_classifier(rows[:70], lambda _, label: label)
    assert forecast_rows(bert, rows[70:], anchor=held_out).anchored
    elsewhere = [(f"my parcel {n} is late" + " often" * (n % 5 > 2 - n % 2), n % 2) for n in range(200)]
    with pytest.raises(PibBenchError, match="other texts"):
        forecast_rows(bert, rows, anchor=check_classifier(elsewhere, lambda _, label: label))


def test_a_large_table_is_forecast_at_its_own_size():
    rows = []
    for index in range(4000):
        label = 1 - index % 2
        is_counterexample = index % 20 < 2
        word = "often" if bool(label) != is_counterexample else "x"
        rows.append((f"{index} {word} w{index * 7919}", label))
    table = load_own(table_source(write_csv("a.csv", rows), OPTIONS | {"near_copies": "apart"}))
    # Of 200 counterexamples of each kind, 50 are test rows and 20 validation rows, which leaves 65%.
    assert head_conditions(table, "encoder").settings.train_rows == 2600


def test_the_rows_to_label_are_new_likely_counterexamples_whatever_the_pools_labels(bert):
    labelled = reviews(60, 60, 20, 20)
    new_rows = sorted(set(reviews(150, 150, 45, 45)) - set(labelled))
    pool = pandas.DataFrame([*new_rows, *labelled], columns=["text", "label"])
    forecast_rows(bert, labelled, pool=pool[["text"]], to_label="a.jsonl", label_rows=20)
    forecast_rows(bert, labelled, pool=pool.assign(label="x")[::-1], to_label="b.jsonl", label_rows=20)
    picked = pandas.read_json("a.jsonl", lines=True)
    assert len(picked) == 20
    assert list(picked.text) == list(pandas.read_json("b.jsonl", lines=True).text)
    assert not picked.label.any()
    is_counterexample = {text: ("often" in text) != label for text, label in new_rows}
    expected_by_chance = 20 * sum(is_counterexample.values()) / len(new_rows)
    assert sum(is_counterexample[text] for text in picked.text) >= 2 * expected_by_chance


def test_a_labelled_file_of_picked_rows_reads_back_without_its_formula_escapes(bert):
    texts = [f"@king often thanks {number}" for number in range(5)]
    labelled = reviews(60, 60, 20, 20)
    pool = pandas.DataFrame({"id": list("abcde"), "text": texts})
    forecast_rows(bert, labelled, pool=pool, to_label="next.csv", label_rows=5)
    picked = pandas.read_csv("next.csv").assign(label=1)
    assert dict(zip(picked.id, picked.text.str[1:], strict=True)) == dict(zip("abcde", texts, strict=True))
    assert picked.text.str.startswith("'@").all()
    pandas.concat([pandas.DataFrame(labelled, columns=["text", "label"]), picked]).to_csv(
        "all.csv", index=False
    )
    read_back = {row["text"] for row in content("all.csv", near_copies="apart")}
    assert set(texts) <= read_back


def test_the_kind_with_twice_the_error_gets_four_in_five_rows():
    pool = [PoolRow((str(index),), index < 50, Place("", "", index)) for index in range(100)]
    picked = pick_rows(pool, range(100), {"s_only": 0.2, "t_only": 0.4}, 10)
    assert sorted(row.place.number for row in picked) == [0, 1, *range(92, 100)]


def test_the_command_forecasts_the_rates_of_evaluate_for_both_kinds(cli, bert):
    write_csv("a.csv", [(text, "thanks" if label else "blame") for text, label in reviews()])
    models = ["--model", bert, "--model", "lstm"]
    code, printed = cli(
        "predict", *models, "--data", "a.csv", "--spurious-regex", "often", "--output", "p.json"
    )
    assert code == 0
    unwrapped = " ".join(printed.split())
    assert "rows that are 'blame' with the shortcut" in unwrapped
    assert "mean over rates" in unwrapped
    assert "never tried on a model without pretraining" in unwrapped
    assert UNVALIDATED_WARNING in unwrapped

    forecast = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["own-data"]
    planned_rates = [run.id.rate for run in Evaluation(bert, **OPTIONS).runs if run.id.rate is not None]
    assert [rate["rate"] for rate in forecast["rates"]] == planned_rates
    assert forecast["own_rate"] in planned_rates
    assert forecast["rates"][0]["t_only_error"] > forecast["rates"][-1]["t_only_error"]


def test_a_table_without_s_only_rows_gets_a_forecast_for_t_only(bert):
    forecast = forecast_rows(bert, reviews(s_only=0))
    assert forecast.ratio is None
    assert forecast.rate_needed is None
    assert all(rate.s_only_error is None for rate in forecast.rates)
    warnings = "\n".join(forecast.warnings)
    assert "no test row is '0' with the shortcut" in warnings
    assert "one kind of counterexample" in warnings
    assert "repeats your 8 training rows of '1' without the shortcut" in warnings

    # The verb gives the label away, unless the t_only rows have the other label's verb.
    assert forecast.rates[0].t_only_error < 0.15
    misleading = [(text.replace("thanks", "blames") + " too", label) for text, label in reviews(0, 0, 0, 20)]
    misled = forecast_rows(bert, reviews(s_only=0, t_only=0) + misleading)
    assert misled.rates[0].t_only_error > 0.6


def test_a_head_that_always_predicts_the_negative_label_has_not_dropped_the_shortcut(bert):
    guessing = forecast_rows(bert, unlearnable_rows())
    assert guessing.own_errors()["s_only"] < 0.1
    assert guessing.rate_needed is None
    assert "might not learn the task" in described_text(guessing)
    assert "as it is, may be guessing" in described_text(guessing)

    learned = forecast_rows(bert, reviews(t_only=0))
    assert learned.rate_needed is not None
    assert "guessing" not in described_text(learned)

    comparison, *_ = describe_forecast_summary(
        {"guessing": [guessing], "learned": [learned]}, load_table_fit()
    )
    guessing_cells, learned_cells = table_cells(comparison)
    assert guessing_cells == ["guessing", "-", "-"]
    assert learned_cells[1].endswith("%")


def test_an_accurate_anchor_clears_the_guessing_mark_only_at_the_tables_own_rate(bert):
    unanchored = forecast_rows(bert, unlearnable_rows())
    anchor = check_classifier(unlearnable_rows(), lambda _, label: label)
    anchored = forecast_rows(bert, unlearnable_rows(), anchor=anchor)
    expected = [rate.guessing and rate.rate != unanchored.own_rate for rate in unanchored.rates]
    assert [rate.guessing for rate in anchored.rates] == expected


@pytest.mark.parametrize(
    ("rows", "classify", "guessing"),
    [
        (reviews(t_only=0), lambda _, label: label, False),
        (reviews(t_only=0), lambda *_: 0, True),
        (reviews(t_only=0), lambda *_: 1, True),
        (reviews(neither=0), lambda _, label: label, False),
        (reviews(3, 3), lambda _, label: label, False),
        # Half right, among 20 classes.
        (
            [(text, label or 2 + index % 19) for index, (text, label) in enumerate(reviews())],
            lambda index, label: label if index % 2 else 2,
            False,
        ),
    ],
)
def test_a_checked_classifier_is_guessing_only_if_it_mostly_predicts_one_label(
    bert, rows, classify, guessing
):
    forecast = forecast_rows(bert, reviews(t_only=0), anchor=check_classifier(rows, classify), positive=1)
    assert {rate.guessing for rate in forecast.rates} == {guessing}
    assert ("might not learn" in described_text(forecast)) == guessing
    if guessing:
        assert forecast.rate_needed is None


@pytest.mark.parametrize(
    ("errors", "verdict", "is_uncertain", "phrase"),
    [
        (
            [0.8, 0.2],
            "likely",
            False,
            "is likely to take the shortcut, and more counterexamples should help.",
        ),
        ([0.35, 0.2], "likely", True, "should help, though the intervals overlap."),
        ([0.05, 0.04], "unlikely", True, "unlikely to take the shortcut, though an interval reaches 15%."),
        ([0.01], "no_counterexamples", False, "none of your training rows is a counterexample"),
        ([0.9, 0.85], "unclear", False, "cannot tell a shortcut from a hard task"),
        ([0.9], "unclear", False, "cannot tell a shortcut from a hard task"),
    ],
)
def test_the_verdict_depends_on_how_far_rebalancing_lowers_the_error(errors, verdict, is_uncertain, phrase):
    rates = [
        RateForecast(rate=index / 2, s_only_error=error, interval=(max(0, error - 0.1), error + 0.1))
        for index, error in enumerate(errors)
    ]
    unused_fields = {"rows_per_partition": 0, "rate_needed": None, "rate_needed_interval": (None, None)}
    forecast = TaskForecast(task="own-data", rates=rates, own_rate=0, warnings=[], **unused_fields)
    conclusion = table_conclusion(forecast)
    assert (conclusion.verdict, conclusion.is_uncertain) == (verdict, is_uncertain)
    assert phrase in described_text(forecast)
    if verdict == "likely":
        rates[-1].guessing = True
        assert "may come from guessing" in described_text(forecast)
        assert "should help" not in described_text(forecast)


def test_the_papers_mix_gets_the_protocols_rates_and_a_warning(bert):
    forecast = forecast_rows(bert, reviews(), mix="paper")
    assert [rate.rate for rate in forecast.rates] == [0, 0.05, 0.2]
    assert UNVALIDATED_WARNING in forecast.warnings


def test_the_shipped_fit_follows_from_the_corpus():
    lines = (ROOT / "benchmarks/studies/data/forecast_corpus.jsonl").read_text().splitlines()
    assert fit_table_forecast(list(map(CorpusRecord.model_validate_json, lines)), 1280) == load_table_fit()


def copies_of_noise(copies):
    """200 texts that say nothing of their labels, each in several versions."""
    rng = random.Random(5)
    rows = []
    for group in range(200):
        cue = int(rng.random() < (0.75 if group % 2 else 0.25))
        text = " ".join(rng.choices(WORDS, k=10))
        rows += [(f"{text} {copy}", group % 2, cue, group) for copy in range(copies)]
    data = pandas.DataFrame(rows, columns=["text", "label", "cue", "group"])
    return {"data": data, "spurious_column": "cue", "group_column": "group", "near_copies": "apart"}


@pytest.mark.parametrize("mix", ["data", "paper"])
def test_copies_of_a_row_are_no_more_evidence_than_the_row(bert, mix):
    options = copies_of_noise(10) | {"mix": mix}
    forecast = predict(bert, **options, quiet=True).models[0].tasks["own-data"]
    assert all(rate.guessing for rate in forecast.rates)
    groups = options["data"].query("cue == 1 and label == 0").group.nunique()
    assert forecast.rows_per_partition == groups
    # Labels that are coin flips cost about one bit each.
    assert min(forecast.mdl_s_bits, forecast.mdl_t_bits) > 0.9 * 2 * groups

    # The copies have the same tokens, so the interval is at least Wilson's for one row of each group.
    table = load_own(table_source(options["data"], options))
    test_groups = table.sizes["test", "s_only"] // 10
    current = current_rate(forecast)
    wilson = stats.binomtest(round(current.s_only_error * test_groups), test_groups).proportion_ci(
        0.8, "wilson"
    )
    assert current.interval[0] <= wilson.low <= wilson.high <= current.interval[1]


def test_a_text_with_two_labels_is_a_training_row_of_two_partitions():
    rows = reviews()
    rows += [(text, 1 - label) for text, label in rows[::3]]
    table = load_own(table_source(write_csv("a.csv", rows), OPTIONS | {"positive": 1}))
    sweep = HeadSweep.for_table(table, head_conditions(table, "encoder"), [])
    trained = sweep.jobs[sweep.own_rate_index].train
    assert len(set(trained.texts)) < len(set(zip(trained.texts, trained.labels, strict=True)))
    assert [row.text for row in sweep.own_rate_rows] == trained.texts
    expected = [
        (label == 1, "often" in text) for text, label in zip(trained.texts, trained.labels, strict=True)
    ]
    assert [TRUTH[row.partition] for row in sweep.own_rate_rows] == expected


def test_a_stored_forecast_keeps_its_rows_to_add(bert):
    stored = forecast_rows(bert, reviews()).model_dump()
    assert "rows_to_add" not in stored
    stored["rows_to_add"] = [{"kind": "s_only", "rows": 40, "error": 0.2}]
    assert TaskForecast.model_validate(stored).model_dump() == stored
