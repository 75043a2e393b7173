"""The forecast for benchmark tasks: its regression, its codelengths, and refitting it to entries."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from helpers import ROOT, lstm_entry, variant
from pib_bench import PibBenchError, Task, evaluate, load_protocol, predict, read_entry
from pib_bench.forecast.codelengths import EarlyCodelengths, early_codelength
from pib_bench.forecast.grammar_forecast import (
    MeasuredTask,
    Observation,
    cross_validate,
    fit_grammar_forecast,
    fit_quantile_curves,
    forecast_task,
    held_out_metrics,
    load_grammar_fit,
    regression_features,
    to_observations,
)
from pib_bench.forecast.refit import extract_measured_tasks, has_same_training, refit
from pib_bench.forecast.results import (
    UNVALIDATED_WARNING,
    FrozenCodelengths,
    HeldOutMetrics,
    mean_count_needed,
)
from pib_bench.leaderboard.entry_stats import results_by_seed
from pib_bench.reporting.forecast import describe_forecast_summary, describe_model_forecast
from pib_bench.training.frozen_probes import frozen_probe_codelength

FROZEN = FrozenCodelengths(task="task", rows_per_partition=400)
TYPICAL_CODELENGTHS = EarlyCodelengths(300, 400)
INTERCEPT_ONLY = {"flat": []}


def noisy_observations(count, noise, seed=0):
    """The error is a known logistic curve of the feature set `right`, and independent of `wrong`."""
    rng = np.random.default_rng(seed)
    observations = []
    for index, (signal, distractor, shift) in enumerate(rng.normal(size=(count, 3))):
        features = {"wrong": [distractor], "right": [signal]}
        error = expit(1 - 2 * signal + noise * shift)
        observations.append(Observation(features, error, {"model": str(index % 5)}, level=0))
    return observations


def test_random_labels_cost_a_bit_a_row_and_a_planted_feature_next_to_nothing():
    features = np.random.default_rng(0).normal(size=(800, 300)).astype(np.float32) / math.sqrt(300)
    assert 795 < frozen_probe_codelength(features[:400], features[400:], seed=1).bits <= 802
    features[:, 0] = np.repeat([1, -1], 400)
    planted = frozen_probe_codelength(features[:400], features[400:], seed=1)
    assert 8 < planted.bits < 20
    assert planted.accuracy == 1


def test_a_known_curve_and_its_feature_set_are_recovered():
    curves = fit_quantile_curves(noisy_observations(100, noise=0), ["model"])
    assert curves.form == "right"
    assert curves.weights[1] == pytest.approx([1, -2], abs=0.02)


def test_the_intervals_cover_80_percent_of_new_observations():
    curves = fit_quantile_curves(noisy_observations(400, noise=1), ["model"])
    covered = []
    for observation in noisy_observations(2000, noise=1, seed=1):
        low, high = curves.estimate(observation.features).interval
        covered.append(low - 0.005 <= observation.error <= high + 0.005)
    assert np.mean(covered) == pytest.approx(0.8, abs=0.04)


def test_cross_validation_holds_out_both_the_model_and_the_source():
    observations = []
    for model, source in product("abc", "abc"):
        error = 0.9 if "a" in (model, source) else 0.1
        observations.append(Observation(INTERCEPT_ONLY, error, {"model": model, "source": source}, level=0))
    first = cross_validate(observations, ["model", "source"])[0]
    assert first.observation.groups == {"model": "a", "source": "a"}
    assert (first.baseline, *first.estimate.interval) == pytest.approx((0.1, 0.1, 0.1), abs=0.03)
    metrics = held_out_metrics([first])
    assert (metrics.forecast, metrics.baseline, metrics.coverage) == pytest.approx((0.8, 0.8, 0), abs=0.01)


def test_an_imputed_observation_is_never_a_test_case():
    observations = [
        Observation(INTERCEPT_ONLY, 0.5, {"model": model}, level, imputed=level > 0)
        for model, level in product("abc", range(3))
    ]
    assert [forecast.observation.level for forecast in cross_validate(observations, ["model"])] == [0, 0, 0]


def test_the_baseline_is_the_mean_error_at_the_same_level():
    observations = [
        Observation(INTERCEPT_ONLY, model / 10 + level / 2, {"model": str(model)}, level)
        for model, level in product(range(3), (0, 1))
    ]
    # The other models' means miss by 0.15, 0 and 0.15.
    assert held_out_metrics(cross_validate(observations, ["model"])).baseline == pytest.approx(0.1)


@given(st.floats(50, 1100), st.floats(50, 1100))
def test_the_rate_needed_is_where_the_error_stays_low_and_lies_in_its_interval(s_bits, t_bits):
    fit = load_grammar_fit()
    forecast = forecast_task(FROZEN, EarlyCodelengths(s_bits, t_bits), fit, Task())
    errors = [fit.curves.estimate(regression_features(s_bits, t_bits, count)).error for count in range(513)]
    expected_count = next((count for count in range(513) if max(errors[count:]) <= 0.1), 513)
    expected_rate = expected_count / 1280 if expected_count < 513 else None
    assert forecast.counterexamples_needed == expected_count
    assert forecast.counterexamples_interval[0] <= expected_count
    assert [round(rate.rate * 1280) for rate in forecast.rates] == load_protocol("quick").settings.rungs
    assert forecast.rate_needed == expected_rate
    ordered = [forecast.rate_needed_interval[0], expected_rate, forecast.rate_needed_interval[1]]
    assert ordered == sorted(ordered, key=lambda rate: math.inf if rate is None else rate)
    assert all(rate.interval[0] <= rate.s_only_error <= rate.interval[1] for rate in forecast.rates)


def test_an_early_codelength_is_summed_until_convergence_or_960_rows():
    entry = lstm_entry()

    def codelength(bits_by_batch):
        changes = {"block_bits": bits_by_batch, "block_rows": [16] * len(bits_by_batch)}
        return early_codelength(entry.runs[0].model_copy(update=changes), entry.protocol.settings)

    assert codelength([16, 0.5, 0.5, 0.5, 9, 0.5, 0.5, 0.5, 0.5, 100]) == 28.5
    assert codelength([2.0] * 250) == 120


def test_inputs_unlike_those_of_the_fit_get_a_warning():
    fit = load_grammar_fit()
    assert forecast_task(FROZEN, TYPICAL_CODELENGTHS, fit, Task()).warnings == []
    assert forecast_task(FROZEN, TYPICAL_CODELENGTHS, fit, Task(), is_lstm=True).warnings == [
        UNVALIDATED_WARNING
    ]
    (range_warning,) = forecast_task(FROZEN, EarlyCodelengths(5, 400), fit, Task()).warnings
    assert "outside" in range_warning
    (size_warning,) = forecast_task(FROZEN, EarlyCodelengths(300, 400, rows=160), fit, Task()).warnings
    assert "160 rows" in size_warning


def test_a_forecast_that_does_not_beat_the_baseline_says_so():
    worse = HeldOutMetrics(forecast=0.41, baseline=0.27, coverage=0.5, width=0.5)
    fit = load_grammar_fit().model_copy(update={"errors_held_out": worse})
    forecast = forecast_task(FROZEN, TYPICAL_CODELENGTHS, fit, Task())
    assert forecast.warnings == [UNVALIDATED_WARNING]
    (summary,) = describe_forecast_summary({"a": [forecast]}, fit)
    assert "by 41 points (a plain average by 27)" in summary


def test_the_shipped_fit_follows_from_the_leaderboards_entries():
    fit = load_grammar_fit()
    assert load_protocol(fit.protocol) == load_protocol("quick")
    measured_tasks = []
    for path in (ROOT / "leaderboard/entries").glob("*.json"):
        for measured in extract_measured_tasks(read_entry(path)):
            if measured.protocol in fit.models.get(measured.model, ()):
                measured_tasks.append(measured)
    observations = to_observations(measured_tasks)
    refitted = fit_quantile_curves(observations, ["model"])
    assert refitted.form == fit.curves.form
    for observation in observations[::7]:
        expected = fit.curves.estimate(observation.features).error
        assert refitted.estimate(observation.features).error == pytest.approx(expected, abs=0.03)


def test_predict_measures_the_codelengths_that_a_refit_reads_from_an_entry(cli, bert, monkeypatch):
    calibration = {"tasks": ["npi-tense"], "rows": 16}
    protocol = variant(settings={"mdl_rows": 96, "learning_rates": [1e-4, 1e-3]}, calibration=calibration)
    monkeypatch.setattr("pib_bench.forecast.codelengths.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.forecast.codelengths.EARLY_CODE_ROWS", 64)
    monkeypatch.setattr("pib_bench.forecast.predict.load_protocol", lambda _: protocol)
    code, printed = cli("predict", "--model", bert, "--tasks", "npi-plural", "--output", "p.json")
    assert code == 0
    assert "With no counterexamples, expect this model to" in printed
    forecast = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["npi-plural"]

    entry = evaluate(bert, protocol=protocol, tasks="npi-plural", quiet=True)
    (measured,) = extract_measured_tasks(entry)
    assert measured.s_bits == pytest.approx(forecast["tuned_mdl_s_bits"])
    assert measured.t_bits == pytest.approx(forecast["tuned_mdl_t_bits"])
    assert measured.t_bits < entry.tasks["npi-plural"].mdl_t_bits
    assert measured.counterexamples == [0, 13]
    assert measured.errors == [
        1 if result.verdict == "unlearned" else result.errors["s_only"]
        for result in entry.tasks["npi-plural"].rates
    ]


def test_a_model_that_is_too_large_to_train_gets_its_frozen_codelengths(cli, bert, monkeypatch):
    monkeypatch.setattr("pib_bench.forecast.codelengths.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.models.memory.training_bytes", lambda *_: 10**15)
    code, printed = cli("predict", "--model", bert, "--tasks", "npi-plural", "--output", "p.json")
    assert code == 0
    assert "too large to train" in printed
    forecast = json.loads(Path("p.json").read_text())["models"][0]["tasks"]["npi-plural"]
    assert forecast["rates"] == []
    assert forecast["ratio"] > 0


def test_a_refit_takes_the_entries_that_train_as_the_protocol_does():
    paths = list((ROOT / "leaderboard/entries").glob("*t5-small*"))
    entries = list(map(read_entry, paths))
    quick = load_protocol("quick")
    assert sorted(entry.protocol.version for entry in entries if has_same_training(quick, entry)) == [2, 3]
    with pytest.raises(PibBenchError, match="at least 3 models that train as quick@3"):
        refit(paths, quick)
    (ladder_entry,) = (entry for entry in entries if entry.protocol.extends(quick))
    expected = {
        name: first_seed.fewest_needed() for name, (first_seed, _) in results_by_seed(ladder_entry).items()
    }
    assert {measured.task: measured.needed for measured in extract_measured_tasks(ladder_entry)} == expected


def test_a_models_counts_are_forecast_by_curves_that_were_fitted_without_it():
    counts = load_protocol("quick").settings.rungs

    def simulated_tasks(model, factor):
        """The error crosses 10% where the count, plus one, is `factor` times a tenth of the bits of t."""
        for t_bits in (80, 160, 320, 640):
            crossing = factor * t_bits / 10
            yield MeasuredTask(
                model=model,
                task=str(t_bits),
                s_bits=300,
                t_bits=t_bits,
                counterexamples=counts,
                errors=[1 / (1 + 9 * ((1 + count) / crossing) ** 2) for count in counts],
                needed=round(crossing) - 1,
            )

    measured_tasks = [*simulated_tasks("a", 1), *simulated_tasks("b", 1), *simulated_tasks("slow", 4)]
    slow = fit_grammar_forecast(measured_tasks, "quick@3", 1280, counts).counts_by_model["slow"]
    assert slow.factor == pytest.approx(4, rel=0.1)
    assert slow.coverage == 0
    # The others' mean is 22.6, and the slow model's counts are 32, 64, 128 and 256.
    assert slow.baseline == pytest.approx(4, abs=0.01)


def test_several_tasks_are_summarised_first_by_the_geometric_mean_of_their_counts():
    template = forecast_task(FROZEN, TYPICAL_CODELENGTHS, load_grammar_fit(), Task())
    forecasts = [
        template.model_copy(update={"counterexamples_needed": count, "rate_needed": 0.1}) for count in (3, 63)
    ]
    assert mean_count_needed(forecasts) == (15, False)
    heading, first_sentence, *_ = describe_model_forecast("a", forecasts)
    assert heading == "a:"
    assert "about 15 counterexamples" in first_sentence


def test_an_output_file_that_holds_something_else_is_not_overwritten():
    Path("e.json").write_text("{}")
    with pytest.raises(PibBenchError, match="a prediction"):
        predict("lstm", output="e.json")
    assert Path("e.json").read_text() == "{}"


def test_a_misspelt_model_is_refused_before_any_is_probed(cache):
    with pytest.raises(PibBenchError, match="Unknown model"):
        predict(["lstm", "./missing/model/folder"])
    assert not (cache / "probes").exists()
