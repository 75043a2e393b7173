"""`Plan`: the runs of one evaluation, which of them are done, and the scheduling of the rest.

Every run has a *key*, a hash of its model, rows and hyperparameters, and finished runs are cached under
their keys. Resuming, retrying and sharding therefore all amount to doing the runs whose keys are not found.

Two kinds of run get special treatment. *Calibration* runs come first, because they choose the learning rate
that is part of every other run's key. A *ladder*, which searches for the number of counterexamples needed, is
scheduled and cached one step (*rung*) at a time, so that an interruption loses little.
"""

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
from pib_bench.results.entry import ModelInfo, TaskInfo
from pib_bench.results.protocol import Protocol
from pib_bench.results.records import ENGINE_VERSION, PRECISIONS, Precision, RunId, RunRecord
from pib_bench.runs.calibration import bits_limit, calibration_runs, chosen_learning_rate
from pib_bench.runs.early_estimate import ladder_order
from pib_bench.runs.execution import run_job_until
from pib_bench.runs.job import Job
from pib_bench.runs.ladder import LADDER, join_rungs, next_rung
from pib_bench.runs.predictions import lacks_predictions
from pib_bench.runs.registry import KINDS, make_job, task_runs
from pib_bench.runs.shard import Shard
from pib_bench.tasks.rows import TaskRows

# Does one run, or one rung of a ladder, on a loaded model. It returns None if the deadline cut it off.
_WorkItem = Callable[[Backbone], RunRecord | None]
# An executor's workers. They take work items as they have room, and yield the records as they finish.
# A None among the items means that nothing can start until a result is in, or the end if nothing is running.
_Workers = Callable[[Iterable[_WorkItem | None]], Iterator[RunRecord | None]]

# The cost of scoring a row, relative to training on it: a forward pass is about a third of a training step.
SCORING_COST = 1 / 3
# The number of training rows from which a job's mean length in tokens is estimated.
_LENGTH_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class PlannedRun:
    """One run of an evaluation, with its estimated cost. It holds no rows, so that a long plan stays small.

    Costs are in units of one token that is trained on.

    Attributes:
        id: The run's `task`, `kind`, `seed` and `rate`.
        content_hash: A hash of the run's rows and hyperparameters, which is part of its cache key.
        trained_rows: The maximum number of rows that the run trains on, counting repeats.
        scored_rows: The maximum number of rows that it scores without training on them.
        work: Its likely total cost, allowing for early stopping.
        row_costs: The cost of training on one row, and the cost of scoring one row.
        trial_learning_rate: For a calibration run, the learning rate that it tries. Otherwise None.
    """

    id: RunId
    content_hash: str
    trained_rows: int
    scored_rows: int
    work: float
    row_costs: tuple[float, float]
    trial_learning_rate: float | None = None

    def work_of(self, trained_rows: int, scored_rows: int) -> float:
        """Return the cost of training on and scoring so many of this run's rows, in trained tokens."""
        training_cost, scoring_cost = self.row_costs
        return trained_rows * training_cost + scored_rows * scoring_cost


class Deadline(NamedTuple):
    """A time limit, as values of `time.time()`.

    Attributes:
        last_start: No run or rung starts after this time.
        end: A run or rung that is still going at this time is abandoned.
    """

    last_start: float = math.inf
    end: float = math.inf


NO_DEADLINE = Deadline()


def run_key(
    model: ModelInfo, content_hash: str, learning_rate: float, precision: Precision | None = None
) -> str:
    """Return a run's cache key: a hash of these arguments and of the training engine's version.

    The device and the libraries' versions are not hashed.

    Args:
        model: The model, whose weights and way of training are hashed.
        content_hash: The hash of the run's rows and hyperparameters.
        learning_rate: The run's learning rate.
        precision: The floating-point precision. By default, the model's.
    """
    training_mode = model.training_mode(precision or model.precision)
    return digest([ENGINE_VERSION, model.weights_hash, content_hash, learning_rate, *training_mode])


class Plan:
    """The runs that a protocol asks of a model, with the records of those that are done.

    Call `resume` to load finished runs, and then `execute` to do the rest.

    Args:
        backbone: The loaded model.
        protocol: The evaluation's protocol.
        tasks: The tasks to evaluate, by name.
        rows: The rows of those tasks, and of the protocol's calibration tasks.
        shard: The part of the runs to do. Every shard needs all of the calibration runs.
        store: The cache of finished runs.
        reusable: The precisions whose cached runs may be reused, in order of preference.
        needs_predictions: Whether to repeat a cached run that lacks its prediction for each test row.

    Attributes:
        runs: This shard's runs in the order in which they start: calibration, ladders, and then the others.
        calibration: The calibration runs.
        tasks: This shard's runs on each task, without calibration.
        records: The record of each finished run.
        rungs: For each unfinished ladder, one record for each rung that it has finished.
        measured: Each run or rung that this plan executed instead of reusing, with its record.
        learning_rate: The learning rate of all runs other than calibration, or None until it is chosen.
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
        needs_predictions: bool = False,
    ) -> None:
        self._backbone = backbone
        self._protocol = protocol
        self._model_kind = backbone.info.kind
        self._settings = protocol.settings_for(self._model_kind)
        self._rows_by_task = {task_rows.task.name: task_rows for task_rows in rows}
        self._store = store
        self._reusable_precisions = reusable
        self._needs_predictions = needs_predictions
        # Records that were passed to `resume` or executed here. These are consulted before the cache.
        self._records_by_key: dict[str, RunRecord] = {}

        trials = shard.rotate(calibration_runs(protocol, self._model_kind))
        self.calibration = [self._plan_run(run, learning_rate) for run, learning_rate in trials]
        self._runs_of_all_shards: list[PlannedRun] = []
        for name, info in tasks.items():
            for run in task_runs(protocol, self._model_kind, name, info):
                self._runs_of_all_shards.append(self._plan_run(run))
        shard_runs = shard.select(self._runs_of_all_shards)
        self.tasks = {name: [run for run in shard_runs if run.id.task == name] for name in tasks}

        self.runs = list(self.calibration)
        for name in ladder_order(tasks):
            self.runs += [run for run in self.tasks[name] if run.id.kind == LADDER.name]
        self.runs += [run for run in shard_runs if run.id.kind != LADDER.name]

        self.records: dict[PlannedRun, RunRecord] = {}
        self.rungs: dict[PlannedRun, list[RunRecord]] = {}
        self.measured: list[tuple[PlannedRun, RunRecord]] = []
        self.learning_rate: float | None = None

    def resume(self, records: Iterable[RunRecord] = ()) -> None:
        """Mark as done every run and rung that is among `records` or in the cache.

        Args:
            records: Records from an earlier entry. Unlike cached ones, they are accepted in any precision.
        """
        self._records_by_key |= {record.key: record for record in records}
        self._load_finished(self.calibration)
        self.learning_rate = chosen_learning_rate(self._protocol, self._model_kind, self.records.values())
        if self.learning_rate is not None:
            # Other shards' runs are loaded too, so that rewriting an entry that holds some never loses them.
            self._load_finished(self._runs_of_all_shards)

    def pending(self, runs: Iterable[PlannedRun] | None = None) -> list[PlannedRun]:
        """Return those of `runs` that are not finished. By default, `runs` are all of this shard's."""
        if runs is None:
            runs = self.runs
        return [run for run in runs if run not in self.records]

    def finished_keys(self) -> set[str]:
        """Return the cache keys of the finished runs, in every precision."""
        return {self.key(run, precision) for run in self.records for precision in PRECISIONS}

    def calibrate(self, workers: _Workers) -> float:
        """Execute the pending calibration runs, and return the learning rate that they choose."""
        self._execute(self.calibration, workers, lambda: None, NO_DEADLINE)
        return self._choose_learning_rate()

    def execute(self, workers: _Workers, after_each: Callable[[], None], deadline: Deadline) -> None:
        """Execute the pending runs until the deadline, calling `after_each` whenever a run or a rung ends."""
        self._execute(self.calibration, workers, after_each, deadline)
        if not self.pending(self.calibration):
            self._choose_learning_rate()
            self._execute(self.runs, workers, after_each, deadline)

    def job(self, run: RunId) -> Job:
        """Draw a run's rows, and return them with its hyperparameters."""
        return make_job(run, self._rows_by_task[run.task], self._protocol, self._model_kind)

    def learning_rate_of(self, run: PlannedRun) -> float:
        """Return the learning rate that a calibration run tries, or for any other run the chosen one."""
        learning_rate = run.trial_learning_rate or self.learning_rate
        assert learning_rate is not None, "calibration comes first"
        return learning_rate

    def key(self, run: PlannedRun, precision: Precision | None = None, rung: int | None = None) -> str:
        """Return the cache key of a run or, given `rung`, of its rung with that number of counterexamples."""
        content_hash = run.content_hash if rung is None else digest([run.content_hash, "rung", rung])
        return run_key(self._backbone.info, content_hash, self.learning_rate_of(run), precision)

    def _plan_run(self, run: RunId, trial_learning_rate: float | None = None) -> PlannedRun:
        """Hash a run and estimate its cost."""
        # Drawing the rows now reports a task that has too few of them before any training starts.
        job = self.job(run)
        kind = KINDS[run.kind]
        maximum = kind.workload(job)
        likely = kind.likely_workload(job)
        sample = self._backbone.tokenize(job.train.texts[:_LENGTH_SAMPLE_ROWS])
        training_cost = fmean(len(tokens) for tokens in sample)
        # A prompted model only ever does forward passes, so both kinds of row cost it the same.
        scoring_cost = training_cost if self._backbone.info.prompted else training_cost * SCORING_COST
        return PlannedRun(
            id=run,
            content_hash=job.input_hash(self._backbone),
            trained_rows=maximum.trained_rows,
            scored_rows=maximum.scored_rows,
            work=likely.trained_rows * training_cost + likely.scored_rows * scoring_cost,
            row_costs=(training_cost, scoring_cost),
            trial_learning_rate=trial_learning_rate,
        )

    def _choose_learning_rate(self) -> float:
        """Set the learning rate once calibration is done, and load the runs that are cached for it."""
        self.resume()
        if self.learning_rate is None:
            raise PibBenchError(
                "Training diverged at every learning rate. Try a protocol file with lower ones."
            )
        return self.learning_rate

    def _execute(
        self, runs: list[PlannedRun], workers: _Workers, after_each: Callable[[], None], deadline: Deadline
    ) -> None:
        """Hand the pending runs to the workers as they become ready, and cache each new record."""
        running_by_key: dict[str, PlannedRun] = {}

        def work_items() -> Iterator[_WorkItem | None]:
            while time.time() < deadline.last_start:
                run = self._next_ready_run(runs, set(running_by_key.values()))
                if run is None:
                    yield None
                    continue
                rung = self._next_rung(self.rungs[run]) if run.id.kind == LADDER.name else None
                key = self.key(run, rung=rung)
                running_by_key[key] = run
                yield partial(
                    run_job_until,
                    job=replace(self.job(run.id), bits_limit=self._bits_limit(run), only_rung=rung),
                    learning_rate=self.learning_rate_of(run),
                    key=key,
                    deadline=deadline.end,
                )

        for record in workers(work_items()):
            if record is None:
                continue
            finished_run = running_by_key.pop(record.key)
            self._store.put(record.key, record)
            self._records_by_key[record.key] = record
            self.measured.append((finished_run, record))
            self._load_finished([finished_run])
            after_each()

    def _next_ready_run(self, runs: list[PlannedRun], running: set[PlannedRun]) -> PlannedRun | None:
        """Return the first pending run that is neither running nor waiting for another run."""
        for run in self.pending(runs):
            if run in running or self.pending(self._prerequisites(run)):
                continue
            # Another process that shares the cache may have finished this run in the meantime.
            self._load_finished([run])
            if run not in self.records:
                return run
            if run.trial_learning_rate:
                # A run that was skipped above may have been waiting for this one, so start over.
                return self._next_ready_run(runs, running)
        return None

    def _prerequisites(self, run: PlannedRun) -> list[PlannedRun]:
        """List the runs that a calibration run must wait for, because they set its early-stopping limit.

        Those are the runs on its task with the learning rates that the protocol lists before its own. It
        waits even if a worker is idle, so that its result does not depend on the number of workers.
        """
        calibration = self._protocol.calibration
        if run.trial_learning_rate is None or not (calibration and calibration.give_up):
            return []
        candidates = self._settings.learning_rates
        earlier_learning_rates = candidates[: candidates.index(run.trial_learning_rate)]
        return [
            trial
            for trial in self.calibration
            if trial.id == run.id and trial.trial_learning_rate in earlier_learning_rates
        ]

    def _bits_limit(self, run: PlannedRun) -> float | None:
        earlier_records = [self.records[trial] for trial in self._prerequisites(run)]
        return bits_limit(self._protocol, run.id.task, earlier_records)

    def _next_rung(self, rung_records: Sequence[RunRecord]) -> int | None:
        rungs = [record.rungs[0] for record in rung_records]
        return next_rung(rungs, self._settings.rungs, self._settings.first_rung)

    def _load_finished(self, runs: list[PlannedRun]) -> None:
        """Add to `records` each of these runs that turns out to be finished."""
        for run in self.pending(runs):
            record = self._find_record(run)
            if record is None and run.id.kind == LADDER.name:
                record = self._load_rungs(run)
            if record:
                self.records[run] = record
                self.rungs.pop(run, None)

    def _load_rungs(self, run: PlannedRun) -> RunRecord | None:
        """Replay a ladder's search over its finished rungs, and collect those in `rungs`.

        Returns:
            The ladder's record, which is also cached, or None if the search needs a further rung.
        """
        rung_records: list[RunRecord] = []
        self.rungs[run] = rung_records
        while (count := self._next_rung(rung_records)) is not None:
            record = self._find_record(run, count)
            if record is None:
                return None
            rung_records.append(record)
        ladder = join_rungs(rung_records, {precision: self.key(run, precision) for precision in PRECISIONS})
        self._store.put(ladder.key, ladder)
        return ladder

    def _find_record(self, run: PlannedRun, rung: int | None = None) -> RunRecord | None:
        """Look up the record of a run, or of one of its rungs, first in memory and then in the cache."""
        keys = {precision: self.key(run, precision, rung) for precision in PRECISIONS}
        for key in keys.values():
            if key in self._records_by_key:
                return self._records_by_key[key]
        for precision in self._reusable_precisions:
            record = self._store.get(keys[precision])
            if record and self._needs_predictions and lacks_predictions(record):
                continue
            if record and record.key == keys[precision]:
                # In records of earlier releases, only the key tells the precision.
                return record.model_copy(update={"precision": precision})
        return None
