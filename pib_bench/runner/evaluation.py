"""An evaluation from start to entry."""

from functools import partial
from typing import Unpack

from pib_bench.data.own.source import DataOptions
from pib_bench.data.rows import load_rows
from pib_bench.data.tasks import Patterns, find_task
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.executors.choice import choose_executor
from pib_bench.files import StrPath, output_file, stamp
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import choose_precision, load_backbone
from pib_bench.protocol import Protocol, load_protocol
from pib_bench.results.entry import ENGINE_VERSION, Entry, Heading
from pib_bench.results.entry_file import DEFAULT_FOLDER, default_path, earlier_entry, write_entry
from pib_bench.results.expected import calibration_runs
from pib_bench.results.summary import make_entry
from pib_bench.runner.coverage import coverage_warnings
from pib_bench.runner.estimate import estimate_seconds
from pib_bench.runner.heading import describe_dataset, describe_environment, unreleased_warnings
from pib_bench.runner.plan import Plan, PlannedRun
from pib_bench.runner.progress import Reporter, Tracker
from pib_bench.runner.selection import select
from pib_bench.runner.shard import Shard
from pib_bench.runner.shrink import shrink
from pib_bench.terminal import count


class Options(DataOptions, total=False):
    """The keyword arguments of `Evaluation`, which `evaluate` passes on."""

    revision: str | None
    protocol: StrPath | Protocol
    tasks: Patterns
    task_dir: StrPath | None
    output: StrPath | None
    overwrite: bool
    device: str
    workers: int | None
    random_init: bool
    trust_remote_code: bool
    vectors: StrPath | None
    lora: bool
    precision: str
    executor: str
    shard: str | None
    quiet: bool


def evaluate(model: StrPath, **options: Unpack[Options]) -> Entry:
    """Run the benchmark on a Hub id or a local folder, write the entry, and return it."""
    return Evaluation(model, **options).run()


class Evaluation:
    """A checked and planned evaluation. Bad input is refused here, before any training."""

    def __init__(
        self,
        model: StrPath,
        *,
        revision: str | None = None,
        protocol: StrPath | Protocol = "quick",
        tasks: Patterns = None,
        task_dir: StrPath | None = None,
        output: StrPath | None = None,
        overwrite: bool = False,
        device: str = "auto",
        workers: int | None = None,
        random_init: bool = False,
        trust_remote_code: bool = False,
        vectors: StrPath | None = None,
        lora: bool = False,
        precision: str = "auto",
        executor: str = "local",
        shard: str | None = None,
        quiet: bool = False,
        **data: Unpack[DataOptions],
    ) -> None:
        part = Shard.parse(shard)
        self._executor = choose_executor(executor, device)
        hardware = self._executor.own_device
        arithmetic = choose_precision(precision, str(model), hardware)
        self._reporter = Reporter(quiet)
        protocol = load_protocol(protocol)
        require_positive(workers, "workers")
        path = output_file(DEFAULT_FOLDER / "entry.json" if output is None else output)
        selection = select(tasks, task_dir, data, default=protocol.tasks)
        self._reporter.own_data(selection.own)
        self._spec = ModelSpec(
            str(model),
            revision=revision,
            random_init=random_init,
            trust_remote_code=trust_remote_code,
            vectors=None if vectors is None else str(vectors),
            lora=lora,
            precision=arithmetic,
            truncate=bool(selection.own),
        )

        self._reporter.note(f"Loading {self._spec.name} and the data...")
        self._backbone = load_backbone(self._spec, hardware)
        kind = self._backbone.info.kind
        if selection.own:
            protocol, shrunk = shrink(protocol, kind, selection.own)
            if shrunk:
                self._reporter.result(shrunk)
        rows = selection.rows()
        dataset = describe_dataset(rows)
        extra = {run.task for run, _ in calibration_runs(protocol, kind)} - dataset.tasks.keys()
        calibration_rows = load_rows([find_task(name, task_dir) for name in extra])
        self._plan = Plan(self._backbone, protocol, dataset.tasks, [*rows, *calibration_rows], part)
        for warning in (*unreleased_warnings(rows), *coverage_warnings(self._backbone, rows)):
            self._reporter.note(warning)

        work = sum(run.work for run in self._plan.runs)
        self._workers = workers or self._executor.default_workers(self._backbone, work, len(self._plan.runs))
        environment = describe_environment(self._executor, self._workers)
        self._heading = Heading(
            engine_version=ENGINE_VERSION,
            model=self._backbone.info,
            dataset=dataset,
            protocol=protocol,
            environment=environment,
        )
        self.output = part.path(default_path(self._heading)) if output is None else path
        self._seen_output = stamp(self.output) if overwrite else None
        self._take_up_output()
        self._plan.resume()
        threads = self._executor.threads_each(self._workers)
        # Steps on this machine's CPU say nothing about a cluster's GPUs.
        self.estimated_seconds = (
            estimate_seconds(self._plan, self._backbone, self._workers, threads)
            if self._executor.device_type == hardware.type
            else 0
        )

    @property
    def runs(self) -> list[PlannedRun]:
        return list(self._plan.runs)

    @property
    def pending(self) -> list[PlannedRun]:
        return self._plan.pending()

    def show(self) -> None:
        """Print the planned runs and the estimated time."""
        self._reporter.planned_runs(self._plan)
        self._reporter.planned(self._heading, self._plan, self.estimated_seconds)

    def run(self) -> Entry:
        """Do the pending runs. The entry is written after each, so that it can be resumed."""
        plan = self._plan
        self._reporter.planned(self._heading, plan, self.estimated_seconds)
        self._save()
        if plan.pending():
            with (
                self._executor.start(self._spec, self._backbone, self._workers) as workers,
                self._reporter.tracking(plan, self.estimated_seconds) as tracker,
            ):
                record = partial(self._record, tracker)
                plan.calibrate(workers, record)
                plan.execute(plan.runs, workers, record)
        entry = self._save()
        self._reporter.finished(entry, self.output)
        return entry

    def _record(self, tracker: Tracker) -> None:
        self._save()
        tracker.update()

    def _take_up_output(self) -> None:
        """Also before each write, since another command may have the same output."""
        seen = stamp(self.output)
        if seen != self._seen_output and (earlier := earlier_entry(self.output, self._heading)):
            self._plan.resume(earlier.runs)
            known = {record.key for record in self._plan.records.values()}
            if foreign := sum(run.key not in known for run in earlier.runs):
                raise PibBenchError(
                    f"{self.output} holds {count(foreign, 'run')} from another release or learning rate, "
                    "which would be lost. Choose another --output, or pass --overwrite."
                )
        self._seen_output = seen

    def _save(self) -> Entry:
        self._take_up_output()
        entry = make_entry(self._heading, self._plan.records.values())
        write_entry(entry, self.output)
        self._seen_output = stamp(self.output)
        self._reporter.new_results(entry)
        return entry
