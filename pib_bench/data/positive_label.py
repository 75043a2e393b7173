"""Choose the positive label, which is the one that a shortcut predicts. Every command does so here.

Having that label is the paper's target feature t. For `check` and `fix`, a shortcut may predict several.
"""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import chi2_contingency, fisher_exact

from pib_bench._util.formatting import pluralize
from pib_bench.data.labels import list_names
from pib_bench.data.source import Shortcut
from pib_bench.data.table import Row, Table, group_numbers
from pib_bench.data.values import are_yes_and_no, as_truth
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import PARTITION_OF, Partition, Truth
from pib_bench.results.user_table import LabelNames
from pib_bench.stats.association import design_effect

_SIGNIFICANCE_LEVEL = 0.05
# In a large table nearly every word is significantly correlated with a label, so a minimum effect size is
# required too.
LEAST_ODDS_RATIO = 1.25
_RARE_SHARE = 0.02
_SHOWN_CLASSES = 3
# A label with this `difflib` similarity to another is taken for a typo if it has a tenth of its rows or less.
_RESEMBLANCE, _TYPO_SHARE = 0.8, 0.1
# Shorter words, such as those of `grade A` and `grade B`, often differ by one letter on purpose.
_SHORTEST_MISTYPED_WORD, _SHORTEST_SWAPPED_WORD = 5, 4
_NEGATION = re.compile(r"^(ab|dis|i[lmnr]|no[nt]?|un|a)[\s_-]?")


class ShortcutLabels(LabelNames):
    """A shortcut, and the labels that it predicts.

    Attributes:
        feature: The shortcut in words, such as `the pattern 'often'`.
        classes: All the labels that it predicts.
        positive: The first of `classes`.
        negative: The remaining label, or None unless exactly one remains.
    """

    feature: str
    classes: list[str]

    def quoted(self, positive: bool) -> str:
        """Name the shortcut's labels for a sentence or, if `positive` is False, the other labels."""
        if len(self.classes) == 1 or (self.negative and not positive):
            return super().quoted(positive)
        *some, last = (repr(name[:40]) for name in self.classes[:_SHOWN_CLASSES])
        more = self.classes[_SHOWN_CLASSES:]
        if more:
            some, last = [*some, last], f"{len(more):,} more"
        return f"{'' if positive else 'other than '}{', '.join(some)} or {last}"


@dataclass(frozen=True)
class Positive:
    """The labels that one shortcut predicts.

    Attributes:
        number: The shortcut's index in each row's `cues`.
        keys: The keys of those labels, and of any list of labels that holds one.
        names: The shortcut's description, and the user's spelling of those labels.
        is_weak: Whether their association with the shortcut was tested, and is slight or within chance.
        doubt: An explanation if the shortcut does not clearly go with them, and otherwise None.
        notes: Messages for the user on that association.
    """

    number: int
    keys: frozenset[str]
    names: ShortcutLabels
    is_weak: bool = False
    doubt: str | None = None
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table, keys: Collection[str], number: int = 0) -> Self:
        """Take some labels as the positive ones, without testing their association with the shortcut."""
        members = table.labels.containing(keys)
        others = [table.labels.name(key) for key in table.label_counts if key not in members]
        classes = [table.labels.name(key) for key in dict.fromkeys(keys)]
        names = ShortcutLabels(
            feature=table.source.shortcuts[number].name,
            positive=classes[0],
            classes=classes,
            negative=others[0] if len(others) == 1 else None,
        )
        return cls(number, members, names)

    def partition(self, row: Row) -> Partition:
        """Return a row's partition, from whether it has this shortcut and one of its labels."""
        return PARTITION_OF[Truth(t=row.label in self.keys, s=row.cues[self.number])]


class _Association(NamedTuple):
    """How a shortcut goes with some labels.

    Attributes:
        with_cue: The fraction of the rows with the shortcut that have one of the labels.
        without_cue: The fraction of the other rows that have one.
        is_significant: Whether the difference is significant, in either direction.
    """

    with_cue: float
    without_cue: float
    is_significant: bool

    @property
    def is_contrary(self) -> bool:
        return self.is_significant and self.with_cue < self.without_cue

    @property
    def is_slight(self) -> bool:
        return not raises_odds(max(self.with_cue, self.without_cue), min(self.with_cue, self.without_cue))


def choose_positive(
    table: Table, rows: Sequence[Row], number: int = 0, against_rest: bool = False
) -> Positive:
    """Choose the labels that a shortcut predicts, and test their association with it.

    They are those that the user named, or else those that are more common with the shortcut than without.
    Where that is within chance, and the two labels mean yes and no, it is the one that means yes.

    Args:
        table: The table.
        rows: The rows that decide, which for a command that trains are not those that it tests on.
        number: The shortcut's index in the table's source.
        against_rest: Whether a classifier will be trained for one label against the rest. The label is then
            not guessed: the user must name it unless it is clear which of two it is.

    Raises:
        PibBenchError: The shortcut holds in all of the rows or in none, a label looks misspelled, or the user
            must name the label.
    """
    table.require_labels(2)
    shortcut = table.source.shortcuts[number]
    keys = named_labels(shortcut, table)
    require_one_word_for_yes_and_no(table, keys)
    if against_rest and not keys and len(table.label_counts) > 2:
        problem = f"{table.origin} has {len(table.label_counts)} labels: {table.list_labels()}."
        advice = f"Name one with {option_name('positive')}, to set it against the rest."
        raise PibBenchError(" ".join([problem, *_note_rare_labels(table), advice]))
    subject = f"The shortcut {shortcut.name}" if len(table.source.shortcuts) > 1 else "The shortcut"
    cue_rows = sum(row.cues[number] for row in rows)
    if cue_rows in (0, len(rows)):
        raise PibBenchError(f"{subject} holds in {'every' if cue_rows else 'no'} row.")

    is_named = bool(keys)
    if is_named:
        association = _measure(rows, number, table.labels.containing(keys), were_chosen=False)
    else:
        keys, association = _infer_labels(table, rows, number, against_rest)
    positive = Positive.of(table, keys, number)
    shares = (
        f"{positive.names.quoted(True)} is on {association.with_cue:.0%} of the rows with "
        f"{subject[0].lower()}{subject[1:]} and {association.without_cue:.0%} of the others"
    )
    notes: list[Note] = []
    if len(table.label_counts) > 2 and is_named:
        notes += [f"Every other label counts as negative. The labels are {table.list_labels()}."]
        notes += _note_rare_labels(table)
        notes += [warning for key in keys for warning in lookalike_warnings(key, table)]
    is_weak = not association.is_significant or association.is_slight

    if association.is_contrary:
        advice = f"Name another label with {option_name('positive')}"
        if positive.names.negative is not None:
            advice = f"Pass {option_name('positive', positive.names.negative)}"
        message = f"{subject} goes with the other label: {shares}. {advice}"
        if not is_named:
            raise PibBenchError(
                f"{message}, or {option_name('positive', positive.names.positive)} to go on all the same."
            )
        warning = TableWarning(kind="labels", message=f"{message}.")
        doubt = f"the shortcut goes against the label: {shares}"
        return replace(positive, is_weak=is_weak, doubt=doubt, notes=[warning, *notes])
    if is_weak:
        size = "slight" if association.is_significant else "within chance"
        note = f"The positive label {shares}. That difference is {size}."
        doubt = f"the shortcut does not go with the label: {shares}, a difference that is {size}"
        return replace(positive, is_weak=True, doubt=doubt, notes=[note, *notes])
    return replace(positive, notes=[f"The positive label {shares}.", *notes])


def named_labels(shortcut: Shortcut, table: Table) -> list[str]:
    """Return the keys of the labels that were named with a shortcut, and that the table's rows have.

    A table with a single label, such as a set of counterexamples, need not have them.

    Raises:
        PibBenchError: They are all of the table's labels, or the user typed one that the table lacks.
    """
    keys = []
    for name in shortcut.labels:
        if len(table.label_counts) == 1:
            keys.append(table.labels.find(name) or name)
        elif _key_in_rows(name, table) or not shortcut.is_stored:
            keys.append(require_label(name, table))
    if len(table.label_counts) > 1 and table.label_counts.keys() <= table.labels.containing(keys):
        raise PibBenchError("A shortcut cannot go with every label. Leave out those that it speaks against.")
    return list(dict.fromkeys(keys))


def require_label(name: str, table: Table) -> str:
    """Return the key of a label that the user named, or raise `PibBenchError` if no row has it."""
    key = _key_in_rows(name, table)
    if key is None:
        raise PibBenchError(f"No row has the label {name[:40]!r}. The labels are {table.list_labels()}.")
    return key


def _key_in_rows(name: str, table: Table) -> str | None:
    """Return the key of a label if any row has it, alone or in a list."""
    key = table.labels.find(name)
    return None if key is None or table.labels.containing([key]).isdisjoint(table.label_counts) else key


def raises_odds(with_cue: float, without: float) -> bool:
    """Return whether a cue multiplies a label's odds by at least `LEAST_ODDS_RATIO`.

    Args:
        with_cue: The fraction of the rows with the cue that have the label.
        without: The fraction of the other rows that have the label.
    """
    return with_cue > without and with_cue * (1 - without) >= LEAST_ODDS_RATIO * without * (1 - with_cue)


def _infer_labels(
    table: Table, rows: Sequence[Row], number: int, against_rest: bool
) -> tuple[list[str], _Association]:
    """Choose the labels for a shortcut that the user named none for, and measure their association."""
    counts = Counter(row.label for row in rows)
    with_cue = Counter(row.label for row in rows if row.cues[number])
    keys = [key for key in sorted(counts) if with_cue[key] * len(rows) > counts[key] * with_cue.total()]
    keys = keys or [min(counts)]
    association = _measure(rows, number, keys, were_chosen=True)
    if len(table.label_counts) > 2 or (association.is_significant and not against_rest):
        return keys, association

    # Declared classes may be named yes and no in either order, so the names count before the numbers.
    for spelling in (table.labels.name, str):
        if are_yes_and_no(map(spelling, table.label_counts)):
            keys = [key for key in table.label_counts if as_truth(spelling(key))]
            return keys, _measure(rows, number, keys, were_chosen=False)
    if against_rest and not association.is_significant:
        raise PibBenchError(
            f"The shortcut goes with neither of {table.list_labels()}. "
            f"Name the one to test with {option_name('positive')}."
        )
    return keys, association


def _measure(rows: Sequence[Row], number: int, keys: Collection[str], were_chosen: bool) -> _Association:
    """Test the association of a shortcut with some labels, allowing for related rows.

    The test is Fisher's, two-sided. Labels that `were_chosen` among many for their association would pass
    that by chance, so they get a chi-squared test over all classes.
    """
    has_cue = np.array([row.cues[number] for row in rows])
    has_key = np.array([row.label in keys for row in rows])
    classes = np.unique([row.label for row in rows], return_inverse=True)[1]
    if not (were_chosen and classes.max() > 1):
        classes = has_key.astype(int)
    counts = [np.bincount(classes[side], minlength=max(2, classes.max() + 1)) for side in (has_cue, ~has_cue)]
    p_value = (fisher_exact if classes.max() <= 1 else chi2_contingency)(counts).pvalue
    if p_value < _SIGNIFICANCE_LEVEL:
        p_value **= 1 / design_effect(has_cue, has_key, group_numbers(rows))
    return _Association(has_key[has_cue].mean(), has_key[~has_cue].mean(), p_value < _SIGNIFICANCE_LEVEL)


def require_one_word_for_yes_and_no(table: Table, named: Collection[str] = ()) -> None:
    """Raise `PibBenchError` if two labels mean the same truth value, such as `yes` and `1`.

    If the user `named` positive labels, only their synonyms are an error.
    """
    if table.labels.is_exact or table.labels.is_declared:
        return
    # Where -1 is kept beside 0, it is a class of its own.
    truths = {as_truth(key) for key in named if key != "-1"} if named else {True, False}
    for truth in sorted(truths - {None}, key=bool):
        alike = [
            table.labels.name(key) for key in table.label_counts if as_truth(key) is truth and key != "-1"
        ]
        if len(alike) > 1:
            raise PibBenchError(
                f"{table.origin} has both {alike[0]!r} and {alike[1]!r} as labels. Spell each label one way "
                f"or, if they are two classes, pass {option_name('exact_labels', True)}."
            )


def _note_rare_labels(table: Table) -> list[str]:
    """Return a note on the rarest label if it is on under 2% of rows: it may be a typo or a totals row."""
    counts = table.label_counts
    rare = [key for key, size in counts.items() if size < _RARE_SHARE * len(table.rows)]
    if not rare:
        return []
    rarest = min(rare, key=counts.__getitem__)
    return [
        f"Rare labels, on under {_RARE_SHARE:.0%} of the rows: {len(rare):,}. The rarest is "
        f"{table.labels.name(rarest)[:40]!r}, on {pluralize(counts[rarest], 'row')}, "
        f"{table.such_as(row.place for row in table.rows if row.label == rarest)}."
    ]


def lookalike_warnings(key: str, table: Table) -> list[TableWarning]:
    """Return a warning if other labels are spelled much like this one.

    Nothing is checked with the option `exact_labels`, among declared classes, or with only two labels. Labels
    with digits, and negations such as `unsafe` for `safe`, are not reported.

    Raises:
        PibBenchError: A similar label differs by one typing mistake, or is so rare that it is probably one.
    """
    labels, counts = table.labels, table.label_counts
    if labels.is_exact or labels.is_declared or len(counts) < 3:
        return []
    candidates = [
        other for other in counts if other not in (key, *labels.members) and not any(map(str.isdigit, other))
    ]
    mistyped = [other for other in candidates if _is_one_mistake_apart(key, other)]
    similar = [
        other
        for other in dict.fromkeys(
            [*mistyped, *difflib.get_close_matches(key, candidates, cutoff=_RESEMBLANCE)]
        )
        if not _is_negation(key, other) and not _is_negation(other, key)
    ]
    for other in similar:
        if _is_one_mistake_apart(key, other) or counts[other] <= _TYPO_SHARE * counts[key]:
            place = table.such_as(row.place for row in table.rows if row.label == other)
            raise PibBenchError(
                f"The label {labels.name(other)[:40]!r}, on {pluralize(counts[other], 'row')} {place}, may "
                f"be a typo for {labels.name(key)[:40]!r}. Respell it or, if it is a class of its own, pass "
                f"{option_name('exact_labels', True)}."
            )
    if not similar:
        return []
    message = (
        f"These resemble {labels.name(key)!r} and count as other classes: "
        f"{list_names(map(labels.name, similar))}. Respell any that mean the same."
    )
    return [TableWarning(kind="labels", message=message)]


def _is_negation(label: str, other: str) -> bool:
    prefix = label.removesuffix(other)
    return prefix != label and _NEGATION.fullmatch(prefix) is not None


def _shared_start(first: str, second: str) -> int:
    """Return the length of two strings' common prefix."""
    differences = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


def _is_one_mistake_apart(first: str, second: str) -> bool:
    """Return whether labels differ by a plural `s`, or in a long word by one letter or a swap of two."""
    if first.removesuffix("s") == second.removesuffix("s"):
        return True
    start = _shared_start(first, second)
    end = _shared_start(first[start:][::-1], second[start:][::-1])
    one, other = first[start : len(first) - end], second[start : len(second) - end]
    is_swap = len(one) == 2 and one == other[::-1]
    shorter = min(first, second, key=len)
    word = re.split(r"[\W_]", shorter[:start])[-1] + re.split(r"[\W_]", shorter[start:])[0]
    if is_swap:
        return len(word) >= _SHORTEST_SWAPPED_WORD
    return max(len(one), len(other)) == 1 and len(word) >= _SHORTEST_MISTYPED_WORD
