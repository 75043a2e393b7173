"""Get each row's predicted label, from a model or a column of the table, and warn of implausible ones."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom

from pib_bench._util.formatting import pluralize
from pib_bench.data.labels import MISSING_VALUES, Labels, caseless, list_names
from pib_bench.data.multi_label import label_text
from pib_bench.data.table import Table
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning
from pib_bench.shortcuts.check.result import WordFlips
from pib_bench.shortcuts.label_map import LabelMap, map_labels, require_known_labels
from pib_bench.shortcuts.metrics import Scores
from pib_bench.shortcuts.word_edits import WordEditor
from pib_bench.stats.classification import Floats
from pib_bench.stats.proportions import estimate_proportion

if TYPE_CHECKING:
    from pib_bench.shortcuts.check.classifier import Classified, TrainedClassifier

_SUSPICIOUS_GAIN = 0.2
_SWAP_ALPHA = 0.001


@dataclass(frozen=True)
class Predictions:
    """A classifier's predictions for some rows.

    Attributes:
        theirs: The classifier's own labels.
        outputs: Each row's prediction, as an index into `theirs`.
        mapping: How the classifier's labels correspond to the table's.
        classes: The table's labels, as the user spells them.
        model: The model's name, or None if the predictions come from a column.
        revision: The model's commit on the Hub, if it has one.
        scores: Each row's probability of the table's labels, by their names, as far as it is known.
        is_thresholded: Whether the predictions were made from a column of scores.
        edits: The predictions after the shortcut's word was `added` or `removed`, under those keys.
        notes: Warnings for the user, such as that texts were truncated.
    """

    theirs: list[str]
    outputs: list[int]
    mapping: LabelMap
    classes: Collection[str]
    model: str | None = None
    revision: str | None = None
    scores: Scores = field(default_factory=dict)
    is_thresholded: bool = False
    edits: dict[str, "Edited"] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """Each row's predicted label, as the table spells it.

        A label that is not matched to the table keeps the classifier's name, with a suffix if a class of the
        table has that name too.
        """
        return self.names_of(self.outputs)

    def names_of(self, outputs: Sequence[int]) -> list[str]:
        """Return the names of some of the classifier's outputs, as `names` has them."""
        yours = self.mapping.yours
        names = [
            label or (f"{theirs} (not yours)" if theirs in self.classes else theirs)
            for label, theirs in zip(yours, self.theirs, strict=True)
        ]
        return [names[output] for output in outputs]

    def of_rows(self, classified: "Classified") -> "Predictions":
        """Return a copy with the same model's predictions for other rows."""
        scores: dict[str, Floats] = {}
        for name, column in zip(self.mapping.yours, np.transpose(classified.probabilities), strict=False):
            if name is not None:
                scores[name] = scores.get(name, 0) + column
        return replace(self, outputs=classified.outputs, scores=scores)


class Edited(NamedTuple):
    """A model's predictions before and after the shortcut's word was added to some rows, or removed.

    Attributes:
        word: The shortcut's most common form.
        changes: The prediction for each edited row, before and after.
        groups: Each edited row's group of related rows, for the confidence interval.
    """

    word: str
    changes: Sequence[tuple[object, object]]
    groups: list[str]

    def toward(self, labels: Collection[str]) -> WordFlips:
        """Count the predictions that changed: in all, to the shortcut's `labels`, and away from them."""
        flipped = [(before, after) for before, after in self.changes if before != after]
        return WordFlips(
            word=self.word,
            rows=len(self.changes),
            flipped=len(flipped),
            interval=estimate_proportion(
                [before != after for before, after in self.changes], self.groups
            ).interval,
            to_label=sum(after in labels and before not in labels for before, after in flipped),
            from_label=sum(before in labels and after not in labels for before, after in flipped),
        )


def from_column(table: Table, labels: Labels, label_map: Mapping[Any, Any] | None) -> Predictions:
    """Match the predictions that a table's rows hold to some classes.

    Raises:
        PibBenchError: A row has no prediction. A value such as `NA` counts as none, unless it is a class or
            `label_map` names it.
    """
    mapped = set(map(label_text, label_map)) if isinstance(label_map, Mapping) else set()
    values = sorted({row.prediction for row in table.rows})
    missing = {value for value in values if not value.strip()}
    if not labels.is_exact:
        missing |= {
            value for value in values if caseless(value) in MISSING_VALUES and not labels.match(value)
        }
    places = [row.place for row in table.rows if row.prediction in missing and row.prediction not in mapped]
    if places:
        raise PibBenchError(
            f"{table.origin} has {pluralize(len(places), 'row')} with no prediction, {table.such_as(places)}."
        )
    indices = {value: index for index, value in enumerate(values)}
    mapping = map_labels(values, labels, label_map, of_model=False)
    return Predictions(
        values, [indices[row.prediction] for row in table.rows], mapping, set(labels.names.values())
    )


def read_scores(table: Table, are_probabilities: bool) -> Floats:
    """Parse the scores that a table's rows hold.

    Raises:
        PibBenchError: A score is missing or is not a number, or it should be a probability and is not.
    """
    scores = []
    for row in table.rows:
        score = math.nan
        with suppress(ValueError):
            score = float(row.score)
        if not math.isfinite(score):
            found = repr(row.score[:40]) if row.score.strip() else "an empty cell"
            raise PibBenchError(f"{row.place}: a score is a number such as 0.93, not {found}.")
        if are_probabilities and not 0 <= score <= 1:
            raise PibBenchError(
                f"{row.place}: the score {score:g} is not a probability. For logits or percentages, say "
                f"where the positive label starts with {option_name('threshold')}."
            )
        scores.append(score)
    return np.array(scores)


def from_scores(table: Table, labels: Labels, positive: str, threshold: float | None) -> Predictions:
    """Predict the `positive` label for the rows whose score reaches a threshold, which by default is 0.5.

    Raises:
        PibBenchError: There are more than two classes, so that a low score does not tell the prediction.
    """
    classes = set(labels.names.values())
    others = sorted(classes - {positive}) or [f"not {positive}"]
    if len(others) > 1:
        raise PibBenchError(
            f"One score cannot choose among {len(others) + 1} labels. Name the column of predicted labels "
            f"too, with {option_name('prediction_column')}."
        )
    scores = read_scores(table, are_probabilities=threshold is None)
    limit = 0.5 if threshold is None else threshold
    names = [others[0], positive]
    note = f"A score of {limit:g} or more counts as a prediction of {positive!r}."
    mapping = LabelMap([*names], is_by_position=False, given=False, notes=[note])
    outputs = (scores >= limit).astype(int).tolist()
    return Predictions(names, outputs, mapping, classes, scores={positive: scores}, is_thresholded=True)


def from_model(
    model: "TrainedClassifier", table: Table, labels: Labels, label_map: Mapping[Any, Any] | None
) -> Predictions:
    """Run a model on the rows and, if the shortcut is a word, on copies with that word added or removed."""
    require_known_labels(model.name, model.labels, table, label_map)
    mapping = map_labels(model.labels, labels, label_map, of_model=True)
    texts = [row.texts for row in table.rows]
    notes: list[Note] = []
    too_long = model.count_too_long(texts)
    if too_long:
        message = f"Cut {pluralize(too_long, 'row')} to the model's limit of {model.max_tokens:,} tokens."
        notes.append(TableWarning(kind="cut", message=message))
    classified = model.predict(texts)
    outputs = classified.outputs

    # Two outputs that stand for one label are one prediction.
    meanings = [index if name is None else name for index, name in enumerate(mapping.yours)]
    shortcuts, edits = table.source.shortcuts, {}
    editor = WordEditor.for_table(table.source, shortcuts[0], texts) if len(shortcuts) == 1 else None
    toggled = editor.toggled(texts) if editor else {}
    for edit in ("added", "removed"):
        indices = [index for index in toggled if table.rows[index].shortcut == (edit == "removed")]
        if editor and indices:
            after = model.predict([toggled[index] for index in indices], f"texts with the word {edit}")
            changes = [
                (meanings[outputs[index]], meanings[output])
                for index, output in zip(indices, after.outputs, strict=True)
            ]
            edits[edit] = Edited(editor.word, changes, [table.groups[index] for index in indices])
    classes = set(labels.names.values())
    predictions = Predictions(model.labels, [], mapping, classes, model.name, model.revision)
    return replace(predictions, edits=edits, notes=notes).of_rows(classified)


def never_given(predictions: Predictions, truths: Sequence[str]) -> list[TableWarning]:
    """Return a warning if some true labels match none of the classifier's, so that it never predicts them."""
    if not (lacking := sorted(set(truths) - set(predictions.mapping.yours))):
        return []
    owner = "the model's labels" if predictions.model else "the predictions"
    return [
        TableWarning(
            kind="labels", message=f"None of {owner} is {list_names(lacking)}, so such a row is always wrong."
        )
    ]


def doubts(predictions: Predictions, table: Table, truths: Sequence[str]) -> list[TableWarning]:
    """Return a warning if the classifier does not beat always predicting the majority class.

    Raises:
        PibBenchError: The labels seem to be swapped, and nothing that the user said settles their order.
    """
    if len(set(truths)) < 2:
        return []
    is_right = np.array(predictions.names) == np.array(truths)
    ((commonest, times),) = Counter(sorted(truths)).most_common(1)
    if predictions.is_thresholded or not _is_order_settled(predictions.mapping, table):
        _require_best_order(predictions, truths, is_right, times)
    if is_right.sum() > times:
        return []
    message = (
        f"Always answering {commonest!r} would be right at least as often, on "
        f"{times / len(truths):.0%} of these rows. Was the classifier trained for this task?"
    )
    return [TableWarning(kind="model", message=message)]


def _is_order_settled(mapping: LabelMap, table: Table) -> bool:
    """Return whether the user has vouched for the labels, or their shortcut would explain a low accuracy.

    It would in a table that was built to contradict it, where most rows are counterexamples.
    """
    if mapping.given or mapping.is_by_position:
        return mapping.given
    for number, shortcut in enumerate(table.source.shortcuts):
        keys = {table.labels.find(name) for name in shortcut.labels}
        counterexamples = sum(row.cues[number] != (row.label in keys) for row in table.rows)
        if keys and counterexamples > len(table.rows) / 2:
            return True
    return table.labels.is_exact


def _require_best_order(
    predictions: Predictions, truths: Sequence[str], is_right: NDArray[np.bool_], majority_rows: int
) -> None:
    """Raise `PibBenchError` if matching the labels in another order would be far more accurate.

    Labels that match by name get the benefit of the doubt, unless a sign test rules out chance.
    """
    outputs, classes = np.array(predictions.outputs), np.unique(truths, return_inverse=True)[1]
    confusion = np.zeros((len(predictions.theirs), classes.max() + 1), np.float32)
    np.add.at(confusion, (outputs, classes), 1)
    best_outputs, best_classes = linear_sum_assignment(confusion, maximize=True)
    best_order = np.full(len(predictions.theirs), -1)
    best_order[best_outputs] = best_classes
    would_be_right = best_order[outputs] == classes
    accuracy, best = is_right.mean(), would_be_right.mean()
    if best <= accuracy + _SUSPICIOUS_GAIN or would_be_right.sum() <= majority_rows:
        return
    gained, changed = (would_be_right & ~is_right).sum(), (would_be_right != is_right).sum()
    if not predictions.mapping.is_by_position and binom.sf(gained - 1, changed, 0.5) > _SWAP_ALPHA:
        return
    if predictions.is_thresholded:
        raise PibBenchError(
            f"The scores would give {best:.0%} accuracy as those of {predictions.theirs[0]!r}, and give "
            f"{accuracy:.0%}. Name the label that they are for with {option_name('positive')}. "
            f"To test a shortcut for the other label, give its finding as {option_name('shortcuts')}."
        )
    first = min(predictions.theirs)
    same = predictions.mapping.yours[predictions.theirs.index(first)] or ""
    example = f"{first}={same}" if ON_COMMAND_LINE.get() else {first: same}
    raise PibBenchError(
        f"Matched in another order, the labels would give {best:.0%} accuracy, not {accuracy:.0%}. Say "
        f"which of your labels each of the classifier's stands for, with {option_name('label_map')}. "
        f"If the order is right, pass {option_name('label_map', example)}."
    )
