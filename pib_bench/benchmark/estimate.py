"""Say how long the pending runs will take, from a few training steps and then from the runs as they end."""

import time
from dataclasses import replace
from functools import partial

from pib_bench._util.formatting import format_duration
from pib_bench.benchmark.work_left import Range, work_done, work_left
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.models.threads import on_threads
from pib_bench.runs.job import Job
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Setup
from pib_bench.training.loop import batches, fit, new_learner

_TIMED_STEPS = 4
# Workers slow each other down, and other programs come and go.
_SPEED_DOUBT = 1.2
SETTLING_LADDERS = 3


class TimeLeft:
    """The time that a plan's pending runs will take. `speed` is a worker's seconds a token, or 0."""

    def __init__(self, plan: Plan, workers: int, speed: float) -> None:
        self._plan, self._workers, self._speed = plan, workers, speed

    def seconds(self) -> Range | None:
        """Return None while there is nothing to go by."""
        plan, pending = self._plan, self._plan.pending()
        if not (pending and (speed := self._corrected_speed())):
            return None
        low, likely, high = (
            work * speed / min(self._workers, len(pending))
            for work in work_left(pending, plan.records, plan.rungs)
        )
        return Range(low / _SPEED_DOUBT, likely, high * _SPEED_DOUBT)

    def text(self) -> str | None:
        """Write the time as a range or, once a few ladders show how fast the model learns, as one number."""
        if (seconds := self.seconds()) is None:
            return None
        if len({run.id.task for run in self._plan.records if run.id.kind == LADDER.name}) >= SETTLING_LADDERS:
            return f"about {format_duration(seconds.likely)}"
        return " to ".join(dict.fromkeys((format_duration(seconds.low), format_duration(seconds.high))))

    def _corrected_speed(self) -> float:
        """Go by the work that was done here. Other runs may be from another machine."""
        measured = self._plan.measured
        work = work_done(measured)
        return sum(record.seconds for _, record in measured) / work if work else self._speed


def trial_speed(plan: Plan, backbone: Backbone, threads: int) -> float:
    """Return the seconds that a trained token takes, from a few steps. 0 if no run is pending."""
    if not (pending := plan.pending()):
        return 0
    typical = sorted(pending, key=lambda run: run.work / run.trained_rows)[len(pending) // 2]
    try:
        with on_threads(threads):
            return _seconds_per_token(backbone, plan.job(typical.id))
    except DivergedError as error:
        raise PibBenchError(
            f"{backbone.info.name} gives values that are not finite before any training."
        ) from error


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
