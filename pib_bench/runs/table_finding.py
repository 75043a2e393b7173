"""Whether a model takes a table's shortcut, whether the task is hard, and which rows to add."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from pib_bench.data.table_mix import TableMixes
from pib_bench.results.accuracy import COUNTERPARTS, AccuracyGap, PartitionAccuracy
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.own_table import TableFinding, TableInfo, TableVerdict
from pib_bench.results.partitions import PARTITIONS, TRUTH, Partition
from pib_bench.results.parts import RunRecord
from pib_bench.runs.verdicts import Curve, counterexamples_needed
from pib_bench.stats.gaps import SMALL_GAP, counted_accuracy, find_gaps, is_clear, judge, may_be_guessing
from pib_bench.stats.shares import effective_rows

HARD_ERROR = 0.2
# A gap that keeps this much of its size once the shortcut is of no use is not the shortcut's doing.
_LASTING = 0.75
ByRate = Mapping[float, Sequence[RunRecord]]


def accuracies(runs: Sequence[RunRecord], table: TableInfo) -> dict[Partition, PartitionAccuracy]:
    """Give each partition's mean accuracy. Seeds share their test rows, so more add none to the interval."""

    def accuracy(part: Partition) -> PartitionAccuracy:
        counts = [run.confusion.get(part, (0, 0)) for run in runs]
        rows = min(map(sum, counts))
        groups = table.test_groups.get(part, [])[:rows]
        said = ([digit == "1" for digit in run.predictions[part][:rows]] for run in runs)
        effective = (
            min(effective_rows(marks, groups) for marks in said) if rows and len(groups) == rows else rows
        )
        return counted_accuracy(
            min(rows, round(fmean(pair[TRUTH[part].t] for pair in counts))), rows, effective
        )

    return {part: accuracy(part) for part in PARTITIONS}


def find(mixes: TableMixes, by_rate: ByRate) -> TableFinding | None:
    """Judge the runs from the table's own rate up. None if one at that rate diverged."""
    finished = {
        rate: runs
        for rate, runs in by_rate.items()
        if rate >= mixes.own_rate and not any(run.diverged for run in runs)
    }
    if (own := finished.get(mixes.own_rate)) is None:
        return None
    gaps, balanced = _gaps(own, mixes), finished[max(finished)]
    clear = [
        kind
        for kind, gap in gaps.items()
        if is_clear(gap) and all(_gaps([run], mixes)[kind].difference > 0 for run in own)
    ]
    # Repeated rows teach little, so a gap that outlasts them shows nothing.
    fair = mixes.balanced_rate in finished and all(
        0 < mixes.counts(mixes.balanced_rate)[kind] <= mixes.table.train[kind] for kind in COUNTERPARTS
    )
    lasting = fair and _total(_gaps(balanced, mixes), clear) >= _LASTING * _total(gaps, clear)
    judged = judge(accuracies(own, mixes.table))
    verdict: TableVerdict = (
        "no_shortcut" if judged == "even" and not is_guessing(own, mixes.table) else "unclear"
    )
    if clear and (lasting or judged != "unclear"):
        verdict = "hard_rows" if lasting or judged == "hard_rows" else "shortcut"
    # What a sample of a larger table lacks says little of what the whole does.
    clear = clear if mixes.stands_for_table else []
    needs = {kind: _rows_to_add(kind, mixes, finished) for kind in clear if gaps[kind].difference > SMALL_GAP}
    return TableFinding(
        rate=mixes.own_rate,
        verdict=verdict,
        hard_task=_is_hard(accuracies(balanced, mixes.table), fair),
        gaps=gaps,
        rows_to_add={kind: need for kind, need in needs.items() if need},
    )


def is_guessing(runs: Sequence[RunRecord], table: TableInfo) -> bool:
    """Might these runs be guessing? Then an even gap says nothing."""
    return may_be_guessing(accuracies(runs, table))


def added_rows(kind: Partition, mixes: TableMixes, rate: float) -> int:
    """Count the rows to add that give the whole table this kind's share at a rate."""
    fitting, rows, counts = COUNTERPARTS[kind], mixes.table.rows, mixes.counts(rate)
    if counts[kind] == mixes.counts(mixes.own_rate)[kind]:
        return 0
    return max(0, math.ceil(counts[kind] * rows[fitting] / max(1, counts[fitting])) - rows[kind])


def _gaps(runs: Sequence[RunRecord], mixes: TableMixes) -> dict[Partition, AccuracyGap]:
    return find_gaps(accuracies(runs, mixes.table))


def _total(gaps: Mapping[Partition, AccuracyGap], kinds: Sequence[Partition]) -> float:
    return sum(gaps[kind].difference for kind in kinds if kind in gaps)


def _is_hard(found: Mapping[Partition, PartitionAccuracy], fair: bool) -> bool:
    """Judge by all partitions after a `fair` balanced run, and else by those that fit the shortcut."""
    parts = PARTITIONS if fair else COUNTERPARTS.values()
    return fmean(1 - known for part in parts if (known := found[part].accuracy) is not None) > HARD_ERROR


def _rows_to_add(kind: Partition, mixes: TableMixes, by_rate: ByRate) -> CounterexamplesNeeded | None:
    """Count the rows that give the whole table the share of this kind at which its gap closed."""

    def gap(rate: float, runs: Sequence[RunRecord]) -> float:
        # A run that guesses, or gives one label, has no gap and yet has closed none.
        lost = rate > mixes.own_rate and any(is_guessing([run], mixes.table) for run in runs)
        return 1 if lost else _total(_gaps(runs, mixes), [kind])

    def curve(seed: int | None) -> Curve:
        chosen = {rate: [run for run in runs if seed in (None, run.seed)] for rate, runs in by_rate.items()}
        return [
            (added_rows(kind, mixes, rate), gap(rate, runs)) for rate, runs in sorted(chosen.items()) if runs
        ]

    return counterexamples_needed(curve(None), [curve(run.seed) for run in by_rate[mixes.own_rate]])
