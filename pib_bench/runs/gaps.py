"""From right and wrong predictions to each partition's accuracy, the gaps between them, and a verdict."""

import math
from collections.abc import Mapping, Sequence

from pib_bench._util.proportions import gap_interval, log_p, share_interval
from pib_bench.schema.accuracy import COUNTERPARTS, AccuracyGap, GapVerdict, PartitionAccuracy
from pib_bench.schema.partitions import Partition

SMALL_GAP = 0.1
_FALSE_ALARM = 0.05 / len(COUNTERPARTS)


def accuracy_of(right: Sequence[bool]) -> PartitionAccuracy:
    return counted_accuracy(sum(right), len(right))


def counted_accuracy(correct: int, rows: int) -> PartitionAccuracy:
    return PartitionAccuracy(
        rows=rows,
        correct=correct,
        accuracy=correct / rows if rows else None,
        interval=share_interval(correct, rows) if rows else None,
    )


def find_gaps(partitions: Mapping[Partition, PartitionAccuracy]) -> dict[Partition, AccuracyGap]:
    """Set each kind of counterexample against the rows of its labels that fit the shortcut."""
    gaps = {}
    for name, counterpart in COUNTERPARTS.items():
        fitting, against = partitions[counterpart], partitions[name]
        if fitting.accuracy is not None and against.accuracy is not None:
            totals = fitting.correct + against.correct, fitting.rows + against.rows
            gaps[name] = AccuracyGap(
                against=counterpart,
                difference=fitting.accuracy - against.accuracy,
                interval=gap_interval((fitting.correct, fitting.rows), (against.correct, against.rows)),
                p=math.exp(log_p(fitting.correct, fitting.rows, *totals)),
            )
    return gaps


def is_clear(gap: AccuracyGap) -> bool:
    return gap.p < _FALSE_ALARM and gap.interval[0] > 0


def judge(gaps: Mapping[Partition, AccuracyGap]) -> GapVerdict:
    if any(map(is_clear, gaps.values())):
        return "worse"
    small = [gap for gap in gaps.values() if gap.interval[1] < SMALL_GAP]
    return "even" if len(small) == len(COUNTERPARTS) else "unclear"
