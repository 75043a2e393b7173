"""The model that four explanations look at: fine-tuned once, as `evaluate` would, and kept in the cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from pib_bench.data.mixes import rate_counts
from pib_bench.data.partitions import TRUTH
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.tasks import Patterns, Task, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import require_workers
from pib_bench.executors.local import LocalExecutor
from pib_bench.explain.delivery import Delivery
from pib_bench.explain.options import DEFAULT_TASK, TuningOptions, require_known, spec_of
from pib_bench.explain.results import Sentence, Tuning
from pib_bench.explain.tuned import Tuned, trained_weights
from pib_bench.files import StrPath, cache_dir, replacing, require_writable_folder
from pib_bench.measures.job import Job
from pib_bench.measures.run import examples, prepare
from pib_bench.models.backbone import Backbone
from pib_bench.models.loading import load_backbone
from pib_bench.protocol import load_protocol
from pib_bench.results.entry import RunId
from pib_bench.runner.coverage import coverage_warnings
from pib_bench.runner.jobs import make_job
from pib_bench.runner.plan import Plan, run_key
from pib_bench.runner.shard import Shard
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError
from pib_bench.training.loop import fit


def one_task(patterns: Patterns, task_dir: StrPath | None) -> Task:
    task, *others = list_tasks(patterns or DEFAULT_TASK, task_dir=task_dir)
    if others:
        raise PibBenchError(f"This explains one task at a time, not {len(others) + 1}. Try {task.name}.")
    return task


class Subject:
    """`require` may refuse the task and the model before any training."""

    def __init__(
        self,
        model: StrPath,
        task: Patterns,
        size: int,
        options: TuningOptions,
        require: Callable[[Task, Backbone], None] = lambda *_: None,
    ) -> None:
        require_known(options, TuningOptions, size)
        require_workers(options.get("workers"))
        self._size, self._rate = size, options.get("rate", 0) + 0.0
        rate_counts(self._rate, 1)
        if (given := options.get("learning_rate")) is not None and not 0 < given < float("inf"):
            raise PibBenchError(f"A learning rate is a number above 0, not {given}.")
        self._protocol = load_protocol(options.get("protocol", "quick"))
        self.task = one_task(task, options.get("task_dir"))
        self.deliver = Delivery(options, model, size)
        self._note = self.deliver.reporter.note
        self._executor = LocalExecutor(options.get("device", "auto"))
        self._spec = spec_of(model, options)
        self._backbone = load_backbone(self._spec, self._executor.own_device)
        require(self.task, self._backbone)
        (self.rows,) = load_rows([self.task])
        for warning in coverage_warnings(self._backbone, [self.rows]):
            self._note(warning)
        run = RunId(task=self.task.name, kind="sweep", seed=self._protocol.seeds[0], rate=self._rate)
        self.job = make_job(run, self.rows, self._protocol, self._backbone.info.kind)
        self._learning_rate = given or self._calibrate(self.rows, options.get("workers"))
        self.tuned = self._fine_tune(self.job)

    def sentences(self) -> list[Sentence]:
        """The first test rows of each partition, with what the model says of them."""
        tables = [
            self.rows.select("test", partition).slice(0, self._size) for partition in self.rows.partitions
        ]
        rows = [row for table in tables for row in table.to_pylist()]
        return [
            Sentence(
                partition=row["partition"],
                words=row["text"].split(),
                s_positions=row.get("s_positions", []),
                t_positions=row.get("t_positions", []),
                prediction=prediction,
            )
            for row, prediction in zip(rows, self.tuned.predict([row["text"] for row in rows]), strict=True)
        ]

    def heading(self, notes: list[str]) -> dict[str, Any]:
        """The fields that every explanation of it has."""
        info = self._backbone.info
        errors = {
            partition: sum(label != TRUTH[partition].t for label in self.tuned.predict(texts)) / len(texts)
            for partition, texts in self.job.tests.items()
        }
        tuning = Tuning(
            protocol=self._protocol.name,
            rate=self._rate,
            learning_rate=self._learning_rate,
            lora_rank=info.lora_rank,
            errors=errors,
        )
        named = {"model": info.name, "revision": info.revision, "random_init": self._spec.random_init}
        return named | {"source": self.task.name, "tuning": tuning, "notes": notes}

    def _calibrate(self, rows: TaskRows, workers: int | None) -> float:
        """On this task alone, which takes a third of the time of the protocol's three."""
        protocol = self._protocol
        if protocol.calibration:
            size = min(protocol.calibration.rows, 2 * rows.select("validation", "both").num_rows)
            alone = protocol.calibration.model_copy(update={"tasks": [rows.task.name], "rows": size})
            protocol = protocol.model_copy(update={"calibration": alone})
        plan = Plan(self._backbone, protocol, {}, [rows], Shard())
        plan.resume()
        if pending := plan.pending():
            self._note("Choosing a learning rate...")
            work = sum(run.work for run in pending)
            workers = workers or self._executor.default_workers(self._backbone, work, len(pending))
            with self._executor.start(self._spec, self._backbone, workers) as run_all:
                for record in run_all(plan.orders(pending)):
                    plan.finish(record)
            plan.resume()
        if plan.learning_rate is None:
            raise PibBenchError("Training diverged at every learning rate. Give a lower --learning-rate.")
        return plan.learning_rate

    def _fine_tune(self, job: Job) -> Tuned:
        setup, tokens = prepare(self._backbone, job, self._learning_rate)
        key = run_key(self._backbone.info, job.content_hash(), self._learning_rate)
        path = cache_dir() / "tuned" / f"{key}.safetensors"
        with suppress(OSError, SafetensorError):
            return Tuned(setup, safetensors.torch.load_file(path))
        require_writable_folder(path.parent)
        self._note(f"Fine-tuning {self._spec.name} on {job.id.task}...")
        try:
            weights = trained_weights(
                within_memory(lambda setup: fit(setup, examples(job.train, tokens)), setup)
            )
            if not all(weight.isfinite().all() for weight in weights.values()):
                raise DivergedError
        except DivergedError as error:
            raise PibBenchError("Training diverged. Give a lower --learning-rate.") from error
        with replacing(path) as scratch:
            scratch.write_bytes(safetensors.torch.save(weights))
        return Tuned(setup, weights)
