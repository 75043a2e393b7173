"""An evaluation from start to entry."""

from pathlib import Path
from typing import TypedDict, Unpack

from pib_bench.data.rows import load_rows
from pib_bench.data.tasks import Patterns, find_task, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.files import StrPath, require_writable_file
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import choose_device, choose_precision, load_backbone
from pib_bench.protocol import Protocol, load_protocol
from pib_bench.results.entry import Entry, Heading, RunRecord
from pib_bench.results.entry_file import DEFAULT_FOLDER, conflict, default_path, read_entry, write_entry
from pib_bench.results.expected import calibration_runs
from pib_bench.results.summary import make_entry
from pib_bench.runner.coverage import unknown_words_warning
from pib_bench.runner.heading import describe_dataset, describe_environment
from pib_bench.runner.plan import Plan, PlannedRun
from pib_bench.runner.progress import Reporter, Tracker
from pib_bench.runner.workers import Workers, default_workers, seconds_per_token, start_workers


class Options(TypedDict, total=False):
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
        quiet: bool = False,
    ) -> None:
        vectors = None if vectors is None else str(vectors)
        hardware = choose_device(device)
        arithmetic = choose_precision(precision, str(model), hardware)
        self._spec = ModelSpec(
            str(model), revision, random_init, trust_remote_code, vectors, lora, arithmetic
        )
        self._reporter = Reporter(quiet)
        protocol = load_protocol(protocol)
        patterns = tasks or protocol.tasks
        chosen = [task for task in list_tasks(patterns, task_dir=task_dir) if patterns or not task.synthetic]
        if workers is not None and workers < 1:
            raise PibBenchError(f"The number of workers is 1 or more, not {workers}.")
        if str(output).endswith(("/", "\\")):
            raise PibBenchError(f"The output is a file, such as {output}entry.json, not a folder.")
        path = None if output is None else Path(output).expanduser()
        require_writable_file(path or DEFAULT_FOLDER / "entry.json")

        self._reporter.note(f"Loading {self._spec.name} and the data...")
        self._backbone = load_backbone(self._spec, hardware)
        trials = calibration_runs(protocol, self._backbone.info.kind)
        extra = dict.fromkeys(run.task for run, _ in trials if run.task not in {task.name for task in chosen})
        rows = load_rows([*chosen, *(find_task(name, task_dir) for name in extra)])
        dataset = describe_dataset(rows[: len(chosen)])
        self._plan = Plan(self._backbone, protocol, dataset.tasks, rows)
        if warning := unknown_words_warning(self._backbone, rows[: len(chosen)]):
            self._reporter.note(warning)

        work = sum(run.work for run in self._plan.runs)
        self._workers = workers or default_workers(self._backbone, work, len(self._plan.runs))
        environment = describe_environment(hardware, self._workers)
        self._heading = Heading(
            model=self._backbone.info, dataset=dataset, protocol=protocol, environment=environment
        )
        self.output = path or default_path(self._heading)
        self._plan.resume([] if overwrite else self._earlier_runs())
        self.estimated_seconds = self._estimate_seconds()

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
        with (
            start_workers(self._spec, self._backbone, self._workers if plan.pending() else 1) as workers,
            self._reporter.tracking(plan, self.estimated_seconds) as tracker,
        ):
            self._execute(plan.pending(plan.calibration), workers, tracker)
            plan.resume()
            if plan.learning_rate is None:
                raise PibBenchError(
                    "Training diverged at every learning rate. Try a protocol file with lower ones."
                )
            self._execute(plan.pending(), workers, tracker)
        entry = self._save()
        self._reporter.finished(entry, self.output)
        return entry

    def _execute(self, runs: list[PlannedRun], workers: Workers, tracker: Tracker) -> None:
        plan = self._plan
        jobs = ((run, plan.job(run.id), plan.learning_rate_of(run), plan.key(run)) for run in runs)
        for run, record in workers.run(jobs):
            plan.finish(run, record)
            self._save()
            tracker.update()

    def _save(self) -> Entry:
        entry = make_entry(self._heading, self._plan.records.values())
        write_entry(entry, self.output)
        self._reporter.new_results(entry)
        return entry

    def _earlier_runs(self) -> list[RunRecord]:
        if not self.output.exists() or self.output.stat().st_size == 0:
            return []
        advice = "Choose another --output, or pass --overwrite."
        try:
            existing = read_entry(self.output)
        except PibBenchError as error:
            raise PibBenchError(f"{error} {advice}") from error
        if loss := conflict(existing, self._heading):
            raise PibBenchError(f"{self.output} holds {loss}. {advice}")
        return existing.runs

    def _estimate_seconds(self) -> float:
        pending = self._plan.pending()
        if not pending:
            return 0
        typical = sorted(pending, key=lambda run: run.work / run.trained_rows)[len(pending) // 2]
        speed = seconds_per_token(self._backbone, self._plan.job(typical.id), self._workers)
        return speed * sum(run.work for run in pending) / min(self._workers, len(pending))
