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
from pib_bench.shortcuts.shared_results import Breakdown, Challenge, Metrics

RESULT_FILE = "fix.json"
Method = Literal["original", "plain", "control", "offset", "distill", "edit", "balanced", "last_layer"]
Reduce = Literal["worst-group", "false-positives", "false-negatives"]
# The mitigation methods that fine-tune again from the initial weights.
RETRAINED: tuple[Method, ...] = ("offset", "edit", "balanced")
MITIGATIONS: tuple[Method, ...] = (*RETRAINED, "distill", "last_layer")
# The methods that need a training run of their own, and all that a user can ask for.
TRAINED: tuple[Method, ...] = ("plain", *RETRAINED, "distill")
METHODS: tuple[Method, ...] = (*TRAINED, "control", "last_layer")
DEFAULT_METHODS: tuple[Method, ...] = ("plain", "control", "offset")


class FixChange(BaseModel):
    """The difference between two methods on the same test rows.

    Attributes:
        difference: The gain in accuracy or the reduction in harm, as a fraction.
        interval: The paired 95% interval of that difference. On the test split, it comes from a Bayesian
            bootstrap, and is widened if needed to contain the difference.
    """

    difference: float
    interval: tuple[float, float]


class FixGroup(PartitionAccuracy):
    """A model's accuracy on the rows of one class, with or without a shortcut.

    Attributes:
        rows: The number of such rows.
        correct: The number that are classified correctly.
        accuracy: The fraction that are classified correctly, or None if there are no such rows.
        interval: The 95% Wilson confidence interval of `accuracy`.
        effective_rows: The effective sample size, if related rows make it smaller than `rows`.
        shortcut: The shortcut's name.
        label: The class, or None for several that are pooled because each has under 5 such rows.
        has_cue: Whether the rows have the shortcut.
    """

    shortcut: str
    label: str | None
    has_cue: bool


class FlipRate(BaseModel):
    """How often a prediction changes when a shortcut's word is added to a test row, or removed from it.

    Attributes:
        rows: The number of edited rows, which is at most about 400.
        rate: The fraction of them whose prediction changed.
        interval: The 95% Wilson confidence interval of `rate`.
    """

    rows: int
    rate: float
    interval: tuple[float, float]


class FixMethod(BaseModel):
    """The results of one training method. They are from the test split, unless their name says validation.

    A group is one class with or without a shortcut. The groups make up four partitions: `both`, `neither`,
    `s_only` (the shortcut without its label) and `t_only` (the label without the shortcut). The reference is
    your own classifier, or else the method `plain`.

    Attributes:
        worst: The partition that holds the worst group.
        worst_accuracy: The worst-group accuracy, over all shortcuts.
        worst_group: That group, with its confidence interval. Among many classes, the groups of a partition
            that have under 5 test rows each are pooled.
        groups: The accuracy on every group, including those without test rows.
        metrics: Precision, recall, F1 and the other standard metrics, with the partitions weighted by
            `Fix.shares`. They are for the label that you named as `positive`, or else the one that means
            yes or the first shortcut's. With over two classes, they may be macro averages.
        by: Those metrics for each value of each column in the option `by`, with the lowest accuracy first.
        with_cue: For each shortcut by its name, the metrics on the rows that have it. They are for the
            positive label, if `metrics` has one, and otherwise for that shortcut's labels.
        without_cue: The same on the rows that lack it.
        harm: What the option `reduce` names: the worst group's error rate, or the largest absolute gap in
            the rate of false positives or false negatives. None if the test rows cannot show that gap.
        harm_reduction: How much lower `harm` is than that of the reference. None for the reference itself.
        flips: How often adding or removing a shortcut's word changes a prediction, if a shortcut is a word.
        strength: It is 1, unless the mitigated model cost too much accuracy. Its weights then lie this
            fraction of the way from the unmitigated model's.
        loss_bound: The upper end of the 95% confidence interval for the overall accuracy that it loses
            against the reference, on the validation split. None for the reference itself.
        is_allowed: Whether `loss_bound` is within the option `max_loss`, or no validation row is lost.
        accuracy: The overall accuracy, with the partitions weighted by `Fix.shares`.
        interval: The 95% Wilson confidence interval of `accuracy`, at the effective sample size.
        partitions: The accuracy on each partition of the shortcut `worst_shortcut`.
        worst_change: The change in `worst_accuracy` from the method `plain`. None for `plain` itself.
        accuracy_change: The change in `accuracy` from the method `plain`. None for `plain` itself.
        validation: The validation accuracy on each partition of the shortcut `worst_shortcut`. For the method
            `last_layer`, it comes from cross-validation. If `edit` is a candidate, every method's validation
            rows include copies with the shortcut's word added or removed.
        validation_score: What the saved method is selected by. For the worst group, it is the posterior mean
            of that group's accuracy, which allows for the uncertainty of small groups. For a gap, it is the
            mean of accuracy and balanced accuracy, minus the gap and any rise in the rate of such errors.
            None if the validation rows show none of the harm.
        validation_accuracy: The overall validation accuracy.
        worst_shortcut: The name of the shortcut to which the worst group belongs.
        shortcuts: The accuracy on each partition of each shortcut, by the shortcut's name.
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
    worst_group: FixGroup | None = None
    groups: list[FixGroup] = []
    metrics: Metrics | None = None
    by: Breakdown = {}
    with_cue: dict[str, Metrics] = {}
    without_cue: dict[str, Metrics] = {}
    harm: float | None = None
    harm_reduction: FixChange | None = None
    flips: FlipRate | None = None
    strength: float = 1
    loss_bound: float | None = None
    is_allowed: bool = True


class FixTrade(BaseModel):
    """One point of the trade-off between harm and overall accuracy.

    Attributes:
        max_loss: A value of the option `max_loss`: the most overall accuracy that may be given up.
        worst_accuracy: The worst-group test accuracy of the model that this value would have saved.
        accuracy: That model's overall test accuracy.
        method: How that model was trained. It is one of this run's models, with its thresholds tuned anew.
            Another run would also distil other shifts, and try weaker models for a lower `max_loss`.
        harm: Its harm on the test split, as in `FixMethod`.
        flip_rate: How often adding or removing a shortcut's word changes its prediction, if that is known.
        challenge_accuracy: Its accuracy on the challenge sets, if you gave any.
    """

    max_loss: float
    worst_accuracy: float
    accuracy: float
    method: Method | None = None
    harm: float | None = None
    flip_rate: float | None = None
    challenge_accuracy: float | None = None


class FixSettings(BaseModel):
    """The hyperparameters with which `fix` trained.

    Attributes:
        passes: The number of epochs that each method but `distill` was trained for.
        learning_rate: The peak learning rate.
        batch_size: The number of rows in each optimisation step.
        seed: The seed of a new classification head, dropout and the order of the rows.
        max_tokens: The length to which texts were truncated.
        lora: Whether LoRA adapters were trained instead of all the parameters.
        random_init: Whether training started from random weights instead of the pretrained ones.
        precision: The precision of training. Evaluation and the saved model use float32.
        max_loss: The most overall accuracy that a method was allowed to lose against your own classifier, or
            else against `plain`.
        reduce: The harm to reduce: `worst-group`, `false-positives` or `false-negatives`.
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
    reduce: Reduce = "worst-group"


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
        chosen: The method whose model was saved. It is `original` if no method beat your own classifier.
        overruled: The method that the validation split selected, if it then did no better than your own
            classifier on the test split.
        is_blind: Whether the validation split lacks the rows that would show the harm. The strongest
            mitigation that `max_loss` allows is then saved.
        unseen_groups: The groups that have no validation rows, although their class and the shortcut are
            common.
        dataset: The name of the table that the test rows come from.
        shortcuts: Each shortcut's name, and the labels that it predicts.
        methods_asked: The methods among which `chosen` was selected, apart from `original`.
        baseline: The results of a linear SVM on TF-IDF features, trained on the same rows.
        over_control: The saved model's change in worst-group accuracy from `control`. None unless `chosen`
            is a mitigation method.
        reduction_over_control: How much lower the saved model's harm is than that of `control`, likewise.
        credited: Whether the gain is attributed to mitigation. The saved model has significantly less harm
            than both `control` and your own classifier (or else `plain`), whose predictions a shortcut
            shifts. It is always False for `last_layer`, which is fitted on rows that `control` lacks.
        challenge_change: The saved model's change in accuracy on the challenge sets, from `original` or else
            from `plain`. None if there are no challenge sets, or if that is the saved model.
        trade: The results that several values of the option `max_loss` would have given. It is empty without
            a validation split.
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
    reduction_over_control: FixChange | None = None
    credited: bool = False
    overruled: Method | None = None
    is_blind: bool = False
    unseen_groups: list[FixGroup] = []
    dataset: str | None = None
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
