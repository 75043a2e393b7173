"""Differences on the same tasks: between two models' figures, and between two measures' correlations."""

import math
from collections.abc import Sequence
from operator import attrgetter, not_
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from pib_bench.results.base import is_absent
from pib_bench.results.parts import Correlation, LadderResult, TaskResult
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import from_doublings, task_doublings
from pib_bench.runs.summary import Figure, Finished, clusters_of, drawn_figures, measures, with_every_seed
from pib_bench.stats.bootstrap import Array, cluster_weights, percentiles, weighted_means
from pib_bench.stats.correlation import MIN_SHOWN_TASKS, MIN_TASKS, rho_of, usable
from pib_bench.stats.estimates import Interval, mean_of
from pib_bench.stats.over_tasks import holm_adjusted, sign_flip_p

SIGNIFICANT = 0.05
# Far below any noise, and above the last digits, in which machines differ.
_DECIMALS = 9
Side = Literal["a", "b"]
_SIDES: tuple[Side, ...] = ("a", "b")
_CODES_AND_F = attrgetter("mdl_s_bits", "mdl_t_bits", "mean_f")


class Difference(BaseModel):
    """One figure less another, on the same tasks.

    Attributes:
        a: The first figure.
        b: The second.
        difference: `a` less `b`.
        interval: Its 95% interval, over clusters of related tasks and any seeds. None if too few differ.
        p: Two-sided, for this pair alone. For a mean, by flipping the signs of the clusters' differences; for
            rho, by the bootstrap.
        p_adjusted: By Holm's method, over the pairs of entries that were compared.
        tasks: How many both figures rest on.
        clusters: How many clusters those form, since a base task and its hard variant count as one.
        in_doublings: `a` and `b` are geometric means, and the difference and its interval are on a log scale:
            1 means twice as many, and -1 half as many.
        lower_bounds: Which of `a` and `b` rest on a task that no count solved, and so may be higher.
        unlearned: Which of them had no run that learned. Such a value is imputed, and is no count.
    """

    a: float
    b: float
    difference: float
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None
    tasks: int
    clusters: int | None = Field(default=None, exclude_if=is_absent)
    in_doublings: bool = Field(default=False, exclude_if=not_)
    lower_bounds: list[Side] = Field(default=[], exclude_if=not_)
    unlearned: list[Side] = Field(default=[], exclude_if=not_)

    @property
    def unadjusted_sign(self) -> int:
        """1 or -1 where both `p` and the interval say that `a` is higher or lower, and otherwise 0."""
        return self._sign(self.p)

    @property
    def sign(self) -> int:
        """The same by `p_adjusted`, which allows for the number of pairs."""
        return self._sign(self.p_adjusted)

    @property
    def smaller_is_a_bound(self) -> bool:
        """Whether the smaller value is only a lower bound, and so may not be the smaller."""
        return ("a" if self.difference < 0 else "b") in self.lower_bounds

    def _sign(self, p: float | None) -> int:
        if self.interval is None or p is None or p >= SIGNIFICANT:
            return 0
        side = (self.interval[0] > 0) - (self.interval[1] < 0)
        return side if side * self.difference > 0 else 0


def _difference(
    a: float, b: float, clusters: Sequence[str], interval: Interval | None = None, p: float | None = None
) -> Difference:
    return Difference(
        a=round(float(a), _DECIMALS),
        b=round(float(b), _DECIMALS),
        difference=round(float(a - b), _DECIMALS),
        interval=interval and (round(interval[0], _DECIMALS), round(interval[1], _DECIMALS)),
        p=p,
        p_adjusted=p,
        tasks=len(clusters),
        clusters=len(set(clusters)),
    )


def mean_difference(pairs: Sequence[tuple[Finished, Finished]], figure: Figure) -> Difference | None:
    """Compare two models' means of a figure, over their seeds and the tasks on which both have it."""
    known = [pair for pair in pairs if all(figure(task.result) is not None for task in pair)]
    if not known:
        return None
    sides = [[with_every_seed(task, figure) for task in side] for side in zip(*known, strict=True)]
    # Seed by seed as in the resamples, or a figure that is no mean could lie outside its own interval.
    a, b = (
        np.array([whole_mean([*map(figure, task.seeds)]) for task in side], dtype=float) for side in sides
    )
    clusters = clusters_of(sides[0])
    if len(set(clusters)) < MIN_TASKS:
        return _difference(a.mean(), b.mean(), clusters)
    first, second = (drawn_figures(side, figure) for side in sides)
    interval = percentiles(weighted_means(first - second, cluster_weights(clusters)))
    return _difference(a.mean(), b.mean(), clusters, interval, sign_flip_p(a - b, clusters))


def count_difference(pairs: Sequence[tuple[Finished, Finished]]) -> Difference | None:
    """Compare two models' counts: those of ladders on a log scale, and those of sweeps by plain means."""
    if all(isinstance(task.result, LadderResult) for pair in pairs for task in pair):
        difference: Difference | None = _log_count_difference(pairs)
    else:
        difference = mean_difference(pairs, TaskResult.fewest_needed)
    if difference is None:
        return None
    counted = [pair for pair in pairs if all(task.result.fewest_needed() is not None for task in pair)]
    for name, tasks in zip(_SIDES, zip(*counted, strict=True), strict=True):
        if any(task.result.is_unsolved() for task in tasks):
            difference.lower_bounds.append(name)
        if not any(task.result.counterexamples_needed for task in tasks):
            difference.unlearned.append(name)
    # A bound after a few counterexamples, as in a prompt, says nothing against a count among many more.
    tried_unlike = not difference.in_doublings and any(
        a.result.rates[-1].counterexamples != b.result.rates[-1].counterexamples for a, b in counted
    )
    if difference.unlearned or (difference.smaller_is_a_bound and tried_unlike):
        return difference.model_copy(update=dict.fromkeys(("interval", "p", "p_adjusted")))
    return difference


def _log_count_difference(pairs: Sequence[tuple[Finished, Finished]]) -> Difference:
    """Compare geometric means, with the same kind of interval as each has alone."""
    a, b = (np.array([task_doublings(task.result) for task in side]) for side in zip(*pairs, strict=True))
    clusters, interval, p = clusters_of(first for first, _ in pairs), None, None
    if len(set(clusters)) >= MIN_TASKS:
        interval, p = mean_of((a - b).tolist(), clusters).interval, sign_flip_p(a - b, clusters)
    return _difference(a.mean(), b.mean(), clusters, interval, p).model_copy(
        update={
            "a": round(from_doublings(a.mean()), _DECIMALS),
            "b": round(from_doublings(b.mean()), _DECIMALS),
            "in_doublings": True,
        }
    )


def is_clear_correlation(correlation: Correlation) -> bool:
    """Say whether a correlation is beyond chance: by its p-value, and by its interval if it has one."""
    low, high = correlation.ci or (1, 1)
    return correlation.p is not None and correlation.p < SIGNIFICANT and low * high > 0


def holm(differences: Sequence[Difference]) -> None:
    """Set each `p_adjusted`, for all of these differences together."""
    tested = [found for found in differences if found.p is not None]
    for found, p in zip(tested, holm_adjusted([found.p or 0 for found in tested]), strict=True):
        found.p_adjusted = p


def _rhos(tasks: Sequence[Finished], measure: str) -> Array:
    """Return a measure's rho with mean F: on the tasks as they are, and then in each resample."""
    observed = np.array([_CODES_AND_F(task.result) for task in tasks])
    s, t, f = np.moveaxis(np.concatenate([observed[None], drawn_figures(tasks, _CODES_AND_F)]), -1, 0)
    weights = np.concatenate([np.ones((1, len(tasks))), cluster_weights(clusters_of(tasks))])
    return rho_of(measures(s, t)[measure], f, weights)


def _rho_difference(a: Array, b: Array, clusters: Sequence[str]) -> Difference | None:
    if math.isnan(a[0] - b[0]):
        return None
    if (drawn := usable((a - b)[1:].round(_DECIMALS))) is None:
        return _difference(a[0], b[0], clusters)
    beyond = min(np.sum(drawn <= 0), np.sum(drawn >= 0))
    p = min(1, float(2 * (1 + beyond) / (1 + len(drawn))))
    return _difference(a[0], b[0], clusters, percentiles(drawn), p)


def ratio_rho_difference(pairs: Sequence[tuple[Finished, Finished]]) -> Difference | None:
    """Compare how well the ratio orders two models' tasks, over those that both keep."""
    kept = [pair for pair in pairs if all(task.result.kept for task in pair)]
    if len(kept) < MIN_SHOWN_TASKS:
        return None
    first, second = (_rhos(side, "ratio") for side in zip(*kept, strict=True))
    return _rho_difference(first, second, clusters_of(task for task, _ in kept))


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
    leads = {name: _rho_difference(ratio, rhos, clusters_of(kept)) for name, rhos in alone.items()}
    return {name: lead for name, lead in leads.items() if lead}
