"""Differences on the same tasks: between two models' figures, and between two measures' correlations."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter, not_
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import from_doublings, task_doublings
from pib_bench.runs.summary import Finished, drawn_figures, measures
from pib_bench.schema.parts import TaskResult
from pib_bench.stats.bootstrap import Array, percentiles
from pib_bench.stats.correlation import MIN_SHOWN_TASKS, MIN_TASKS, rho_of, usable
from pib_bench.stats.estimates import mean_of
from pib_bench.stats.over_tasks import holm_adjusted, sign_flip_p

SIGNIFICANT = 0.05
# Far below any noise, and above the last digits, in which machines differ.
_DECIMALS = 9
Figure = Callable[[TaskResult], float | None]
_CODES_AND_F = attrgetter("mdl_s_bits", "mdl_t_bits", "mean_f")


class Difference(BaseModel):
    """One figure less another, on the same tasks.

    Attributes:
        a: The first figure.
        b: The second.
        difference: `a` less `b`.
        interval: Its 95% bootstrap interval, over tasks and any seeds. None if too few tasks differ.
        p: Two-sided. For a mean, by flipping the signs of the tasks' differences; for rho, by the bootstrap.
        p_adjusted: By Holm's method, over the pairs of entries that were compared.
        tasks: How many both figures rest on.
        in_doublings: `a` and `b` are geometric means, and the difference and its interval are on a log scale:
            1 means twice as many, and -1 half as many.
        lower_bounds: Which of `a` and `b` rest on a task that no rung solved, and so may be higher.
    """

    a: float
    b: float
    difference: float
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None
    tasks: int
    in_doublings: bool = Field(default=False, exclude_if=not_)
    lower_bounds: list[Literal["a", "b"]] = Field(default=[], exclude_if=not_)

    @property
    def sign(self) -> int:
        """1 or -1 where both the test and the interval say that `a` is higher or lower, and otherwise 0."""
        if self.interval is None or self.p_adjusted is None or self.p_adjusted >= SIGNIFICANT:
            return 0
        side = (self.interval[0] > 0) - (self.interval[1] < 0)
        return side if side * self.difference > 0 else 0


def _difference(a: float, b: float, drawn: Array | None, p: float | None, tasks: int) -> Difference:
    low, high = (0, 0) if drawn is None else (round(end, _DECIMALS) for end in percentiles(drawn))
    a, b, difference = (round(float(value), _DECIMALS) for value in (a, b, a - b))
    interval = None if drawn is None else (low, high)
    return Difference(a=a, b=b, difference=difference, interval=interval, p=p, p_adjusted=p, tasks=tasks)


def mean_difference(pairs: Sequence[tuple[Finished, Finished]], figure: Figure) -> Difference | None:
    """Compare two models' means of a figure, over their seeds and the tasks on which both have it."""
    known = [pair for pair in pairs if all(figure(task.result) is not None for task in pair)]
    if not known:
        return None
    sides = [[_filled(task, figure) for task in side] for side in zip(*known, strict=True)]
    # Seed by seed as in the resamples, or a figure that is no mean could lie outside its own interval.
    a, b = (
        np.array([whole_mean([*map(figure, task.seeds)]) for task in side], dtype=float) for side in sides
    )
    if len(known) < MIN_TASKS:
        return _difference(a.mean(), b.mean(), None, None, len(known))
    first, second = (drawn_figures(side, figure) for side in sides)
    return _difference(a.mean(), b.mean(), (first - second).mean(axis=1), sign_flip_p(a - b), len(known))


def count_difference(pairs: Sequence[tuple[Finished, Finished]]) -> Difference:
    """Compare two models' ladders on a log scale, with the same kind of interval as each has alone."""
    sides: dict[Literal["a", "b"], list[Finished]] = {"a": [a for a, _ in pairs], "b": [b for _, b in pairs]}
    a, b = (np.array([task_doublings(task.result) for task in side]) for side in sides.values())
    interval = mean_of((a - b).tolist()).interval if len(pairs) >= MIN_TASKS else None
    p = sign_flip_p(a - b) if interval else None
    return Difference(
        a=round(from_doublings(a.mean()), _DECIMALS),
        b=round(from_doublings(b.mean()), _DECIMALS),
        difference=round(float((a - b).mean()), _DECIMALS),
        interval=interval and (round(interval[0], _DECIMALS), round(interval[1], _DECIMALS)),
        p=p,
        p_adjusted=p,
        tasks=len(pairs),
        in_doublings=True,
        lower_bounds=[name for name, side in sides.items() if any(map(_unsolved, side))],
    )


def _unsolved(task: Finished) -> bool:
    return (needed := task.result.counterexamples_needed) is not None and needed.most is None


def _filled(task: Finished, figure: Figure) -> Finished:
    """Give the task's own figure to a seed without one, as on a table where its runs did not learn."""
    return task._replace(seeds=[task.result if figure(seed) is None else seed for seed in task.seeds])


def holm(differences: Sequence[Difference]) -> None:
    """Set each `p_adjusted`, for all of these differences together."""
    tested = [found for found in differences if found.p is not None]
    for found, p in zip(tested, holm_adjusted([found.p or 0 for found in tested]), strict=True):
        found.p_adjusted = p


def _rhos(tasks: Sequence[Finished], measure: str) -> Array:
    """Return a measure's rho with mean F: on the tasks as they are, and then in each resample."""
    observed = np.array([_CODES_AND_F(task.result) for task in tasks])
    s, t, f = np.moveaxis(np.concatenate([observed[None], drawn_figures(tasks, _CODES_AND_F)]), -1, 0)
    return rho_of(measures(s, t)[measure], f)


def _rho_difference(a: Array, b: Array, tasks: int) -> Difference | None:
    if math.isnan(a[0] - b[0]):
        return None
    if (drawn := usable((a - b)[1:].round(_DECIMALS))) is None:
        return _difference(a[0], b[0], None, None, tasks)
    beyond = min(np.sum(drawn <= 0), np.sum(drawn >= 0))
    return _difference(a[0], b[0], drawn, min(1, float(2 * (1 + beyond) / (1 + len(drawn)))), tasks)


def ratio_rho_difference(pairs: Sequence[tuple[Finished, Finished]]) -> Difference | None:
    """Compare how well the ratio orders two models' tasks, over those that both keep."""
    kept = [pair for pair in pairs if all(task.result.kept for task in pair)]
    if len(kept) < MIN_SHOWN_TASKS:
        return None
    first, second = (_rhos(side, "ratio") for side in zip(*kept, strict=True))
    return _rho_difference(first, second, len(kept))


def ratio_advantage(tasks: Sequence[Finished]) -> dict[str, Difference]:
    """Set the ratio's rho beside that of each codelength alone, over the kept tasks.

    A harder t should lower F, so its rho is taken with the sign turned.
    """
    kept = [task for task in tasks if task.result.kept]
    if len(kept) < MIN_SHOWN_TASKS:
        return {}
    ratio, alone = (
        _rhos(kept, "ratio"),
        {"spurious": _rhos(kept, "spurious"), "target": -_rhos(kept, "target")},
    )
    return {name: found for name, rhos in alone.items() if (found := _rho_difference(ratio, rhos, len(kept)))}
