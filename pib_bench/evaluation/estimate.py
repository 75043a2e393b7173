"""Say how long the pending runs will take, from a few training steps."""

import time
from dataclasses import replace
from functools import partial

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.models.threads import on_threads
from pib_bench.runs.job import Job
from pib_bench.runs.plan import Plan
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Setup
from pib_bench.training.loop import batches, fit, new_learner

_TIMED_STEPS = 4


def estimate_seconds(plan: Plan, backbone: Backbone, workers: int, threads: int) -> float:
    if not (pending := plan.pending()):
        return 0
    typical = sorted(pending, key=lambda run: run.work / run.trained_rows)[len(pending) // 2]
    try:
        with on_threads(threads):
            speed = _seconds_per_token(backbone, plan.job(typical.id))
    except DivergedError as error:
        raise PibBenchError(
            f"{backbone.info.name} gives values that are not finite before any training."
        ) from error
    return speed * sum(run.work for run in pending) / min(workers, len(pending))


def _seconds_per_token(backbone: Backbone, job: Job) -> float:
    """Time a few training steps, of which nothing is kept."""

    def timed_steps(setup: Setup) -> float:
        learner = new_learner(setup, _TIMED_STEPS + 1)
        if not learner.step(first).isfinite():
            raise DivergedError
        started = time.perf_counter()
        fit(partial(learner.step, dropout=job.recipe.dropout), timed)
        return time.perf_counter() - started

    tokenized = TokenizedJob.of(replace(job, reference=job.reference[:16]), backbone, learning_rate=0)
    first, *rest = batches(tokenized.train, job.recipe.batch_size)[: _TIMED_STEPS + 1]
    timed = rest or [first]
    seconds = within_memory(timed_steps, tokenized.setup)
    return seconds / sum(len(row.tokens) for batch in timed for row in batch)
