"""Which label is t: the one that the shortcut is thought to signal."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import fisher_exact

from pib_bench.data.own.observations import Observation
from pib_bench.data.own.source import Source
from pib_bench.data.own.tables import Table
from pib_bench.data.own.values import are_yes_and_no, as_label, as_truth
from pib_bench.errors import PibBenchError, option

_SIGNIFICANT = 0.05
# Beside two others, a label that is rarer than this is taken for a slip.
_LEAST_CLASS_SHARE = 0.02
_SHOWN_LABELS = 6


class Positive(NamedTuple):
    label: str
    notes: list[str]


def choose_positive(rows: Sequence[Observation], table: Table, source: Source) -> Positive:
    counts = Counter(row.label for row in rows)
    names = {label: label for label in counts} | {str(n): name for n, name in enumerate(table.label_names)}
    listed = ", ".join(
        f"{names[label][:40]!r} ({size:,})" for label, size in counts.most_common(_SHOWN_LABELS)
    )
    if len(counts) < 2:
        raise PibBenchError(f"{table.origin} needs rows with two labels, and has {listed or 'no rows'}.")
    rarest, fewest = counts.most_common()[-1]
    if len(counts) > 2 and not table.label_names and fewest < _LEAST_CLASS_SHARE * len(rows):
        place = table.place(min(row.number for row in rows if row.label == rarest))
        raise PibBenchError(f"{place}: the label {rarest[:40]!r} is one too many. The labels are {listed}.")
    for truth in (True, False):
        # Beside 0 and 1, -1 is a class of its own.
        if len(alike := sorted(label for label in counts if as_truth(label) is truth and label != "-1")) > 1:
            raise PibBenchError(
                f"{table.origin} has both {alike[0]!r} and {alike[1]!r} as labels. Spell each label one way."
            )
    if len(counts) > 2 and source.positive is None:
        raise PibBenchError(
            f"{table.origin} has {len(counts)} labels: {listed}. "
            f"Name one with {option('positive')}, to set it against the rest."
        )

    if source.positive is not None:
        wanted = as_label(source.positive)
        by_name = [label for label in counts if as_label(names[label]) == wanted]
        found = by_name or [label for label in counts if label == wanted]
        if not found:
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
    if len(counts) > 2:
        notes.append(f"Every other label counts as negative. The labels are {listed}.")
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
