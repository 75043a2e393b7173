"""What four explanations look at: a task, and a model that is fine-tuned on it."""

from collections.abc import Callable
from typing import Any

from pib_bench.data.mixes import rate_counts
from pib_bench.data.rows import load_rows
from pib_bench.data.tasks import GrammarTask, Patterns, Task, list_tasks
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.executors.local import LocalExecutor
from pib_bench.explain.delivery import Delivery
from pib_bench.explain.options import DEFAULT_TASK, TuningOptions, require_known, spec_of
from pib_bench.explain.results import Sentence, Tuning
from pib_bench.explain.tuned import Tuned
from pib_bench.explain.tuning import calibrated_rate, fine_tuned
from pib_bench.files import StrPath
from pib_bench.models.backbone import Backbone
from pib_bench.models.loading import load_backbone
from pib_bench.protocol import load_protocol
from pib_bench.results.entry import RunId
from pib_bench.runner.coverage import coverage_warnings
from pib_bench.runner.jobs import make_job
from pib_bench.scoring import score, tally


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
        require_positive(options.get("workers"), "workers")
        self._size, self._rate = size, options.get("rate", 0) + 0.0
        rate_counts(self._rate, 1)
        if (given := options.get("learning_rate")) is not None and not 0 < given < float("inf"):
            raise PibBenchError(f"A learning rate is a number above 0, not {given}.")
        self._protocol = load_protocol(options.get("protocol", "quick"))
        self.task = one_task(task, options.get("task_dir"))
        self.deliver = Delivery(options, model, size)
        note = self.deliver.reporter.note
        executor = LocalExecutor(options.get("device", "auto"))
        self._spec = spec_of(model, options)
        self._backbone = load_backbone(self._spec, executor.own_device)
        require(self.task, self._backbone)
        (self.rows,) = load_rows([self.task])
        for warning in coverage_warnings(self._backbone, [self.rows]):
            note(warning)
        run = RunId(task=self.task.name, kind="sweep", seed=self._protocol.seeds[0], rate=self._rate)
        self.job = make_job(run, self.rows, self._protocol, self._backbone.info.kind)
        self._learning_rate = given or calibrated_rate(
            self._spec, self._backbone, self._protocol, self.rows, executor, options.get("workers"), note
        )
        punctuation = self.task.declaration.punctuation if isinstance(self.task, GrammarTask) else ""
        self.tuned = Tuned(*fine_tuned(self._backbone, self.job, self._learning_rate, note), punctuation)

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
        predictions = (
            (partition, label)
            for partition, texts in self.job.tests.items()
            for label in self.tuned.predict(texts)
        )
        tuning = Tuning(
            protocol=self._protocol.name,
            rate=self._rate,
            learning_rate=self._learning_rate,
            lora_rank=info.lora_rank,
            errors=score(tally(predictions)).errors,
        )
        named = {"model": info.name, "revision": info.revision, "random_init": self._spec.random_init}
        return named | {"source": self.task.name, "tuning": tuning, "notes": notes}
