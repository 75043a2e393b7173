"""Runs for the benchmarks that take hours, kept in the repository so that any machine can go on with them."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from pib_bench import read_entry
from pib_bench._util.cache import json_store
from pib_bench.data.selection import Selection
from pib_bench.executors.choice import choose_executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.parts import RunId, RunRecord
from pib_bench.results.protocol import Protocol
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.runs.plan import run_key
from pib_bench.session import Session
from pib_bench.tasks.catalogue import find_task

LEADERBOARD = Path(__file__).parents[1] / "leaderboard"


class SavedRuns:
    """One model's runs: from the filed entries, a benchmark's own file or the cache, or by training."""

    def __init__(self, own_file: Path, spec: ModelSpec, tasks: Iterable[str], workers: int | None) -> None:
        selection = Selection([find_task(name) for name in tasks])
        self.session = Session(spec, selection, choose_executor("local", "auto"), workers)
        self._rows = {rows.task.name: rows for rows in self.session.rows}
        self._own_file, self._cache = own_file, json_store("runs", RunRecord)
        lines = own_file.read_text(encoding="utf-8").splitlines() if own_file.exists() else []
        filed = [run for path in LEADERBOARD.glob("*/*.json") for run in read_entry(path).runs]
        self._known = {run.key: run for run in [*map(RunRecord.model_validate_json, lines), *filed]}

    def job(self, run: RunId, protocol: Protocol) -> Job:
        return make_job(run, self._rows[run.task], protocol, self.session.backbone.info.kind)

    def records(self, jobs: Sequence[Job], learning_rate: float) -> list[RunRecord]:
        backbone = self.session.backbone
        keys = [run_key(backbone.info, job.input_hash(backbone), learning_rate) for job in jobs]
        for record in filter(None, map(self._cache.get, keys)):
            self._keep(record)
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self._known}
        if missing:
            with self.session.start_workers(self.session.worker_count(1e9, len(missing))) as workers:
                for record in workers(
                    partial(run_job, job=job, learning_rate=learning_rate, key=key)
                    for key, job in missing.items()
                ):
                    self._keep(record)
        return [self._known[key] for key in keys]

    def calibrate(self, protocol: Protocol) -> float:
        plan = self.session.plan(protocol, {})
        plan.resume(self._known.values())
        with self.session.start_workers(self.session.worker_count(1e9, len(plan.calibration))) as workers:
            learning_rate = plan.calibrate(workers)
        for record in plan.records.values():
            self._keep(record)
        print(f"Learning rate: {learning_rate:g}", flush=True)
        return learning_rate

    def _keep(self, record: RunRecord) -> None:
        if record.key not in self._known:
            self._known[record.key] = record
            self._cache.put(record.key, record)
            with self._own_file.open("a", encoding="utf-8") as file:
                file.write(f"{record.model_dump_json()}\n")
