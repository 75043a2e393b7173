"""Calibration: choose a model's learning rate from the protocol's candidates.

Each candidate is tried on a few tasks with a short probe that learns the right feature from validation rows.
The probe's *codelength* is its total loss in bits on rows that it has not trained on yet, so a shorter one
means faster learning. If the protocol sets `give_up`, a probe is abandoned once its codelength exceeds that
multiple of the best so far on its task.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from pib_bench.results.entry import Entry
from pib_bench.results.protocol import ModelKind, Protocol
from pib_bench.results.records import RunId, RunRecord
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions, KindSummary, RunKind, RunSize, Workload, draw_reference_texts
from pib_bench.runs.probe import (
    T_PROBE,
    code_has_converged,
    codelength,
    has_loss_for_each_block,
    online_block_sizes,
    truncate_at_stop,
)
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.execution import TokenizedJob


class CalibrationProbe(RunKind):
    """A run that tries one learning rate: a probe for the right feature, on validation rows, with no test.

    These runs belong to the model instead of a task. So `calibration_runs` lists them in place of `plan`, and
    they add no metric to a task's result.
    """

    name = "calibration"

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        return []

    def size(self, conditions: Conditions) -> RunSize:
        calibration = conditions.protocol.calibration
        rows = calibration.rows if calibration else 0
        return RunSize(rows, coded_blocks=online_block_sizes(rows, conditions.settings))

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings = conditions.settings
        train = T_PROBE.draw_rows(rows, "validation", self.size(conditions).train, run.seed, settings)
        # Replay would double the time that is spent on the learning rates that lose.
        recipe = settings.recipe().model_copy(update={"replay_after": 0})
        factor = _limit_factor(conditions.protocol)
        limit_settings = [factor, *settings.learning_rates] if factor else []
        reference = draw_reference_texts(rows, "train", settings)
        return Job(run, recipe, train, reference, limit_settings=limit_settings)

    def workload(self, job: Job) -> Workload:
        return T_PROBE.workload(job)

    def size_at_stop(self, run: RunRecord, conditions: Conditions) -> RunSize:
        return truncate_at_stop(self.size(conditions), run, conditions.settings)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        return T_PROBE.measure(tokenized) | {"bits_limit": tokenized.job.bits_limit}

    def is_complete(self, run: RunRecord) -> bool:
        return has_loss_for_each_block(run)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        return KindSummary({})


CALIBRATION = CalibrationProbe()


def calibration_runs(protocol: Protocol, model_kind: ModelKind) -> list[tuple[RunId, float]]:
    """List each calibration run with the learning rate that it tries. A fixed learning rate needs none."""
    learning_rates = protocol.settings_for(model_kind).learning_rates
    if len(learning_rates) == 1 or protocol.calibration is None:
        return []
    runs = []
    for task in protocol.calibration.tasks:
        run = RunId(task=task, kind=CALIBRATION.name, seed=protocol.seeds[0])
        runs += [(run, learning_rate) for learning_rate in learning_rates]
    return runs


def bits_limit(protocol: Protocol, task: str, earlier: Iterable[RunRecord]) -> float | None:
    """Return the codelength above which a calibration run is abandoned.

    Args:
        protocol: The protocol, whose `calibration.give_up` is the limit as a multiple of the best codelength.
        task: The task of the run.
        earlier: The records of the learning rates that come before this run's in the protocol's list.

    Returns:
        The limit in bits. None if the protocol sets no limit, or no earlier run on this task gave a result.
    """
    codelengths = [codelength(run) for run in earlier if run.task == task and not run.diverged]
    factor = _limit_factor(protocol)
    if not factor or not codelengths:
        return None
    return round(factor * min(codelengths), 3)


def _limit_factor(protocol: Protocol) -> float:
    return protocol.calibration.give_up if protocol.calibration else 0


def was_abandoned(run: RunRecord) -> bool:
    """Return whether a calibration run stopped because its codelength exceeded its limit."""
    return run.bits_limit is not None and codelength(run) > run.bits_limit


def chosen_learning_rate(
    protocol: Protocol, model_kind: ModelKind, runs: Iterable[RunRecord]
) -> float | None:
    """Return the learning rate that the calibration runs select, or the protocol's fixed one.

    The best candidate is the one with the shortest total codelength. The result is the lowest candidate whose
    total is at most `calibration.close` times the best one's, and that converged on at least as many tasks.
    A probe has converged if its loss stayed low enough to stop early. An abandoned one is charged 1 bit for
    each row that it skipped.

    Returns:
        The learning rate. None if a calibration run is missing from `runs`, or if every candidate diverged on
        at least one task.
    """
    settings = protocol.settings_for(model_kind)
    trials = calibration_runs(protocol, model_kind)
    if not trials:
        return settings.learning_rates[0]
    assert protocol.calibration

    records = {(run.task, run.learning_rate): run for run in runs if run.kind == CALIBRATION.name}
    total_bits = dict.fromkeys(settings.learning_rates, 0.0)
    converged_tasks = Counter[float]()
    for run, learning_rate in trials:
        record = records.get((run.task, learning_rate))
        if record is None:
            return None
        total_bits[learning_rate] += _penalized_codelength(record, protocol.calibration.rows)
        converged_tasks[learning_rate] += code_has_converged(record.block_rows, settings, record.block_bits)

    best_bits, best_learning_rate = min((bits, learning_rate) for learning_rate, bits in total_bits.items())
    if not math.isfinite(best_bits):
        return None
    max_bits = protocol.calibration.close * best_bits
    return min(
        learning_rate
        for learning_rate, bits in total_bits.items()
        if bits <= max_bits and converged_tasks[learning_rate] >= converged_tasks[best_learning_rate]
    )


def _penalized_codelength(run: RunRecord, planned_rows: int) -> float:
    """Return the codelength, plus 1 bit per row that an abandoned run skipped, or infinity if it diverged."""
    if run.diverged:
        return math.inf
    skipped_rows = planned_rows - sum(run.block_rows) if was_abandoned(run) else 0
    return codelength(run) + skipped_rows


class LearningRate(BaseModel):
    """The learning rate of an entry's runs, and how it was chosen.

    Attributes:
        value: The learning rate.
        origin: Whether it was `calibrated`, `fixed` by the protocol, or set by the `user`.
        grid_edge: `lowest` or `highest` if calibration chose the lowest or highest candidate, in which case a
            better learning rate may lie beyond the candidates.
    """

    value: float
    origin: Literal["calibrated", "fixed", "user"]
    grid_edge: Literal["lowest", "highest"] | None = None


def learning_rate_of(entry: Entry) -> LearningRate | None:
    """Return an entry's learning rate with its origin. None if it has none, or during calibration."""
    value = entry.learning_rate
    if value is None or not entry.model.has_learning_rate:
        return None
    candidates = entry.protocol.settings_for(entry.model.kind).learning_rates
    if len(candidates) == 1:
        return LearningRate(value=value, origin="fixed" if entry.protocol.learning_rate is None else "user")
    edges: dict[float, Literal["lowest", "highest"]] = {min(candidates): "lowest", max(candidates): "highest"}
    return LearningRate(value=value, origin="calibrated", grid_edge=edges.get(value))
