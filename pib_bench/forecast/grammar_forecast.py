"""Forecast a benchmark task's `s_only` error, and the counterexamples needed, from two codelengths.

The `s_only` error is the error on rows that have the shortcut without the right feature. Quantile regression
fits three logistic curves, for its median and for the ends of its 80% prediction interval. Their inputs are
the number of counterexamples in training and the early codelengths of both features, which say how easily the
model learns each. The curves in `fit.json` were fitted by `refit` on the leaderboard's grammar tasks.

The counterexamples needed are the number from which the forecast error stays at 10% or less, so that the
model stops accepting the shortcut alone. It may then still reject correct rows that lack the shortcut.

This module has the regression first, then its fit to the measured tasks, and then the forecast for a new
task.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.optimize import minimize
from scipy.special import expit

from pib_bench._util.files import read_text
from pib_bench.forecast.codelengths import EARLY_CODE_ROWS, EarlyCodelengths
from pib_bench.forecast.results import (
    INTERVAL_COVERAGE,
    INTERVAL_QUANTILES,
    ROUNDING_TOLERANCE,
    UNVALIDATED_WARNING,
    ErrorEstimate,
    FrozenCodelengths,
    HeldOutMetrics,
    RateForecast,
    TaskForecast,
    crossing_indices,
    crossing_rates,
)
from pib_bench.runs.counts import count_to_log2
from pib_bench.tasks.task import Task

GRAMMAR_FIT_PATH = Path(__file__).with_name("fit.json")
_QUANTILES = (INTERVAL_QUANTILES[0], 0.5, INTERVAL_QUANTILES[1])
# Rounds off the pinball loss at 0, so that it is differentiable.
_PINBALL_SMOOTHING = 0.01
# Many errors are exactly 0 or 1, so without weight decay the coefficients would grow without bound.
_WEIGHT_DECAY = 1e-5
# Dividing codelengths by this keeps the intercept small, so that weight decay hardly affects it.
_TYPICAL_BITS = 300

_Array = NDArray[np.float64]
# Alternative sets of regression inputs for one observation, by name. Cross-validation chooses one set.
FeatureSets = Mapping[str, Sequence[float]]


class Observation(NamedTuple):
    """One measured error with its regression inputs.

    Attributes:
        features: The inputs, in each of the alternative feature sets.
        error: The measured error, which is the regression's target.
        groups: The groups that cross-validation may hold out, as in `{"model": "t5-small"}`.
        level: The number of counterexamples. The baseline forecast is the mean error at the same level.
        imputed: Whether the error was copied from a neighbouring level instead of measured. Such an
            observation is used to fit the curves, but never to evaluate them.
    """

    features: FeatureSets
    error: float
    groups: Mapping[str, str]
    level: Hashable
    imputed: bool = False


class QuantileCurves(BaseModel):
    """Three logistic curves that give an error's 10% quantile, median and 90% quantile.

    Attributes:
        form: The name of the feature set that the curves take.
        weights: The coefficients of each curve, with the intercept first.
        margin: How far both ends of the interval are moved outwards, so that it covers about 80% of held-out
            observations, as in conformal prediction. If it is negative, they are moved inwards.
    """

    form: str
    weights: list[list[float]]
    margin: float = 0

    def estimate(self, features: FeatureSets) -> ErrorEstimate:
        """Return the median error and its prediction interval, with the margin applied."""
        low, error, high = self.quantiles(features)
        lower_end = max(0, min(error, low - self.margin))
        upper_end = min(1, max(error, high + self.margin))
        return ErrorEstimate(error, (lower_end, upper_end))

    def quantiles(self, features: FeatureSets) -> list[float]:
        """Evaluate the three curves without the margin. An outer one is clipped if it crosses the median."""
        low, middle, high = expit(np.array(self.weights) @ [1, *features[self.form]]).tolist()
        return [min(low, middle), middle, max(middle, high)]


class HeldOutForecast(NamedTuple):
    """The forecast for an observation, by curves that were fitted without its groups.

    Attributes:
        observation: The observation that was held out.
        estimate: The curves' forecast.
        baseline: The mean error of the training observations that have as many counterexamples.
    """

    observation: Observation
    estimate: ErrorEstimate
    baseline: float


def fit_quantile_curves(observations: Sequence[Observation], group_keys: Sequence[str]) -> QuantileCurves:
    """Fit the curves to all observations, with a feature set and a margin chosen by cross-validation.

    Args:
        observations: The measured errors with their inputs.
        group_keys: Which of the observations' `groups` are held out in turn, such as `["model"]`.
    """
    candidates = []
    for feature_set in observations[0].features:
        absolute_errors = []
        distances_outside = []
        for train, test in _leave_one_group_out(observations, group_keys):
            curves = _fit_feature_set(train, feature_set)
            for observation in test:
                low, middle, high = curves.quantiles(observation.features)
                absolute_errors.append(abs(middle - observation.error))
                distance = max(low - observation.error, observation.error - high)
                distances_outside.append(distance - ROUNDING_TOLERANCE)
        margin = round(float(np.quantile(distances_outside or [0], INTERVAL_COVERAGE)), 4)
        candidates.append((sum(absolute_errors), margin, feature_set))
    _, best_margin, best_feature_set = min(candidates)
    return _fit_feature_set(observations, best_feature_set).model_copy(update={"margin": best_margin})


def cross_validate(observations: Sequence[Observation], group_keys: Sequence[str]) -> list[HeldOutForecast]:
    """Forecast each observation from those that share none of its groups under `group_keys`.

    Imputed observations are not forecast. The cross-validation is nested: the feature set and the margin are
    also chosen without those groups.
    """
    forecasts = []
    for train, test in _leave_one_group_out(observations, group_keys):
        curves = fit_quantile_curves(train, group_keys)
        for observation in test:
            same_level = [other for other in train if other.level == observation.level]
            baseline = fmean(other.error for other in same_level or train)
            forecasts.append(HeldOutForecast(observation, curves.estimate(observation.features), baseline))
    return forecasts


def held_out_metrics(forecasts: Sequence[HeldOutForecast]) -> HeldOutMetrics:
    """Summarise cross-validated forecasts by their mean absolute error, and their intervals' coverage."""
    return HeldOutMetrics.from_forecasts(
        measured=[forecast.observation.error for forecast in forecasts],
        estimates=[forecast.estimate for forecast in forecasts],
        baselines=[forecast.baseline for forecast in forecasts],
    )


def _leave_one_group_out(
    observations: Sequence[Observation], group_keys: Sequence[str]
) -> Iterator[tuple[list[Observation], list[Observation]]]:
    """Yield a training and a test set for each combination of groups, such as a model and a source.

    The test set has that combination's observations that are not imputed. The training set has those that
    share none of its groups, and a combination is skipped if there are none.
    """
    combinations = [tuple(observation.groups[key] for key in group_keys) for observation in observations]
    for held_out in dict.fromkeys(combinations):
        train, test = [], []
        for observation, combination in zip(observations, combinations, strict=True):
            if all(group != other for group, other in zip(combination, held_out, strict=True)):
                train.append(observation)
            if combination == held_out and not observation.imputed:
                test.append(observation)
        if train:
            yield train, test


def _fit_feature_set(observations: Sequence[Observation], feature_set: str) -> QuantileCurves:
    """Fit the three curves on one feature set, by minimising a smoothed pinball loss for each quantile."""
    inputs = np.array([[1, *observation.features[feature_set]] for observation in observations])
    errors = np.array([observation.error for observation in observations])

    def with_weight_decay(loss: float, gradient: _Array, weights: _Array) -> tuple[float, _Array]:
        penalty = float(_WEIGHT_DECAY * weights @ weights)
        return loss + penalty, gradient + 2 * _WEIGHT_DECAY * weights

    def cross_entropy(weights: _Array) -> tuple[float, _Array]:
        logits = inputs @ weights
        loss = np.mean(np.logaddexp(0, logits) - errors * logits)
        gradient = inputs.T @ (expit(logits) - errors) / len(errors)
        return with_weight_decay(loss, gradient, weights)

    def pinball(weights: _Array, quantile: float) -> tuple[float, _Array]:
        fitted = expit(inputs @ weights)
        residuals = errors - fitted
        smooth_absolute = np.hypot(residuals, _PINBALL_SMOOTHING)
        loss = np.mean(smooth_absolute / 2 + (quantile - 0.5) * residuals)
        per_row = (residuals / smooth_absolute / 2 + quantile - 0.5) * fitted * (1 - fitted)
        gradient = -inputs.T @ per_row / len(errors)
        return with_weight_decay(loss, gradient, weights)

    # The pinball loss of a logistic curve has local minima, so each fit starts from the minimum of the
    # cross-entropy, which is convex.
    start = minimize(cross_entropy, np.zeros(inputs.shape[1]), jac=True).x
    coefficients = [
        minimize(pinball, start, (quantile,), jac=True).x.round(4).tolist() for quantile in _QUANTILES
    ]
    return QuantileCurves(form=feature_set, weights=coefficients)


class MeasuredTask(BaseModel):
    """What `evaluate` measured for one model on one grammar task. These are the forecast's training data.

    Attributes:
        model: The model's label.
        task: The task's name.
        s_bits: The shortcut's early codelength.
        t_bits: The right feature's early codelength.
        counterexamples: The numbers of counterexamples in training.
        errors: The `s_only` error for each of those numbers.
        needed: The number of counterexamples that brought the `s_only` error to 10%, or a lower bound if no
            number did. None if the protocol does not search for it.
        imputed: The numbers in `counterexamples` that the search skipped. Each has the error of the nearest
            lower number that was run.
        protocol: The protocol's name and version, such as `quick@3`.
    """

    model: str
    task: str
    s_bits: float
    t_bits: float
    counterexamples: list[int]
    errors: list[float]
    needed: int | None = None
    imputed: list[int] = []
    protocol: str = ""


class CountMetrics(BaseModel):
    """How accurately the number of counterexamples needed was forecast for held-out models.

    Where no number was enough, in the forecast or in the measurement, its lower bound stands in for it.

    Attributes:
        factor: The median factor between the forecast and the measured number, each plus one.
        baseline: The same factor for the geometric mean of the other models' numbers. None if no other
            model has any.
        coverage: The fraction of measured numbers that lay inside their prediction interval.
    """

    factor: float
    baseline: float | None
    coverage: float


class GrammarFit(BaseModel):
    """The content of `fit.json`: the fitted curves, their training data, and their held-out accuracy.

    Attributes:
        curves: The curves that give the `s_only` error.
        errors_held_out: How accurately the errors were forecast, with each model held out in turn. No task
            is held out.
        counts_held_out: The same for the number of counterexamples needed. None if no model has one.
        counts_by_model: `counts_held_out` for each model on its own.
        protocol: The name and version of the protocol whose results are forecast.
        train_rows: The size of that protocol's training sets.
        counterexamples: The numbers of counterexamples that the protocol trains with, in increasing order.
        models: The models that the curves were fitted on, each with the protocols of its entries.
        tasks: The number of tasks that the curves were fitted on.
        bits: The lowest and the highest codelength that the curves were fitted on.
    """

    curves: QuantileCurves
    errors_held_out: HeldOutMetrics
    counts_held_out: CountMetrics | None
    counts_by_model: dict[str, CountMetrics]
    protocol: str
    train_rows: int
    counterexamples: list[int]
    models: dict[str, list[str]]
    tasks: int
    bits: tuple[float, float]


def load_grammar_fit() -> GrammarFit:
    """Read the fit for benchmark tasks that ships with the package."""
    return GrammarFit.model_validate_json(read_text(GRAMMAR_FIT_PATH))


def regression_features(s_bits: float, t_bits: float, counterexamples: int) -> FeatureSets:
    """Build the four alternative sets of regression inputs.

    Each has both codelengths, on a linear or a log scale, and the log of the number of counterexamples. The
    two `crossed` sets add the product of that log with each codelength.
    """
    count_input = math.log1p(counterexamples)
    scaled_bits = {
        "bits": [bits / _TYPICAL_BITS for bits in (s_bits, t_bits)],
        "log bits": [math.log((1 + bits) / _TYPICAL_BITS) for bits in (s_bits, t_bits)],
    }
    feature_sets = {name: [s, t, count_input] for name, (s, t) in scaled_bits.items()}
    for name, (s, t) in scaled_bits.items():
        feature_sets[f"{name}, crossed"] = [s, t, count_input, s * count_input, t * count_input]
    return feature_sets


def _error_curve(curves: QuantileCurves, s_bits: float, t_bits: float, max_count: int) -> list[ErrorEstimate]:
    """Forecast the `s_only` error for each number of counterexamples from 0 to `max_count`."""
    return [curves.estimate(regression_features(s_bits, t_bits, count)) for count in range(max_count + 1)]


def to_observations(measured_tasks: Sequence[MeasuredTask]) -> list[Observation]:
    """Make one regression observation for each model, task and number of counterexamples."""
    observations = []
    for measured in measured_tasks:
        for count, error in zip(measured.counterexamples, measured.errors, strict=True):
            observation = Observation(
                features=regression_features(measured.s_bits, measured.t_bits, count),
                error=error,
                groups={"model": measured.model},
                level=count,
                imputed=count in measured.imputed,
            )
            observations.append(observation)
    return observations


def fit_grammar_forecast(
    measured_tasks: Sequence[MeasuredTask], protocol: str, train_rows: int, counterexamples: list[int]
) -> GrammarFit:
    """Fit the curves to what `evaluate` measured, and cross-validate them with each model held out in turn.

    Args:
        measured_tasks: The codelengths and errors of several models on several tasks.
        protocol: The name and version of the protocol whose results are to be forecast.
        train_rows: The size of that protocol's training sets.
        counterexamples: The numbers of counterexamples that the protocol trains with, in increasing order.
    """
    observations = to_observations(measured_tasks)
    all_bits = []
    protocols_by_model: dict[str, set[str]] = {}
    for measured in measured_tasks:
        all_bits += [measured.s_bits, measured.t_bits]
        protocols_by_model.setdefault(measured.model, set()).add(measured.protocol)

    counts_by_model = {}
    all_counts = []
    for model in sorted({measured.model for measured in measured_tasks if measured.needed is not None}):
        held_out_counts = _cross_validate_counts(measured_tasks, model, counterexamples[-1])
        counts_by_model[model] = _count_metrics(held_out_counts)
        all_counts += held_out_counts

    return GrammarFit(
        curves=fit_quantile_curves(observations, ["model"]),
        errors_held_out=held_out_metrics(cross_validate(observations, ["model"])),
        counts_held_out=_count_metrics(all_counts) if all_counts else None,
        counts_by_model=counts_by_model,
        protocol=protocol,
        train_rows=train_rows,
        counterexamples=counterexamples,
        models={model: sorted(protocols_by_model[model]) for model in sorted(protocols_by_model)},
        tasks=len({measured.task for measured in measured_tasks}),
        bits=(math.floor(min(all_bits)), math.ceil(max(all_bits))),
    )


class _HeldOutCount(NamedTuple):
    """How far the forecast was from the number of counterexamples that a held-out model needed on a task.

    Attributes:
        miss: The absolute difference between the forecast and the measured number, each as log2(1 + number).
        baseline_miss: The same for the geometric mean of the other models' numbers, if they have any.
        covered: Whether the measured number lay inside the prediction interval.
    """

    miss: float
    baseline_miss: float | None
    covered: bool


def _cross_validate_counts(
    measured_tasks: Sequence[MeasuredTask], model: str, max_count: int
) -> list[_HeldOutCount]:
    """Fit the forecast to the other models, and return its error on each task of one held-out model.

    The error is in the counterexamples needed. Tasks without such a count are skipped.
    """
    others = [measured for measured in measured_tasks if measured.model != model]
    curves = fit_quantile_curves(to_observations(others), ["model"])
    others_in_log2 = [count_to_log2(measured.needed) for measured in others if measured.needed is not None]
    held_out_counts = []
    for measured in measured_tasks:
        if measured.model != model or measured.needed is None:
            continue
        count, low, high = crossing_indices(_error_curve(curves, measured.s_bits, measured.t_bits, max_count))
        needed_in_log2 = count_to_log2(measured.needed)
        held_out_counts.append(
            _HeldOutCount(
                miss=abs(count_to_log2(count) - needed_in_log2),
                baseline_miss=abs(fmean(others_in_log2) - needed_in_log2) if others_in_log2 else None,
                covered=low <= measured.needed <= high,
            )
        )
    return held_out_counts


def _count_metrics(held_out_counts: Sequence[_HeldOutCount]) -> CountMetrics:
    baseline_misses = [count.baseline_miss for count in held_out_counts if count.baseline_miss is not None]
    return CountMetrics(
        factor=round(2 ** median(count.miss for count in held_out_counts), 2),
        baseline=round(2 ** median(baseline_misses), 2) if baseline_misses else None,
        coverage=round(fmean(count.covered for count in held_out_counts), 4),
    )


def forecast_task(
    frozen: FrozenCodelengths, early: EarlyCodelengths, fit: GrammarFit, task: Task, is_lstm: bool = False
) -> TaskForecast:
    """Forecast a benchmark task's `s_only` errors, and the counterexamples needed, from the fitted curves.

    Args:
        frozen: The codelengths on frozen features, which are only copied into the result.
        early: The codelengths from a short fine-tuning, which are the curves' inputs.
        fit: The fitted curves.
        task: The task. A synthetic one gets a warning, since the curves were fitted on grammar tasks.
        is_lstm: Whether the model is the LSTM. It gets a warning, since they were fitted on Transformers.
    """
    # The curve's index is the number of counterexamples.
    curve = _error_curve(fit.curves, early.s_bits, early.t_bits, fit.counterexamples[-1])
    rates = [count / fit.train_rows for count in range(len(curve))]
    rate_needed, lowest_rate, highest_rate = crossing_rates(rates, curve)
    count_needed, lowest_count, highest_count = crossing_indices(curve)
    return TaskForecast(
        **frozen.model_dump(),
        rates=[
            RateForecast(rate=rates[count], s_only_error=curve[count].error, interval=curve[count].interval)
            for count in fit.counterexamples
        ],
        rate_needed=rate_needed,
        rate_needed_interval=(lowest_rate, highest_rate),
        counterexamples_needed=count_needed,
        counterexamples_interval=(lowest_count, highest_count),
        warnings=_task_warnings(early, fit, task, is_lstm),
        tuned_mdl_s_bits=early.s_bits,
        tuned_mdl_t_bits=early.t_bits,
        train_rows=fit.train_rows,
    )


def without_forecast(frozen: FrozenCodelengths) -> TaskForecast:
    """Return a result with only the frozen codelengths, for a model that is too large to train here."""
    return TaskForecast(
        **frozen.model_dump(),
        rates=[],
        rate_needed=None,
        rate_needed_interval=(None, None),
        warnings=["the model is too large to train here, and frozen features alone give no forecast"],
    )


def _task_warnings(early: EarlyCodelengths, fit: GrammarFit, task: Task, is_lstm: bool) -> list[str]:
    """List the reasons to trust a forecast less, such as a codelength outside the fitted range.

    An extended or a user's grammar task gets no warning of its own, even if the fit has not seen it.
    """
    warnings = []
    low, high = fit.bits
    if not all(low <= bits <= high for bits in (early.s_bits, early.t_bits)):
        warnings.append(f"a codelength lies outside those that were fitted ({low:.0f} to {high:.0f} bits)")
    if early.rows < EARLY_CODE_ROWS:
        warnings.append(
            f"its probes had {early.rows} rows in place of {EARLY_CODE_ROWS}, so a hard feature looks easier"
        )
    if task.synthetic:
        warnings.append(
            f"the forecast is for {fit.train_rows:,} rows, and `evaluate` trains a synthetic task on far more"
        )
    if is_lstm or task.synthetic or not fit.errors_held_out.beats_baseline:
        warnings.append(UNVALIDATED_WARNING)
    return warnings
