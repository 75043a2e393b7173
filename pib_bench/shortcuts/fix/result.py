"""What `fix` returns and writes."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.results.notes import TableWarning
from pib_bench.results.own_table import LabelNames
from pib_bench.results.partitions import Fold, Partition
from pib_bench.results.parts import Precision
from pib_bench.shortcuts.shared_results import Challenge, ShortcutLabels

RESULT_FILE = "fix.json"
Method = Literal["original", "plain", "control", "offset", "edit", "balanced", "last_layer"]
# Those that fine-tune the model, and those that can be asked for.
TRAINED: tuple[Method, ...] = ("plain", "offset", "edit", "balanced")
METHODS: tuple[Method, ...] = (*TRAINED, "control", "last_layer")
DEFAULT_METHODS: tuple[Method, ...] = ("plain", "control", "offset")


class FixChange(BaseModel):
    """One method's figure less another's, on the same test rows, with a paired 95% interval."""

    difference: float
    interval: tuple[float, float]


class FixMethod(BaseModel):
    """How one way of training did. All but `validation` and `validation_score` is of the test rows.

    Attributes:
        worst: The partition with the lowest accuracy.
        worst_shortcut: The shortcut whose partition that is. `partitions` and `validation` are its.
        worst_accuracy: That accuracy. Its interval is under `partitions`.
        accuracy: Overall accuracy, with the partitions weighted by the result's `shares`.
        interval: Wilson's 95% interval for it.
        partitions: Accuracy on `both`, `neither`, `s_only` and `t_only`, over all classes.
        shortcuts: The same for each shortcut, by its name.
        challenge: Accuracy on the challenge sets, if there are any.
        worst_change: `worst_accuracy` against that of `plain`. None for `plain` itself.
        accuracy_change: The same for `accuracy`.
        worst_over_original: `worst_accuracy` against that of your own model, if it came with a head.
        accuracy_over_original: The same for `accuracy`.
        validation_accuracy: Overall accuracy on validation rows, which `max_loss` bounds.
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
    validation_accuracy: float | None = None
    worst_shortcut: str | None = None
    shortcuts: dict[str, dict[Partition, PartitionAccuracy]] = {}
    challenge: Challenge | None = None
    worst_over_original: FixChange | None = None
    accuracy_over_original: FixChange | None = None


class FixTrade(BaseModel):
    """The accuracy on test rows of the model that this `max_loss` would save."""

    max_loss: float
    worst_accuracy: float
    accuracy: float


class FixSettings(BaseModel):
    """How the models were trained. Each made so many `passes`, and texts were cut at `max_tokens`."""

    passes: int
    learning_rate: float
    batch_size: int
    seed: int
    max_tokens: int
    lora: bool
    random_init: bool
    precision: Precision
    max_loss: float = 1


class FixPlan(BaseModel):
    """What `fix` would do, as `dry_run` returns it.

    Attributes:
        methods: Those among which it would choose.
        trained: Those that it would fine-tune the model for.
        rows: The rows that it would use, by fold and partition.
        seconds: The least and the most time that it is likely to take.
        notes: How the table and the model were read.
        warnings: Those of the notes that are warnings.
    """

    methods: list[Method]
    trained: list[Method]
    rows: dict[Fold, dict[Partition, int]]
    seconds: tuple[float, float]
    notes: list[str]
    warnings: list[TableWarning]


class Fix(BaseModel):
    """How each way of training did against a shortcut, and which model was saved.

    Attributes:
        model: The name of the model that training began from.
        revision: Its commit on the Hub.
        classes: Your labels, in the order of the saved model's outputs.
        labels: The label that the first shortcut goes with, and the other one.
        shortcuts: Each shortcut's name, and all the classes that it goes with.
        settings: How the models were trained.
        rows: The rows that were used, by fold and partition. With several shortcuts, a row counts as a
            counterexample if it is one for any.
        shares: Each partition's weight in overall accuracy: its share of your test rows if you named
            them, and otherwise of the whole table.
        methods: `plain` and those that were asked for, the `control`, and as `original` your own model, if it
            came with a head for these labels.
        baseline: A linear SVM on TF-IDF, fit to the same rows.
        chosen: The method whose model was saved.
        over_control: Its worst accuracy against that of the `control`. None if it is that, or `plain`.
        credited: Whether that gain is beyond chance, and plain training leans on a shortcut.
        challenge_change: Its accuracy on the challenge sets against that of `original`, or else `plain`.
        trade: What other bounds on the loss in overall accuracy would have given.
        methods_asked: The methods among which it was chosen.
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
    shortcuts: list[ShortcutLabels] = []
    methods_asked: list[Method] = []
    baseline: FixMethod | None = None
    over_control: FixChange | None = None
    credited: bool = False
    challenge_change: FixChange | None = None
    trade: list[FixTrade] = []
    notes: list[str]
    warnings: list[TableWarning] = []

    def meaning(self, partition: Partition, shortcut: str | None) -> str:
        """Describe the rows of one shortcut's partition."""
        words = next((one for one in self.shortcuts if one.feature == shortcut), self.labels).meaning(
            partition
        )
        return f"{words.removesuffix('the shortcut')}{shortcut}" if self.shortcuts[1:] else words
