"""From right and wrong predictions to each partition's accuracy, the gaps between them, and a verdict."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy.stats import beta, norm

from pib_bench.results.accuracy import COUNTERPARTS, AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.stats.estimates import Groups
from pib_bench.stats.shares import effective_rows, gap_between, log_p, share_in

# The most and the least that a gap must be ruled out at, for it to count as none.
SMALL_GAP, _TINY_GAP = 0.1, 0.02
_FALSE_ALARM = 0.05 / len(COUNTERPARTS)
Side = TypeVar("Side")
Accuracies = Mapping[Partition, PartitionAccuracy]


def accuracy_of(right: Sequence[bool], groups: Groups = None) -> PartitionAccuracy:
    return counted_accuracy(sum(right), len(right), effective_rows(right, groups))


def by_partition(
    partitions: Sequence[Partition], right: Sequence[bool], groups: Sequence[Hashable]
) -> dict[Partition, PartitionAccuracy]:
    """Give each partition its accuracy, from each row's partition, mark and group."""
    return accuracy_by(partitions, PARTITIONS, right, groups)


def accuracy_by(
    sides: Sequence[Side], wanted: Iterable[Side], right: Sequence[bool], groups: Sequence[Hashable]
) -> dict[Side, PartitionAccuracy]:
    """Give each wanted side its accuracy, from each row's side, mark and group."""
    members = defaultdict(list)
    for row, side in enumerate(sides):
        members[side].append(row)
    return {
        side: accuracy_of([right[n] for n in members[side]], [groups[n] for n in members[side]])
        for side in wanted
    }


def counted_accuracy(correct: int, rows: int, effective: float) -> PartitionAccuracy:
    return PartitionAccuracy(
        rows=rows,
        correct=correct,
        accuracy=correct / rows if rows else None,
        interval=share_in(correct / rows, effective).interval if rows else None,
        effective_rows=None if effective == rows else effective,
    )


def evidence_of(found: PartitionAccuracy) -> tuple[float, float]:
    """Count the right rows and all rows, as independent ones."""
    rows = found.effective_rows or found.rows
    return found.correct * rows / max(1, found.rows), rows


def may_be_guessing(partitions: Accuracies) -> bool:
    """Might it be no better than chance on the rows that fit the shortcut, as with one label for all?"""
    fitting = (found for part, found in partitions.items() if part in COUNTERPARTS.values())
    return sum(found.interval[0] for found in fitting if found.interval) <= 1


def find_gaps(partitions: Accuracies) -> dict[Partition, AccuracyGap]:
    """Set each kind of counterexample against the rows of its labels that fit the shortcut."""
    return {
        name: _gap(partitions[counterpart], partitions[name], counterpart)
        for name, counterpart in COUNTERPARTS.items()
        if partitions[name].rows and partitions[counterpart].rows
    }


def _gap(higher: PartitionAccuracy, lower: PartitionAccuracy, against: Partition) -> AccuracyGap:
    sides = evidence_of(higher), evidence_of(lower)
    gap = gap_between(*(share_in(hits / rows, rows) for hits, rows in sides))
    (hits, rows), (other_hits, other_rows) = ((round(hits), round(rows)) for hits, rows in sides)
    p = math.exp(log_p(hits, rows, hits + other_hits, rows + other_rows))
    return AccuracyGap(against=against, difference=gap.value, interval=gap.interval, p=p)


def is_clear(gap: AccuracyGap, tests: int = 1) -> bool:
    """Is a gap beyond chance, allowing for so many shortcuts or models that were tested beside each other?"""
    return gap.p * tests < _FALSE_ALARM and gap.interval[0] > 0


def is_under(found: PartitionAccuracy, share: float, tests: int = 1) -> bool:
    """Is an accuracy under a share beyond chance, allowing for so many that were tested beside it?"""
    hits, rows = evidence_of(found)
    return hits < rows and bool(beta.sf(share, hits + 1, rows - hits) * tests < _FALSE_ALARM)


def negligible_gap(partitions: Accuracies) -> float:
    """Return the least loss that matters: what would double the errors, but from 2 to 10 points."""
    fitting = [partitions[name] for name in COUNTERPARTS.values()]
    error = 1 - sum(found.correct for found in fitting) / max(1, sum(found.rows for found in fitting))
    return min(SMALL_GAP, max(_TINY_GAP, error))


def judge(partitions: Accuracies) -> GapVerdict:
    """Say whether a classifier leans on the shortcut.

    One that leans errs toward one label where the cue is. If the cue's rows, or the others, are harder under
    both labels alike, the gap on one side comes with the opposite gap on the other.
    """
    gaps = find_gaps(partitions)
    if not any(map(is_clear, gaps.values())):
        small = [gap for gap in gaps.values() if gap.interval[1] < negligible_gap(partitions)]
        return "even" if len(small) == len(COUNTERPARTS) else "unclear"
    opposite = next((name for name, gap in gaps.items() if gap.difference < 0), None)
    if opposite is None or _errors_have_a_direction(partitions):
        return "worse"
    counterpart = COUNTERPARTS[opposite]
    return (
        "hard_rows" if is_clear(_gap(partitions[opposite], partitions[counterpart], opposite)) else "unclear"
    )


def _errors_have_a_direction(partitions: Accuracies) -> bool:
    """Are errors commoner on counterexamples, over both kinds, in odds (Woolf's test) and in points?

    Where some rows are just harder, either scale alone can show a direction that the other does not.
    """
    totals, variances = np.zeros(2), np.zeros(2)
    for name, found in partitions.items():
        hits, rows = evidence_of(found)
        right, wrong = hits + 0.5, rows - hits + 0.5
        totals += np.array([math.log(wrong / right), wrong / (rows + 1)]) * (
            1 if name in COUNTERPARTS else -1
        )
        variances += [1 / wrong + 1 / right, right * wrong / (rows + 1) ** 3]
    return bool((norm.sf(totals / np.sqrt(variances)) < _FALSE_ALARM).all())
