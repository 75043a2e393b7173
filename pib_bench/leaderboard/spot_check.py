"""Repeat some of an entry's runs, and show them side by side."""

import logging
import random
from collections.abc import Iterator, Sequence

from pib_bench.errors import PibBenchError, option_name
from pib_bench.leaderboard.repeats import REPEAT_COLUMNS, Repeat, repeat_faults, sample_runs
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.results.parts import ENGINE_VERSION, ModelInfo, RunRecord
from pib_bench.results.protocol import Protocol
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.session import Session
from pib_bench.tasks.release.manifest import is_carried_over

_log = logging.getLogger(__name__)


def spot_check(entry: Entry, runs: int, device: str, trust_remote_code: bool) -> None:
    if not is_carried_over(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        raise PibBenchError(
            f"{option_name('rerun')} needs a release with dataset {entry.dataset.version} "
            f"and engine {entry.engine_version}."
        )
    # Unseeded, so that a submitter cannot know which runs will be checked.
    chosen = sample_runs(entry, runs, random.SystemRandom())
    repeats: list[Repeat] = []
    for precision in sorted({run.precision for run in chosen}):
        model = entry.model.model_copy(update={"precision": precision})
        alike = [run for run in chosen if run.precision == precision]
        repeats += _repeat(alike, model, entry.protocol, device, trust_remote_code)
    Printer().show(as_terminal(REPEAT_COLUMNS, repeats))
    if fault := next(repeat_faults(repeats), None):
        raise PibBenchError(f"{fault} An honest entry rarely fails so: repeat other runs to be sure.")


def _repeat(
    runs: Sequence[RunRecord], model: ModelInfo, protocol: Protocol, device: str, trust_remote_code: bool
) -> Iterator[Repeat]:
    session = Session.reopen(model, {run.task for run in runs}, device, trust_remote_code)
    rows = {found.task.name: found for found in session.rows}
    for stated in runs:
        _log.info("Repeating %s...", stated.describe())
        job = make_job(stated.id, rows[stated.task], protocol, model.kind)
        # Never from the cache, which may hold the very run.
        yield Repeat(stated, run_job(session.backbone, job, stated.learning_rate, stated.key))
