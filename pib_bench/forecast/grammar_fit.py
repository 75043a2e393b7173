"""The forecast for generated tasks: the s_only error and the count needed, from both codelengths."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from pydantic import BaseModel

from pib_bench._util.files import read_text
from pib_bench.forecast.curve import (
    Case,
    Curves,
    Estimate,
    Forms,
    HeldOut,
    fit_curves,
    judge,
    places_needed,
    trials,
)
from pib_bench.runs.ladder_figures import doublings

FIT_PATH = Path(__file__).with_name("fit.json")
# Keeps the intercept small, and so clear of the weights' decay.
_TYPICAL_BITS = 300


class Point(BaseModel):
    """A task's early codelengths, its s_only error by counterexamples, and its ladder's count."""

    model: str
    task: str
    s_bits: float
    t_bits: float
    counterexamples: list[int]
    errors: list[float]
    needed: int | None = None
    # The rungs that a ladder passed over, which take the error of the nearest below.
    filled: list[int] = []
    protocol: str = ""


class CountMiss(BaseModel):
    """The median factor between a forecast count and the ladder's, and how many the intervals hold.

    `baseline` is that factor for the geometric mean of the other models' counts, if any has a ladder.
    """

    factor: float
    baseline: float | None
    coverage: float


class GrammarFit(BaseModel):
    """The curves, what they were fitted on, and how they did on models that were held out."""

    curves: Curves
    errors_held_out: HeldOut
    counts_held_out: CountMiss | None
    counts_by_model: dict[str, CountMiss]
    protocol: str
    train_rows: int
    counterexamples: list[int]
    # The protocols of each model's entries.
    models: dict[str, list[str]]
    tasks: int
    bits: tuple[float, float]


def shipped_fit() -> GrammarFit:
    return GrammarFit.model_validate_json(read_text(FIT_PATH))


def signals(s_bits: float, t_bits: float, counterexamples: int) -> Forms:
    """Give the bits or their logs, and the log of the count, with or without their products."""
    count = math.log1p(counterexamples)
    scales = {
        "bits": [bits / _TYPICAL_BITS for bits in (s_bits, t_bits)],
        "log bits": [math.log((1 + bits) / _TYPICAL_BITS) for bits in (s_bits, t_bits)],
    }
    plain = {name: [*pair, count] for name, pair in scales.items()}
    return plain | {
        f"{name}, crossed": [s, t, count, s * count, t * count] for name, (s, t) in scales.items()
    }


def error_curve(curves: Curves, s_bits: float, t_bits: float, most: int) -> list[Estimate]:
    """Forecast the error at each number of counterexamples, from 0 to `most`."""
    return [curves.estimate(signals(s_bits, t_bits, count)) for count in range(most + 1)]


def cases_of(points: Sequence[Point]) -> list[Case]:
    return [
        Case(
            signals(point.s_bits, point.t_bits, count),
            error,
            {"model": point.model},
            count,
            count in point.filled,
        )
        for point in points
        for count, error in zip(point.counterexamples, point.errors, strict=True)
    ]


def fit_forecast(
    points: Sequence[Point], protocol: str, train_rows: int, counterexamples: list[int]
) -> GrammarFit:
    cases, bits = cases_of(points), [bits for point in points for bits in (point.s_bits, point.t_bits)]
    climbed = sorted({point.model for point in points if point.needed is not None})
    tried = {model: _count_trials(points, model, counterexamples[-1]) for model in climbed}
    return GrammarFit(
        curves=fit_curves(cases, ["model"]),
        errors_held_out=judge(trials(cases, ["model"])),
        counts_held_out=_count_miss([one for found in tried.values() for one in found]) if tried else None,
        counts_by_model={model: _count_miss(found) for model, found in tried.items()},
        protocol=protocol,
        train_rows=train_rows,
        counterexamples=counterexamples,
        models={
            model: sorted({point.protocol for point in points if point.model == model})
            for model in sorted({point.model for point in points})
        },
        tasks=len({point.task for point in points}),
        bits=(math.floor(min(bits)), math.ceil(max(bits))),
    )


class _CountTrial(NamedTuple):
    """The doublings by which the forecast and the others' mean miss a count, and if the interval holds it."""

    miss: float
    baseline: float | None
    covered: bool


def _count_trials(points: Sequence[Point], model: str, most: int) -> list[_CountTrial]:
    """Forecast a model's counts from the other models alone."""
    others, found = [point for point in points if point.model != model], []
    curves = fit_curves(cases_of(others), ["model"])
    counts = [doublings(point.needed) for point in others if point.needed is not None]
    for point in points:
        if point.model == model and point.needed is not None:
            count, low, high = places_needed(error_curve(curves, point.s_bits, point.t_bits, most))
            measured = doublings(point.needed)
            baseline = abs(fmean(counts) - measured) if counts else None
            found.append(_CountTrial(abs(doublings(count) - measured), baseline, low <= point.needed <= high))
    return found


def _count_miss(found: Sequence[_CountTrial]) -> CountMiss:
    baselines = [trial.baseline for trial in found if trial.baseline is not None]
    return CountMiss(
        factor=round(2 ** median(trial.miss for trial in found), 2),
        baseline=round(2 ** median(baselines), 2) if baselines else None,
        coverage=round(fmean(trial.covered for trial in found), 4),
    )
