"""Logistic curves from some signals to an error and its interval, and how they do on cases held out."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.optimize import minimize
from scipy.special import expit

from pib_bench.runs.verdicts import DROPPED_ERROR

INTERVAL = 0.8
_QUANTILES = (0.5 - INTERVAL / 2, 0.5, 0.5 + INTERVAL / 2)
# Errors are printed in whole percent.
PRINTED = 0.005
_SMOOTHING = 0.01
# Many errors are exactly 0 or 1, towards which the weights would grow without end.
_DECAY = 1e-5
Array = NDArray[np.float64]
# A case's signals in each of several forms, by name. The fit chooses one on cases that it holds out.
Forms = Mapping[str, Sequence[float]]


class Case(NamedTuple):
    """A measured error with its signals.

    `groups` names its model and its task or source. The average that a forecast must beat is that of the
    cases with the same `level` of counterexamples. One that is `filled` in from its neighbours shapes the
    curves, but never judges them.
    """

    signals: Forms
    error: float
    groups: Mapping[str, str]
    level: Hashable
    filled: bool = False


class Estimate(NamedTuple):
    error: float
    interval: tuple[float, float]


class Curves(BaseModel):
    """The weights, intercept first, of an interval's low end, the median and the high end.

    `margin` is added to both ends, so that the interval covers its share of held-out cases.
    """

    form: str
    weights: list[list[float]]
    margin: float = 0

    def estimate(self, signals: Forms) -> Estimate:
        low, error, high = self.quantiles(signals)
        return Estimate(
            error, (max(0, min(error, low - self.margin)), min(1, max(error, high + self.margin)))
        )

    def quantiles(self, signals: Forms) -> list[float]:
        low, middle, high = expit(np.array(self.weights) @ [1, *signals[self.form]]).tolist()
        return [min(low, middle), middle, max(middle, high)]


class HeldOut(BaseModel):
    """The mean miss of the forecast and of the average, and the intervals' coverage and median width."""

    forecast: float
    baseline: float
    coverage: float
    width: float

    @property
    def beats_average(self) -> bool:
        return self.forecast < self.baseline


class Trial(NamedTuple):
    """A case, with what was made of it by a fit that had not seen its groups."""

    case: Case
    estimate: Estimate
    average: float


def fit_curves(cases: Sequence[Case], held_out: Sequence[str]) -> Curves:
    """Fit the curves to all cases. Their form and margin come from leaving out `held_out` groups in turn."""

    def tried(form: str) -> tuple[float, float, str]:
        misses, outside = [], []
        for seen, unseen in _splits(cases, held_out):
            curves = _fit(seen, form)
            for case in unseen:
                low, middle, high = curves.quantiles(case.signals)
                misses.append(abs(middle - case.error))
                outside.append(max(low - case.error, case.error - high) - PRINTED)
        return sum(misses), round(float(np.quantile(outside or [0], INTERVAL)), 4), form

    _, margin, form = min(map(tried, cases[0].signals))
    return _fit(cases, form).model_copy(update={"margin": margin})


def trials(cases: Sequence[Case], held_out: Sequence[str]) -> list[Trial]:
    """Forecast each case from those that share none of its `held_out` groups, margin included."""
    found = []
    for seen, unseen in _splits(cases, held_out):
        curves = fit_curves(seen, held_out)
        for case in unseen:
            alike = [other for other in seen if other.level == case.level] or seen
            found.append(Trial(case, curves.estimate(case.signals), fmean(other.error for other in alike)))
    return found


def judge(found: Sequence[Trial]) -> HeldOut:
    ends = [(trial.case.error, *trial.estimate.interval) for trial in found]
    return HeldOut(
        forecast=round(fmean(abs(trial.estimate.error - trial.case.error) for trial in found), 4),
        baseline=round(fmean(abs(trial.average - trial.case.error) for trial in found), 4),
        coverage=round(fmean(low - PRINTED <= error <= high + PRINTED for error, low, high in ends), 4),
        width=round(median(high - low for _, low, high in ends), 4),
    )


def places_needed(curve: Sequence[Estimate]) -> list[int]:
    """Find from where the error stays at 10% or less: the forecast's, then its interval's ends'.

    Where it never does, that is one place past the curve's end.
    """
    errors = [(one.error, *one.interval) for one in curve]
    return [
        max((place + 1 for place, found in enumerate(errors) if found[end] > DROPPED_ERROR), default=0)
        for end in range(3)
    ]


def log_odds(share: float, least: float = 0.01) -> float:
    share = min(max(share, least), 1 - least)
    return math.log(share / (1 - share))


def _splits(cases: Sequence[Case], held_out: Sequence[str]) -> Iterator[tuple[list[Case], list[Case]]]:
    names = [[case.groups[key] for key in held_out] for case in cases]
    for left_out in map(list, dict.fromkeys(map(tuple, names))):
        seen = [case for case, own in zip(cases, names, strict=True) if all(map(str.__ne__, own, left_out))]
        if seen:
            unseen = (case for case, own in zip(cases, names, strict=True) if own == left_out)
            yield seen, [case for case in unseen if not case.filled]


def _fit(cases: Sequence[Case], form: str) -> Curves:
    inputs = np.array([[1, *case.signals[form]] for case in cases])
    errors = np.array([case.error for case in cases])

    def cross_entropy(weights: Array) -> tuple[float, Array]:
        scores = inputs @ weights
        loss = np.mean(np.logaddexp(0, scores) - errors * scores)
        slope = inputs.T @ (expit(scores) - errors) / len(errors)
        return loss + _DECAY * weights @ weights, slope + 2 * _DECAY * weights

    def pinball(weights: Array, quantile: float) -> tuple[float, Array]:
        fitted = expit(inputs @ weights)
        misses = errors - fitted
        sizes = np.hypot(misses, _SMOOTHING)
        loss = np.mean(sizes / 2 + (quantile - 0.5) * misses)
        slope = -inputs.T @ ((misses / sizes / 2 + quantile - 0.5) * fitted * (1 - fitted)) / len(errors)
        return loss + _DECAY * weights @ weights, slope + 2 * _DECAY * weights

    best = partial(minimize, jac=True)
    # The pinball loss of a logistic curve has local minima, so each starts from the convex fit.
    start = best(cross_entropy, np.zeros(inputs.shape[1])).x
    weights = [best(pinball, start, (quantile,)).x.round(4).tolist() for quantile in _QUANTILES]
    return Curves(form=form, weights=weights)
