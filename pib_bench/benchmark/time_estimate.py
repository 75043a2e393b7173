"""Estimate how long an evaluation's pending runs will take.

Work is counted in trained tokens. The time is the remaining work multiplied by the seconds per token, which
come first from a few timed training steps, and then from the runs as they finish.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pib_bench.benchmark.progress import TimeEstimate
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.models.devices import use_threads
from pib_bench.results.records import RunRecord
from pib_bench.runs.execution import TokenizedJob
from pib_bench.runs.job import Job
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan, PlannedRun
from pib_bench.training.learner import DivergedError, Setup, retry_on_out_of_memory
from pib_bench.training.loop import batches, fit, new_learner


class Range(NamedTuple):
    """The least, the likely and the greatest value of an uncertain quantity."""

    low: float
    likely: float
    high: float


# The number of tasks whose ladders must finish before the time is given as one number.
SETTLING_LADDERS = 3
_TIMED_STEPS = 4
# The factor by which the speed may vary, because workers and other programs compete for the machine.
_SPEED_UNCERTAINTY = 1.2
# Runs stop early, so a model's actual work is a multiple of the planned work. Until a ladder or a run of
# the same kind has finished, these multiples span a fast learner and a slow one.
_PRIOR_WORK_RATIO = Range(0.5, 1, 3.5)
# Tasks differ, so this factor of uncertainty remains however many runs have finished.
_MIN_WORK_UNCERTAINTY = 1.3
# A ladder that has already exceeded its estimate still needs a rung, which is about this fraction of it.
_MIN_FRACTION_LEFT = 0.25


class TimeEstimator:
    """Estimates the time of a plan's pending runs, and improves as they finish.

    Args:
        plan: The plan, which is read again for each estimate.
        workers: The number of parallel runs.
        seconds_per_token: One worker's speed from `measure_speed`, or 0 if it is unknown.
    """

    def __init__(self, plan: Plan, workers: int, seconds_per_token: float) -> None:
        self._plan = plan
        self._workers = workers
        self._initial_seconds_per_token = seconds_per_token

    def estimate(self) -> TimeEstimate | None:
        """Return the remaining time, or None if no run is pending or the speed is unknown."""
        pending = self._plan.pending()
        seconds_per_token = self._seconds_per_token()
        if not pending or not seconds_per_token:
            return None
        busy_workers = min(self._workers, len(pending))
        work = remaining_work(pending, self._plan.records, self._plan.rungs)
        low, likely, high = (tokens * seconds_per_token / busy_workers for tokens in work)
        finished_tasks = {run.id.task for run in self._plan.records if run.id.kind == LADDER.name}
        return TimeEstimate(
            low=low / _SPEED_UNCERTAINTY,
            likely=likely,
            high=high * _SPEED_UNCERTAINTY,
            is_settled=len(finished_tasks) >= SETTLING_LADDERS,
        )

    def _seconds_per_token(self) -> float:
        # Resumed runs are left out, because they may come from another machine.
        measured = self._plan.measured
        work = completed_work(measured)
        if not work:
            return self._initial_seconds_per_token
        return sum(record.seconds for _, record in measured) / work


def fraction_done(plan: Plan) -> float:
    """Estimate the fraction of a plan's work that is finished."""
    finished = list(plan.records.items())
    for ladder, rungs in plan.rungs.items():
        finished += [(ladder, rung) for rung in rungs]
    done = completed_work(finished)
    total = done + remaining_work(plan.pending(), plan.records, plan.rungs).likely
    return done / total if total else 0


def completed_work(records: Iterable[tuple[PlannedRun, RunRecord]]) -> float:
    """Return the work, in trained tokens, that some finished runs or rungs took."""
    return sum(run.work_of(record.trained_rows, record.scored_rows) for run, record in records)


def remaining_work(
    pending: Iterable[PlannedRun],
    finished: Mapping[PlannedRun, RunRecord],
    rungs: Mapping[PlannedRun, Sequence[RunRecord]],
) -> Range:
    """Estimate the pending runs' work in trained tokens, from what finished runs of the same kind took.

    For a kind of which none has finished, it goes by the finished ladders, or else by a fixed prior. A ladder
    that is under way counts as having at least a quarter of its expected work left.

    Args:
        pending: The runs to estimate.
        finished: The record of each finished run.
        rungs: For each pending ladder, the records of its finished rungs.
    """
    similar_runs = defaultdict(list)
    for run in finished:
        similar_runs[run.id.kind, run.id.rate].append(run)
    ratios = {group: _work_ratio(runs, finished) for group, runs in similar_runs.items()}
    # A model that is slow on the ladders is also slow on the probes, which come after them.
    default_ratio = ratios.get((LADDER.name, None), _PRIOR_WORK_RATIO)

    totals = [0.0, 0.0, 0.0]
    for run in pending:
        max_work = run.work_of(run.trained_rows, run.scored_rows)
        can_stop_early = run.work < max_work
        ratio = ratios.get((run.id.kind, run.id.rate), default_ratio) if can_stop_early else Range(1, 1, 1)
        already_done = completed_work((run, rung) for rung in rungs.get(run, ()))
        for index, factor in enumerate(ratio):
            expected = min(max_work, factor * run.work)
            totals[index] += max(expected - already_done, _MIN_FRACTION_LEFT * expected)
    return Range(*totals)


def _work_ratio(runs: list[PlannedRun], records: Mapping[PlannedRun, RunRecord]) -> Range:
    """Return the ratio of actual to planned work over finished runs, with a range that narrows with more."""
    ratio = completed_work((run, records[run]) for run in runs) / sum(run.work for run in runs)
    uncertainty = _MIN_WORK_UNCERTAINTY + 1 / math.sqrt(len(runs))
    return Range(ratio / uncertainty, ratio, ratio * uncertainty)


def measure_speed(plan: Plan, backbone: Backbone, threads: int) -> float:
    """Time a few training steps, and return the seconds per trained token. It is 0 if no run is pending.

    Raises:
        PibBenchError: The model's outputs are not finite.
    """
    pending = plan.pending()
    if not pending:
        return 0
    median_run = sorted(pending, key=lambda run: run.work / run.trained_rows)[len(pending) // 2]
    try:
        with use_threads(threads):
            return _time_steps(backbone, plan.job(median_run.id))
    except DivergedError as error:
        raise PibBenchError(
            f"{backbone.info.name} gives values that are not finite before any training."
        ) from error


def _time_steps(backbone: Backbone, job: Job) -> float:
    """Return the seconds per token of a job's first batches, trained at a learning rate of 0."""
    # Normalising the features is not timed, so a few reference rows are enough.
    tokenized = TokenizedJob.of(replace(job, reference=job.reference[:16]), backbone, learning_rate=0)
    warmup_batch, *later_batches = batches(tokenized.train, job.recipe.batch_size)[: _TIMED_STEPS + 1]
    timed_batches = later_batches or [warmup_batch]

    def timed_seconds(setup: Setup) -> float:
        learner = new_learner(setup, _TIMED_STEPS + 1)
        if not learner.step(warmup_batch).isfinite():
            raise DivergedError
        started = time.perf_counter()
        fit(partial(learner.step, dropout=job.recipe.dropout), timed_batches)
        return time.perf_counter() - started

    tokens = sum(len(row.tokens) for batch in timed_batches for row in batch)
    return retry_on_out_of_memory(timed_seconds, tokenized.setup) / tokens
