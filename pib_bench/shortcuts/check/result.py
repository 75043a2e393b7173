"""The results that `check` returns, and writes as JSON.

A shortcut and the label that it predicts divide the rows into four groups, which the fields call partitions:
`both`, `neither`, `s_only` (the shortcut without the label) and `t_only` (the label without the shortcut).
"""

from typing import Literal

from pydantic import BaseModel

from pib_bench.data.positive_label import ShortcutLabels
from pib_bench.data.vocabulary import Vocabulary
from pib_bench.results.notes import TableWarning
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.shortcuts.scan.cues import Kind
from pib_bench.shortcuts.shared_results import Breakdown, Challenge, Metrics
from pib_bench.shortcuts.table_row import TableRow


class WordFlips(BaseModel):
    """How a model's predictions changed when a shortcut's word was added to texts, or removed from them.

    Attributes:
        word: The shortcut's most common form, which is the one that is added. Removal takes out every form.
        rows: The number of rows that were edited.
        flipped: The number of those whose prediction changed.
        interval: The 95% Wilson confidence interval for the fraction whose prediction changed.
        to_label: The number whose prediction changed to a label that the shortcut predicts.
        from_label: The number whose prediction changed from such a label to another.
    """

    word: str
    rows: int
    flipped: int
    interval: tuple[float, float]
    to_label: int
    from_label: int


class EditEffect(BaseModel):
    """How many predictions an edit with a word changed, beside an edit of the same texts with a control word.

    Attributes:
        rows: The number of texts that were edited.
        changed: The number whose prediction changed in the way that reliance on the word would predict.
        control_changed: The number whose prediction changed in that way after the control edit.
        p: The one-sided p-value of McNemar's exact test for the difference.
    """

    rows: int
    changed: int
    control_changed: int
    p: float


class Intervention(BaseModel):
    """The result of editing texts to see whether a word itself changes a model's predictions.

    Attributes:
        word: The word, or the most common of several.
        control_words: Words that are about as common, and unrelated to the predictions.
        removed: How many misclassified texts became right without the word. The control removes another word
            of each text. None if no such text could be edited.
        added: How many correctly classified texts of other labels got the word's label once it was added.
            The control adds one of `control_words`. None if there are no such texts.
        confirmed: Whether the model relies on the word: an edit changed at least 5 points more of the
            predictions than its control did, with a p-value under 0.005. Whether the model *should* rely on
            the word is a separate question, since an edit may change the true label too.
    """

    word: str
    control_words: list[str]
    removed: EditEffect | None
    added: EditEffect | None
    confirmed: bool


class PredictedRow(TableRow):
    """A row of your table with the classifier's prediction. Its other fields are those of `TableRow`.

    Attributes:
        predicted: The predicted label, as your table spells it.
    """

    predicted: str


class WrongRow(PredictedRow):
    """A misclassified row of your table. Its other fields are those of `PredictedRow`.

    Attributes:
        partition: The row's group: `both`, `neither`, `s_only` (the shortcut without its label) or `t_only`
            (the label without the shortcut).
    """

    partition: Partition


class Check(BaseModel):
    """The result of `check` for one named shortcut: whether a trained classifier relies on it.

    The rows fall into four groups, called partitions: `both` (the shortcut and its label), `neither`,
    `s_only` (the shortcut without its label) and `t_only` (the label without the shortcut). The last two are
    the counterexamples, on which a classifier that relies on the shortcut does worse.

    Attributes:
        schema_version: The version of this JSON format.
        model: The model's name, or None if the predictions came from a column.
        revision: The model's commit on the Hub, if it has one.
        label: The label that the shortcut predicts, or the first of several. If you named none, it may
            instead be the label toward which the shortcut shifts the predictions, and `notes` then says so.
        label_map: Your label for each of the classifier's labels, or None if your table has no such class.
        dataset: The name of the table.
        overall: The accuracy on all rows.
        metrics: Precision, recall, F1, the confusion matrix and, if there are scores, ROC AUC.
        by: Those metrics for each value of each column in the option `by`, with the lowest accuracy first.
        shortcut: The shortcut in words, and all the labels that it predicts.
        keywords: The `spurious_*` options that defined the shortcut, except for a Python function.
        classes: The accuracy on the rows of each label.
        classes_with_cue: The accuracy on each label's rows that have the shortcut.
        classes_without_cue: The accuracy on each label's rows that lack it.
        challenge: The accuracy on the challenge sets, if you gave any.
        partitions: The accuracy on each of the four groups.
        worst: The group with the lowest accuracy.
        gaps: How much lower the accuracy is on `s_only` than on `neither`, and on `t_only` than on `both`. A
            gap is absent if either of its groups is empty.
        verdict: `worse` if the classifier does significantly worse on a group of counterexamples, and the
            other group does not offset that. With more than two classes, the effect must also hold within
            classes. `hard_rows` if the rows with the cue (or those without) are harder both with its label
            and without. `even` if neither gap is significant, and both confidence intervals lie below a
            margin of 0.02 to 0.1, which grows with the error rate. Otherwise `unclear`.
        leans_toward: A label toward which the shortcut significantly shifts the predictions, although the
            four groups do not show it. It is usually None.
        failed: The groups and challenge sets whose accuracy is significantly below the option `fail_under`.
        flips: How the predictions change when the shortcut's word is `added` or `removed`, under those keys.
            It is empty unless you gave a model and the shortcut is a word.
        intervention: Whether such edits change more predictions than edits with a control word do.
        wrong: Every misclassified row, starting with those of the worst group.
        left_out: The number of rows that were not scored, by the reason, such as `with no label`.
        vocabulary: The commonest words of the rows, by which `predict` tells a check of another table.
        notes: Messages on how the table and the labels were read, including the warnings.
        warnings: The notes that are warnings, each with its kind.
    """

    schema_version: Literal[1] = 1
    model: str | None
    revision: str | None
    label: str
    label_map: dict[str, str | None]
    dataset: str | None = None
    overall: PartitionAccuracy
    metrics: Metrics | None = None
    by: Breakdown = {}
    shortcut: ShortcutLabels | None = None
    keywords: dict[str, str | bool] = {}
    classes: dict[str, PartitionAccuracy] = {}
    classes_with_cue: dict[str, PartitionAccuracy] = {}
    classes_without_cue: dict[str, PartitionAccuracy] = {}
    challenge: Challenge | None = None
    partitions: dict[Partition, PartitionAccuracy]
    worst: Partition
    gaps: dict[Partition, AccuracyGap]
    verdict: GapVerdict
    leans_toward: str | None = None
    failed: list[str] = []
    flips: dict[str, WordFlips]
    intervention: Intervention | None = None
    wrong: list[WrongRow]
    left_out: dict[str, int] = {}
    vocabulary: Vocabulary | None = None
    notes: list[str]
    warnings: list[TableWarning] = []


class CheckFinding(BaseModel):
    """A cue, such as a word, that is associated with a classifier's errors, or a shortcut that you named.

    Attributes:
        feature: The cue in words, such as `the word 'often'`.
        kind: The type of cue, such as `word`, `topic` or `column`. It is `named` for one that you named.
        rows: The number of rows that have the cue.
        verdict: `worse` if the cue shifts the predictions toward `label` and that costs accuracy, `hard_rows`
            if errors toward other labels rise too, `even` if it is shown to do little harm, and otherwise
            `unclear`.
        label: The label that you gave, or else the one toward which the cue most shifts the predictions.
        labels: `label`, and any further labels that you gave.
        words: For a set of words or a topic, all of its words. A row has the cue if it has any of them.
        harm: The excess errors among the rows that have the cue, compared with other rows of the same
            classes. It is at most `errors`. Rows that count for another finding are left out, so that no
            error counts twice.
        errors: The number of misclassified rows that have the cue. It is None in a result of an earlier
            release, whose `harm` also counted errors on rows without the cue.
        intervention: Whether adding or removing the word changes the predictions. It is tested for the first
            five findings that are words, if you gave a model.
        p_adjusted: The smallest p-value of three one-sided Cochran-Mantel-Haenszel tests, corrected for
            multiple comparisons: that rows with the cue are more often given one of `labels`, given one
            wrongly, or misclassified at all. For words that were chosen by their errors, it is raised to
            allow for that. It may underflow to 0.
        with_cue: The accuracy on the rows that have the cue. A search selects cues for their errors, so the
            accuracy on new rows may be higher.
        without_cue: The accuracy on the other rows.
        partitions: The accuracy on the groups `both`, `neither`, `s_only` (the cue without one of `labels`)
            and `t_only` (one of `labels` without the cue).
        examples: Up to three misclassified rows that have the cue.
        similar: Up to five cues that are redundant with this one, and so are not listed themselves.
        options: The command-line arguments that name this cue in `check`, `evaluate` or `fix`, apart from the
            data, the model and a Python function.
        keywords: The same arguments, as keywords for the Python functions.
    """

    feature: str
    kind: Kind
    rows: int
    verdict: GapVerdict
    label: str
    labels: list[str] = []
    words: list[str] = []
    harm: float
    errors: int | None = None
    intervention: Intervention | None = None
    p_adjusted: float
    with_cue: PartitionAccuracy
    without_cue: PartitionAccuracy
    partitions: dict[Partition, PartitionAccuracy]
    examples: list[PredictedRow]
    similar: list[str]
    options: list[str]
    keywords: dict[str, str | bool | list[str]]


class CheckSearch(BaseModel):
    """The result of `check` with no shortcut named, or with several: the cues on which a classifier fails.

    Attributes:
        schema_version: The version of this JSON format.
        model: The model's name, or None if the predictions came from a column.
        revision: The model's commit on the Hub, if it has one.
        label_map: Your label for each of the classifier's labels, or None if your table has no such class.
        dataset: The name of the table.
        overall: The accuracy on all rows.
        metrics: Precision, recall, F1, the confusion matrix and, if there are scores, ROC AUC.
        by: Those metrics for each value of each column in the option `by`, with the lowest accuracy first.
        classes: The accuracy on the rows of each label.
        challenge: The accuracy on the challenge sets, if you gave any.
        named: Whether the findings are the shortcuts that you named, harmful or not, and not a search's.
        comparisons: The number of statistical tests. For named shortcuts, it is the Bonferroni factor. A
            search uses a weighted Bonferroni correction, which is stricter for rare cues, and this number
            leaves out its tests of pooled rare words.
        findings: The cues, with the significant ones first, ordered by their `harm`. If a
            search finds nothing significant, these are up to three cues that come close.
        more: Whether there are further findings, which the option `top` cut off.
        failed: The subsets of rows, such as a class or a finding's group, whose accuracy is significantly
            below the option `fail_under`.
        wrong: Every misclassified row.
        left_out: The number of rows that were not scored, by the reason, such as `with no label`.
        vocabulary: The commonest words of the rows, by which `predict` tells a check of another table.
        notes: Messages on how the table and the labels were read, including the warnings.
        warnings: The notes that are warnings, each with its kind.
    """

    schema_version: Literal[1] = 1
    model: str | None
    revision: str | None
    label_map: dict[str, str | None]
    dataset: str | None = None
    overall: PartitionAccuracy
    metrics: Metrics | None = None
    by: Breakdown = {}
    classes: dict[str, PartitionAccuracy]
    challenge: Challenge | None = None
    named: bool = False
    comparisons: int
    findings: list[CheckFinding]
    more: bool
    failed: list[str]
    wrong: list[PredictedRow]
    left_out: dict[str, int] = {}
    vocabulary: Vocabulary | None = None
    notes: list[str]
    warnings: list[TableWarning]
