"""Each row's predicted label, from a model or from a column of the table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pib_bench._util.proportions import share_interval
from pib_bench._util.terminal import count
from pib_bench.data.own.observations import Observation
from pib_bench.data.own.source import Source
from pib_bench.data.own.table import Table
from pib_bench.data.own.values import as_label, as_value
from pib_bench.errors import PibBenchError, option
from pib_bench.shortcuts.check_result import WordFlips
from pib_bench.shortcuts.label_map import LabelMap, map_labels
from pib_bench.shortcuts.word_edits import edit_word

_SUSPICIOUS_GAIN = 0.2


@dataclass(frozen=True)
class Predictions:
    """`outputs` has each row's place in `theirs`, the classifier's own labels."""

    theirs: list[str]
    outputs: list[int]
    mapping: LabelMap
    model: str | None = None
    revision: str | None = None
    flips: dict[str, WordFlips] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[str | None]:
        return [self.mapping.yours[output] for output in self.outputs]


def from_column(
    rows: Sequence[Observation],
    table: Table,
    names: Mapping[str, str],
    missing: set[str],
    keywords: Mapping[str, Any],
) -> Predictions:
    """Read the predictions, which are the last column of `table`. `missing` are the words for none."""
    cells, classes = dict(table.records), table.classes.get(keywords["prediction_column"], [])
    values = [as_value(cells[row.place][-1], classes) for row in rows]
    mapped = keywords["label_map"] if isinstance(keywords["label_map"], Mapping) else {}
    missing = {"", *missing} - set(map(as_label, mapped))
    if empty := [row.place for row, value in zip(rows, values, strict=True) if as_label(value) in missing]:
        raise PibBenchError(
            f"{table.origin} has {count(len(empty), 'row')} with no prediction, {table.such_as(empty)}."
        )
    places = {value: place for place, value in enumerate(sorted(set(values)))}
    mapping = map_labels(list(places), names, keywords["label_map"], of_model=False)
    return Predictions(list(places), [places[value] for value in values], mapping)


def from_model(
    rows: Sequence[Observation],
    source: Source,
    names: Mapping[str, str],
    label: str,
    keywords: Mapping[str, Any],
) -> Predictions:
    """Run the model on the rows and, if the shortcut is a word, on their edits. `label` is the shortcut's."""
    # Imported here, since torch takes seconds to load and a column of predictions does without it.
    from pib_bench.shortcuts.classifier import TrainedClassifier

    model = TrainedClassifier(keywords)
    mapping = map_labels(model.labels, names, keywords["label_map"], of_model=True)
    texts, notes, flips = [row.texts for row in rows], [], {}
    if cut := model.count_too_long(texts):
        notes.append(f"Warning: Cut {count(cut, 'row')} to the model's limit of {model.max_tokens:,} tokens.")
    outputs = model.predict(texts)
    # Two outputs that stand for one label are one prediction.
    meanings = [place if name is None else name for place, name in enumerate(mapping.yours)]
    if edits := edit_word(rows, source):
        for edit, edited in edits.edited.items():
            answers = model.predict(list(edited.values()), f"texts with the word {edit}")
            pairs = zip(edited, answers, strict=True)
            changes = [(meanings[outputs[number]], meanings[output]) for number, output in pairs]
            flipped = [(before, after) for before, after in changes if before != after]
            if changes:
                flips[edit] = WordFlips(
                    word=edits.word,
                    rows=len(changes),
                    flipped=len(flipped),
                    interval=share_interval(len(flipped), len(changes)),
                    to_label=sum(after == label for _, after in flipped),
                    from_label=sum(before == label for before, _ in flipped),
                )
    return Predictions(model.labels, outputs, mapping, model.name, model.revision, flips, notes)


def doubts(predictions: Predictions, truths: Sequence[str]) -> list[str]:
    """Warn if the labels seem to be matched wrongly, or the classifier seems not to have learnt the task."""
    accuracy = np.mean([one == other for one, other in zip(predictions.labels, truths, strict=True)])
    if predictions.mapping.by_number:
        _, classes = np.unique(truths, return_inverse=True)
        confusion = np.zeros((len(predictions.theirs), classes.max() + 1))
        np.add.at(confusion, (np.array(predictions.outputs), classes), 1 / len(truths))
        best = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
        if best - accuracy > _SUSPICIOUS_GAIN:
            return [
                f"Warning: Matched in another order, the labels would give {best:.0%} accuracy, not "
                f"{accuracy:.0%}. If the numbers mean other classes, say so with {option('label_map')}."
            ]
    ((commonest, times),) = Counter(truths).most_common(1)
    if accuracy <= times / len(truths):
        return [
            f"Warning: Always answering {commonest!r} would be right at least as often, on "
            f"{times / len(truths):.0%} of these rows. Was the classifier trained for this task?"
        ]
    return []
