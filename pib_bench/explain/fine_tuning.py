"""Fine-tune a model on one task or table, for the methods that inspect it.

It is the run that `evaluate` would do with the protocol's first seed, but in float32, where `evaluate` may
use bfloat16. The `rate` is the fraction of training rows that are counterexamples to the shortcut.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from pib_bench.config import DefaultRate, Patterns, TunedOptions
from pib_bench.data.table_mix import TableMixes
from pib_bench.errors import PibBenchError, option_name
from pib_bench.executors.interface import Executor
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.explanation import Explanation, select_task_or_table, source_fields
from pib_bench.explain.sentences import (
    FEATURES,
    Sentence,
    table_notes,
    table_sentences,
    task_notes,
    task_sentence,
)
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.base import is_absent
from pib_bench.results.metrics import Verdict
from pib_bench.results.partitions import Partition, confusion_by_partition, score_confusion
from pib_bench.results.protocol import load_protocol
from pib_bench.results.records import RunId
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.table_protocol import protocol_for_table
from pib_bench.runs.table_sweep import mixes_of, sweep_of
from pib_bench.runs.verdicts import verdict_of
from pib_bench.session import Session
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import partition_sizes_for_rate
from pib_bench.tasks.task import Task

NOT_PRETRAINED_NOTE = "This model is not pretrained, so it is its own random control."
# Raises `PibBenchError` if a method does not apply to this task or model.
Precondition = Callable[[Task, Backbone], None]


class Tuning(BaseModel):
    """How the model was fine-tuned, and its test errors.

    Attributes:
        protocol: The name of the protocol that gave the hyperparameters.
        rate: The fraction of training rows that were counterexamples.
        learning_rate: The learning rate, as given or calibrated.
        lora_rank: The rank of the LoRA adapters. None if all the parameters were trained.
        errors: The error rate in each partition, on the test rows that the protocol uses.
        protocol_version: The protocol's version.
        verdict: The first of these that applies: the model did not learn the task (`unlearned`), gets at
            least half of `s_only` wrong (`spurious`), gets at least half of `t_only` wrong (`conjunction`),
            or follows t (`target`).
        test_rows: For a user's table, the number of test rows in each partition.
        own_rate: For a user's table with the mix `data`, the rate that keeps its original proportions.
    """

    protocol: str
    rate: float
    learning_rate: float
    lora_rank: int | None
    errors: dict[Partition, float]
    protocol_version: int = 1
    verdict: Verdict | None = None
    test_rows: dict[Partition, int] = Field(default={}, exclude_if=is_absent)
    own_rate: float | None = Field(default=None, exclude_if=is_absent)


class TunedExplanation(Explanation):
    """An explanation of a fine-tuned model.

    Attributes:
        tuning: How the model was fine-tuned, and its test errors.
    """

    tuning: Tuning

    @property
    def features(self) -> tuple[str, ...]:
        """The features whose words can be marked. In a user's table, the words behind t are unknown."""
        return ("s",) if self.table else FEATURES


class FineTuning:
    """Fine-tunes a model, or loads its weights from the cache, and holds what the methods need to inspect it.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory.
        task: The name of one task, or None for the default task or the table in `options`.
        rows_per_partition: How many rows of each partition a method uses.
        options: The options of the public function, with their defaults filled in.
        precondition: A check that runs after the model has loaded and before any training.

    Attributes:
        rows_per_partition: As above. It may be changed between methods.
        selection: The selected task or table.
        task_rows: The rows of that task or table, in all splits.
        task: The task that the rows belong to. A user's table is wrapped as a task too.
        job: The fine-tuning run, with its training and test texts.
        classifier: The fine-tuned model.
    """

    def __init__(
        self,
        model: object,
        task: Patterns,
        rows_per_partition: int,
        options: TunedOptions,
        precondition: Precondition | None = None,
    ) -> None:
        self.rows_per_partition = rows_per_partition
        _check_training_options(options)
        self._protocol = load_protocol(options["protocol"])
        self.selection = select_task_or_table(task, options).for_protocol(self._protocol)
        self._session = Session.open(model, options, self.selection)
        (self.task_rows,) = self._session.rows
        self.task = self.task_rows.task
        if precondition:
            precondition(self.task, self._session.backbone)

        model_kind = self._session.backbone.info.kind
        if self.selection.table:
            self._protocol, _ = protocol_for_table(self._protocol, model_kind, self.selection.table)
        conditions = Conditions(self._protocol, model_kind, self.task)
        self._mixes = mixes_of(conditions) if self.task.table else None
        if self._mixes:
            self._rate = _table_rate(options["rate"], self._mixes, self._protocol.rates)
        elif options["counterexamples"] is not None:
            self._rate = _rate_for_count(options["counterexamples"], conditions.settings.train_rows)
        else:
            self._rate = rate_as_float(options["rate"])

        self.job = _fine_tuning_job(self._rate, self.task_rows, conditions)
        self._learning_rate = options["learning_rate"] or self._session.calibrate(self._protocol)
        setup, weights, self._fits_training_set = self._session.fine_tuned(self.job, self._learning_rate)
        self.classifier = TunedClassifier(setup, weights, self.task.punctuation)

    def sentences(self) -> list[Sentence]:
        """Return up to `rows_per_partition` test rows of each partition, with the model's predictions."""
        if self.selection.table:
            sentences = table_sentences(
                self.selection.table, self.rows_per_partition, self.classifier.backbone
            )
            texts = [sentence.text for sentence in sentences]
        else:
            rows = []
            for partition in self.task_rows.partitions:
                rows += self.task_rows.select("test", partition).slice(0, self.rows_per_partition).to_pylist()
            sentences = [task_sentence(row) for row in rows]
            texts = [row["text"] for row in rows]
        for sentence, prediction in zip(sentences, self.classifier.predict(texts), strict=True):
            sentence.prediction = prediction
        return sentences

    def notes_on(self, sentences: Sequence[Sentence]) -> list[str]:
        """Return notes on the limits of these sentences, such as a feature that has no marked words."""
        if self.selection.table:
            return table_notes(self.selection.table, sentences, self.rows_per_partition)
        return task_notes(sentences)

    @property
    def spec(self) -> ModelSpec:
        """The settings with which the model was loaded."""
        return self._session.spec

    @cached_property
    def random_control(self) -> Backbone | None:
        """The same architecture with random weights. None if the model itself started from random weights."""
        if self._session.backbone.info.random_init:
            return None
        return load_random_control(self.spec, self._session.executor)

    def release_random_control(self) -> None:
        """Free the memory of `random_control`, if it was loaded."""
        vars(self).pop("random_control", None)

    def explanation_fields(self) -> dict[str, Any]:
        """Return the fields of an `Explanation` that name the model and the data."""
        info = self._session.backbone.info
        model_fields = {"model": info.name, "revision": info.revision, "random_init": self.spec.random_init}
        return model_fields | source_fields(self.selection)

    def result_fields(self, notes: list[str]) -> dict[str, Any]:
        """Return the fields that every `TunedExplanation` has, with the given notes."""
        return self.explanation_fields() | {"tuning": self.training_summary, "notes": notes}

    @cached_property
    def training_summary(self) -> Tuning:
        """The settings of the fine-tuning run, and the model's errors on all of that run's test rows."""
        predictions = []
        for partition, texts in self.job.tests.items():
            predictions += [(partition, label) for label in self.classifier.predict(texts)]
        errors = score_confusion(confusion_by_partition(predictions)).errors
        test_rows = {partition: len(texts) for partition, texts in self.job.tests.items()}
        return Tuning(
            protocol=self._protocol.name,
            rate=self._rate,
            learning_rate=self._learning_rate,
            lora_rank=self._session.backbone.info.lora_rank,
            errors=errors,
            protocol_version=self._protocol.version,
            verdict=verdict_of(errors, self._fits_training_set),
            test_rows=test_rows if self.task.own_data else {},
            own_rate=self._mixes.own_rate if self._mixes else None,
        )


def load_random_control(spec: ModelSpec, executor: Executor) -> Backbone:
    """Load a frozen copy of a model's architecture with random weights."""
    return load_backbone(replace(spec, random_init=True, frozen=True, lora=False), executor.main_device)


def rate_as_float(rate: float) -> float:
    """Return a rate as a plain float, so that 0, 0.0 and -0.0 give the same result and file name."""
    return rate + 0.0


def check_learning_rate(learning_rate: float | None) -> None:
    """Raise `PibBenchError` if a learning rate was given and is not a positive, finite number."""
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise PibBenchError(f"A learning rate is a number above 0, not {learning_rate}.")


def _check_training_options(options: TunedOptions) -> None:
    rate = rate_as_float(options["rate"])
    # This raises an error unless the rate is from 0 to 1.
    partition_sizes_for_rate(rate, 1)
    if options["counterexamples"] is not None and (rate or options["data"] is not None):
        raise PibBenchError(
            f"{option_name('counterexamples')} goes with a task, and without {option_name('rate')}."
        )
    check_learning_rate(options["learning_rate"])


def _rate_for_count(counterexamples: int, train_rows: int) -> float:
    """Return the rate that gives exactly this many counterexamples in the training set."""
    if not 0 <= counterexamples < train_rows:
        raise PibBenchError(
            f"{option_name('counterexamples')} is from 0 to {train_rows - 1:,}, not {counterexamples}."
        )
    # Round down, because the number of rows that a rate gives is rounded up.
    return math.floor(Fraction(counterexamples, train_rows) * 10**12) / 10**12


def _fine_tuning_job(rate: float, task_rows: TaskRows, conditions: Conditions) -> Job:
    """Return the run that `evaluate` would train at this rate, with the protocol's first seed."""
    sweep = sweep_of(conditions)
    run_id = RunId(task=task_rows.task.name, kind=sweep.name, seed=conditions.protocol.seeds[0], rate=rate)
    return sweep.job(run_id, task_rows, conditions)


def _table_rate(requested: float, mixes: TableMixes, evaluated_rates: Sequence[float]) -> float:
    """Return the rate at which to train on a user's table. If the user gave none, it is the table's own.

    `evaluate` prints its rates rounded, so a request that rounds to one of `evaluated_rates` means that rate.
    Any other request is rounded to a whole number of rows.
    """
    if isinstance(requested, DefaultRate):
        return mixes.own_rate
    nearest = min(evaluated_rates, key=lambda rate: abs(rate - requested))
    if f"{nearest:.1%}" == f"{requested:.1%}":
        return nearest
    if requested > mixes.balanced_rate:
        listed_rates = ", ".join(f"{rate:.3f}" for rate in evaluated_rates)
        raise PibBenchError(
            f"This table allows a {option_name('rate')} of at most {mixes.balanced_rate:.3f}, "
            f"not {requested:g}. `evaluate` measures it at {listed_rates}."
        )
    return round(requested * mixes.size) / mixes.size
