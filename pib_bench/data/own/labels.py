"""Which label is t: the one that the shortcut is thought to signal."""

import difflib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import fisher_exact

from pib_bench._util.terminal import count
from pib_bench.data.own.label_column import RARE_SHARE, LabelColumn
from pib_bench.data.own.observations import Observation, Observations
from pib_bench.data.own.source import Source
from pib_bench.data.own.table import Table
from pib_bench.data.own.values import are_yes_and_no, as_label, as_truth
from pib_bench.errors import PibBenchError, option

_SIGNIFICANT = 0.05
_RESEMBLANCE = 0.8
_SHOWN_LABELS = 6


class Positive(NamedTuple):
    label: str
    notes: list[str]


def choose_positive(seen: Observations, column: LabelColumn, table: Table, source: Source) -> Positive:
    rows = seen.kept
    counts = Counter(row.label for row in rows)
    names = {label: column.names.get(label, label) for label in counts}
    listed = ", ".join(
        f"{names[label][:40]!r} ({size:,})" for label, size in counts.most_common(_SHOWN_LABELS)
    ) + (f" and {len(counts) - _SHOWN_LABELS:,} more" if len(counts) > _SHOWN_LABELS else "")
    if len(counts) < 2:
        lack = f"{table.origin} needs rows with two labels, and has {listed or 'no rows'}."
        raise PibBenchError(" ".join([lack, *(note.removeprefix("Warning: ") for note in seen.notes(table))]))
    for truth in (True, False) if column.wanted is None else {as_truth(column.wanted)} - {None}:
        # Where -1 is kept beside 0, it is a class of its own.
        alike = sorted(label for label in counts if as_truth(label) is truth and label != "-1")
        if len(alike) > 1 and column.wanted != "-1":
            raise PibBenchError(
                f"{table.origin} has both {alike[0]!r} and {alike[1]!r} as labels. Spell each label one way."
            )
    if len(counts) > 2 and source.positive is None:
        choice = f"Name one with {option('positive')}, to set it against the rest."
        rare = _rare_labels(rows, names, table)
        raise PibBenchError(" ".join([f"{table.origin} has {len(counts)} labels: {listed}.", *rare, choice]))

    if column.wanted is not None:
        if not (found := [label for label in counts if label == column.wanted]):
            raise PibBenchError(f"No row has the label '{source.positive}'. The labels are {listed}.")
    elif are_yes_and_no(names[label] for label in counts):
        found = [label for label in counts if as_truth(as_label(names[label]))]
    elif are_yes_and_no(counts):
        found = [label for label in counts if as_truth(label)]
    elif not (found := [label for label in counts if _link(rows, label).direction > 0]):
        raise PibBenchError(
            f"The shortcut goes with neither of {listed}. Name the one to test with {option('positive')}."
        )
    label = found[0]

    link = _link(rows, label)
    shares = (
        f"{names[label]!r} is on {link.with_s:.0%} of the rows with the shortcut "
        f"and {link.without:.0%} of the others"
    )
    notes = [f"The positive label {shares}."]
    if merged := column.merged:
        shown = ", ".join(repr(other[:40]) for other in merged[:_SHOWN_LABELS])
        notes.append(f"Its other spellings, and lists that hold it, are positive too, such as {shown}.")
    if len(counts) > 2:
        notes.append(f"Every other label counts as negative. The labels are {listed}.")
        notes += _rare_labels(rows, names, table) + _lookalikes(label, names)
    if link.direction < 0:
        others = [names[other] for other in counts if other != label]
        advice = (
            f"Pass {option('positive', others[0])}"
            if len(others) == 1
            else f"Name another label with {option('positive')}"
        )
        contrary = f"The shortcut goes with the other label: {shares}. {advice}"
        if source.positive is None:
            raise PibBenchError(f"{contrary}, or {option('positive', names[label])} to go on all the same.")
        notes[0] = f"Warning: {contrary}."
    return Positive(label, notes)


def _rare_labels(rows: Sequence[Observation], names: dict[str, str], table: Table) -> list[str]:
    """Point to the rarest label, which may be a slip or a row of totals."""
    counts = Counter(row.label for row in rows)
    if not (rare := [label for label, size in counts.items() if size < RARE_SHARE * len(rows)]):
        return []
    rarest = min(rare, key=lambda label: (counts[label], label))
    return [
        f"Rare labels, on under {RARE_SHARE:.0%} of the rows: {len(rare):,}. The rarest is "
        f"{names[rarest][:40]!r}, on {count(counts[rarest], 'row')}, "
        f"{table.such_as(row.place for row in rows if row.label == rarest)}."
    ]


def _lookalikes(positive: str, names: dict[str, str]) -> list[str]:
    """Warn of words that may be the positive label, mistyped. Numbered classes resemble each other anyway."""
    words = [name for label, name in names.items() if label != positive and not any(map(str.isdigit, name))]
    if not (close := difflib.get_close_matches(names[positive], words, cutoff=_RESEMBLANCE)):
        return []
    return [
        f"Warning: These resemble {names[positive]!r} and count as negative: "
        f"{', '.join(repr(word[:40]) for word in close)}. Respell any that mean the same."
    ]


class _Link(NamedTuple):
    """The label's share of the rows with the shortcut and without. `direction` is 0 within chance."""

    with_s: float
    without: float
    direction: int


def _link(rows: Sequence[Observation], label: str) -> _Link:
    cells = Counter((row.shortcut, row.label == label) for row in rows)
    square = [[cells[shortcut, True], cells[shortcut, False]] for shortcut in (True, False)]
    if not all(map(sum, square)):
        raise PibBenchError(f"The shortcut holds in {'every' if sum(square[0]) else 'no'} row.")
    with_s, without = (hits / (hits + misses) for hits, misses in square)
    clear = fisher_exact(square).pvalue < _SIGNIFICANT
    return _Link(with_s, without, (1 if with_s > without else -1) if clear else 0)
