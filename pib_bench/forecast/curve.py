"""The s-only error, as a logistic function that falls with the ratio and with the counterexamples."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.optimize import minimize
from scipy.special import expit, logit

from pib_bench._util.files import read_text
from pib_bench.runs.verdicts import DROPPED_ERROR

FIT_PATH = Path(__file__).with_name("fit.json")
INTERVAL = 0.8
# Errors are printed in whole percent.
_PRINTED = 0.005


class Point(BaseModel):
    """A frozen ratio, and the s-only errors of real fine-tuning at some numbers of counterexamples."""

    model: str
    task: str
    ratio: float
    counterexamples: list[int]
    errors: list[float]


class Curve(BaseModel):
    intercept: float
    ratio_slope: float
    count_slope: float

    def log_odds(self, ratio: float, counterexamples: float) -> float:
        return (
            self.intercept
            - self.ratio_slope * math.log(ratio)
            - self.count_slope * math.log1p(counterexamples)
        )

    def error(self, ratio: float, counterexamples: float, shift: float = 0) -> float:
        return float(expit(self.log_odds(ratio, counterexamples) + shift))

    def counterexamples_needed(self, ratio: float, most: int, shift: float = 0) -> int | None:
        """Count those that bring the error under `DROPPED_ERROR`. None if that is more than `most`."""
        excess = self.log_odds(ratio, 0) + shift - float(logit(DROPPED_ERROR))
        if excess <= 0:
            return 0
        if excess > self.count_slope * math.log1p(most):
            return None
        return min(most, math.ceil(math.expm1(excess / self.count_slope)))


class HeldOut(BaseModel):
    """Mean absolute errors, of the forecast and of always giving each rate's average."""

    forecast: float
    baseline: float


class Fit(BaseModel):
    curve: Curve
    # How far, in log odds, held-out tasks' errors lay from the curve: the ends of the interval.
    shifts: tuple[float, float]
    tasks_held_out: HeldOut
    models_held_out: HeldOut | None
    protocol: str
    train_rows: int
    rates: list[float]
    points: list[Point]

    @property
    def ratios(self) -> tuple[float, float]:
        return min(point.ratio for point in self.points), max(point.ratio for point in self.points)


def shipped_fit() -> Fit:
    return Fit.model_validate_json(read_text(FIT_PATH))


def fit_curve(points: Sequence[Point]) -> Curve:
    """Fit the curve with the least cross-entropy, and slopes of 0 or more."""
    inputs = np.array([[1, -math.log(p.ratio), -math.log1p(n)] for p in points for n in p.counterexamples])
    errors = np.array([error for point in points for error in point.errors])
    found = minimize(
        lambda weights: _loss(inputs @ weights, errors),
        np.ones(3),
        bounds=[(None, None), (0, None), (0, None)],
    )
    return Curve(**dict(zip(Curve.model_fields, found.x.round(4).tolist(), strict=True)))


def fit_forecast(points: list[Point], protocol: str, train_rows: int, rates: list[float]) -> Fit:
    by_task = _held_out(points, lambda point: point.task)
    low, high = np.quantile(
        [shift for point, curve, _ in by_task for shift in _shifts(curve, point)],
        [0.5 - INTERVAL / 2, 0.5 + INTERVAL / 2],
    )
    several = len({point.model for point in points}) > 1
    return Fit(
        curve=fit_curve(points),
        shifts=(round(min(low, 0), 3), round(max(high, 0), 3)),
        tasks_held_out=_misses(by_task),
        models_held_out=_misses(_held_out(points, lambda point: point.model)) if several else None,
        protocol=protocol,
        train_rows=train_rows,
        rates=rates,
        points=points,
    )


Trial = tuple[Point, Curve, list[float]]


def _held_out(points: list[Point], group: Callable[[Point], str]) -> list[Trial]:
    """Pair each point with the curve and the average errors of the groups that it is not in."""
    trials = []
    for name in dict.fromkeys(map(group, points)):
        others = [point for point in points if group(point) != name]
        curve, averages = fit_curve(others), np.mean([point.errors for point in others], axis=0).tolist()
        trials += [(point, curve, averages) for point in points if group(point) == name]
    return trials


def _misses(trials: list[Trial]) -> HeldOut:
    misses = [
        (abs(curve.error(point.ratio, count) - error), abs(average - error))
        for point, curve, averages in trials
        for count, error, average in zip(point.counterexamples, point.errors, averages, strict=True)
    ]
    forecast, baseline = (round(fmean(column), 4) for column in zip(*misses, strict=True))
    return HeldOut(forecast=forecast, baseline=baseline)


def _shifts(curve: Curve, point: Point) -> list[float]:
    """Return, for each rate, how far the log odds must move for the printed forecast to be the real error."""
    shifts = []
    for count, error in zip(point.counterexamples, point.errors, strict=True):
        lowest, highest = logit(np.clip([error - _PRINTED, error + _PRINTED], 0, 1))
        forecast = curve.log_odds(point.ratio, count)
        shifts.append(float(np.clip(forecast, lowest, highest) - forecast))
    return shifts


def _loss(log_odds: NDArray[np.float64], errors: NDArray[np.float64]) -> float:
    return float((np.logaddexp(0, log_odds) - errors * log_odds).sum())
