"""The raw record of a run, from which every metric of an entry is computed.

A *run* trains one or more fresh copies of a model on one task with one seed. Its *kind* says what it
measures:

- `mdl_s`, `mdl_t` and `mdl_t_direct` are *probes*. A probe trains the model to detect one feature, and
  records the *codelength*: the total loss in bits on rows that the model had not trained on yet.
- `calibration` is a probe that tries one candidate learning rate.
- `sweep` and `table_sweep` fine-tune on a training set with a fixed fraction (*rate*) of counterexamples.
- `ladder` fine-tunes several times, with 0, 2, 4, 8... counterexamples. Each of these is a *rung*.
"""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Literal, get_args

from pydantic import Field

from pib_bench.results.base import (
    FailFastList,
    NonNegativeCount,
    NonNegativeNumber,
    Proportion,
    StrictModel,
    is_absent,
)
from pib_bench.results.partitions import Partition, counterexample_partitions

Precision = Literal["float32", "bfloat16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
# Raise this with any change that alters a run's result, so that old runs never mix with new ones.
ENGINE_VERSION = 1
UNKNOWN_DEVICE = "unknown"

_StoredConfusion = dict[Partition, tuple[NonNegativeCount, NonNegativeCount]]
_BinaryDigits = Annotated[str, Field(pattern=r"^[01]*$")]


def count_predictions(predictions: Mapping[Partition, str]) -> dict[Partition, tuple[int, int]]:
    """Turn each partition's string of predicted digits into its numbers of 0s and 1s."""
    return {partition: (digits.count("0"), digits.count("1")) for partition, digits in predictions.items()}


class RunId(StrictModel):
    """Identifies a run within an evaluation. Calibration runs also differ in their learning rate.

    Attributes:
        task: The task's name.
        kind: The kind of run, such as `calibration`, `mdl_s`, `mdl_t`, `ladder` or `sweep`.
        seed: The random seed, which is one of the protocol's.
        rate: The fraction of training rows that are counterexamples. Only a sweep run has one.
    """

    task: str
    kind: str
    seed: int
    rate: Proportion | None = None

    @property
    def is_sweep(self) -> bool:
        """Whether this is a run of a sweep, on a benchmark task or on a user's table."""
        return self.kind in ("sweep", "table_sweep")

    @property
    def is_fine_tuning(self) -> bool:
        """Whether this run trains on the task's own labels, with counterexamples: a sweep run or a ladder."""
        return self.is_sweep or self.kind == "ladder"

    def describe(self) -> str:
        """Return a phrase for messages, such as `the ladder run on npi-plural with seed 1`."""
        rate = "" if self.rate is None else f" at rate {self.rate:g}"
        return f"the {self.kind} run on {self.task}{rate} with seed {self.seed}"


class Rung(StrictModel):
    """One step of a ladder: the result of fine-tuning with one number of counterexamples.

    Attributes:
        counterexamples: The number of counterexamples in the training set.
        fitted: Whether the model fit its training set. None for an estimator, where that is not checked.
        fresh: Whether training started from the pretrained weights. It is false only in old entries, whose
            rungs continued from the model of the rung below.
        confusion: For each partition, the number of test rows predicted 0 and the number predicted 1.
            Empty if training diverged.
        predictions: The predicted labels of each partition, as one digit per test row. Earlier releases
            stored none.
        validation: The confusion counts of the validation rows, which decide the next rung to run.
        precision: The floating-point precision, if it differs from that of the ladder's record.
    """

    counterexamples: NonNegativeCount
    fitted: bool | None
    fresh: bool = Field(default=True, exclude_if=bool)
    confusion: _StoredConfusion = Field(default={})
    predictions: dict[Partition, _BinaryDigits] = Field(default={}, exclude_if=is_absent)
    validation: _StoredConfusion = Field(default={})
    precision: Precision | None = Field(default=None, exclude_if=is_absent)

    @property
    def counted_partitions(self) -> tuple[Partition, ...]:
        """The partitions whose error must fall to 10%: `s_only`, and in a two-sided ladder also `t_only`."""
        # Only a two-sided ladder has `t_only` validation rows. A diverged rung has none, so it gets `s_only`.
        return counterexample_partitions(two_sided="t_only" in self.validation)


class RunRecord(RunId):
    """The raw result of one finished run. Every metric of an entry is computed from these records.

    Attributes:
        key: The run's cache key: a SHA-256 hash of the weights, rows, settings and seed.
        learning_rate: The learning rate that the run used.
        diverged: Whether training diverged, in which case the record holds no measurements. A rung that
            diverges does not set this, and has an empty `confusion` instead.
        block_rows: For a probe, the number of rows in each block. A probe is scored on a block of rows before
            it trains on that block.
        block_bits: For a probe, the total loss on each block, in bits. Their sum is the codelength.
        validation_bits_per_row: For a probe with validation rows, the mean validation loss after each epoch
            of its final model.
        confusion: For each partition, the number of test rows predicted 0 and the number predicted 1.
        fitted: Whether a sweep run fit its training set. None if the protocol does not check that.
        predictions: For a sweep run, the predicted labels of each partition, as one digit per test row.
            Earlier releases stored them only on a user's table.
        rungs: For a ladder, the result at each number of counterexamples that was run.
        bits_limit: For a calibration run, the codelength above which it stops early.
        trained_rows: The number of rows that the run trained on, counting repeats.
        scored_rows: The number of rows that it scored without training on them.
        device: The type of device, such as `cpu`. It is `unknown` for an estimator, which chooses its own.
        precision: The floating-point precision of the computation. A ladder is `bfloat16` if any rung is.
        libraries: The versions of torch and Transformers.
        seconds: The wall-clock time that the run took.
    """

    key: str = Field(pattern=r"^[0-9a-f]{64}$")
    learning_rate: float
    diverged: bool = False
    block_rows: FailFastList[NonNegativeCount] = Field(default=[])
    block_bits: FailFastList[NonNegativeNumber] = Field(default=[])
    validation_bits_per_row: FailFastList[NonNegativeNumber] = Field(default=[])
    confusion: _StoredConfusion = Field(default={})
    fitted: bool | None = Field(default=None, exclude_if=is_absent)
    predictions: dict[Partition, _BinaryDigits] = Field(default={}, exclude_if=is_absent)
    rungs: FailFastList[Rung] = Field(default=[], exclude_if=not_)
    bits_limit: NonNegativeNumber | None = Field(default=None, exclude_if=is_absent)
    trained_rows: NonNegativeCount
    scored_rows: NonNegativeCount
    device: str
    precision: Precision = "float32"
    libraries: str
    seconds: NonNegativeNumber

    @property
    def id(self) -> RunId:
        """The run's task, kind, seed and rate, as a hashable value."""
        return RunId(task=self.task, kind=self.kind, seed=self.seed, rate=self.rate)
