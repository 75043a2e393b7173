"""Forecast the errors on counterexamples after fine-tuning on a user's table.

The *head* is a linear classifier on the model's frozen features. It is trained at each *rate*, which is the
fraction of training rows that are counterexamples. The forecast starts from the error at the table's *own
rate*, the fraction that it has as it is. At any other rate, the error of fine-tuning is taken to change by a
fixed multiple of the head's change, in log odds. The starting error is the head's, unless there is an
*anchor*: an error that `check` measured for a classifier that was fine-tuned on the table. With
`mix="paper"` there is no own rate, and the forecast at each rate is just the head's error.

The multiples in `table_fit.json` were fitted by `benchmarks/studies/forecast_corpus.py`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import expit
from scipy.stats import norm

from pib_bench._util.files import read_text
from pib_bench._util.formatting import pluralize
from pib_bench.data.own_rows import OwnRows
from pib_bench.forecast.anchors import Anchor
from pib_bench.forecast.frozen_head import HeadErrors, HeadSweep, head_conditions
from pib_bench.forecast.results import (
    INTERVAL_QUANTILES,
    UNVALIDATED_WARNING,
    ErrorEstimate,
    FrozenCodelengths,
    HeldOutMetrics,
    RateForecast,
    TaskForecast,
    crossing_rates,
)
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.kind import Conditions
from pib_bench.runs.table_sweep import mixes_of
from pib_bench.session import Session
from pib_bench.stats.proportions import wilson_estimate

TABLE_FIT_PATH = Path(__file__).with_name("table_fit.json")
_SLOPE_GRID = np.arange(0.5, 4.01, 0.05).round(2).tolist()
# Errors are clipped to this distance from 0 and 1, so that their log odds are finite.
_LOG_ODDS_CLIP = 0.01
# Hardly any text that the forecast was fitted on has more words than this.
_LONG_TEXT_WORDS = 50


# Whether the forecast starts from a measured error or from the head's, and whether it is for more
# counterexamples than the table has (or as many), or for fewer. Each scenario is fitted separately.
Scenario = Literal["anchored, more", "anchored, fewer", "head alone, more", "head alone, fewer"]


def scenario_name(anchored: bool, more: bool) -> Scenario:
    """Return the key into a `TableFit`'s `lines` and `held_out`.

    Args:
        anchored: Whether the forecast starts from an error that `check` measured.
        more: Whether it is for at least as many counterexamples as the table has.
    """
    if anchored:
        return "anchored, more" if more else "anchored, fewer"
    return "head alone, more" if more else "head alone, fewer"


class CorpusRecord(BaseModel):
    """One line of the data that the forecast is fitted on: a frozen head's error and that of fine-tuning.

    Attributes:
        source: The public dataset that the table was made from. Cross-validation holds out one at a time.
        table: The table's name.
        model: The model's name.
        kind: The kind of counterexample that the errors are on, `s_only` or `t_only`.
        rate: The fraction of training rows that were counterexamples.
        own_rate: That fraction in the table as it is.
        head: The error of a linear classifier on the model's frozen features.
        error: The error after fine-tuning.
        second_seed_error: The error after fine-tuning with another seed, where that was measured.
    """

    source: str
    table: str
    model: str
    kind: Partition
    rate: float
    own_rate: float
    head: float
    error: float
    second_seed_error: float | None = None


class LogOddsLine(BaseModel):
    """A linear map from a change in the frozen head's error to the change in the error of fine-tuning.

    Attributes:
        slope: The factor between the two changes, both in log odds.
        reach: The 10% and 90% quantiles of the map's residuals, on the arcsine square root scale. They give
            the prediction interval.
    """

    slope: float
    reach: tuple[float, float] = (0, 0)

    def estimate(self, head_change: float, start: Anchor) -> ErrorEstimate:
        """Forecast the error after the head's error has changed by `head_change`, in log odds.

        The interval adds the map's residuals and the sampling error of `start` in quadrature.
        """

        def shift(error: float) -> float:
            if not head_change:
                return error
            return float(expit(_log_odds(error) + self.slope * head_change))

        # Wilson's interval stays wide when a few rows are all right, or all wrong.
        z_score = float(norm.ppf(INTERVAL_QUANTILES[1]))
        start_low, start_high = wilson_estimate(start.error, start.rows, z_score).interval
        error = shift(start.error)
        center = _arcsine_sqrt(error)
        below = math.hypot(min(0, self.reach[0]), center - _arcsine_sqrt(shift(start_low)))
        above = math.hypot(max(0, self.reach[1]), _arcsine_sqrt(shift(start_high)) - center)
        low, high = np.sin(np.clip([center - below, center + above], 0, math.pi / 2)) ** 2
        return ErrorEstimate(error, (min(error, float(low)), max(error, float(high))))


class TableFit(BaseModel):
    """The content of `table_fit.json`: how the errors of fine-tuning follow those of a frozen head.

    Attributes:
        lines: The fitted map for each scenario: with or without a measured starting error, and for more or
            fewer counterexamples than the table has.
        held_out: Each map's accuracy, with each source dataset held out in turn. The baseline is to forecast
            that the starting error does not change.
        seed_noise: The mean absolute difference between the errors of two fine-tuning seeds.
        models: The models that the maps were fitted on.
        tables: The number of tables that they were fitted on.
        train_rows: The number of training rows in those runs.
    """

    lines: dict[Scenario, LogOddsLine]
    held_out: dict[Scenario, HeldOutMetrics]
    seed_noise: float
    models: list[str]
    tables: int
    train_rows: int

    def estimate(
        self, head_change: float, head_start: Anchor, anchor: Anchor | None, more: bool
    ) -> ErrorEstimate:
        """Forecast the error of fine-tuning at another fraction of counterexamples than the table's own.

        Args:
            head_change: How much the frozen head's error changes between the two fractions, in log odds.
            head_start: The head's error on the table as it is. It is the starting point without an `anchor`.
            anchor: The measured error on the table as it is, if there is one.
            more: Whether the other fraction is at least as high as the table's own.
        """
        line = self.lines[scenario_name(anchor is not None, more)]
        return line.estimate(head_change, anchor or head_start)


def load_table_fit() -> TableFit:
    """Read the fit for users' tables that ships with the package."""
    return TableFit.model_validate_json(read_text(TABLE_FIT_PATH))


class _CorpusPoint(NamedTuple):
    """A corpus record as a regression point: the inputs of `LogOddsLine.estimate`, and the measured error."""

    source: str
    head_change: float
    start: Anchor
    error: float


def fit_table_forecast(records: Sequence[CorpusRecord], train_rows: int) -> TableFit:
    """Fit and cross-validate the map from a frozen head's errors to those of fine-tuning, for each scenario.

    Args:
        records: The corpus. For each table, model and kind, it must have a record at the table's own rate.
        train_rows: The number of training rows in the corpus's runs.
    """
    at_own_rate = {
        (record.table, record.model, record.kind): record
        for record in records
        if record.rate == record.own_rate
    }
    points: dict[Scenario, list[_CorpusPoint]] = {}
    for record in records:
        start = at_own_rate[record.table, record.model, record.kind]
        head_change = _log_odds(record.head) - _log_odds(start.head)
        more = record.rate >= record.own_rate
        # At the own rate, an anchor is the measured error itself, so there is nothing to forecast.
        if record is not start:
            anchored_point = _CorpusPoint(record.source, head_change, Anchor(start.error), record.error)
            points.setdefault(scenario_name(True, more), []).append(anchored_point)
        head_point = _CorpusPoint(record.source, head_change, Anchor(start.head), record.error)
        points.setdefault(scenario_name(False, more), []).append(head_point)

    seed_differences = [
        abs(record.error - record.second_seed_error)
        for record in records
        if record.second_seed_error is not None
    ]
    return TableFit(
        lines={scenario: _fit_line(points[scenario]) for scenario in sorted(points)},
        held_out={scenario: _cross_validate_line(points[scenario]) for scenario in sorted(points)},
        seed_noise=round(fmean(seed_differences), 4),
        models=sorted({record.model for record in records}),
        tables=len({record.table for record in records}),
        train_rows=train_rows,
    )


def _fit_line(points: Sequence[_CorpusPoint]) -> LogOddsLine:
    """Choose the slope with the least mean absolute error by grid search, and measure its residuals."""
    columns = np.array([(point.head_change, _log_odds(point.start.error), point.error) for point in points]).T
    head_changes, start_log_odds, errors = columns

    def mean_absolute_error(slope: float) -> float:
        return float(np.abs(expit(start_log_odds + slope * head_changes) - errors).mean())

    line = LogOddsLine(slope=min(_SLOPE_GRID, key=mean_absolute_error))
    residuals = [
        _arcsine_sqrt(point.error) - _arcsine_sqrt(line.estimate(point.head_change, point.start).error)
        for point in points
    ]
    return LogOddsLine(slope=line.slope, reach=np.quantile(residuals, INTERVAL_QUANTILES).round(4).tolist())


def _cross_validate_line(points: Sequence[_CorpusPoint]) -> HeldOutMetrics:
    """Evaluate the forecast with each source dataset held out in turn."""
    line_without = {}
    for source in {point.source for point in points}:
        line_without[source] = _fit_line([point for point in points if point.source != source])
    return HeldOutMetrics.from_forecasts(
        measured=[point.error for point in points],
        estimates=[line_without[point.source].estimate(point.head_change, point.start) for point in points],
        baselines=[point.start.error for point in points],
    )


def _log_odds(error: float) -> float:
    clipped = min(max(error, _LOG_ODDS_CLIP), 1 - _LOG_ODDS_CLIP)
    return math.log(clipped / (1 - clipped))


def _arcsine_sqrt(proportion: float) -> float:
    """Apply the transform that makes the variance of a proportion about the same at every value."""
    return math.asin(math.sqrt(proportion))


def forecast_table(
    session: Session,
    table: OwnRows,
    frozen: FrozenCodelengths,
    fit: TableFit,
    anchors: Mapping[Partition, Anchor],
    pool_texts: list[str],
) -> tuple[TaskForecast, list[float]]:
    """Forecast the errors of fine-tuning on a user's table, from a linear classifier on frozen features.

    Args:
        session: The loaded model.
        table: The user's rows, with their partitions and splits.
        frozen: The codelengths on frozen features, which are only copied into the result.
        fit: The maps from that classifier's errors to those of fine-tuning.
        anchors: The errors that `check` measured, by kind of counterexample. It may be empty.
        pool_texts: Unlabelled texts to score. It may be empty.

    Returns:
        The forecast, and the log odds of the positive label for each of `pool_texts`.
    """
    conditions = head_conditions(table, session.backbone.info.kind)
    rates = conditions.protocol.rates
    train_rows = conditions.settings.train_rows
    sweep = HeadSweep.for_table(table, conditions, pool_texts)
    own_rate_index = sweep.own_rate_index
    own_rate = None if own_rate_index is None else rates[own_rate_index]
    head = sweep.run(session)

    s_only_curve = _error_curve(head, "s_only", own_rate_index, fit, anchors.get("s_only"))
    t_only_curve = _error_curve(head, "t_only", own_rate_index, fit, anchors.get("t_only"))
    guessing = _guessing_by_rate(head, own_rate_index, anchors)
    rate_forecasts = [
        RateForecast(
            rate=rate,
            s_only_error=s_only_curve[index].error if s_only_curve else None,
            interval=s_only_curve[index].interval if s_only_curve else None,
            t_only_error=t_only_curve[index].error if t_only_curve else None,
            t_only_interval=t_only_curve[index].interval if t_only_curve else None,
            guessing=guessing[index],
        )
        for index, rate in enumerate(rates)
    ]
    rate_needed, lowest_rate, highest_rate = crossing_rates(rates, _penalize_guessing(s_only_curve, guessing))

    forecast = TaskForecast(
        **frozen.model_dump(),
        rates=rate_forecasts,
        rate_needed=rate_needed,
        rate_needed_interval=(lowest_rate, highest_rate),
        warnings=[
            *_untested_case_warnings(session, table, train_rows, fit),
            *_size_warnings(table, conditions),
        ],
        own_rate=own_rate,
        train_rows=train_rows,
        anchored=list(anchors),
    )
    return forecast, head.pool


def _error_curve(
    head: HeadErrors, kind: Partition, own_rate_index: int | None, fit: TableFit, anchor: Anchor | None
) -> list[ErrorEstimate]:
    """Forecast the error on one kind of counterexample at each rate. It is empty without such test rows."""
    curve = []
    for index, head_errors in enumerate(head.errors):
        if kind not in head_errors:
            continue
        if own_rate_index is None:
            # There is no own rate to start from, so take the head's error with a fitted interval.
            curve.append(fit.estimate(0, _head_error(head, index, kind), None, more=False))
        elif anchor and index == own_rate_index:
            # This error was measured, so its interval has only the sampling error.
            curve.append(LogOddsLine(slope=0).estimate(0, anchor))
        else:
            head_start = _head_error(head, own_rate_index, kind)
            head_change = _log_odds(head_errors[kind]) - _log_odds(head_start.error)
            curve.append(fit.estimate(head_change, head_start, anchor, more=index >= own_rate_index))
    return curve


def _head_error(head: HeadErrors, rate_index: int, kind: Partition) -> Anchor:
    """Return the head's error on one kind of counterexample, with its effective number of test rows."""
    return Anchor(head.errors[rate_index][kind], head.effective_rows[rate_index][kind])


def _guessing_by_rate(
    head: HeadErrors, own_rate_index: int | None, anchors: Mapping[Partition, Anchor]
) -> list[bool]:
    """Decide for each rate whether the model might not learn the task.

    The frozen head decides, unless `check` measured a classifier. If that classifier is guessing, every rate
    is marked. If it clearly beats chance, only the table's own rate is cleared.
    """
    checked_is_guessing = next((anchor.guessing for anchor in anchors.values()), None)
    if checked_is_guessing:
        return [True] * len(head.guessing)
    guessing = list(head.guessing)
    if checked_is_guessing is False and own_rate_index is not None:
        guessing[own_rate_index] = False
    return guessing


def _penalize_guessing(
    s_only_curve: Sequence[ErrorEstimate], guessing: Sequence[bool]
) -> list[ErrorEstimate]:
    """Set the `s_only` error and its interval's upper end to 100% at the rates where the model may guess.

    Otherwise a model that predicts the negative label for every row would seem to have had enough
    counterexamples.
    """
    return [
        ErrorEstimate(1, (estimate.interval[0], 1)) if guessing[index] else estimate
        for index, estimate in enumerate(s_only_curve)
    ]


def _untested_case_warnings(session: Session, table: OwnRows, train_rows: int, fit: TableFit) -> list[str]:
    """Warn of some known ways in which a table or a model differs from those behind the forecast's fit."""
    median_words = median(len(row.text.split()) for row in table.placed)
    cases = []
    if table.source.mix == "paper":
        cases.append("the paper's mix")
    if session.backbone.info.random_init:
        cases.append("a model without pretraining")
    if session.backbone.info.kind == "encoder-decoder":
        cases.append("an encoder-decoder model")
    if median_words > _LONG_TEXT_WORDS:
        cases.append(f"texts of about {median_words:,.0f} words")
    if not all(table.sizes["train", kind] for kind in COUNTERPARTS):
        cases.append("a table with one kind of counterexample, or none, to train on")
    if table.source.options["pair_column"] is not None:
        cases.append("pairs of texts")
    if 2 * train_rows < fit.train_rows:
        cases.append(f"as few as {train_rows:,} training rows")
    if not cases:
        return []
    return [*(f"the forecast was never tried on {case}" for case in cases), UNVALIDATED_WARNING]


def _size_warnings(table: OwnRows, conditions: Conditions) -> Iterator[str]:
    """Warn where a table has too few counterexamples for a good forecast, or many more rows than it uses."""
    mixes = mixes_of(conditions) if conditions.task.table else None
    for kind in COUNTERPARTS:
        description = table.labels.meaning(kind)
        train_rows = table.sizes["train", kind]
        if not table.sizes["test", kind]:
            yield f"no test row is {description}, so that side of the shortcut has no forecast"
        # An excess of one or two rows comes from rounding.
        if mixes and mixes.counts(mixes.balanced_rate)[kind] > train_rows + 2:
            repeated_rows = pluralize(train_rows, "training row")
            yield f"the highest rate repeats your {repeated_rows} of {description}. New ones would teach more"
    if mixes and sum(mixes.table.rows.values()) > 2 * mixes.size:
        yield "trained on your whole table, the model is likely to err less than this"
