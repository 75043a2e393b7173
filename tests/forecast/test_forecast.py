import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from helpers import ROOT, lstm_entry, saved_entry, variant
from pib_bench import PibBenchError, evaluate, load_protocol, predict, read_entry
from pib_bench._util.terminal import plain_console
from pib_bench.forecast.curve import Case, HeldOut, fit_curves, judge, trials
from pib_bench.forecast.display import closing_report
from pib_bench.forecast.grammar_fit import cases_of, shipped_fit, signals
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.refit import points_of, refit
from pib_bench.forecast.task_forecast import NO_BETTER, forecast
from pib_bench.forecast.tuned_probes import TunedCodes, early_bits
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
    errors = [fit.curves.estimate(signals(s_bits, t_bits, count)).error for count in range(257)]
    first = next((count / 1280 for count in range(257) if max(errors[count:]) <= 0.1), None)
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
    (outside,), (small,) = (
        forecast(PROBES, codes, fit, Task()).warnings
        for codes in (TunedCodes(5, 400), TunedCodes(300, 400, 160))
    )
    assert "outside" in outside and "160 rows" in small


def test_a_forecast_that_does_not_beat_the_average_says_so():
    worse = HeldOut(forecast=0.41, baseline=0.27, coverage=0.5, width=0.5)
    fit = shipped_fit().model_copy(update={"models_held_out": worse})
    found = forecast(PROBES, TunedCodes(300, 400), fit, Task())
    with (console := plain_console()).capture() as printed:
        console.print(closing_report({"a": [found]}, fit))
    assert "by 41 points (each rate's average by 27)" in " ".join(printed.get().split())
    assert found.warnings == [NO_BETTER]


def test_the_shipped_fit_follows_from_the_boards_entries():
    fit, entries = shipped_fit(), map(read_entry, (ROOT / "leaderboard/entries").glob("*.json"))
    fitted = [entry for entry in entries if f"{entry.protocol.name}@{entry.protocol.version}" == fit.protocol]
    cases = cases_of([point for entry in fitted for point in points_of(entry)])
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
    assert point.errors == [result.errors["s_only"] for result in entry.tasks["npi-plural"].rates]


def test_a_model_that_is_too_large_to_train_gets_its_frozen_codelengths(cli, bert, monkeypatch):
    monkeypatch.setattr("pib_bench.forecast.probing.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.models.memory.training_bytes", lambda *_: 10**15)
    code, printed = cli("predict", "--model", bert, "--tasks", "npi-plural", "--output", "p.json")
    found = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["npi-plural"]
    assert code == 0 and "too large to train" in printed and found["rates"] == [] and found["ratio"] > 0


def test_a_refit_takes_entries_of_one_protocol():
    entry = lstm_entry()
    other = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"version": 7})})
    with pytest.raises(PibBenchError, match="not made like the first entry"):
        refit([saved_entry(entry), saved_entry(other, "other.json")])
    with pytest.raises(PibBenchError, match="No entry was made under quick@2"):
        refit([saved_entry(entry)], load_protocol("quick@2"))


def test_a_refit_passes_over_the_entries_of_other_protocols_on_request(monkeypatch):
    monkeypatch.setattr("pib_bench.forecast.refit.fit_forecast", lambda points, name, *_: (len(points), name))
    filed = list((ROOT / "leaderboard/entries").glob("*t5-small*"))
    assert len(filed) > 1 and refit(filed, load_protocol("quick@1")) == (20, "quick@1")


def test_an_output_that_holds_something_else_is_kept():
    Path("e.json").write_text("{}")
    with pytest.raises(PibBenchError, match="something else than a prediction"):
        predict("lstm", output="e.json")


def test_a_misspelt_model_is_refused_before_any_is_probed(cache):
    with pytest.raises(PibBenchError, match="Unknown model"):
        predict(["lstm", "./missing/model/folder"])
    assert not (cache / "probes").exists()
