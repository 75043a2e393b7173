"""Keep a study's finished training runs in the repository, so that any machine can resume the study."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from pib_bench import read_entry
from pib_bench._util.cache import json_store
from pib_bench.data.selection import TaskSelection
from pib_bench.executors import choose_executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.protocol import Protocol
from pib_bench.results.records import RunId, RunRecord
from pib_bench.runs.execution import run_job
from pib_bench.runs.job import Job
from pib_bench.runs.plan import run_key
from pib_bench.runs.registry import make_job
from pib_bench.session import Session
from pib_bench.tasks.catalogue import find_task

LEADERBOARD = Path(__file__).parents[2] / "leaderboard"
# A workload so large that only the machine and the number of jobs limit the number of workers.
_HUGE_WORKLOAD = 1e9


class SavedRuns:
    """One model's runs, taken from the leaderboard's entries, a study's file or the cache, or else trained.

    Any run that the entries and the study's file lack is appended to that file as a line of JSON.

    Attributes:
        session: The loaded model with its tasks and workers.
    """

    def __init__(self, path: Path, spec: ModelSpec, tasks: Iterable[str], workers: int | None) -> None:
        selection = TaskSelection([find_task(name) for name in tasks])
        self.session = Session(spec, selection, choose_executor("local", "auto"), workers)
        self._rows_by_task = {task_rows.task.name: task_rows for task_rows in self.session.rows}
        self._path = path
        self._cache = json_store("runs", RunRecord)
        records = []
        if path.exists():
            records += map(RunRecord.model_validate_json, path.read_text(encoding="utf-8").splitlines())
        for entry_path in LEADERBOARD.glob("*/*.json"):
            records += read_entry(entry_path).runs
        self._saved_by_key = {record.key: record for record in records}

    def job(self, run: RunId, protocol: Protocol) -> Job:
        """Make the training job for a run on one of the tasks."""
        return make_job(run, self._rows_by_task[run.task], protocol, self.session.backbone.info.kind)

    def load_or_train(self, jobs: Sequence[Job], learning_rate: float) -> list[RunRecord]:
        """Return each job's result. Only those that are neither saved nor cached are trained."""
        backbone = self.session.backbone
        keys = [run_key(backbone.info, job.input_hash(backbone), learning_rate) for job in jobs]
        for key in keys:
            cached_record = self._cache.get(key)
            if cached_record:
                self._save_if_new(cached_record)
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self._saved_by_key}
        if missing:
            calls = (
                partial(run_job, job=job, learning_rate=learning_rate, key=key)
                for key, job in missing.items()
            )
            with self.session.start_workers(
                self.session.worker_count(_HUGE_WORKLOAD, len(missing))
            ) as workers:
                for record in workers(calls):
                    self._save_if_new(record)
        return [self._saved_by_key[key] for key in keys]

    def calibrate(self, protocol: Protocol) -> float:
        """Choose the learning rate as `evaluate` does, reusing any saved calibration runs."""
        plan = self.session.plan(protocol, {})
        plan.resume(self._saved_by_key.values())
        worker_count = self.session.worker_count(_HUGE_WORKLOAD, len(plan.calibration))
        with self.session.start_workers(worker_count) as workers:
            learning_rate = plan.calibrate(workers)
        for record in plan.records.values():
            self._save_if_new(record)
        print(f"Learning rate: {learning_rate:g}", flush=True)
        return learning_rate

    def _save_if_new(self, record: RunRecord) -> None:
        if record.key in self._saved_by_key:
            return
        self._saved_by_key[record.key] = record
        self._cache.put(record.key, record)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{record.model_dump_json()}\n")
