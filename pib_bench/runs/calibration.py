"""Calibration: choose a model's learning rate by the online code of t on validation rows."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pib_bench.data.rows import TaskRows
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions, RunKind, RunSize, Summary, Workload, reference_texts
from pib_bench.runs.probe import T_PROBE, codelength, online_blocks, stopped_size
from pib_bench.schema.entry import RunId, RunRecord
from pib_bench.schema.protocol import ModelKind, Protocol

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob


class Calibration(RunKind):
    """A t probe on other rows, without a test. Its runs belong to the model: see `calibration_runs`."""

    name = "calibration"

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        return []

    def size(self, conditions: Conditions) -> RunSize:
        rows = conditions.protocol.calibration.rows if conditions.protocol.calibration else 0
        return RunSize(rows, coded_blocks=online_blocks(rows, conditions.settings))

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings = conditions.settings
        train = T_PROBE.labelled(rows, "validation", self.size(conditions).train, run.seed, settings)
        # Replay would double the cost of the learning rates that lose.
        recipe = settings.recipe().model_copy(update={"replay_after": 0})
        return Job(run, recipe, train, reference_texts(rows, "train", settings))

    def workload(self, job: Job) -> Workload:
        return T_PROBE.workload(job)

    def size_reached(self, run: RunRecord, conditions: Conditions) -> RunSize:
        return stopped_size(self.size(conditions), run, conditions.settings)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        return T_PROBE.measure(tokenized)

    def is_whole(self, run: RunRecord) -> bool:
        return 0 < len(run.block_bits) == len(run.block_rows)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        return Summary({})


CALIBRATION = Calibration()


def calibration_runs(protocol: Protocol, model_kind: ModelKind) -> list[tuple[RunId, float]]:
    """List each run with the learning rate that it tries. There are none if the learning rate is fixed."""
    grid = protocol.settings_for(model_kind).learning_rates
    if len(grid) == 1 or protocol.calibration is None:
        return []
    return [
        (RunId(task=task, kind=CALIBRATION.name, seed=protocol.seeds[0]), learning_rate)
        for task in protocol.calibration.tasks
        for learning_rate in grid
    ]


def chosen_learning_rate(
    protocol: Protocol, model_kind: ModelKind, runs: Iterable[RunRecord]
) -> float | None:
    """Return the learning rate with the shortest code. None until calibration ends, or if all diverged."""
    if not (trials := calibration_runs(protocol, model_kind)):
        return protocol.settings_for(model_kind).learning_rates[0]
    done = {(run.task, run.learning_rate): run for run in runs if run.kind == CALIBRATION.name}
    totals: dict[float, float] = {}
    for run, tried in trials:
        if (record := done.get((run.task, tried))) is None:
            return None
        totals[tried] = totals.get(tried, 0) + (math.inf if record.diverged else codelength(record))
    bits, best = min((bits, tried) for tried, bits in totals.items())
    return best if math.isfinite(bits) else None
