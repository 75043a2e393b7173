"""Repeat some of an entry's runs, and compare."""

import math
import random

import torch

from pib_bench.data.release.manifest import is_carried_over
from pib_bench.errors import PibBenchError, option
from pib_bench.models.backbone import Backbone
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.schema.entry import ENGINE_VERSION, Entry, RunRecord
from pib_bench.session import Session
from pib_bench.training.threads import on_threads

# Other hardware rounds otherwise, and training amplifies that.
_TOLERANCE = 0.1


def spot_check(entry: Entry, count: int, device: str, trust_remote_code: bool) -> None:
    if not is_carried_over(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        raise PibBenchError(
            f"{option('rerun')} needs a release with dataset {entry.dataset.version} "
            f"and engine {entry.engine_version}."
        )
    # Unseeded, so that a submitter cannot know which runs will be checked.
    chosen = random.SystemRandom().sample(entry.runs, min(count, len(entry.runs)))
    session = Session.reopen(entry.model, {run.task for run in chosen}, device, trust_remote_code)
    rows = {task_rows.task.name: task_rows for task_rows in session.rows}
    for stated in chosen:
        job = make_job(stated.id, rows[stated.task], entry.protocol, entry.model.kind)
        if difference := _lasting_difference(stated, session.backbone, job):
            raise PibBenchError(
                f"Repeating {stated.describe()} gave {difference}. Other hardware can tip a run that is "
                "on the edge of learning, so repeat more runs before you distrust the entry."
            )


def _lasting_difference(stated: RunRecord, backbone: Backbone, job: Job) -> str | None:
    """Say how a repeat differs, both on one thread, as in a worker, and on all, which rounds otherwise."""
    for threads in sorted({1, torch.get_num_threads()}):
        with on_threads(threads):
            difference = _difference(stated, run_job(backbone, job, stated.learning_rate, stated.key))
        if difference is None:
            break
    return difference


def _difference(stated: RunRecord, repeated: RunRecord) -> str | None:
    if stated.diverged != repeated.diverged:
        return "a run that diverged" if repeated.diverged else "a run that did not diverge"
    if stated.fitted != repeated.fitted:
        return f"a run that {'fit' if repeated.fitted else 'did not fit'} its training set"
    bits, stated_bits = sum(repeated.block_bits), sum(stated.block_bits)
    if not math.isclose(bits, stated_bits, rel_tol=_TOLERANCE):
        return f"{bits:.1f} bits, where the entry has {stated_bits:.1f}"
    for partition, (zeros, ones) in stated.confusion.items():
        if abs((found := repeated.confusion[partition][1]) - ones) > _TOLERANCE * (zeros + ones):
            return f"the label 1 for {found} {partition} rows, where the entry has {ones}"
    return None
