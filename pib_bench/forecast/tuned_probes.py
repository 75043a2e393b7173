"""MDL(s) and MDL(t) from a short fine-tuning: the start of the probes that `evaluate` runs."""

import math
from dataclasses import replace
from typing import NamedTuple

from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.results.parts import RunId, RunRecord
from pib_bench.results.protocol import ModelKind, Protocol, Recipe
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import Conditions
from pib_bench.runs.probe import S_PROBE, T_PROBE, Probe, is_quiet
from pib_bench.session import Session
from pib_bench.tasks.rows import TaskRows

CODED_ROWS = 960
_QUIET = {"quiet_bits": 0.05, "quiet_batches": 4}


class TunedCodes(NamedTuple):
    """The bits that s and t cost until each code goes quiet, within `rows` rows."""

    s_bits: float
    t_bits: float
    rows: int = CODED_ROWS


def early_blocks(run: RunRecord, recipe: Recipe) -> int:
    """Count a probe's blocks up to where it goes quiet, or to `CODED_ROWS`. A longer run gives the same."""
    stopping = recipe.model_copy(update=_QUIET)
    blocks = min(len(run.block_bits), math.ceil(CODED_ROWS / recipe.batch_size))
    quiet = (n for n in range(1, blocks) if is_quiet(run.block_rows, stopping, run.block_bits[:n]))
    return next(quiet, blocks)


def early_bits(run: RunRecord, recipe: Recipe) -> float:
    return math.fsum(run.block_bits[: early_blocks(run, recipe)])


def tuned_codes(session: Session, protocol: Protocol) -> list[TunedCodes]:
    """Measure both codes on each of a session's tasks, at the learning rate that the protocol calibrates."""
    kind = session.backbone.info.kind
    jobs = [_job(probe, rows, protocol, kind) for rows in session.rows for probe in (S_PROBE, T_PROBE)]
    runs = session.run_jobs(jobs, session.calibrate(protocol))
    if lost := [run.task for run in runs if run.diverged]:
        raise PibBenchError(f"Training diverged on {lost[0]}. Leave it out with {option_name('tasks')}.")
    bits = [early_bits(run, job.recipe) for run, job in zip(runs, jobs, strict=True)]
    return [TunedCodes(bits[n], bits[n + 1], len(jobs[n].train.texts)) for n in range(0, len(jobs), 2)]


def _job(probe: Probe, rows: TaskRows, protocol: Protocol, kind: ModelKind) -> Job:
    """Make a probe's job without its test, and with a grammar task's settings whatever the task."""
    settings = protocol.settings_for(kind)
    most = 2 * min(rows.select("train", partition).num_rows for partition in CORE_PARTITIONS)
    short = settings.model_copy(update=_QUIET | {"mdl_rows": min(settings.mdl_rows, most), "test_rows": 1})
    flat = protocol.model_copy(update={"settings": short, "overrides": {}})
    run = RunId(task=rows.task.name, kind=probe.name, seed=protocol.seeds[0])
    job = probe.job(run, rows, Conditions(flat, kind, rows.task))
    return replace(job, tests={}, train=Labelled(job.train.texts[:CODED_ROWS], job.train.labels[:CODED_ROWS]))
