"""The runs of an evaluation, and which of them are done already."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from pib_bench._util.cache import Store
from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.results.parts import (
    ENGINE_VERSION,
    PRECISIONS,
    ModelInfo,
    Precision,
    RunId,
    RunRecord,
    TaskInfo,
)
from pib_bench.results.protocol import Protocol
from pib_bench.runs.calibration import bits_limit, calibration_runs, chosen_learning_rate
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import KINDS, make_job, task_runs
from pib_bench.runs.ladder import LADDER, join_rungs, next_rung
from pib_bench.runs.measuring import run_job_until
from pib_bench.runs.shard import Shard
from pib_bench.runs.task_order import ladder_order
from pib_bench.tasks.rows import TaskRows

# A run, or one rung of a ladder. It gives None if it was abandoned at its deadline.
Order = Callable[[Backbone], RunRecord | None]
# Does orders somewhere, and yields their records as they finish, as `executors.interface.Workers` says.
Workers = Callable[[Iterable[Order | None]], Iterator[RunRecord | None]]
# Scoring is the forward third of a training step.
SCORING_COST = 1 / 3
_LENGTH_SAMPLE = 64


@dataclass(frozen=True)
class PlannedRun:
    """A run that is to be done, without its rows, so that a long plan stays small.

    The counts of rows are the most that it may take. Costs are in trained tokens: `work` is its likely one,
    and `row_costs` are those of training on a row and of scoring one.
    """

    id: RunId
    content_hash: str
    trained_rows: int
    scored_rows: int
    work: float
    row_costs: tuple[float, float]
    trial_learning_rate: float | None = None

    def work_of(self, trained_rows: int, scored_rows: int) -> float:
        return trained_rows * self.row_costs[0] + scored_rows * self.row_costs[1]


class Deadline(NamedTuple):
    """When the last work may start, and when work that is still going is abandoned, by `time.time`."""

    last_start: float = math.inf
    end: float = math.inf


NO_DEADLINE = Deadline()


def run_key(
    model: ModelInfo, content_hash: str, learning_rate: float, precision: Precision | None = None
) -> str:
    """Hash all that decides a run. The `precision` is by default the model's."""
    mode = model.training_mode(precision or model.precision)
    return digest([ENGINE_VERSION, model.weights_hash, content_hash, learning_rate, *mode])


class Plan:
    """The runs that a protocol asks of a model, with the records of those that are done.

    A ladder is done and stored rung by rung. Records that are offered to `resume` count in either precision,
    and those of the store only in the `reusable` ones.

    Attributes:
        runs: This shard's runs in the order in which they start: calibration, ladders, and then the others.
        records: The record of each finished run.
        rungs: For each unfinished ladder, a record for each rung that it has.
        measured: The record of each run and rung that this plan's workers did.
    """

    def __init__(
        self,
        backbone: Backbone,
        protocol: Protocol,
        tasks: dict[str, TaskInfo],
        rows: Iterable[TaskRows],
        shard: Shard,
        store: Store[RunRecord],
        reusable: Sequence[Precision],
    ) -> None:
        self._backbone = backbone
        self._protocol = protocol
        self._kind = backbone.info.kind
        self._settings = protocol.settings_for(self._kind)
        self._rows = {task_rows.task.name: task_rows for task_rows in rows}
        self._store, self._reusable = store, reusable
        trials = shard.rotated(calibration_runs(protocol, self._kind))
        self.calibration = [self._plan(run, learning_rate) for run, learning_rate in trials]
        every = [run for name, info in tasks.items() for run in task_runs(protocol, self._kind, name, info)]
        self._every = [self._plan(run) for run in every]
        own = shard.share(self._every)
        self.tasks = {name: [run for run in own if run.id.task == name] for name in tasks}
        ladders = [
            run for name in ladder_order(tasks) for run in self.tasks[name] if run.id.kind == LADDER.name
        ]
        self.runs = [*self.calibration, *ladders, *(run for run in own if run.id.kind != LADDER.name)]
        self.records: dict[PlannedRun, RunRecord] = {}
        self.rungs: dict[PlannedRun, list[RunRecord]] = {}
        self.measured: list[tuple[PlannedRun, RunRecord]] = []
        self.learning_rate: float | None = None
        self._known: dict[str, RunRecord] = {}

    def resume(self, offered: Iterable[RunRecord] = ()) -> None:
        """Take up finished runs and rungs, from an earlier entry or from the store."""
        self._known |= {record.key: record for record in offered}
        self._take_up(self.calibration)
        self.learning_rate = chosen_learning_rate(self._protocol, self._kind, self.records.values())
        if self.learning_rate is not None:
            # Other shards' runs too, so that an output which holds some never loses them.
            self._take_up(self._every)

    def pending(self, runs: Iterable[PlannedRun] | None = None) -> list[PlannedRun]:
        return [run for run in (self.runs if runs is None else runs) if run not in self.records]

    def finished_keys(self) -> set[str]:
        """Return the keys that the finished runs have in any precision."""
        return {self.key(run, precision) for run in self.records for precision in PRECISIONS}

    def calibrate(self, workers: Workers) -> float:
        """Do the pending calibration runs, and return the learning rate that they choose."""
        self._execute(self.calibration, workers, lambda: None, NO_DEADLINE)
        return self._choose_learning_rate()

    def execute(self, workers: Workers, after_each: Callable[[], None], deadline: Deadline) -> None:
        """Do the pending runs until the deadline, and call `after_each` whenever a run or a rung ends."""
        self._execute(self.calibration, workers, after_each, deadline)
        if not self.pending(self.calibration):
            self._choose_learning_rate()
            self._execute(self.runs, workers, after_each, deadline)

    def _choose_learning_rate(self) -> float:
        self.resume()
        if self.learning_rate is None:
            raise PibBenchError(
                "Training diverged at every learning rate. Try a protocol file with lower ones."
            )
        return self.learning_rate

    def _execute(
        self, runs: list[PlannedRun], workers: Workers, after_each: Callable[[], None], deadline: Deadline
    ) -> None:
        running: dict[str, PlannedRun] = {}

        def orders() -> Iterator[Order | None]:
            while time.time() < deadline.last_start:
                if (run := self._next_run(runs, set(running.values()))) is None:
                    yield None
                    continue
                rung = self._next_rung(self.rungs[run]) if run.id.kind == LADDER.name else None
                key = self.key(run, rung=rung)
                running[key] = run
                yield partial(
                    run_job_until,
                    job=replace(self.job(run.id), bits_limit=self._bits_limit(run), only_rung=rung),
                    learning_rate=self.learning_rate_of(run),
                    key=key,
                    deadline=deadline.end,
                )

        for record in filter(None, workers(orders())):
            finished = running.pop(record.key)
            self._store.put(record.key, record)
            self._known[record.key] = record
            self.measured.append((finished, record))
            self._take_up([finished])
            after_each()

    def _next_run(self, runs: list[PlannedRun], running: set[PlannedRun]) -> PlannedRun | None:
        """Return the first run that is pending and can start now."""
        for run in self.pending(runs):
            if run not in running and not self.pending(self._earlier_trials(run)):
                # Another command on this cache may have done it meanwhile.
                self._take_up([run])
                if run not in self.records:
                    return run
                # That may be what an earlier run of the list was waiting for.
                if run.trial_learning_rate:
                    return self._next_run(runs, running)
        return None

    def _earlier_trials(self, run: PlannedRun) -> list[PlannedRun]:
        """List the calibration runs that set a run's limit. It waits for them, whatever the workers."""
        calibration, grid = self._protocol.calibration, self._settings.learning_rates
        if run.trial_learning_rate is None or not (calibration and calibration.give_up):
            return []
        before = grid[: grid.index(run.trial_learning_rate)]
        return [
            trial for trial in self.calibration if trial.id == run.id and trial.trial_learning_rate in before
        ]

    def _bits_limit(self, run: PlannedRun) -> float | None:
        earlier = [self.records[trial] for trial in self._earlier_trials(run)]
        return bits_limit(self._protocol, run.id.task, earlier)

    def _next_rung(self, done: Sequence[RunRecord]) -> int | None:
        rungs = [record.rungs[0] for record in done]
        return next_rung(rungs, self._settings.rungs, self._settings.first_rung)

    def job(self, run: RunId) -> Job:
        return make_job(run, self._rows[run.task], self._protocol, self._kind)

    def learning_rate_of(self, run: PlannedRun) -> float:
        learning_rate = run.trial_learning_rate or self.learning_rate
        assert learning_rate is not None, "calibration comes first"
        return learning_rate

    def key(self, run: PlannedRun, precision: Precision | None = None, rung: int | None = None) -> str:
        """Return the key of a run, or of its rung with so many counterexamples."""
        content = run.content_hash if rung is None else digest([run.content_hash, "rung", rung])
        return run_key(self._backbone.info, content, self.learning_rate_of(run), precision)

    def _take_up(self, runs: list[PlannedRun]) -> None:
        for run in self.pending(runs):
            record = self._find(run)
            if record is None and run.id.kind == LADDER.name:
                record = self._take_up_rungs(run)
            if record:
                self.records[run] = record
                self.rungs.pop(run, None)

    def _take_up_rungs(self, run: PlannedRun) -> RunRecord | None:
        """Follow a ladder's search through its finished rungs. Returns its record if the search ends."""
        done = self.rungs[run] = []
        while (count := self._next_rung(done)) is not None:
            if (record := self._find(run, count)) is None:
                return None
            done.append(record)
        ladder = join_rungs(done, {precision: self.key(run, precision) for precision in PRECISIONS})
        self._store.put(ladder.key, ladder)
        return ladder

    def _find(self, run: PlannedRun, rung: int | None = None) -> RunRecord | None:
        keys = {precision: self.key(run, precision, rung) for precision in PRECISIONS}
        for key in keys.values():
            if key in self._known:
                return self._known[key]
        for precision in self._reusable:
            if (record := self._store.get(keys[precision])) and record.key == keys[precision]:
                # Records of earlier releases state their precision through their key alone.
                return record.model_copy(update={"precision": precision})
        return None

    def _plan(self, run: RunId, trial_learning_rate: float | None = None) -> PlannedRun:
        # Making the job now shows a task with too few rows before any training starts.
        job = self.job(run)
        trained, scored = KINDS[run.kind].workload(job)
        length = fmean(map(len, self._backbone.tokenize(job.train.texts[:_LENGTH_SAMPLE])))
        likely = KINDS[run.kind].likely_workload(job)
        costs = length, length * (1 if self._backbone.info.prompted else SCORING_COST)
        work = likely.trained_rows * costs[0] + likely.scored_rows * costs[1]
        content = job.input_hash(self._backbone)
        return PlannedRun(run, content, trained, scored, work, costs, trial_learning_rate)
