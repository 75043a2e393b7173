"""What `fix` returns and writes."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.schema.accuracy import PartitionAccuracy
from pib_bench.schema.notes import TableWarning
from pib_bench.schema.own_table import LabelNames
from pib_bench.schema.partitions import Fold, Partition
from pib_bench.schema.parts import Precision

Method = Literal["plain", "balanced", "last_layer"]


class FixChange(BaseModel):
    """A method's figure less that of `plain`, on the same test rows, with a paired 95% interval."""

    difference: float
    interval: tuple[float, float]


class FixMethod(BaseModel):
    """How one way of training did. All but `validation` and `validation_score` is of the test rows.

    Attributes:
        worst: The partition with the lowest accuracy.
        worst_accuracy: That accuracy. Its interval is under `partitions`.
        accuracy: Overall accuracy, with the partitions weighted by the result's `shares`.
        interval: Wilson's 95% interval for it.
        partitions: Accuracy on `both`, `neither`, `s_only` and `t_only`, over all classes.
        worst_change: `worst_accuracy` against that of `plain`. None for `plain` itself.
        accuracy_change: The same for `accuracy`.
        validation: Accuracy on validation rows. For `last_layer`, by layers that were fit without them.
        validation_score: The worst partition's expected accuracy given those, by which the method is
            chosen. None where no validation row is a counterexample.
    """

    worst: Partition
    worst_accuracy: float
    accuracy: float
    interval: tuple[float, float]
    partitions: dict[Partition, PartitionAccuracy]
    worst_change: FixChange | None
    accuracy_change: FixChange | None
    validation: dict[Partition, PartitionAccuracy]
    validation_score: float | None


class FixSettings(BaseModel):
    """How the models were trained. Texts were cut at `max_tokens`."""

    passes: int
    learning_rate: float
    batch_size: int
    seed: int
    max_tokens: int
    lora: bool
    random_init: bool
    precision: Precision


class Fix(BaseModel):
    """How each way of training did against a shortcut, and which model was saved.

    Attributes:
        model: The name of the model that training began from.
        revision: Its commit on the Hub.
        classes: Your labels, in the order of the saved model's outputs.
        labels: The label that the shortcut goes with, and the other one.
        settings: How the models were trained.
        rows: The rows that were used, by fold and partition.
        shares: Each partition's weight in overall accuracy: its share of your test rows if you named
            them, and otherwise of the whole table.
        methods: Under `plain`, `balanced` and, unless a note says why not, `last_layer`.
        chosen: The method whose model was saved.
        notes: How the table and the model were read.
        warnings: Those of the notes that are warnings.
    """

    schema_version: Literal[1] = 1
    model: str
    revision: str | None
    classes: list[str]
    labels: LabelNames
    settings: FixSettings
    rows: dict[Fold, dict[Partition, int]]
    shares: dict[Partition, float]
    methods: dict[Method, FixMethod]
    chosen: Method
    notes: list[str]
    warnings: list[TableWarning] = []
