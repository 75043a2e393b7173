"""Do one job on one backbone."""

import time
from dataclasses import replace
from importlib.metadata import version

from pib_bench.models.backbone import Backbone
from pib_bench.results.parts import RunRecord
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import KINDS
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DeadlineError, DivergedError


def run_job(backbone: Backbone, job: Job, learning_rate: float, key: str) -> RunRecord:
    """Measure a job as its kind says, and return its record. Divergence is a result, not an error."""
    return run_tokenized(TokenizedJob.of(job, backbone, learning_rate), key)


def run_job_until(
    backbone: Backbone, job: Job, learning_rate: float, key: str, deadline: float
) -> RunRecord | None:
    """Do `run_job`, or return None if it is still going at the `deadline`, a value of `time.time`."""
    tokenized = TokenizedJob.of(job, backbone, learning_rate)
    try:
        return run_tokenized(replace(tokenized, setup=replace(tokenized.setup, deadline=deadline)), key)
    except DeadlineError:
        return None


def run_tokenized(tokenized: TokenizedJob, key: str) -> RunRecord:
    """Do `run_job` on a job whose setup the caller may have changed."""
    job, setup = tokenized.job, tokenized.setup
    started, kind = time.perf_counter(), KINDS[job.id.kind]
    try:
        outcome = within_memory(lambda tried: kind.measure(replace(tokenized, setup=tried)), setup)
    except DivergedError:
        outcome = {"diverged": True}
    return RunRecord(
        **job.id.model_dump(),
        **outcome,
        **vars(setup.usage),
        key=key,
        learning_rate=setup.learning_rate,
        device=setup.backbone.device.type,
        precision=setup.backbone.info.precision,
        libraries=", ".join(f"{name} {version(name)}" for name in ("torch", "transformers")),
        seconds=round(time.perf_counter() - started, 3),
    )
