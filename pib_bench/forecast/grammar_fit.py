"""The forecast for generated tasks: the s_only error, from both codelengths and the counterexamples."""

import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from pib_bench._util.files import read_text
from pib_bench.forecast.curve import Case, Curves, Forms, HeldOut, fit_curves, judge, trials

FIT_PATH = Path(__file__).with_name("fit.json")
# Keeps the intercept small, and so clear of the weights' decay.
_TYPICAL_BITS = 300


class Point(BaseModel):
    """A task's early codelengths, and its measured s_only error at some numbers of counterexamples."""

    model: str
    task: str
    s_bits: float
    t_bits: float
    counterexamples: list[int]
    errors: list[float]


class GrammarFit(BaseModel):
    """The curves, what they were fitted on, and how they did on tasks and on models that were held out."""

    curves: Curves
    tasks_held_out: HeldOut
    models_held_out: HeldOut | None
    protocol: str
    train_rows: int
    rates: list[float]
    models: list[str]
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


def cases_of(points: Sequence[Point]) -> list[Case]:
    return [
        Case(
            signals(point.s_bits, point.t_bits, count),
            error,
            point.model_dump(include={"model", "task"}),
            count,
        )
        for point in points
        for count, error in zip(point.counterexamples, point.errors, strict=True)
    ]


def fit_forecast(points: Sequence[Point], protocol: str, train_rows: int, rates: list[float]) -> GrammarFit:
    cases, models = cases_of(points), sorted({point.model for point in points})
    several = len(models) > 1
    bits = [bits for point in points for bits in (point.s_bits, point.t_bits)]
    return GrammarFit(
        curves=fit_curves(cases, ["model" if several else "task"]),
        tasks_held_out=judge(trials(cases, ["task"])),
        models_held_out=judge(trials(cases, ["model"])) if several else None,
        protocol=protocol,
        train_rows=train_rows,
        rates=rates,
        models=models,
        tasks=len({point.task for point in points}),
        bits=(math.floor(min(bits)), math.ceil(max(bits))),
    )
