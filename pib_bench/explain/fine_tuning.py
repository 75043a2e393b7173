"""A model that is fine-tuned on one task or table, as `evaluate` would, for the methods that look at one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from pib_bench._util.formatting import percent, pluralize
from pib_bench.config import DefaultRate, Patterns, TunedOptions
from pib_bench.data.table_mix import TableMixes
from pib_bench.errors import PibBenchError, option_name
from pib_bench.executors.interface import Executor
from pib_bench.explain.carriers import Sentence, carrier_notes, task_sentence
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.explanation import Explanation, source_fields, task_or_table
from pib_bench.explain.output import ExplanationOutput
from pib_bench.explain.table_rows import table_notes, table_sentences
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.reporting.tables import VERDICTS
from pib_bench.results.base import is_absent
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import RunId, Verdict
from pib_bench.results.protocol import load_protocol
from pib_bench.results.scoring import score, tally
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.shrink import shrink
from pib_bench.runs.table_sweep import mixes_of, sweep_of
from pib_bench.runs.verdicts import verdict_of
from pib_bench.session import Session
from pib_bench.tasks.mixes import rate_counts
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.task import Task

OWN_CONTROL = "This model is not pretrained, so it is its own random control."


class Tuning(BaseModel):
    """How the model was fine-tuned, and its test errors. `rate` is the share of counterexamples."""

    protocol: str
    rate: float
    learning_rate: float
    lora_rank: int | None
    errors: dict[Partition, float]
    protocol_version: int = 1
    verdict: Verdict | None = None
    # Of a user's table: the rows behind each error, and the rate at which it is trained on as it is.
    test_rows: dict[Partition, int] = Field(default={}, exclude_if=is_absent)
    own_rate: float | None = Field(default=None, exclude_if=is_absent)


class TunedExplanation(Explanation):
    """An explanation of a fine-tuned model."""

    tuning: Tuning

    @property
    def features(self) -> str:
        """Those that words can carry. In a user's table, none is known to carry the label."""
        return "s" if self.table else "st"

    def title(self) -> str:
        lora = ", with LoRA" if self.tuning.lora_rank else ""
        rate = f"{self.tuning.rate:.1%}" if self.table else percent(self.tuning.rate)
        as_it_is = " (the data as it is)" * (self.tuning.rate == self.tuning.own_rate)
        return f"{super().title()}, rate {rate}{as_it_is}{lora}"

    def opening(self) -> list[str]:
        if self.table:
            tuning, meaning = self.tuning, self.table.labels.meaning
            return [
                self.title(),
                f"Fine-tuned at a learning rate of {tuning.learning_rate:g}. "
                "`evaluate` says whether it takes the shortcut (s). Its errors:",
                *(
                    f"  {part}, {meaning(part)}: {error:.0%} of {pluralize(tuning.test_rows[part], 'test row')}"
                    for part, error in tuning.errors.items()
                ),
            ]
        errors = ", ".join(f"{partition} {error:.0%}" for partition, error in self.tuning.errors.items())
        verdict = f" The model {VERDICTS[self.tuning.verdict]}." if self.tuning.verdict else ""
        learning_rate = self.tuning.learning_rate
        return [
            self.title(),
            f"Fine-tuned at a learning rate of {learning_rate:g}. Errors: {errors}.{verdict}",
        ]

    def basis(self, rows: int) -> str:
        """Say how far a finding on so many rows can be trusted."""
        unlearned = " The model did not learn, so it says little about s or t."
        return (
            f"This rests on {pluralize(rows, 'test row')} and one fine-tuning: another seed may differ."
            + unlearned * (self.tuning.verdict == "unlearned")
        )

    def name_parts(self) -> list[str]:
        version = self.tuning.protocol_version
        protocol = self.tuning.protocol + (f"-{version}" if version > 1 else "")
        return [*super().name_parts(), protocol, f"rate-{self.tuning.rate:g}"]


class FineTuning:
    """Fine-tunes a model by a method's options. `require` may refuse it before any training.

    `size` is the number of rows a partition that the method uses, and `choices` are its other arguments.
    """

    def __init__(
        self,
        model: object,
        task: Patterns,
        size: int | None,
        options: TunedOptions,
        require: Callable[[Task, Backbone], None] = lambda *_: None,
        **choices: object,
    ) -> None:
        self.size, self._rate = size or 0, options["rate"] + 0.0
        self.output = ExplanationOutput(model, size, options | {"rate": self._rate}, **choices)
        rate_counts(self._rate, 1)
        if options["counterexamples"] is not None and (self._rate or options["data"] is not None):
            raise PibBenchError(
                f"{option_name('counterexamples')} goes with a task, and without {option_name('rate')}."
            )
        if (given := options["learning_rate"]) is not None and not 0 < given < math.inf:
            raise PibBenchError(f"A learning rate is a number above 0, not {given}.")
        self._protocol = load_protocol(options["protocol"])
        self.selection = selection = task_or_table(task, options).for_protocol(self._protocol)
        self._session = session = Session.open(model, options, selection)
        (self.rows,) = session.rows
        self.task, kind = self.rows.task, session.backbone.info.kind
        require(self.task, session.backbone)
        if selection.own:
            self._protocol, _ = shrink(self._protocol, kind, selection.own)
        conditions = Conditions(self._protocol, kind, self.task)
        self._mixes = mixes_of(conditions) if self.task.table else None
        if self._mixes:
            self._rate = _table_rate(options["rate"], self._mixes, self._protocol.rates)
        elif (rows := options["counterexamples"]) is not None:
            self._rate = _rate_of(rows, conditions.settings.train_rows)
        self.job = _job_at(self._rate, self.rows, conditions)
        self._learning_rate = given or session.calibrate(self._protocol)
        setup, weights, self._fitted = session.fine_tuned(self.job, self._learning_rate)
        self.classifier = TunedClassifier(setup, weights, self.task.punctuation)

    def sentences(self) -> list[Sentence]:
        """Take the first test rows of each partition, with what the model says of them."""
        if own := self.selection.own:
            return table_sentences(own, self.size, self.classifier)
        tables = [
            self.rows.select("test", partition).slice(0, self.size) for partition in self.rows.partitions
        ]
        rows = [row for table in tables for row in table.to_pylist()]
        predictions = self.classifier.predict([row["text"] for row in rows])
        return [task_sentence(row, prediction) for row, prediction in zip(rows, predictions, strict=True)]

    def notes(self, sentences: Sequence[Sentence]) -> list[str]:
        """Say what does not apply to these sentences."""
        own = self.selection.own
        return table_notes(own, sentences, self.size) if own else carrier_notes(sentences)

    @cached_property
    def untrained(self) -> Backbone | None:
        """A copy of the model with random weights, as a control. None if it has such weights itself."""
        session = self._session
        return None if session.backbone.info.random_init else random_copy(session.spec, session.executor)

    @property
    def spec(self) -> ModelSpec:
        return self._session.spec

    def named_fields(self) -> dict[str, Any]:
        """Return the fields of `Explanation` that name the model and the data."""
        info = self._session.backbone.info
        named = {"model": info.name, "revision": info.revision, "random_init": self.spec.random_init}
        return named | source_fields(self.selection)

    def common_fields(self, notes: list[str]) -> dict[str, Any]:
        """Return the fields of `TunedExplanation`."""
        return self.named_fields() | {"tuning": self._tuning, "notes": notes}

    @cached_property
    def _tuning(self) -> Tuning:
        info, tests = self._session.backbone.info, self.job.tests.items()
        predictions = ((part, label) for part, texts in tests for label in self.classifier.predict(texts))
        errors = score(tally(predictions)).errors
        return Tuning(
            protocol=self._protocol.name,
            rate=self._rate,
            learning_rate=self._learning_rate,
            lora_rank=info.lora_rank,
            errors=errors,
            protocol_version=self._protocol.version,
            verdict=verdict_of(errors, self._fitted),
            test_rows={part: len(texts) for part, texts in tests if self.task.own_data},
            own_rate=self._mixes.own_rate if self._mixes else None,
        )


def random_copy(spec: ModelSpec, executor: Executor) -> Backbone:
    """Load a model's architecture with random weights, to be read and never trained."""
    return load_backbone(replace(spec, random_init=True, frozen=True, lora=False), executor.own_device)


def _rate_of(counterexamples: int, size: int) -> float:
    if not 0 <= counterexamples < size:
        raise PibBenchError(
            f"{option_name('counterexamples')} is from 0 to {size - 1:,}, not {counterexamples}."
        )
    # Rounded down, since a rate's rows are rounded up.
    return math.floor(Fraction(counterexamples, size) * 10**12) / 10**12


def _job_at(rate: float, rows: TaskRows, conditions: Conditions) -> Job:
    """Return the sweep run at this rate. At a rung's rate, that is the rung."""
    sweep, seed = sweep_of(conditions), conditions.protocol.seeds[0]
    return sweep.job(RunId(task=rows.task.name, kind=sweep.name, seed=seed, rate=rate), rows, conditions)


def _table_rate(asked: float, mixes: TableMixes, measured: Sequence[float]) -> float:
    """Return the rate in whole rows. One that `evaluate` prints, rounded, stands for its own."""
    if isinstance(asked, DefaultRate):
        return mixes.own_rate
    nearest = min(measured, key=lambda rate: abs(rate - asked))
    if f"{nearest:.1%}" == f"{asked:.1%}":
        return nearest
    if asked > mixes.balanced_rate:
        raise PibBenchError(
            f"This table allows a {option_name('rate')} of at most {mixes.balanced_rate:.3f}, not {asked:g}. "
            f"`evaluate` measures it at {', '.join(f'{rate:.3f}' for rate in measured)}."
        )
    return round(asked * mixes.size) / mixes.size
