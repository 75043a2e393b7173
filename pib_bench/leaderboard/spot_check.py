"""Repeat some of an entry's runs, and compare."""

import logging
import random
from collections.abc import Iterator, Sequence

import torch

from pib_bench._util.terminal import count
from pib_bench.data.release.manifest import is_carried_over
from pib_bench.errors import PibBenchError, option
from pib_bench.leaderboard.repeats import SAME, Repeat, repeat_faults, sample_runs
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.schema.entry import ENGINE_VERSION, Entry, RunRecord
from pib_bench.session import Session
from pib_bench.training.threads import on_threads

_log = logging.getLogger(__name__)
_ENOUGH = 12


def spot_check(entry: Entry, runs: int, device: str, trust_remote_code: bool) -> None:
    if not is_carried_over(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        raise PibBenchError(
            f"{option('rerun')} needs a release with dataset {entry.dataset.version} "
            f"and engine {entry.engine_version}."
        )
    # Unseeded, so that a submitter cannot know which runs will be checked.
    chosen = sample_runs(entry, runs, random.SystemRandom())
    repeats = list(repeat_runs(entry, chosen, device, trust_remote_code))
    if fault := next(repeat_faults(entry, repeats), None):
        raise PibBenchError(f"{fault} An honest entry rarely fails so: repeat other runs to be sure.")
    moved = [repeat for repeat in repeats if repeat.move()]
    _log.info(
        "%s of %s gave much the same, and %s came near.",
        same := sum(not repeat.move(SAME) for repeat in repeats),
        count(len(repeats), "repeat"),
        len(repeats) - same - len(moved),
    )
    for repeat in moved:
        _log.warning("%s Rounding on other hardware does that to some honest runs.", repeat.told())
    if len(repeats) < _ENOUGH:
        _log.warning("So few repeats catch little. Try %s.", option("rerun", _ENOUGH))


def repeat_runs(
    entry: Entry, runs: Sequence[RunRecord], device: str, trust_remote_code: bool = False
) -> Iterator[Repeat]:
    """Do runs anew on one thread, as a worker does. One that moves far is also tried on all threads."""
    session = Session.reopen(entry.model, {run.task for run in runs}, device, trust_remote_code)
    rows = {task_rows.task.name: task_rows for task_rows in session.rows}
    for stated in runs:
        job = make_job(stated.id, rows[stated.task], entry.protocol, entry.model.kind)
        for threads in sorted({1, torch.get_num_threads()}):
            with on_threads(threads):
                repeat = Repeat(stated, run_job(session.backbone, job, stated.learning_rate, stated.key))
            if not repeat.move():
                break
        yield repeat
