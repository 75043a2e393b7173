import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import reviews, variant, write_csv
from pib_bench import PibBenchError, evaluate, predict
from pib_bench._util.terminal import plain_console
from pib_bench.data.task import Task
from pib_bench.forecast.curve import Curve, HeldOut, Point, fit_forecast, shipped_fit
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.refit import refit
from pib_bench.forecast.task_forecast import forecast
from pib_bench.training.frozen import frozen_code

COUNTS = [0, 13, 64, 128, 256]
RATES = [0, 0.01, 0.05, 0.1, 0.2]
TRUE_CURVE = Curve(intercept=2, ratio_slope=1.5, count_slope=1.2)


def fit_to(errors, model=lambda number: "m"):
    points = [
        Point(model=model(n), task=str(n), ratio=2.0**-n, counterexamples=COUNTS, errors=row)
        for n, row in enumerate(errors)
    ]
    return fit_forecast(points, "quick", 1280, RATES)


def probes(ratio, t_bits=500, rows=400):
    return Probes(
        task="task",
        rows_per_partition=rows,
        mdl_s_bits=ratio * t_bits,
        mdl_t_bits=t_bits,
        ratio=ratio,
        ratio_interval=(0.9 * ratio, 1.1 * ratio),
        probe_s_accuracy=1,
        probe_t_accuracy=1,
    )


def test_random_labels_cost_a_bit_a_row_and_a_planted_feature_next_to_nothing():
    noise = np.random.default_rng(0).normal(size=(800, 300)).astype(np.float32) / math.sqrt(300)
    assert 795 < frozen_code(noise[:400], noise[400:], seed=1).bits <= 802
    noise[:, 0] = np.repeat([1, -1], 400)
    found = frozen_code(noise[:400], noise[400:], seed=1)
    assert 8 < found.bits < 20 and found.accuracy == 1


def test_a_known_curve_is_recovered():
    fit = fit_to(
        [[TRUE_CURVE.error(2.0**-n, count) for count in COUNTS] for n in range(6)], lambda n: str(n % 2)
    )
    assert fit.curve.model_dump() == pytest.approx(TRUE_CURVE.model_dump(), abs=0.01)
    assert fit.tasks_held_out.forecast < 0.002 and fit.models_held_out.forecast < 0.002


def test_the_fit_stays_monotone_and_the_baseline_leaves_its_task_out():
    fit = fit_to([[0.9] * 5, [0.5] * 5, [0.1] * 5])
    assert fit.curve.ratio_slope == 0 and fit.models_held_out is None
    # The others' averages are 0.3, 0.5 and 0.7.
    assert fit.tasks_held_out.baseline == pytest.approx(0.4)


@given(st.floats(0.01, 50))
def test_the_rate_needed_is_the_first_under_a_tenth_and_lies_in_its_interval(ratio):
    fit = shipped_fit()
    found = forecast(probes(ratio), fit, Task())
    first = next((count / 1280 for count in range(257) if fit.curve.error(ratio, count) <= 0.1), None)
    assert found.rate_needed == first
    ordered = [found.rate_needed_interval[0], first, found.rate_needed_interval[1]]
    assert ordered == sorted(ordered, key=lambda rate: math.inf if rate is None else rate)
    assert all(rate.interval[0] <= rate.s_only_error <= rate.interval[1] for rate in found.rates)


def test_the_intervals_cover_four_fifths_of_the_errors_of_tasks_that_were_not_fitted():
    rng = np.random.default_rng(0)

    def task(n):
        # Noise for each rate, which no one shift for a whole task would take up.
        errors = [TRUE_CURVE.error(2.0 ** -(n % 6), count, rng.normal()) for count in COUNTS]
        return Point(model="m", task=str(n), ratio=2.0 ** -(n % 6), counterexamples=COUNTS, errors=errors)

    fit = fit_forecast([task(n) for n in range(60)], "quick", 1280, RATES)
    covered = [
        rate.interval[0] - 0.005 <= error <= rate.interval[1] + 0.005
        for new in map(task, range(600))
        for exact in [probes(new.ratio).model_copy(update={"ratio_interval": (new.ratio, new.ratio)})]
        for rate, error in zip(forecast(exact, fit, Task()).rates, new.errors, strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.04)


def test_a_tasks_own_errors_have_no_say_in_its_held_out_forecast():
    # The others all err alike, so their curve is flat, and misses the odd task by all of the gap.
    fit = fit_to([[0.9] * 5] + [[0.1] * 5] * 4)
    assert fit.shifts[1] == pytest.approx(math.log(0.895 / 0.105) - math.log(0.1 / 0.9), abs=0.01)


def test_warnings():
    fit = fit_to([[0.5] * 5] * 3)
    assert forecast(probes(0.5), fit, Task()).warnings == []
    (outside,), (lost,), (small,) = (
        forecast(case, fit, Task()).warnings
        for case in (probes(3), probes(0.5, t_bits=799), probes(0.5, 50, rows=40))
    )
    assert "outside" in outside and "cannot find t" in lost and "40 rows" in small


def test_the_shipped_fit_follows_from_its_points():
    fit = shipped_fit()
    again = fit_forecast(fit.points, fit.protocol, fit.train_rows, fit.rates)
    assert again.curve.model_dump() == pytest.approx(fit.curve.model_dump(), abs=0.01)
    assert again.tasks_held_out.model_dump() == pytest.approx(fit.tasks_held_out.model_dump(), abs=0.002)


def test_the_command_compares_models_on_own_data(cli, bert):
    write_csv("a.csv", reviews())
    models = ["--model", bert, "--model", "lstm"]
    code, printed = cli(
        "predict", *models, "--data", "a.csv", "--spurious-regex", "often", "--output", "p.json"
    )
    assert code == 0 and all(
        part in printed
        for part in ("no counterexamples", "grammar tasks", "mean over rates", "may be higher")
    )
    written = json.loads(Path("p.json").read_text())["models"]
    assert [part["model"]["name"] for part in written] == [str(bert), "lstm"]
    assert all(part["tasks"]["own-data"]["mdl_s_bits"] < 80 for part in written)


def test_an_output_that_holds_something_else_is_kept():
    Path("e.json").write_text("{}")
    with pytest.raises(PibBenchError, match="something else than a prediction"):
        predict("lstm", output="e.json")


def test_a_refit_pairs_an_entrys_errors_with_what_predict_finds(bert, monkeypatch, new_cache):
    monkeypatch.setattr("pib_bench.forecast.probing.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.forecast.refit.can_forecast", lambda _: True)
    entry = evaluate(bert, protocol=variant(), tasks="npi-*", output="e.json", quiet=True)
    (found,) = predict(bert, tasks="npi-plural", quiet=True).models
    new_cache()
    (point,) = (point for point in refit(["e.json"]).points if point.task == "npi-plural")
    assert point.ratio == found.tasks["npi-plural"].ratio and point.counterexamples == [0, 13]
    assert point.errors == [result.errors["s_only"] for result in entry.tasks["npi-plural"].rates]


def test_there_is_no_forecast_where_the_probes_find_nothing():
    fit = shipped_fit()
    found = forecast(probes(1, t_bits=802), fit, Task())
    assert found.rates == [] and found.rate_needed is None
    with (console := plain_console()).capture() as printed:
        console.print(forecast_report("a", [found], fit), closing_report({"a": [found], "b": [found]}, fit))
    assert "no forecast" in printed.get() and "over 20%" not in printed.get()


def test_the_report_sets_the_forecasts_miss_beside_that_of_an_average():
    fit = shipped_fit().model_copy(update={"models_held_out": HeldOut(forecast=0.41, baseline=0.27)})
    with (console := plain_console()).capture() as printed:
        console.print(closing_report({"a": [forecast(probes(1), fit, Task())]}, fit))
    assert "models by 41 points (each rate's average by 27)" in " ".join(printed.get().split())


def test_a_misspelt_model_is_refused_before_any_is_probed(cache):
    with pytest.raises(PibBenchError, match="Unknown model"):
        predict(["lstm", "./missing/model/folder"])
    assert not (cache / "probes").exists()
