import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from helpers import ROOT, lstm_entry, variant
from pib_bench import PibBenchError, evaluate, load_protocol, predict, read_entry
from pib_bench.forecast.curve import Case, HeldOut, fit_curves, judge, trials
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.grammar_fit import Point, cases_of, fit_forecast, shipped_fit, signals
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.refit import points_of, refit, trains_as
from pib_bench.forecast.task_forecast import NO_BETTER, forecast
from pib_bench.forecast.tuned_probes import TunedCodes, early_bits
from pib_bench.reporting.legacy import plain_console
from pib_bench.reporting.seed_agreement import by_seed
from pib_bench.tasks.task import Task
from pib_bench.training.frozen import frozen_code

PROBES = Probes(task="task", rows_per_partition=400)


def noisy_cases(count, noise, seed=0):
    """The error is a known curve of the form `right`. The form `wrong` says nothing of it."""
    rng = np.random.default_rng(seed)
    return [
        Case({"wrong": [other], "right": [x]}, expit(1 - 2 * x + noise * shift), {"model": str(n % 5)}, 0)
        for n, (x, other, shift) in enumerate(rng.normal(size=(count, 3)))
    ]


def test_random_labels_cost_a_bit_a_row_and_a_planted_feature_next_to_nothing():
    noise = np.random.default_rng(0).normal(size=(800, 300)).astype(np.float32) / math.sqrt(300)
    assert 795 < frozen_code(noise[:400], noise[400:], seed=1).bits <= 802
    noise[:, 0] = np.repeat([1, -1], 400)
    found = frozen_code(noise[:400], noise[400:], seed=1)
    assert 8 < found.bits < 20 and found.accuracy == 1


def test_a_known_curve_and_its_form_are_recovered():
    curves = fit_curves(noisy_cases(100, 0), ["model"])
    assert curves.form == "right" and curves.weights[1] == pytest.approx([1, -2], abs=0.02)


def test_the_intervals_cover_four_fifths_of_new_cases():
    curves = fit_curves(noisy_cases(400, 1), ["model"])
    ends = [(case.error, *curves.estimate(case.signals).interval) for case in noisy_cases(2000, 1, seed=1)]
    assert np.mean([low - 0.005 <= error <= high + 0.005 for error, low, high in ends]) == pytest.approx(
        0.8, abs=0.04
    )


def test_a_case_is_judged_without_its_model_and_without_its_source():
    def error(model, source):
        return 0.9 if "a" in (model, source) else 0.1

    cases = [Case({"flat": []}, error(m, s), {"model": m, "source": s}, 0) for m in "abc" for s in "abc"]
    first = trials(cases, ["model", "source"])[0]
    assert first.case.groups == {"model": "a", "source": "a"}
    assert (first.average, *first.estimate.interval) == pytest.approx((0.1, 0.1, 0.1), abs=0.03)
    found = judge([first])
    assert (found.forecast, found.baseline, found.coverage) == pytest.approx((0.8, 0.8, 0), abs=0.01)


def test_a_case_that_was_filled_in_is_never_judged():
    cases = [Case({"flat": []}, 0.5, {"model": m}, n, filled=n > 0) for m in "abc" for n in range(3)]
    assert [trial.case.level for trial in trials(cases, ["model"])] == [0, 0, 0]


def test_the_average_to_beat_is_that_of_the_same_level():
    cases = [
        Case({"flat": []}, n / 10 + level / 2, {"model": str(n)}, level) for n in range(3) for level in (0, 1)
    ]
    # The others' averages miss by 0.15, 0 and 0.15.
    assert judge(trials(cases, ["model"])).baseline == pytest.approx(0.1)


@given(st.floats(50, 1100), st.floats(50, 1100))
def test_the_rate_needed_is_where_the_error_stays_low_and_lies_in_its_interval(s_bits, t_bits):
    fit = shipped_fit()
    found = forecast(PROBES, TunedCodes(s_bits, t_bits), fit, Task())
    errors = [fit.curves.estimate(signals(s_bits, t_bits, count)).error for count in range(513)]
    needed = next((count for count in range(513) if max(errors[count:]) <= 0.1), 513)
    first = needed / 1280 if needed < 513 else None
    assert found.counterexamples_interval[0] <= needed == found.counterexamples_needed
    assert [round(rate.rate * 1280) for rate in found.rates] == load_protocol("quick").settings.rungs
    assert found.rate_needed == first
    ordered = [found.rate_needed_interval[0], first, found.rate_needed_interval[1]]
    assert ordered == sorted(ordered, key=lambda rate: math.inf if rate is None else rate)
    assert all(rate.interval[0] <= rate.s_only_error <= rate.interval[1] for rate in found.rates)


def test_a_code_is_summed_until_it_goes_quiet_or_reaches_960_rows():
    entry = lstm_entry()

    def bits(blocks):
        run = entry.runs[0].model_copy(update={"block_bits": blocks, "block_rows": [16] * len(blocks)})
        return early_bits(run, entry.protocol.settings)

    assert bits([16, 0.5, 0.5, 0.5, 9, 0.5, 0.5, 0.5, 0.5, 100]) == 28.5
    assert bits([2.0] * 250) == 120


def test_warnings():
    fit = shipped_fit()
    assert forecast(PROBES, TunedCodes(300, 400), fit, Task()).warnings == []
    assert forecast(PROBES, TunedCodes(300, 400), fit, Task(), lstm=True).warnings == [NO_BETTER]
    (outside,), (small,) = (
        forecast(PROBES, codes, fit, Task()).warnings
        for codes in (TunedCodes(5, 400), TunedCodes(300, 400, 160))
    )
    assert "outside" in outside and "160 rows" in small


def test_a_forecast_that_does_not_beat_the_average_says_so():
    worse = HeldOut(forecast=0.41, baseline=0.27, coverage=0.5, width=0.5)
    fit = shipped_fit().model_copy(update={"errors_held_out": worse})
    found = forecast(PROBES, TunedCodes(300, 400), fit, Task())
    with (console := plain_console()).capture() as printed:
        console.print(closing_report({"a": [found]}, fit))
    assert "by 41 points (a plain average by 27)" in " ".join(printed.get().split())
    assert found.warnings == [NO_BETTER]


def test_the_shipped_fit_follows_from_the_boards_entries():
    fit, entries = shipped_fit(), map(read_entry, (ROOT / "leaderboard/entries").glob("*.json"))
    assert load_protocol(fit.protocol) == load_protocol("quick")
    points = [point for entry in entries for point in points_of(entry)]
    cases = cases_of([point for point in points if point.protocol in fit.models.get(point.model, ())])
    again = fit_curves(cases, ["model"])
    assert again.form == fit.curves.form
    for case in cases[::7]:
        assert again.estimate(case.signals).error == pytest.approx(
            fit.curves.estimate(case.signals).error, abs=0.03
        )


def test_predict_measures_the_codes_that_a_refit_reads_from_an_entry(cli, bert, monkeypatch):
    calibration = {"tasks": ["npi-tense"], "rows": 16}
    protocol = variant(settings={"mdl_rows": 96, "learning_rates": [1e-4, 1e-3]}, calibration=calibration)
    monkeypatch.setattr("pib_bench.forecast.probing.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.forecast.tuned_probes.CODED_ROWS", 64)
    monkeypatch.setattr("pib_bench.forecast.predict.load_protocol", lambda _: protocol)
    code, printed = cli("predict", "--model", bert, "--tasks", "npi-plural", "--output", "p.json")
    assert code == 0 and "With no counterexamples, expect this model to" in printed
    found = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["npi-plural"]
    entry = evaluate(bert, protocol=protocol, tasks="npi-plural", quiet=True)
    (point,) = points_of(entry)
    assert (point.s_bits, point.t_bits) == pytest.approx(
        (found["tuned_mdl_s_bits"], found["tuned_mdl_t_bits"])
    )
    assert point.t_bits < entry.tasks["npi-plural"].mdl_t_bits and point.counterexamples == [0, 13]
    assert point.errors == [
        1 if result.verdict == "unlearned" else result.errors["s_only"]
        for result in entry.tasks["npi-plural"].rates
    ]


def test_a_model_that_is_too_large_to_train_gets_its_frozen_codelengths(cli, bert, monkeypatch):
    monkeypatch.setattr("pib_bench.forecast.probing.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.models.memory.training_bytes", lambda *_: 10**15)
    code, printed = cli("predict", "--model", bert, "--tasks", "npi-plural", "--output", "p.json")
    found = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["npi-plural"]
    assert code == 0 and "too large to train" in printed and found["rates"] == [] and found["ratio"] > 0


def test_a_refit_takes_the_entries_that_train_as_the_protocol_does():
    filed = list((ROOT / "leaderboard/entries").glob("*t5-small*"))
    quick, entries = load_protocol("quick"), list(map(read_entry, filed))
    assert sorted(entry.protocol.version for entry in entries if trains_as(quick, entry)) == [2, 3]
    with pytest.raises(PibBenchError, match="at least 3 models that train as quick@3"):
        refit(filed, quick)
    (climbed,) = (entry for entry in entries if entry.protocol.extends(quick))
    assert {point.task: point.needed for point in points_of(climbed)} == {
        name: first.fewest_needed() for name, (first, _) in by_seed(climbed).items()
    }


def test_a_count_is_judged_by_curves_that_have_not_seen_its_model():
    rungs = load_protocol("quick").settings.rungs

    def points(model, factor):
        """The error crosses 10% where the count, plus one, is `factor` times a tenth of the bits of t."""
        for t_bits in (80, 160, 320, 640):
            crossing = factor * t_bits / 10
            errors = [1 / (1 + 9 * ((1 + count) / crossing) ** 2) for count in rungs]
            known = {"counterexamples": rungs, "errors": errors, "needed": round(crossing) - 1}
            yield Point(model=model, task=str(t_bits), s_bits=300, t_bits=t_bits, **known)

    fit = fit_forecast([*points("a", 1), *points("b", 1), *points("slow", 4)], "quick@3", 1280, rungs)
    slow = fit.counts_by_model["slow"]
    assert slow.factor == pytest.approx(4, rel=0.1) and slow.coverage == 0
    # The others' mean is 22.6, and the slow model's counts are 32, 64, 128 and 256.
    assert slow.baseline == pytest.approx(4, abs=0.01)


def test_several_tasks_lead_with_the_geometric_mean_of_their_counts():
    one = forecast(PROBES, TunedCodes(300, 400), shipped_fit(), Task())
    found = [one.model_copy(update={"counterexamples_needed": n, "rate_needed": 0.1}) for n in (3, 63)]
    with (console := plain_console()).capture() as printed:
        console.print(forecast_report("a", found))
    assert printed.get().startswith("a:\nExpect this model to need about 15 counterexamples")


def test_an_output_that_holds_something_else_is_kept():
    Path("e.json").write_text("{}")
    with pytest.raises(PibBenchError, match="something else than a prediction"):
        predict("lstm", output="e.json")


def test_a_misspelt_model_is_refused_before_any_is_probed(cache):
    with pytest.raises(PibBenchError, match="Unknown model"):
        predict(["lstm", "./missing/model/folder"])
    assert not (cache / "probes").exists()
