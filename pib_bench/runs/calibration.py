"""Calibration: choose a model's learning rate by the online code of t on validation rows."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from pib_bench.results.entry import Entry
from pib_bench.results.parts import RunId, RunRecord
from pib_bench.results.protocol import ModelKind, Protocol
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions, RunKind, RunSize, Summary, Workload, reference_texts
from pib_bench.runs.probe import T_PROBE, codelength, is_quiet, online_blocks, stopped_size
from pib_bench.tasks.rows import TaskRows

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
        give_up = conditions.protocol.calibration.give_up if conditions.protocol.calibration else 0
        race = [give_up, *settings.learning_rates] if give_up else []
        return Job(run, recipe, train, reference_texts(rows, "train", settings), race=race)

    def workload(self, job: Job) -> Workload:
        return T_PROBE.workload(job)

    def size_reached(self, run: RunRecord, conditions: Conditions) -> RunSize:
        return stopped_size(self.size(conditions), run, conditions.settings)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        return T_PROBE.measure(tokenized) | {"bits_limit": tokenized.job.bits_limit}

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


class LearningRate(BaseModel):
    """The learning rate of an entry's runs.

    Attributes:
        value: The rate.
        origin: `calibrated`, `fixed` by the protocol, or set by the `user`.
        grid_edge: Whether a calibrated rate is the `lowest` or the `highest` that was tried, so that a better
            one may lie beyond it.
    """

    value: float
    origin: Literal["calibrated", "fixed", "user"]
    grid_edge: Literal["lowest", "highest"] | None = None


def learning_rate_of(entry: Entry) -> LearningRate | None:
    """Describe an entry's learning rate. None for a prompted model, and until calibration ends."""
    value, grid = entry.learning_rate, entry.protocol.settings_for(entry.model.kind).learning_rates
    if value is None or entry.model.prompted:
        return None
    if len(grid) == 1:
        return LearningRate(value=value, origin="fixed" if entry.protocol.learning_rate is None else "user")
    edges: dict[float, Literal["lowest", "highest"]] = {min(grid): "lowest", max(grid): "highest"}
    return LearningRate(value=value, origin="calibrated", grid_edge=edges.get(value))


def bits_limit(protocol: Protocol, task: str, earlier: Iterable[RunRecord]) -> float | None:
    """Return the codelength at which a run has lost to the `earlier` learning rates of the grid, if any."""
    codes = [codelength(run) for run in earlier if run.task == task and not run.diverged]
    give_up = protocol.calibration.give_up if protocol.calibration else 0
    return round(give_up * min(codes), 3) if give_up and codes else None


def gave_up(run: RunRecord) -> bool:
    return run.bits_limit is not None and codelength(run) > run.bits_limit


def chosen_learning_rate(
    protocol: Protocol, model_kind: ModelKind, runs: Iterable[RunRecord]
) -> float | None:
    """Return the lowest learning rate that is close to the best.

    It is close if its codes are not much longer than the shortest, and it learns as many of the tasks.
    There is none until calibration ends, or if all diverged.
    """
    settings = protocol.settings_for(model_kind)
    if not (trials := calibration_runs(protocol, model_kind)):
        return settings.learning_rates[0]
    assert protocol.calibration
    done = {(run.task, run.learning_rate): run for run in runs if run.kind == CALIBRATION.name}
    totals, learned = dict.fromkeys(settings.learning_rates, 0.0), Counter[float]()
    for run, tried in trials:
        if (record := done.get((run.task, tried))) is None:
            return None
        # A code that gave up is charged a bit for each row that it did not send.
        unsent = protocol.calibration.rows - sum(record.block_rows) if gave_up(record) else 0
        totals[tried] += math.inf if record.diverged else codelength(record) + unsent
        learned[tried] += is_quiet(record.block_rows, settings, record.block_bits)
    bits, best = min((bits, tried) for tried, bits in totals.items())
    if not math.isfinite(bits):
        return None
    most = protocol.calibration.close * bits
    return min(tried for tried, total in totals.items() if total <= most and learned[tried] >= learned[best])
