"""The runs of an evaluation, and which of them are done already."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from pib_bench._util.stable import digest
from pib_bench._util.store import Store
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.runs.calibration import bits_limit, calibration_runs, chosen_learning_rate
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import KINDS, make_job, task_runs
from pib_bench.runs.measuring import run_job
from pib_bench.runs.shard import Shard
from pib_bench.schema.parts import ENGINE_VERSION, ModelInfo, RunId, RunRecord, TaskInfo
from pib_bench.schema.protocol import Protocol
from pib_bench.tasks.rows import TaskRows

Order = Callable[[Backbone], RunRecord]
# Does orders somewhere, and yields their records as they finish.
Workers = Callable[[Iterable[Order]], Iterator[RunRecord]]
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


def run_key(model: ModelInfo, content_hash: str, learning_rate: float) -> str:
    return digest([ENGINE_VERSION, model.weights_hash, content_hash, learning_rate, *model.training_mode()])


class Plan:
    """The runs that a protocol asks of a model, with the records of those that are done."""

    def __init__(
        self,
        backbone: Backbone,
        protocol: Protocol,
        tasks: dict[str, TaskInfo],
        rows: Iterable[TaskRows],
        shard: Shard,
        store: Store[RunRecord],
    ) -> None:
        self._backbone = backbone
        self._protocol = protocol
        self._kind = backbone.info.kind
        self._rows = {task_rows.task.name: task_rows for task_rows in rows}
        self._store = store
        trials = shard.rotated(calibration_runs(protocol, self._kind))
        self.calibration = [self._plan(run, learning_rate) for run, learning_rate in trials]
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
        # Where a run may give up, the learning rates take turns, so its limit never depends on the workers.
        grid = self._protocol.settings_for(self._kind).learning_rates
        turns = [[run for run in self.calibration if run.trial_learning_rate == tried] for tried in grid]
        races = self._protocol.calibration and self._protocol.calibration.give_up
        for runs in turns if races else [self.calibration]:
            self.execute(runs, workers, after_each)
        self.resume()
        if self.learning_rate is None:
            raise PibBenchError(
                "Training diverged at every learning rate. Try a protocol file with lower ones."
            )
        return self.learning_rate

    def execute(self, runs: list[PlannedRun], workers: Workers, after_each: Callable[[], None]) -> None:
        for record in workers(self._orders(runs)):
            self.records[self._ordered[record.key]] = record
            self._store.put(record.key, record)
            after_each()

    def _orders(self, runs: list[PlannedRun]) -> Iterator[Order]:
        """Yield those still pending as their turn comes: another command on this cache may have done some."""
        for run in runs:
            self._take_up([run])
            if run not in self.records:
                self._ordered[self.key(run)] = run
                job = replace(self.job(run.id), bits_limit=self._bits_limit(run))
                yield partial(run_job, job=job, learning_rate=self.learning_rate_of(run), key=self.key(run))

    def _bits_limit(self, run: PlannedRun) -> float | None:
        if run.trial_learning_rate is None:
            return None
        grid = self._protocol.settings_for(self._kind).learning_rates
        before = grid[: grid.index(run.trial_learning_rate)]
        earlier = [record for other, record in self.records.items() if other.trial_learning_rate in before]
        return bits_limit(self._protocol, run.id.task, earlier)

    def job(self, run: RunId) -> Job:
        return make_job(run, self._rows[run.task], self._protocol, self._kind)

    def learning_rate_of(self, run: PlannedRun) -> float:
        learning_rate = run.trial_learning_rate or self.learning_rate
        assert learning_rate is not None, "calibration comes first"
        return learning_rate

    def key(self, run: PlannedRun) -> str:
        return run_key(self._backbone.info, run.content_hash, self.learning_rate_of(run))

    def _take_up(self, runs: list[PlannedRun]) -> None:
        for run in self.pending(runs):
            key = self.key(run)
            if (record := self._offered.get(key) or self._store.get(key)) and record.key == key:
                self.records[run] = record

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
