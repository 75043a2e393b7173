"""Choose the positive label, and catch labels that look like mistakes.

The positive label is the one that the shortcut is suspected to predict. Having that label is the paper's
target feature t.
"""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scipy.stats import fisher_exact

from pib_bench._util.formatting import pluralize
from pib_bench.data.label_column import RARE_SHARE, LabelColumn
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.data.table import Table
from pib_bench.data.values import are_yes_and_no, as_label, as_truth
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning

_SIGNIFICANT = 0.05
# In a large table nearly every word is significantly correlated with a label, so a minimum effect size is
# required too.
LEAST_ODDS_RATIO = 1.25
_RESEMBLANCE = 0.8
# A similar label is taken for a typo only if it has at most this fraction of the other label's rows.
_SLIP_SHARE = 0.1
_NEGATION = re.compile(r"^(ab|dis|i[lmnr]|no[nt]?|un)[\s_-]?")
_SHOWN_LABELS = 6


class Positive(NamedTuple):
    """The label that the shortcut predicts.

    Attributes:
        label: The normalised label.
        notes: Messages for the user, such as how strongly the shortcut is associated with the label.
        unlinked: An explanation if that association is weak or not significant, and otherwise None.
    """

    label: str
    notes: list[Note]
    unlinked: str | None


def list_labels(loaded: LoadedTable) -> str:
    """Return the most common labels with their counts, as a phrase for a message.

    Raises:
        PibBenchError: The table has fewer than two labels. Some callers use the function only for this check.
    """
    seen, column, table, counts = loaded.seen, loaded.column, loaded.table, loaded.label_counts
    listed = ", ".join(
        f"{column.name(label)[:40]!r} ({size:,})" for label, size in counts.most_common(_SHOWN_LABELS)
    ) + (f" and {len(counts) - _SHOWN_LABELS:,} more" if len(counts) > _SHOWN_LABELS else "")
    if len(counts) < 2:
        lack = f"{table.origin} needs rows with two labels, and has {listed or 'no rows'}."
        raise PibBenchError(
            " ".join([lack, *(getattr(note, "message", str(note)) for note in seen.notes(table))])
        )
    return listed


def require_one_spelling(labels: Collection[str], column: LabelColumn, table: Table) -> None:
    """Raise `PibBenchError` if two labels mean the same truth value, such as `yes` and `1`.

    If the user named a positive label, only synonyms of that label are an error. `-1` is never one.
    """
    for truth in (True, False) if column.wanted is None else {as_truth(column.wanted)} - {None}:
        # Where -1 is kept beside 0, it is a class of its own.
        alike = sorted(label for label in labels if as_truth(label) is truth and label != "-1")
        if len(alike) > 1 and column.wanted != "-1":
            raise PibBenchError(
                f"{table.origin} has both {alike[0]!r} and {alike[1]!r} as labels. Spell each label one way."
            )


def choose_positive(loaded: LoadedTable) -> Positive:
    """Choose the label that the shortcut predicts.

    It is the one that the option `positive` names. Otherwise, in a table with two labels, it is the one that
    means yes, or else the one that is significantly more common with the shortcut.

    Raises:
        PibBenchError: The label cannot be determined, the labels look misspelled, or the shortcut holds in
            all rows or none. Also if `positive` is not given, and the label that means yes is significantly
            less common with the shortcut.
    """
    column, table, source = loaded.column, loaded.table, loaded.source
    rows, listed = loaded.rows, list_labels(loaded)
    counts = Counter(row.label for row in rows)
    names = {label: column.name(label) for label in counts}
    require_one_spelling(counts, column, table)
    if len(counts) > 2 and source.options["positive"] is None:
        choice = f"Name one with {option_name('positive')}, to set it against the rest."
        rare = _rare_labels(rows, names, table)
        raise PibBenchError(" ".join([f"{table.origin} has {len(counts)} labels: {listed}.", *rare, choice]))

    if column.wanted is not None:
        if not (found := [label for label in counts if label == column.wanted]):
            raise PibBenchError(
                f"No row has the label '{source.options['positive']}'. The labels are {listed}."
            )
    elif are_yes_and_no(names[label] for label in counts):
        found = [label for label in counts if as_truth(as_label(names[label]))]
    elif are_yes_and_no(counts):
        found = [label for label in counts if as_truth(label)]
    elif not (found := [label for label in counts if _link(rows, label).direction > 0]):
        raise PibBenchError(
            f"The shortcut goes with neither of {listed}. "
            f"Name the one to test with {option_name('positive')}."
        )
    label = found[0]

    link = _link(rows, label)
    shares = (
        f"{names[label]!r} is on {link.with_s:.0%} of the rows with the shortcut "
        f"and {link.without:.0%} of the others"
    )
    doubt = "within chance" if not link.direction else "slight" if link.is_slight else None
    notes: list[Note] = [f"The positive label {shares}." + (f" That difference is {doubt}." if doubt else "")]
    unlinked = doubt and f"the shortcut does not go with the label: {shares}, a difference that is {doubt}"
    if merged := column.merged:
        shown = ", ".join(repr(other[:40]) for other in merged[:_SHOWN_LABELS])
        notes.append(f"Its other spellings, and lists that hold it, are positive too, such as {shown}.")
    if len(counts) > 2:
        notes.append(f"Every other label counts as negative. The labels are {listed}.")
        notes += [*_rare_labels(rows, names, table), *lookalike_warnings(label, loaded)]
    if link.direction < 0:
        others = [names[other] for other in counts if other != label]
        advice = (
            f"Pass {option_name('positive', others[0])}"
            if len(others) == 1
            else f"Name another label with {option_name('positive')}"
        )
        contrary = f"The shortcut goes with the other label: {shares}. {advice}"
        if source.options["positive"] is None:
            raise PibBenchError(
                f"{contrary}, or {option_name('positive', names[label])} to go on all the same."
            )
        notes[0] = TableWarning(kind="labels", message=f"{contrary}.")
    return Positive(label, notes, unlinked)


def _rare_labels(rows: Sequence[Observation], names: dict[str, str], table: Table) -> list[str]:
    """Return a note on the rarest label if it is on under 2% of rows: it may be a typo or a totals row."""
    counts = Counter(row.label for row in rows)
    if not (rare := [label for label, size in counts.items() if size < RARE_SHARE * len(rows)]):
        return []
    rarest = min(rare, key=lambda label: (counts[label], label))
    return [
        f"Rare labels, on under {RARE_SHARE:.0%} of the rows: {len(rare):,}. The rarest is "
        f"{names[rarest][:40]!r}, on {pluralize(counts[rarest], 'row')}, "
        f"{table.such_as(row.place for row in rows if row.label == rarest)}."
    ]


def lookalike_warnings(label: str, loaded: LoadedTable) -> list[TableWarning]:
    """Return a warning if other labels are spelled much like `label`.

    Nothing is checked with the option `exact_labels`, or in a table with only two labels. Declared classes,
    labels with digits and negations such as `unsafe` for `safe` are not reported.

    Raises:
        PibBenchError: A similar label is its singular or plural, or is so rare that it is probably a typo.
    """
    name, counts = loaded.column.name, loaded.label_counts
    if loaded.source.options["exact_labels"] or len(counts) < 3:
        return []
    own = name(label).casefold()
    # Numbered classes resemble each other anyway, and declared classes are not typos.
    others = counts.keys() - {label, *loaded.column.names}
    words = {
        name(other).casefold(): other for other in sorted(others) if not any(map(str.isdigit, name(other)))
    }
    close = [
        words[word]
        for word in difflib.get_close_matches(own, words, cutoff=_RESEMBLANCE)
        if _NEGATION.sub("", word) != own and _NEGATION.sub("", own) != word
    ]
    for other in close:
        is_plural = name(other).casefold().removesuffix("s") == own.removesuffix("s")
        if is_plural or counts[other] <= _SLIP_SHARE * counts[label]:
            place = loaded.table.such_as(row.place for row in loaded.rows if row.label == other)
            raise PibBenchError(
                f"The label {name(other)[:40]!r}, on {pluralize(counts[other], 'row')} {place}, may be a "
                f"slip for {name(label)[:40]!r}. Respell it or, if it is a class of its own, pass "
                f"{option_name('exact_labels', True)}."
            )
    listed = ", ".join(repr(name(other)[:40]) for other in close)
    message = (
        f"These resemble {name(label)!r} and count as negative: {listed}. Respell any that mean the same."
    )
    return [TableWarning(kind="labels", message=message)] if close else []


class _Link(NamedTuple):
    """The association between the shortcut and one label.

    Attributes:
        with_s: The fraction of the rows with the shortcut that have the label.
        without: The fraction of the other rows that have the label.
        direction: 1 if the label is significantly more common with the shortcut, -1 if less, and otherwise 0.
    """

    with_s: float
    without: float
    direction: int

    @property
    def is_slight(self) -> bool:
        """Whether the odds ratio, in either direction, is too close to 1 to matter."""
        return not raises_odds(max(self.with_s, self.without), min(self.with_s, self.without))


def raises_odds(with_cue: float, without: float) -> bool:
    """Return whether a cue multiplies a label's odds by at least `LEAST_ODDS_RATIO`.

    Args:
        with_cue: The fraction of the rows with the cue that have the label.
        without: The fraction of the other rows that have the label.
    """
    return with_cue > without and with_cue * (1 - without) >= LEAST_ODDS_RATIO * without * (1 - with_cue)


def _link(rows: Sequence[Observation], label: str) -> _Link:
    """Measure the association between the shortcut and a label, with Fisher's exact test (two-sided, 5%)."""
    cells = Counter((row.shortcut, row.label == label) for row in rows)
    square = [[cells[shortcut, True], cells[shortcut, False]] for shortcut in (True, False)]
    if not all(map(sum, square)):
        raise PibBenchError(f"The shortcut holds in {'every' if sum(square[0]) else 'no'} row.")
    with_s, without = (hits / (hits + misses) for hits, misses in square)
    clear = fisher_exact(square).pvalue < _SIGNIFICANT
    return _Link(with_s, without, (1 if with_s > without else -1) if clear else 0)
