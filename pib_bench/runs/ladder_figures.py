"""From a task's ladders to its count of counterexamples, and from the tasks' counts to the headline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from scipy.optimize import isotonic_regression

from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import RateResult, Rung, RunRecord, TaskResult
from pib_bench.results.protocol import Settings
from pib_bench.results.scoring import score
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.task_clusters import cluster_of
from pib_bench.runs.verdicts import (
    SHORTCUT_F,
    Outcome,
    never_learned,
    rate_result,
    read_count,
    verdict_of,
    with_instability,
    worst_partition,
)
from pib_bench.stats.correlation import MIN_TASKS
from pib_bench.stats.estimates import mean_of

MEAN_S_ONLY_ERROR = "mean_s_only_error"


def ladder_figures(runs: Sequence[RunRecord], settings: Settings) -> dict[str, Any]:
    """Return the fields of a task's `LadderResult`, from its ladders, one for each seed.

    A rung that was not run counts as the nearest below it.
    """
    ladders = {run.seed: rungs_of(run, settings) for run in runs}
    counts = sorted({rung.counterexamples for rungs in ladders.values() for rung in rungs})
    rates = [_rung_result(ladders, count, settings) for count in counts]
    # The search may have run higher rungs, which say nothing of the model at its count.
    verdict_rungs = {seed: _rung_at_count(rungs) for seed, rungs in ladders.items()}
    judged = _averaged(verdict_rungs, 0, settings)
    every = [rung_at(rungs, count) for rungs in ladders.values() for count in settings.rungs]
    figures = {
        "climbed": True,
        "rates": rates,
        "mean_f": whole_mean(list(map(_f, every))),
        MEAN_S_ONLY_ERROR: whole_mean([_highest_error(rung, ["s_only"]) for rung in every]),
        "worst_accuracy": worst_partition(judged),
        "verdict": judged.verdict,
        "verdict_rungs": [rung.counterexamples for rung in verdict_rungs.values()],
        "verdict_errors": judged.errors,
    }
    needed = _over_seeds([ladder_count(rungs, settings.rungs[-1]) for rungs in ladders.values()])
    if never_learned(rates):
        return figures | {"counterexamples_needed": None, "imputed_count": needed.fewest()}
    t_only_error = None if needed.most is None else judged.errors.get("t_only")
    return figures | {"counterexamples_needed": needed, "t_only_error": t_only_error}


def _averaged(rung_by_seed: Mapping[int, Rung], count: int, settings: Settings) -> RateResult:
    outcomes = [Outcome(seed, rung.confusion, not _failed(rung)) for seed, rung in rung_by_seed.items()]
    return rate_result(count / settings.train_rows, count, outcomes)


def _rung_result(ladders: Mapping[int, Sequence[Rung]], count: int, settings: Settings) -> RateResult:
    """Average every seed, since those that ran the rung are no fair draw, but list only its real runs."""
    nearest = {seed: rung_at(rungs, count) for seed, rungs in ladders.items()}
    mean = _averaged(nearest, count, settings)
    real_runs = [run for run in mean.runs if nearest[run.seed].counterexamples == count]
    return mean.model_copy(update={"runs": real_runs})


def rung_at(rungs: Sequence[Rung], count: int) -> Rung:
    """Return the highest rung that was run with no more counterexamples than this."""
    return next((rung for rung in reversed(rungs) if rung.counterexamples <= count), rungs[0])


def _rung_at_count(rungs: Sequence[Rung]) -> Rung:
    """Return the rung at or just above a ladder's count, or its last if none was enough."""
    most = _fitted_count(rungs).most
    return rungs[-1] if most is None else rung_at(rungs, most)


def ladder_count(rungs: Sequence[Rung], highest: int = 0) -> CounterexamplesNeeded:
    """Return one ladder's count, which is marked as unstable if a lower rung was enough and a higher not.

    If the last rung failed, the count lies beyond the protocol's `highest`, also where validation rows had
    ended the search: failing must not cut a ladder short.
    """
    measured = [(rung.counterexamples, counted_error(rung)) for rung in rungs]
    return with_instability(_fitted_count(rungs, highest), measured)


def _fitted_count(rungs: Sequence[Rung], highest: int = 0) -> CounterexamplesNeeded:
    """Read the count off a falling fit to the errors. No rung up to one that failed was enough."""
    if _failed(rungs[-1]):
        return CounterexamplesNeeded(count=None, least=max(highest, rungs[-1].counterexamples) + 1, most=None)
    start = max((place + 1 for place, rung in enumerate(rungs) if _failed(rung)), default=0)
    errors = [counted_error(rung) for rung in rungs[start:]]
    rows = [sum(rung.confusion["s_only"]) for rung in rungs[start:]]
    curve = [*[1.0] * start, *map(float, isotonic_regression(errors, weights=rows, increasing=False).x)]
    return read_count([(rung.counterexamples, error) for rung, error in zip(rungs, curve, strict=True)])


def doublings(count: float) -> float:
    """Put a count on the log scale. One is added, so that 0 has a place on it."""
    return math.log2(1 + count)


def from_doublings(place: float) -> float:
    return float(2**place - 1)


def task_doublings(task: TaskResult) -> float | None:
    count = task.fewest_needed()
    return None if count is None else doublings(count)


def ladders_needed(tasks: Mapping[str, TaskResult]) -> CounterexamplesNeeded | None:
    """Return the geometric mean of some tasks' counts, by their names. None if no run of any learned."""
    if not any(task.counterexamples_needed for task in tasks.values()):
        return None
    return typical_needed(
        {name: needed for name, task in tasks.items() if (needed := task.needed_or_imputed())}
    )


def typical_needed(counts: Mapping[str, CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Take the geometric mean of counts, by their tasks, with Student's 95% interval on the log scale.

    The interval is over clusters of related tasks. With a task that no rung solved, the mean is a lower
    bound, and so has no `most`.
    """
    log_counts = [doublings(needed.fewest()) for needed in counts.values()]
    clusters = list(map(cluster_of, counts))
    count = round(from_doublings(fmean(log_counts)))
    is_bound = any(needed.most is None for needed in counts.values())
    if len(set(clusters)) < MIN_TASKS:
        return CounterexamplesNeeded(count=count, least=count if is_bound else 0, most=None)
    low, high = (round(max(0, from_doublings(end)), 1) for end in mean_of(log_counts, clusters).interval)
    most = None if is_bound else math.ceil(high)
    return CounterexamplesNeeded(count=count, least=math.floor(low), most=most, interval=(low, high))


def rungs_of(run: RunRecord, settings: Settings) -> list[Rung]:
    """Return a ladder's rungs. One that diverged before its first has failed them all."""
    failed = [Rung(counterexamples=count, fitted=False) for count in settings.rungs]
    return run.rungs[: len(settings.rungs)] or failed


def _failed(rung: Rung) -> bool:
    """Did it fail to learn, by its test rows or by the validation rows that steered the search?"""
    sides = [rung.confusion, *([rung.validation] if "both" in rung.validation else [])]
    return any(verdict_of(score(side).errors, rung.fitted) == "unlearned" for side in sides)


def _f(rung: Rung) -> float:
    """Return a rung's F, which counts as no less than the shortcut's, and as just that if it failed."""
    return SHORTCUT_F if _failed(rung) else max(SHORTCUT_F, score(rung.confusion).f or 0)


def counted_error(rung: Rung) -> float:
    """Return the error that gives the count: that on `s_only` or, if two-sided, the worse of two."""
    return _highest_error(rung, rung.counted_partitions)


def _highest_error(rung: Rung, partitions: Iterable[Partition]) -> float:
    """Return the highest test error among some partitions, which is 100% for a rung that did not learn."""
    if _failed(rung):
        return 1
    errors = score(rung.confusion).errors
    return max(errors[partition] for partition in partitions)


def _over_seeds(seeds: Sequence[CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Take the geometric mean, within a range that holds for every seed."""
    count = round(from_doublings(fmean(doublings(seed.fewest()) for seed in seeds)))
    unstable = any(seed.unstable for seed in seeds)
    if all(seed.count is None for seed in seeds):
        return CounterexamplesNeeded(count=None, least=count, most=None, unstable=unstable)
    mosts = [seed.most for seed in seeds if seed.most is not None]
    most = max(mosts) if len(mosts) == len(seeds) else None
    return CounterexamplesNeeded(
        count=count, least=min(seed.least for seed in seeds), most=most, unstable=unstable
    )
