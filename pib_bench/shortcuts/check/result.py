"""What `check` returns and writes."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.results.accuracy import AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.results.notes import TableWarning
from pib_bench.results.partitions import Partition
from pib_bench.shortcuts.scan.cues import Kind
from pib_bench.shortcuts.shared_results import Challenge, ShortcutLabels
from pib_bench.shortcuts.table_row import TableRow


class WordFlips(BaseModel):
    """What became of the predictions when the shortcut's word was added or removed.

    Attributes:
        word: The shortcut's commonest form, which is the one that is added. Every form is removed.
        rows: The rows that were edited.
        flipped: Those whose prediction changed.
        interval: Wilson's 95% interval for their share.
        to_label: Those whose prediction became the shortcut's label.
        from_label: Those whose prediction ceased to be.
    """

    word: str
    rows: int
    flipped: int
    interval: tuple[float, float]
    to_label: int
    from_label: int


class PredictedRow(TableRow):
    """A row with the class that it was given."""

    predicted: str


class WrongRow(PredictedRow):
    """A row that was given another class than its own."""

    partition: Partition


class Check(BaseModel):
    """How a trained classifier does with the shortcut and against it.

    Attributes:
        model: Its name, or None for a column of predictions.
        revision: Its commit on the Hub.
        label: The label that the shortcut goes with, or the first of several.
        keywords: The options that said where it holds.
        shortcut: The shortcut in words, and all the labels that it goes with.
        label_map: Your label for each of the model's. None where the table has no such class.
        overall: Accuracy on all rows.
        classes: Accuracy on the rows of each label.
        classes_with_cue: The same on those that have the shortcut.
        classes_without_cue: The same on the others.
        challenge: Accuracy on the challenge sets, if there are any.
        partitions: Accuracy on `both`, `neither`, `s_only` and `t_only`, over all classes.
        worst: The partition with the lowest accuracy.
        gaps: For `s_only` and `t_only`, where they and their counterparts have rows.
        verdict: `worse` if a gap is beyond chance, `hard_rows` if the cue's rows or the others are harder
            under every label, `even` if both gaps are surely small, or `unclear`.
        leans_toward: A label that the shortcut pulls the answers toward, though these partitions do not show
            it.
        failed: The partitions whose accuracy is clearly under `fail_under`.
        flips: Under `added` and `removed`, where the shortcut is a word and there is a model.
        wrong: Every wrong row, those of the worst partition first.
        notes: How the table and the labels were read.
        warnings: Those of the notes that are warnings.
    """

    schema_version: Literal[1] = 1
    model: str | None
    revision: str | None
    label: str
    label_map: dict[str, str | None]
    overall: PartitionAccuracy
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
    wrong: list[WrongRow]
    notes: list[str]
    warnings: list[TableWarning] = []


class CheckFinding(BaseModel):
    """A cue at which a classifier's errors are commoner, or go toward one label, or one that you named.

    Attributes:
        feature: The cue, in words.
        kind: What sort of cue it is.
        words: For a set of words or a topic, all of them. The cue is to have any.
        rows: The rows that have it.
        verdict: `worse` if it pulls the answers toward `label`, `hard_rows` if errors toward other labels
            rise too, `even` if a cue that you named surely does little harm, or `unclear`.
        label: The label that the answers go toward most clearly where the cue is, or the one that you gave.
        labels: That, and any further ones that you gave.
        harm: The errors that it accounts for, against other rows of the same classes.
        p_adjusted: The one-sided p-value of that, times the number of comparisons. It may round to 0.
        with_cue: Accuracy on its rows. The cue was picked for its errors, so new rows may do a little better.
        without_cue: Accuracy on the others.
        partitions: Accuracy in the four partitions that the cue and `label` give.
        examples: Up to three of its wrong rows.
        similar: Some weaker cues whose errors it explains, and which are therefore not listed.
        options: The arguments that name it in `check`, `evaluate` or `fix`: all but the data and the model.
        keywords: The same, for their Python functions.
    """

    feature: str
    kind: Kind
    rows: int
    verdict: GapVerdict
    label: str
    labels: list[str] = []
    words: list[str] = []
    harm: float
    p_adjusted: float
    with_cue: PartitionAccuracy
    without_cue: PartitionAccuracy
    partitions: dict[Partition, PartitionAccuracy]
    examples: list[PredictedRow]
    similar: list[str]
    options: list[str]
    keywords: dict[str, str | bool | list[str]]


class CheckSearch(BaseModel):
    """Where a trained classifier fails, with no shortcut named or with several.

    Attributes:
        model: Its name, or None for a column of predictions.
        revision: Its commit on the Hub.
        label_map: Your label for each of the model's. None where the table has no such class.
        overall: Accuracy on all rows.
        classes: Accuracy on the rows of each label.
        challenge: Accuracy on the challenge sets, if there are any.
        named: Whether the findings are the shortcuts that you named, harmful or not.
        comparisons: The cues that were tried, times the tests of each.
        findings: The most harmful first.
        more: Whether there are more than `top` allowed.
        failed: The classes, and all findings' partitions, whose accuracy is clearly under `fail_under`.
        wrong: Every wrong row.
        notes: How the table and the labels were read.
        warnings: Those of the notes that are warnings.
    """

    schema_version: Literal[1] = 1
    model: str | None
    revision: str | None
    label_map: dict[str, str | None]
    overall: PartitionAccuracy
    classes: dict[str, PartitionAccuracy]
    challenge: Challenge | None = None
    named: bool = False
    comparisons: int
    findings: list[CheckFinding]
    more: bool
    failed: list[str]
    wrong: list[PredictedRow]
    notes: list[str]
    warnings: list[TableWarning]
