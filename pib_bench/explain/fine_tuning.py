"""A model that is fine-tuned on one task, as `evaluate` would, for the methods that look at one."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from pib_bench._util.terminal import percent
from pib_bench.data.mixes import rate_counts
from pib_bench.data.task import Task
from pib_bench.errors import PibBenchError
from pib_bench.explain.carriers import Sentence
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.explanation import Explanation, one_task
from pib_bench.explain.output import ExplanationOutput
from pib_bench.models.backbone import Backbone
from pib_bench.reporting.tables import VERDICTS
from pib_bench.runs.kinds import make_job
from pib_bench.runs.sweep import SWEEP
from pib_bench.runs.verdicts import verdict_of
from pib_bench.schema.entry import RunId, Verdict
from pib_bench.schema.partitions import Partition
from pib_bench.schema.protocol import Protocol, load_protocol
from pib_bench.schema.scoring import score, tally
from pib_bench.session import Session


class Tuning(BaseModel):
    """How the model was fine-tuned, and its test errors. `rate` is the share of counterexamples."""

    protocol: str
    rate: float
    learning_rate: float
    lora_rank: int | None
    errors: dict[Partition, float]
    protocol_version: int = 1
    verdict: Verdict | None = None


class TunedExplanation(Explanation):
    """An explanation of a fine-tuned model."""

    tuning: Tuning

    def title(self) -> str:
        lora = ", with LoRA" if self.tuning.lora_rank else ""
        return f"{super().title()}, rate {percent(self.tuning.rate)}{lora}"

    def opening(self) -> list[str]:
        errors = ", ".join(f"{partition} {error:.0%}" for partition, error in self.tuning.errors.items())
        verdict = f" The model {VERDICTS[self.tuning.verdict]}." if self.tuning.verdict else ""
        learning_rate = self.tuning.learning_rate
        return [
            self.title(),
            f"Fine-tuned at a learning rate of {learning_rate:g}. Errors: {errors}.{verdict}",
        ]

    def name_parts(self) -> list[str]:
        version = self.tuning.protocol_version
        protocol = self.tuning.protocol + (f"-{version}" if version > 1 else "")
        return [*super().name_parts(), protocol, f"rate-{self.tuning.rate:g}"]


class FineTuning:
    """Fine-tunes the model that a method's keywords name. `require` may refuse it before any training."""

    def __init__(
        self, keywords: Mapping[str, Any], require: Callable[[Task, Backbone], None] = lambda *_: None
    ) -> None:
        self._size, self._rate = keywords["rows"], keywords["rate"] + 0.0
        self.output = ExplanationOutput({**keywords, "rate": self._rate})
        rate_counts(self._rate, 1)
        if (given := keywords["learning_rate"]) is not None and not 0 < given < math.inf:
            raise PibBenchError(f"A learning rate is a number above 0, not {given}.")
        self._protocol = load_protocol(keywords["protocol"])
        self._session = session = Session.open(keywords, one_task(keywords["task"], keywords["task_dir"]))
        (self.rows,) = session.rows
        self.task = self.rows.task
        require(self.task, session.backbone)
        run = RunId(task=self.task.name, kind=SWEEP.name, seed=self._protocol.seeds[0], rate=self._rate)
        self.job = make_job(run, self.rows, self._protocol, session.backbone.info.kind)
        self._learning_rate = given or session.calibrate(self._calibrating_alone())
        setup, weights, self._fitted = session.fine_tuned(self.job, self._learning_rate)
        self.classifier = TunedClassifier(setup, weights, self.task.punctuation)

    def sentences(self) -> list[Sentence]:
        """Take the first test rows of each partition, with what the model says of them."""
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
            for row, prediction in zip(
                rows, self.classifier.predict([row["text"] for row in rows]), strict=True
            )
        ]

    def common_fields(self, notes: list[str]) -> dict[str, Any]:
        """Return the fields of `TunedExplanation`."""
        info, tests = self._session.backbone.info, self.job.tests.items()
        predictions = ((part, label) for part, texts in tests for label in self.classifier.predict(texts))
        errors = score(tally(predictions)).errors
        tuning = Tuning(
            protocol=self._protocol.name,
            rate=self._rate,
            learning_rate=self._learning_rate,
            lora_rank=info.lora_rank,
            errors=errors,
            protocol_version=self._protocol.version,
            verdict=verdict_of(errors, self._fitted),
        )
        named = {"model": info.name, "revision": info.revision, "random_init": self._session.spec.random_init}
        return named | {"source": self.task.name, "tuning": tuning, "notes": notes}

    def _calibrating_alone(self) -> Protocol:
        """Return the protocol, calibrating on this task alone, which takes a third of the time of three."""
        if (calibration := self._protocol.calibration) is None:
            return self._protocol
        size = min(calibration.rows, 2 * self.rows.select("validation", "both").num_rows)
        alone = calibration.model_copy(update={"tasks": [self.task.name], "rows": size})
        return self._protocol.model_copy(update={"calibration": alone})
