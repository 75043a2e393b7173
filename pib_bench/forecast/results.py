"""The results of `predict`, and the conclusions that are drawn from them.

A *counterexample* is a row that goes against the shortcut. An `s_only` row has the shortcut but not the label
that it predicts, and a `t_only` row has that label without the shortcut. A *rate* is the fraction of training
rows that are counterexamples, and a table's *own rate* is the fraction that it has as it is. A model is
*guessing* if it is not clearly better than chance even on the rows that fit the shortcut.
"""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from pib_bench.results.entry import DatasetInfo, ModelInfo
from pib_bench.results.notes import TableWarning
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.counts import MAX_SOLVED_ERROR, count_to_log2, log2_to_count

# The fraction of measured errors that a forecast's prediction interval is meant to contain.
INTERVAL_COVERAGE = 0.8
INTERVAL_QUANTILES = (0.5 - INTERVAL_COVERAGE / 2, 0.5 + INTERVAL_COVERAGE / 2)
# Errors are printed in whole percent, so an error this close to an interval counts as inside it.
ROUNDING_TOLERANCE = 0.005
UNVALIDATED_WARNING = (
    "the forecast is not known to beat a plain average here, so measure with `pib-bench evaluate`"
)


class ErrorEstimate(NamedTuple):
    """A forecast error rate, from 0 to 1, with its 80% prediction interval."""

    error: float
    interval: tuple[float, float]


class RateForecast(BaseModel):
    """The errors to expect on counterexamples, after fine-tuning with a given fraction of them.

    Attributes:
        rate: The fraction of training rows that are counterexamples. On a user's table, it counts both
            `s_only` and `t_only` rows. On a benchmark task, and with `mix="paper"`, they are all `s_only`.
        s_only_error: The error on rows that have the shortcut but not the label that it predicts. None if
            the table has no such test row.
        interval: The 80% prediction interval of `s_only_error`.
        t_only_error: The error on rows that have that label without the shortcut. None for a benchmark
            task, or if the table has no such test row.
        t_only_interval: The 80% prediction interval of `t_only_error`.
        guessing: Whether the model might not learn the task at this rate. A low error then means nothing,
            because predicting one label for all rows gets one kind of counterexample right. It is not
            assessed for a benchmark task, where it is always False.
    """

    rate: float
    s_only_error: float | None
    interval: tuple[float, float] | None
    t_only_error: float | None = None
    t_only_interval: tuple[float, float] | None = None
    guessing: bool = False


class FrozenCodelengths(BaseModel):
    """How easily linear probes extract a task's shortcut and right feature from a frozen model.

    A codelength (minimum description length, MDL) is the number of bits that it costs to encode a feature's
    labels while a probe learns them, so fewer bits means easier. The forecast does not use these values.
    The measured ones are means over five orders of the rows, and None with under 8 rows per partition.

    Attributes:
        task: The task's name.
        rows_per_partition: The number of unrelated rows probed from each of `both`, `neither` and `s_only`.
        mdl_s_bits: The codelength of the shortcut, s.
        mdl_t_bits: The codelength of the right feature, t.
        ratio: `mdl_s_bits` divided by `mdl_t_bits`. Above 1, the right feature is the easier one.
        ratio_interval: The lowest and the highest ratio among the orders of the rows.
        probe_s_accuracy: The held-out accuracy of the probe for the shortcut.
        probe_t_accuracy: The held-out accuracy of the probe for the right feature.
    """

    task: str
    rows_per_partition: int
    mdl_s_bits: float | None = None
    mdl_t_bits: float | None = None
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None
    probe_s_accuracy: float | None = None
    probe_t_accuracy: float | None = None


class TaskForecast(FrozenCodelengths):
    """The errors to expect from one model after fine-tuning on one benchmark task, or on your table.

    It also has the codelengths on frozen features (`mdl_s_bits`, `mdl_t_bits` and their `ratio`), which the
    forecast does not use.

    Attributes:
        rates: The forecast for each fraction of counterexamples in training, in increasing order. Empty for
            a benchmark task if the model is too large to train on this machine.
        rate_needed: The lowest fraction of counterexamples from which the `s_only` error stays at 10% or
            less, without guessing. The model may then still get `t_only` rows wrong. For a table it is one
            of `rates`, and for a benchmark task it may lie between them. None if even the highest rate is not
            enough, or if that error has no forecast.
        rate_needed_interval: The same for the lower and the upper ends of the errors' 80% intervals. The
            lower end takes no account of guessing.
        warnings: Reasons to trust this forecast less.
        counterexamples_needed: For a benchmark task, `rate_needed` as a number of rows: how many it takes
            until the model stops accepting the shortcut alone. If no number is enough, it is one more than
            the highest that is forecast.
        counterexamples_interval: For a benchmark task, `rate_needed_interval` as numbers of rows.
        tuned_mdl_s_bits: For a benchmark task, the shortcut's codelength during a short fine-tuning.
        tuned_mdl_t_bits: The same for the right feature. The forecast is computed from these two.
        own_rate: The fraction of counterexamples in your table as it is. None for a benchmark task, and
            with `mix="paper"`.
        train_rows: The size of the training set that the forecast assumes.
        anchored: The kinds of counterexample whose error at `own_rate` was measured by `check`.
    """

    # A stored forecast keeps the keys that only an earlier release wrote.
    model_config = ConfigDict(extra="allow")

    rates: list[RateForecast]
    rate_needed: float | None
    rate_needed_interval: tuple[float | None, float | None]
    warnings: list[str]
    counterexamples_needed: int | None = None
    counterexamples_interval: tuple[int, int] | None = None
    tuned_mdl_s_bits: float | None = None
    tuned_mdl_t_bits: float | None = None
    own_rate: float | None = None
    train_rows: int | None = None
    anchored: list[Partition] = []

    def own_errors(self) -> dict[Partition, float]:
        """Return the error to expect on each kind of counterexample after training on your table as it is.

        Returns:
            The errors at `own_rate`, which must not be None, under the keys `s_only` and `t_only`. A kind
            without test rows is left out.
        """
        at_own_rate = next(rate for rate in self.rates if rate.rate == self.own_rate)
        errors: dict[Partition, float] = {}
        if at_own_rate.s_only_error is not None:
            errors["s_only"] = at_own_rate.s_only_error
        if at_own_rate.t_only_error is not None:
            errors["t_only"] = at_own_rate.t_only_error
        return errors


class ModelPrediction(BaseModel):
    """One model's forecasts.

    Attributes:
        model: The model's name, architecture and the hash of its weights.
        tasks: The forecast for each task, by name. Your own table is the task `own-data`.
    """

    model: ModelInfo
    tasks: dict[str, TaskForecast]


class Prediction(BaseModel):
    """The result of `predict`, which is also the content of its JSON file.

    Attributes:
        schema_version: The version of this file format.
        dataset: The dataset's version, and the tasks or the table that were forecast.
        models: The forecasts of each model, in the order given.
        warnings: Problems that were found while reading your table and the pool of unlabelled texts.
    """

    schema_version: Literal[1] = 1
    dataset: DatasetInfo
    models: list[ModelPrediction]
    warnings: list[TableWarning] = []


class HeldOutMetrics(BaseModel):
    """How accurate a forecasting method was in cross-validation.

    Attributes:
        forecast: The mean absolute difference between the forecast and the measured error.
        baseline: The same for a naive baseline, such as the average error of the other models.
        coverage: The fraction of measured errors that lay inside their prediction interval, or within half a
            percentage point of it.
        width: The median width of the intervals.
    """

    forecast: float
    baseline: float
    coverage: float
    width: float

    @classmethod
    def from_forecasts(
        cls, measured: Sequence[float], estimates: Sequence[ErrorEstimate], baselines: Sequence[float]
    ) -> Self:
        """Compute the metrics from measured errors, their held-out forecasts and the baseline's forecasts."""
        forecast_misses, baseline_misses, covered, widths = [], [], [], []
        for error, estimate, baseline in zip(measured, estimates, baselines, strict=True):
            low, high = estimate.interval
            forecast_misses.append(abs(estimate.error - error))
            baseline_misses.append(abs(baseline - error))
            covered.append(low - ROUNDING_TOLERANCE <= error <= high + ROUNDING_TOLERANCE)
            widths.append(high - low)
        return cls(
            forecast=round(fmean(forecast_misses), 4),
            baseline=round(fmean(baseline_misses), 4),
            coverage=round(fmean(covered), 4),
            width=round(median(widths), 4),
        )

    @property
    def beats_baseline(self) -> bool:
        """Whether the forecast was closer to the measured errors than the naive baseline."""
        return self.forecast < self.baseline


def crossing_indices(curve: Sequence[ErrorEstimate]) -> tuple[int, int, int]:
    """Find the first index of a curve from which the error stays at 10% or less.

    Returns:
        That index for the errors, for their intervals' lower ends, and for the upper ends. It is
        `len(curve)` where even the last value is above 10%.
    """
    return (
        _crossing_index([estimate.error for estimate in curve]),
        _crossing_index([estimate.interval[0] for estimate in curve]),
        _crossing_index([estimate.interval[1] for estimate in curve]),
    )


def _crossing_index(errors: Sequence[float]) -> int:
    return max((index + 1 for index, error in enumerate(errors) if error > MAX_SOLVED_ERROR), default=0)


def crossing_rates(rates: Sequence[float], curve: Sequence[ErrorEstimate]) -> list[float | None]:
    """Find the lowest rate of counterexamples from which the error stays at 10% or less.

    Args:
        rates: Fractions of counterexamples in training, in increasing order.
        curve: The forecast at each rate. It may be empty.

    Returns:
        That rate for the errors, for their intervals' lower ends, and for the upper ends. It is None where
        no rate is enough.
    """
    return [rates[index] if index < len(curve) else None for index in crossing_indices(curve)]


def error_estimate(rate: RateForecast, kind: Partition) -> ErrorEstimate | None:
    """Return the forecast for the `s_only` or the `t_only` rows, or None if those rows have none."""
    if kind == "s_only":
        error, interval = rate.s_only_error, rate.interval
    else:
        error, interval = rate.t_only_error, rate.t_only_interval
    if error is None or interval is None:
        return None
    return ErrorEstimate(error, interval)


def mean_error_over_rates(forecasts: Sequence[TaskForecast], kind: Partition) -> float | None:
    """Average a model's forecast error on one kind of counterexample over all tasks and rates.

    Returns:
        The mean, or None if the model may be guessing at any rate, or if that error has no forecast.
    """
    errors = []
    for forecast in forecasts:
        for rate in forecast.rates:
            estimate = error_estimate(rate, kind)
            if rate.guessing or estimate is None:
                return None
            errors.append(estimate.error)
    return fmean(errors) if errors else None


class MeanCount(NamedTuple):
    """The geometric mean, over benchmark tasks, of the number of counterexamples that a model will need.

    Attributes:
        counterexamples: The mean. So that a count may be 0, 1 is added to each and then taken off the mean.
        is_lower_bound: Whether some task needs more than the highest number that is forecast.
    """

    counterexamples: float
    is_lower_bound: bool


def mean_count_needed(forecasts: Sequence[TaskForecast]) -> MeanCount:
    """Take the geometric mean of the benchmark tasks' `counterexamples_needed`."""
    mean_on_log_scale = fmean(count_to_log2(forecast.counterexamples_needed or 0) for forecast in forecasts)
    is_lower_bound = any(forecast.rate_needed is None for forecast in forecasts)
    return MeanCount(log2_to_count(mean_on_log_scale), is_lower_bound)


ShortcutReliance = Literal["full", "partial", "none"]


def shortcut_reliance(s_only_error: float) -> ShortcutReliance:
    """Grade how much a model relies on the shortcut, by its error on rows that have only the shortcut.

    It is `full` above 50%, `partial` above 10%, and otherwise `none`. That last grade means only that the
    model does not accept the shortcut alone: it may still reject correct rows that lack the shortcut.
    """
    if s_only_error > 0.5:
        return "full"
    if s_only_error > MAX_SOLVED_ERROR:
        return "partial"
    return "none"


class ErrorChange(NamedTuple):
    """The forecast for one kind of counterexample, before and after a table is rebalanced.

    Attributes:
        current: The error after training on the table as it is.
        rebalanced: The error at the highest fraction of counterexamples that is forecast.
    """

    current: ErrorEstimate
    rebalanced: ErrorEstimate


TableVerdict = Literal["guessing", "likely", "unlikely", "no_counterexamples", "unclear"]


class TableConclusion(NamedTuple):
    """Whether a model is forecast to rely on the shortcut in a user's table.

    Attributes:
        verdict: `guessing` if the model might not learn the task from the table as it is. Otherwise `likely`
            if rebalancing lowers an error by over 10 points, `unlikely` if no error is above 10% to begin
            with, and else `unclear`. It is `no_counterexamples` in place of `unlikely` if there are none to
            train on, and no error was measured.
        is_uncertain: Whether the prediction intervals leave the verdict in doubt. For `likely`, the intervals
            before and after rebalancing overlap. For `unlikely`, an interval reaches above 10%.
        changes: The errors before and after rebalancing, for each kind of counterexample that has a forecast.
        highest_upper_bound: The highest end of any interval before rebalancing. It is set for `unlikely`.
    """

    verdict: TableVerdict
    is_uncertain: bool
    changes: dict[Partition, ErrorChange]
    highest_upper_bound: float | None = None


def current_rate(forecast: TaskForecast) -> RateForecast:
    """Return the forecast for a user's table as it is, or the one at the lowest rate with `mix="paper"`."""
    for rate in forecast.rates:
        if rate.rate == forecast.own_rate:
            return rate
    return forecast.rates[0]


def table_conclusion(forecast: TaskForecast) -> TableConclusion:
    """Decide whether a model will rely on a table's shortcut, from how its errors change with rebalancing."""
    current = current_rate(forecast)
    changes: dict[Partition, ErrorChange] = {}
    for kind in COUNTERPARTS:
        before = error_estimate(current, kind)
        after = error_estimate(forecast.rates[-1], kind)
        if before and after:
            changes[kind] = ErrorChange(before, after)
    if current.guessing:
        return TableConclusion("guessing", False, changes)

    drops = [
        (before, after) for before, after in changes.values() if before.error - after.error > MAX_SOLVED_ERROR
    ]
    if drops:
        is_separated = any(before.interval[0] > after.interval[1] for before, after in drops)
        return TableConclusion("likely", not is_separated, changes)
    if max(change.current.error for change in changes.values()) <= MAX_SOLVED_ERROR:
        # Fine-tuning can then take a shortcut that a head on frozen features ignores.
        if len(forecast.rates) == 1 and current.rate == 0 and not forecast.anchored:
            return TableConclusion("no_counterexamples", False, changes)
        upper_bound = max(change.current.interval[1] for change in changes.values())
        return TableConclusion("unlikely", upper_bound > MAX_SOLVED_ERROR, changes, upper_bound)
    # Errors that stay high do not prove a hard task: the table may have too few counterexamples to learn
    # from, and the rows that fit the shortcut have no forecast to compare with.
    return TableConclusion("unclear", False, changes)
