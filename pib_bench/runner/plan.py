"""The runs of an evaluation, and which of them are done already."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from pib_bench.data.rows import TaskRows
from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import Work, Workers
from pib_bench.measures.job import Job
from pib_bench.measures.run import run_job
from pib_bench.models.backbone import Backbone
from pib_bench.protocol import Protocol
from pib_bench.results.entry import ENGINE_VERSION, ModelInfo, RunId, RunRecord, TaskInfo
from pib_bench.results.expected import calibration_runs, task_runs
from pib_bench.results.summary import chosen_learning_rate
from pib_bench.runner.jobs import make_job
from pib_bench.runner.shard import Shard
from pib_bench.runner.store import RunStore
from pib_bench.stable import digest

# Scoring is the forward third of a training step.
SCORING_COST = 1 / 3
_LENGTH_SAMPLE = 64


@dataclass(frozen=True)
class PlannedRun:
    """Holds no rows, so that a long plan stays small. `work` is in trained tokens."""

    id: RunId
    content_hash: str
    trained_rows: int
    scored_rows: int
    work: float
    trial_learning_rate: float | None = None


def run_key(model: ModelInfo, content_hash: str, learning_rate: float) -> str:
    return digest([ENGINE_VERSION, model.weights_hash, content_hash, learning_rate, *model.training_mode()])


class Plan:
    def __init__(
        self,
        backbone: Backbone,
        protocol: Protocol,
        tasks: dict[str, TaskInfo],
        rows: Iterable[TaskRows],
        shard: Shard,
    ) -> None:
        self._backbone = backbone
        self._protocol = protocol
        self._kind = backbone.info.kind
        self._rows = {task_rows.task.name: task_rows for task_rows in rows}
        self._store = RunStore()
        trials = shard.rotated(calibration_runs(protocol, self._kind))
        self.calibration = [self._plan(run, rate) for run, rate in trials]
        every = [run for name, info in tasks.items() for run in task_runs(protocol, self._kind, name, info)]
        self._every = [self._plan(run) for run in every]
        own = shard.share(self._every)
        self.tasks = {name: [run for run in own if run.id.task == name] for name in tasks}
        self.runs = [*self.calibration, *own]
        self.records: dict[PlannedRun, RunRecord] = {}
        self.learning_rate: float | None = None
        self._offered: dict[str, RunRecord] = {}
        self._ordered: dict[str, PlannedRun] = {}

    def resume(self, offered: Iterable[RunRecord] = ()) -> None:
        """Take up finished runs, from an earlier entry or from the store."""
        self._offered |= {record.key: record for record in offered}
        self._take_up(self.calibration)
        self.learning_rate = chosen_learning_rate(self._protocol, self._kind, self.records.values())
        if self.learning_rate is not None:
            # Other shards' runs too, so that an output which holds some never loses them.
            self._take_up(self._every)

    def pending(self, runs: Iterable[PlannedRun] | None = None) -> list[PlannedRun]:
        return [run for run in (self.runs if runs is None else runs) if run not in self.records]

    def calibrate(self, workers: Workers, after_each: Callable[[], None] = lambda: None) -> float:
        self.execute(self.calibration, workers, after_each)
        self.resume()
        if self.learning_rate is None:
            raise PibBenchError(
                "Training diverged at every learning rate. Try a protocol file with lower ones."
            )
        return self.learning_rate

    def execute(self, runs: list[PlannedRun], workers: Workers, after_each: Callable[[], None]) -> None:
        for record in workers(self._orders(runs)):
            self.records[self._ordered[record.key]] = record
            self._store.put(record)
            after_each()

    def _orders(self, runs: list[PlannedRun]) -> Iterator[Work[RunRecord]]:
        """Those still pending as their turn comes: another command on this cache may have done some."""
        for run in runs:
            self._take_up([run])
            if run not in self.records:
                self._ordered[self.key(run)] = run
                yield partial(
                    run_job, job=self.job(run.id), learning_rate=self.learning_rate_of(run), key=self.key(run)
                )

    def job(self, run: RunId) -> Job:
        return make_job(run, self._rows[run.task], self._protocol, self._kind)

    def learning_rate_of(self, run: PlannedRun) -> float:
        rate = run.trial_learning_rate or self.learning_rate
        assert rate is not None, "calibration comes first"
        return rate

    def key(self, run: PlannedRun) -> str:
        return run_key(self._backbone.info, run.content_hash, self.learning_rate_of(run))

    def _take_up(self, runs: list[PlannedRun]) -> None:
        for run in self.pending(runs):
            key = self.key(run)
            if record := self._offered.get(key) or self._store.get(key):
                self.records[run] = record

    def _plan(self, run: RunId, trial_learning_rate: float | None = None) -> PlannedRun:
        # Making the job now shows a task with too few rows before any training starts.
        job = self.job(run)
        trained, scored = job.workload()
        length = fmean(map(len, self._backbone.tokenize(job.train.texts[:_LENGTH_SAMPLE])))
        work = length * (trained + SCORING_COST * scored)
        return PlannedRun(run, job.content_hash(), trained, scored, work, trial_learning_rate)
