"""From a task's ladders to its count of counterexamples, and from the tasks' counts to the headline."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from scipy.optimize import isotonic_regression

from pib_bench.runs.kind import whole_mean
from pib_bench.runs.sweep import rate_result
from pib_bench.runs.verdicts import SHORTCUT_F, read_count, verdict_of, worst_partition
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.parts import RateResult, Rung, RunRecord, TaskResult
from pib_bench.schema.protocol import Settings
from pib_bench.schema.scoring import score
from pib_bench.stats.correlation import MIN_TASKS
from pib_bench.stats.estimates import mean_of

MEAN_S_ONLY_ERROR = "mean_s_only_error"


def ladder_figures(runs: Sequence[RunRecord], settings: Settings) -> dict[str, Any]:
    """Sum up one task's ladders, one a seed. A rung that was not run counts as the nearest below it."""
    ladders = [rungs_of(run, settings) for run in runs]

    def joined(count: int, chosen: Sequence[Rung]) -> RateResult:
        """Average one rung of each seed."""
        as_runs = [as_run(run, rung) for run, rung in zip(runs, chosen, strict=True)]
        return rate_result(count / settings.train_rows, count, as_runs)

    def result(count: int) -> RateResult:
        """Average every seed, since those that ran the rung are no fair draw, but list only its runs."""
        nearest = [rung_at(rungs, count) for rungs in ladders]
        mean = joined(count, nearest)
        real = [run for run, rung in zip(mean.runs, nearest, strict=True) if rung.counterexamples == count]
        return mean.model_copy(update={"runs": real})

    rates = list(map(result, sorted({rung.counterexamples for rungs in ladders for rung in rungs})))
    needed = [ladder_count(rungs, settings.rungs[-1]) for rungs in ladders]
    # The search may have run higher rungs, which say nothing of the model at its count.
    at_count = [
        rungs[-1] if own.most is None else rung_at(rungs, own.most)
        for rungs, own in zip(ladders, needed, strict=True)
    ]
    judged = joined(0, at_count)
    every = [rung_at(rungs, count) for rungs in ladders for count in settings.rungs]
    return {
        "climbed": True,
        "rates": rates,
        "mean_f": whole_mean(
            [SHORTCUT_F if _failed(rung) else max(SHORTCUT_F, score(rung.confusion).f or 0) for rung in every]
        ),
        MEAN_S_ONLY_ERROR: whole_mean(list(map(s_only_error, every))),
        "s_rate_star": None,
        "worst_accuracy": worst_partition(judged),
        "verdict": judged.verdict,
        "verdict_rungs": [rung.counterexamples for rung in at_count],
        "verdict_errors": judged.errors,
        "counterexamples_needed": _over_seeds(needed),
    }


def rung_at(rungs: Sequence[Rung], count: int) -> Rung:
    """Return the highest rung that was run with no more counterexamples than this."""
    return next((rung for rung in reversed(rungs) if rung.counterexamples <= count), rungs[0])


def as_run(run: RunRecord, rung: Rung) -> RunRecord:
    """Make a rung look like the sweep run that it stands for."""
    return run.model_copy(
        update={"confusion": rung.confusion, "fitted": not _failed(rung), "diverged": not rung.confusion}
    )


def ladder_count(rungs: Sequence[Rung], highest: int = 0) -> CounterexamplesNeeded:
    """Read the count off a falling fit to the `s_only` errors. No rung up to one that failed was enough.

    If the last one failed, the count lies beyond the protocol's `highest`, also where validation rows had
    ended the search: failing must not cut a ladder short.
    """
    if _failed(rungs[-1]):
        return CounterexamplesNeeded(count=None, least=max(highest, rungs[-1].counterexamples) + 1, most=None)
    errors = list(map(s_only_error, rungs))
    rows = [sum(rung.confusion.get("s_only", (1,))) for rung in rungs]
    start = max((place + 1 for place, rung in enumerate(rungs) if _failed(rung)), default=0)
    fitted = (
        isotonic_regression(errors[start:], weights=rows[start:], increasing=False).x if rows[start:] else []
    )
    curve = [*[1.0] * start, *map(float, fitted)]
    return read_count([(rung.counterexamples, error) for rung, error in zip(rungs, curve, strict=True)])


def doublings(count: float) -> float:
    """Put a count on the log scale. One is added, so that 0 has a place on it."""
    return math.log2(1 + count)


def from_doublings(place: float) -> float:
    return float(2**place - 1)


def task_doublings(task: TaskResult) -> float | None:
    return doublings(needed.fewest()) if (needed := task.counterexamples_needed) else None


def typical_needed(tasks: Iterable[CounterexamplesNeeded | None]) -> CounterexamplesNeeded | None:
    """Take the geometric mean of the tasks' counts, with Student's 95% interval on the log scale.

    With a task that no rung solved it is a lower bound, and so has no `most`.
    """
    known = [task for task in tasks if task]
    if not (places := [doublings(task.fewest()) for task in known]):
        return None
    count = round(from_doublings(fmean(places)))
    if len(places) < MIN_TASKS:
        return CounterexamplesNeeded(count=count, least=0, most=None)
    low, high = (round(max(0, from_doublings(end)), 1) for end in mean_of(places).interval)
    most = None if any(task.most is None for task in known) else math.ceil(high)
    return CounterexamplesNeeded(count=count, least=math.floor(low), most=most, interval=(low, high))


def rungs_of(run: RunRecord, settings: Settings) -> list[Rung]:
    """Return a ladder's rungs. One that diverged before its first has failed them all."""
    failed = [Rung(counterexamples=count, fitted=False) for count in settings.rungs]
    return run.rungs[: len(settings.rungs)] or failed


def _failed(rung: Rung) -> bool:
    """Did it fail to learn, by its test rows or by the validation rows that steered the search?"""
    sides = [rung.confusion, *([rung.validation] if "both" in rung.validation else [])]
    return any(verdict_of(score(side).errors, rung.fitted) == "unlearned" for side in sides)


def s_only_error(rung: Rung) -> float:
    return 1 if _failed(rung) else score(rung.confusion).errors["s_only"]


def _over_seeds(seeds: Sequence[CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Take the geometric mean, within a range that holds for every seed."""
    count = round(from_doublings(fmean(doublings(seed.fewest()) for seed in seeds)))
    if all(seed.count is None for seed in seeds):
        return CounterexamplesNeeded(count=None, least=count, most=None)
    mosts = [seed.most for seed in seeds if seed.most is not None]
    most = max(mosts) if len(mosts) == len(seeds) else None
    return CounterexamplesNeeded(count=count, least=min(seed.least for seed in seeds), most=most)
