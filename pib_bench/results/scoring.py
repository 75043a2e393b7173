"""Error by partition, and F. The harness and the `evaluate` metric both score with this."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pib_bench.results.partitions import CORE_PARTITIONS, PARTITIONS, TRUTH, Partition

# For each partition, how many rows were predicted 0 and how many 1.
Confusion = Mapping[Partition, tuple[int, int]]


class Scores(NamedTuple):
    errors: dict[Partition, float]
    f: float | None


def tally(predictions: Iterable[tuple[Partition, float]]) -> Confusion:
    """Count the predictions, given each row's partition and predicted label."""
    counts = Counter(predictions)
    return {partition: (counts[partition, 0], counts[partition, 1]) for partition in PARTITIONS}


def score(confusion: Confusion) -> Scores:
    """Compute each partition's error, and F.

    F is macro F1 with `both`, `neither` and `s_only` weighted equally, and None if one is absent.
    """
    errors = {
        partition: counts[not TRUTH[partition].t] / sum(counts)
        for partition, counts in confusion.items()
        if sum(counts)
    }
    if any(partition not in errors for partition in CORE_PARTITIONS):
        return Scores(errors, None)
    missed, false_alarms = errors["both"], errors["neither"] + errors["s_only"]
    hits_by_class = (1 - missed, 2 - false_alarms)
    return Scores(errors, sum(2 * hits / (2 * hits + missed + false_alarms) for hits in hits_by_class) / 2)
