"""The results that `fix` returns, and writes to `fix.json`.

A shortcut and the label that it predicts divide the rows into four groups, which the fields call partitions:
`both`, `neither`, `s_only` (the shortcut without the label) and `t_only` (the label without the shortcut).
The last two are the counterexamples.
"""

from typing import Literal

from pydantic import BaseModel

from pib_bench.data.positive_label import ShortcutLabels
from pib_bench.results.notes import TableWarning
from pib_bench.results.partitions import Partition, SplitName
from pib_bench.results.records import Precision
from pib_bench.results.user_table import LabelNames, PartitionAccuracy
from pib_bench.shortcuts.shared_results import Challenge

RESULT_FILE = "fix.json"
Method = Literal["original", "plain", "control", "offset", "edit", "balanced", "last_layer"]
# `TRAINED` are the methods that need their own fine-tuning run, and `METHODS` all that a user can ask for.
TRAINED: tuple[Method, ...] = ("plain", "offset", "edit", "balanced")
METHODS: tuple[Method, ...] = (*TRAINED, "control", "last_layer")
DEFAULT_METHODS: tuple[Method, ...] = ("plain", "control", "offset")


class FixChange(BaseModel):
    """The difference in accuracy between two methods on the same test rows.

    Attributes:
        difference: One method's accuracy minus the other's, as a fraction.
        interval: The paired 95% interval of that difference. On the test split, it comes from a Bayesian
            bootstrap, and is widened if needed to contain the difference.
    """

    difference: float
    interval: tuple[float, float]


class FixMethod(BaseModel):
    """The results of one training method. They are from the test split, unless their name says validation.

    The groups, which the fields call partitions, are `both`, `neither`, `s_only` (the shortcut without its
    label) and `t_only` (the label without the shortcut).

    Attributes:
        worst: The group with the lowest accuracy, over all shortcuts.
        worst_accuracy: The worst-group accuracy. Its confidence interval is in `partitions[worst]`.
        accuracy: The overall accuracy, with the groups weighted by `Fix.shares`.
        interval: The 95% Wilson confidence interval of `accuracy`, at the effective sample size.
        partitions: The accuracy on each group of the shortcut `worst_shortcut`.
        worst_change: The change in `worst_accuracy` from the method `plain`. None for `plain` itself.
        accuracy_change: The change in `accuracy` from the method `plain`. None for `plain` itself.
        validation: The validation accuracy on each group of the shortcut `worst_shortcut`. For the method
            `last_layer`, it comes from cross-validation. If `edit` is a candidate, every method's validation
            rows include copies with the shortcut's word added or removed.
        validation_score: The posterior mean of the worst-group accuracy on those validation rows, which
            allows for the uncertainty of small groups. The saved method is selected by it, among those within
            `max_loss`. None if those rows have no counterexamples.
        validation_accuracy: The overall validation accuracy, to which the option `max_loss` applies.
        worst_shortcut: The name of the shortcut to which the group `worst` belongs.
        shortcuts: The accuracy on each group of each shortcut, by the shortcut's name.
        challenge: The accuracy on the challenge sets, if you gave any.
        worst_over_original: The change in `worst_accuracy` from your own model, if that had a classification
            head for these labels.
        accuracy_over_original: The change in `accuracy` from your own model, under the same condition.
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
    """One point of the trade-off between worst-group and overall accuracy.

    Attributes:
        max_loss: A value of the option `max_loss`: the most overall validation accuracy that may be given up.
        worst_accuracy: The worst-group test accuracy of the model that this value would have saved.
        accuracy: That model's overall test accuracy.
    """

    max_loss: float
    worst_accuracy: float
    accuracy: float


class FixSettings(BaseModel):
    """The hyperparameters with which `fix` trained.

    Attributes:
        passes: The number of epochs that each method was trained for.
        learning_rate: The peak learning rate.
        batch_size: The number of rows in each optimisation step.
        seed: The seed of a new classification head, dropout and the order of the rows.
        max_tokens: The length to which texts were truncated.
        lora: Whether LoRA adapters were trained instead of all the parameters.
        random_init: Whether training started from random weights instead of the pretrained ones.
        precision: The precision of training. Evaluation and the saved model use float32.
        max_loss: The most overall validation accuracy that a method was allowed to lose against `plain`. If
            every candidate lost more, the one that lost least was saved, with a warning.
    """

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
    """What `fix` would do. It is returned in place of a result if `dry_run` is set.

    Attributes:
        methods: The methods among which it would select.
        trained: The methods that each need a fine-tuning run. The others reuse the run of `plain`.
        rows: The number of rows, by split and then by group (`both`, `neither`, `s_only` and `t_only`).
        seconds: A low and a high estimate of the time that it would take.
        notes: Messages on how the table and the model were read, including the warnings.
        warnings: The notes that are warnings, each with its kind.
    """

    methods: list[Method]
    trained: list[Method]
    rows: dict[SplitName, dict[Partition, int]]
    seconds: tuple[float, float]
    notes: list[str]
    warnings: list[TableWarning]


class Fix(BaseModel):
    """The result of `fix`: how each training method did against the shortcuts, and which model was saved.

    The groups, which the fields call partitions, are `both`, `neither`, `s_only` (the shortcut without its
    label) and `t_only` (the label without the shortcut). The last two are the counterexamples.

    Attributes:
        schema_version: The version of this JSON format.
        model: The name of the model that training started from.
        revision: That model's commit on the Hub, if it has one.
        classes: Your labels, in the order of the saved model's outputs.
        labels: The label that the first shortcut predicts, and the other label.
        settings: The hyperparameters.
        rows: The number of rows, by split and then by group. With several shortcuts, a row counts as a
            counterexample if it is one for any of them.
        shares: Each group's weight in overall accuracy: its fraction of your test split if you gave one, and
            otherwise of the whole table. Groups without test rows are left out, and the rest sum to 1.
        methods: The results of each method. They include `plain` (ordinary fine-tuning), `control` (the same
            with tuned decision thresholds) unless only `plain` was a candidate, and `original` (your model
            unchanged) if that had a classification head for these labels.
        chosen: The method whose model was saved.
        shortcuts: Each shortcut's name, and the labels that it predicts.
        methods_asked: The methods among which `chosen` was selected.
        baseline: The results of a linear SVM on TF-IDF features, trained on the same rows.
        over_control: The saved model's change in worst-group accuracy from `control`. None if `chosen` is
            `control` or `plain`.
        credited: Whether the gain is attributed to mitigation: `over_control` is significantly positive, and
            the `plain` model relies on a shortcut. It is always False for `last_layer`, which is fitted on
            rows that `control` does not train on.
        challenge_change: The saved model's change in accuracy on the challenge sets, from `original` or else
            from `plain`. None if there are no challenge sets, or if the saved model is that `plain` model.
        trade: The accuracies that several values of the option `max_loss` would have given. It is empty if
            the validation split has no counterexamples.
        left_out: The number of the table's rows that were not used, by the reason, such as `with no label`.
        notes: Messages on how the table and the model were read, including the warnings.
        warnings: The notes that are warnings, each with its kind.
    """

    schema_version: Literal[1] = 1
    model: str
    revision: str | None
    classes: list[str]
    labels: LabelNames
    settings: FixSettings
    rows: dict[SplitName, dict[Partition, int]]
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
    left_out: dict[str, int] = {}
    notes: list[str]
    warnings: list[TableWarning] = []

    def meaning(self, partition: Partition, shortcut: str | None) -> str:
        """Describe a group in words that follow "rows labelled", such as `'spam' with the shortcut`.

        Args:
            partition: The group.
            shortcut: The name of the shortcut that defines the group. If there are several, the description
                uses it.
        """
        words = next((one for one in self.shortcuts if one.feature == shortcut), self.labels).meaning(
            partition
        )
        return f"{words.removesuffix('the shortcut')}{shortcut}" if self.shortcuts[1:] else words
