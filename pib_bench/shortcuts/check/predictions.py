"""Get each row's predicted label, from a model or a column of the table, and warn of implausible ones."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from pib_bench._util.formatting import pluralize
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.data.table import Table
from pib_bench.data.values import as_label, as_value
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning
from pib_bench.shortcuts.check.result import WordFlips
from pib_bench.shortcuts.label_map import LabelMap, listed, map_labels
from pib_bench.shortcuts.word_edits import WordEditor
from pib_bench.stats.proportions import estimate_proportion

if TYPE_CHECKING:
    from pib_bench.shortcuts.check.classifier import TrainedClassifier

_SUSPICIOUS_GAIN = 0.2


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
        edits: The predictions after the shortcut's word was `added` or `removed`, under those keys.
        notes: Warnings for the user, such as that texts were truncated.
    """

    theirs: list[str]
    outputs: list[int]
    mapping: LabelMap
    classes: Collection[str]
    model: str | None = None
    revision: str | None = None
    edits: dict[str, "Edited"] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """Each row's predicted label, as the table spells it.

        A label that is not matched to the table keeps the classifier's name, with a suffix if a class of the
        table has that name too.
        """
        yours = self.mapping.yours
        names = [
            label or (f"{theirs} (not yours)" if theirs in self.classes else theirs)
            for label, theirs in zip(yours, self.theirs, strict=True)
        ]
        return [names[output] for output in self.outputs]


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


def from_column(
    rows: Sequence[Observation],
    table: Table,
    names: Mapping[str, str],
    missing: set[str],
    column: str,
    label_map: Mapping[Any, Any] | None,
) -> Predictions:
    """Read predictions from the table's last column, and match them to its labels.

    Args:
        rows: The rows whose predictions are wanted.
        table: The raw table.
        names: The user's spelling of each normalised label.
        missing: The values that mean "no prediction", which is an error unless `label_map` names them.
        column: The name of the column of predictions.
        label_map: The user's mapping from predicted values to labels, if any.
    """
    cells, classes = dict(table.records), table.classes.get(column, [])
    values = [as_value(cells[row.place][-1], classes) for row in rows]
    mapped = label_map if isinstance(label_map, Mapping) else {}
    missing = {"", *missing} - set(map(as_label, mapped))
    if empty := [row.place for row, value in zip(rows, values, strict=True) if as_label(value) in missing]:
        raise PibBenchError(
            f"{table.origin} has {pluralize(len(empty), 'row')} with no prediction, {table.such_as(empty)}."
        )
    places = {value: place for place, value in enumerate(sorted(set(values)))}
    mapping = map_labels(list(places), names, label_map, of_model=False)
    return Predictions(list(places), [places[value] for value in values], mapping, set(names.values()))


def from_model(
    model: "TrainedClassifier",
    loaded: LoadedTable,
    names: Mapping[str, str],
    label_map: Mapping[Any, Any] | None,
) -> Predictions:
    """Run a model on the rows and, if the shortcut is a word, on copies with that word added or removed."""
    mapping = map_labels(model.labels, names, label_map, of_model=True)
    rows = loaded.rows
    texts, notes, flips = [row.texts for row in rows], list[Note](), {}
    if cut := model.count_too_long(texts):
        message = f"Cut {pluralize(cut, 'row')} to the model's limit of {model.max_tokens:,} tokens."
        notes.append(TableWarning(kind="cut", message=message))
    outputs = model.predict(texts)
    # Two outputs that stand for one label are one prediction.
    meanings = [place if name is None else name for place, name in enumerate(mapping.yours)]
    if editor := WordEditor.for_table(loaded.source, texts):
        toggled = editor.toggled(texts)
        for edit in ("added", "removed"):
            edited = {n: found for n, found in toggled.items() if rows[n].shortcut == (edit == "removed")}
            answers = model.predict(list(edited.values()), f"texts with the word {edit}")
            pairs = zip(edited, answers, strict=True)
            changes = [(meanings[outputs[number]], meanings[output]) for number, output in pairs]
            if changes:
                flips[edit] = Edited(editor.word, changes, [loaded.groups[n] for n in edited])
    return Predictions(
        model.labels, outputs, mapping, set(names.values()), model.name, model.revision, flips, notes
    )


def never_given(predictions: Predictions, truths: Sequence[str]) -> list[TableWarning]:
    """Return a warning if some true labels match none of the classifier's, so that it never predicts them."""
    if not (lacking := sorted(set(truths) - set(predictions.mapping.yours))):
        return []
    owner = "the model's labels" if predictions.model else "the predictions"
    return [
        TableWarning(
            kind="labels", message=f"None of {owner} is {listed(lacking)}, so such a row is always wrong."
        )
    ]


def doubts(predictions: Predictions, truths: Sequence[str]) -> list[TableWarning]:
    """Return a warning if the labels seem to be swapped, or the classifier does not beat the majority class.

    Swapped labels are not reported if the user gave `label_map`.

    Raises:
        PibBenchError: The labels seem to be swapped, and were matched only by their class numbers.
    """
    accuracy = np.mean([one == other for one, other in zip(predictions.names, truths, strict=True)])
    names, classes = np.unique(truths, return_inverse=True)
    if len(names) < 2:
        return []
    confusion = np.zeros((len(predictions.theirs), len(names)), np.float32)
    np.add.at(confusion, (np.array(predictions.outputs), classes), 1)
    best = confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(truths)
    ((commonest, times),) = Counter(truths).most_common(1)
    if best > max(accuracy + _SUSPICIOUS_GAIN, (times + 0.5) / len(truths)) and not predictions.mapping.given:
        found = f"Matched in another order, the labels would give {best:.0%} accuracy, not {accuracy:.0%}."
        if predictions.mapping.by_number:
            raise PibBenchError(
                f"{found} Say which class each number means, with {option_name('label_map')}."
            )
        return [
            TableWarning(
                kind="labels",
                message=f"{found} If the names are swapped, say so with {option_name('label_map')}.",
            )
        ]
    if accuracy <= times / len(truths):
        message = (
            f"Always answering {commonest!r} would be right at least as often, on "
            f"{times / len(truths):.0%} of these rows. Was the classifier trained for this task?"
        )
        return [TableWarning(kind="model", message=message)]
    return []
