"""Repeat some of an entry's runs, and compare."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from pib_bench._util.terminal import count
from pib_bench.errors import PibBenchError, option
from pib_bench.leaderboard.repeats import (
    SAME,
    START_BATCHES,
    Repeat,
    repeat_faults,
    sample_runs,
    start_faults,
    steady_codes,
)
from pib_bench.models.threads import on_threads
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job, run_tokenized
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import ENGINE_VERSION, RunRecord
from pib_bench.session import Session
from pib_bench.tasks.release.manifest import is_carried_over

_log = logging.getLogger(__name__)
# A third are at the highest rate, and it takes seven of those to show a fault.
_ENOUGH = 24


def spot_check(entry: Entry, runs: int, device: str, trust_remote_code: bool) -> None:
    if not is_carried_over(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        raise PibBenchError(
            f"{option('rerun')} needs a release with dataset {entry.dataset.version} "
            f"and engine {entry.engine_version}."
        )
    # Unseeded, so that a submitter cannot know which runs will be checked.
    rng, steady = random.SystemRandom(), steady_codes(entry)
    chosen, started = sample_runs(entry, runs, rng), rng.sample(steady, min(runs, len(steady)))
    session = Session.reopen(entry.model, {run.task for run in chosen + started}, device, trust_remote_code)
    _refuse(start_faults(entry, repeat_starts(session, entry, started)))
    repeats = list(repeat_runs(session, entry, chosen))
    _refuse(repeat_faults(entry, repeats))
    far = [repeat for repeat in repeats if repeat.move()]
    same = sum(not repeat.move(SAME) for repeat in repeats)
    _log.info(
        "%s of %s gave much the same, and %s lay far off.", same, count(len(repeats), "repeat"), len(far)
    )
    for repeat in far:
        _log.warning("%s Rounding on other hardware does that to some honest runs.", repeat.told())
    if len(repeats) < _ENOUGH:
        _log.warning(
            "So few repeats cannot show invented fine-tuning runs. Try %s.", option("rerun", _ENOUGH)
        )


def _refuse(faults: Iterator[str]) -> None:
    if fault := next(faults, None):
        raise PibBenchError(f"{fault} An honest entry rarely fails so: repeat other runs to be sure.")


def job_of(session: Session, entry: Entry, run: RunRecord) -> Job:
    rows = next(rows for rows in session.rows if rows.task.name == run.task)
    return replace(make_job(run.id, rows, entry.protocol, entry.model.kind), bits_limit=run.bits_limit)


def repeat_starts(session: Session, entry: Entry, runs: Sequence[RunRecord]) -> Iterator[Repeat]:
    """Code the first batches of runs anew, which takes seconds."""
    for stated in runs:
        job, size = job_of(session, entry, stated), sum(stated.block_rows[:START_BATCHES])
        start = replace(job, train=Labelled(job.train.texts[:size], job.train.labels[:size]), tests={})
        # The whole job is tokenised, since its words decide the LSTM's embeddings.
        tokenized = replace(TokenizedJob.of(job, session.backbone, stated.learning_rate), job=start)
        yield Repeat(stated, run_tokenized(tokenized, stated.key))


def repeat_runs(session: Session, entry: Entry, runs: Sequence[RunRecord]) -> Iterator[Repeat]:
    """Do runs anew on one thread, as a worker does. One that lies far off is also tried on all threads."""
    for stated in runs:
        job, tries = job_of(session, entry, stated), []
        for threads in sorted({1, torch.get_num_threads()}):
            with on_threads(threads):
                tries.append(Repeat(stated, run_job(session.backbone, job, stated.learning_rate, stated.key)))
            if not tries[-1].move():
                break
        yield min(tries, key=lambda repeat: (bool(repeat.move()), repeat.factor))
