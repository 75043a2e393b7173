"""The sweep on a user's table, and its finding: does a model trained on the table rely on the shortcut?

The sweep fine-tunes with several *rates*, which here are fractions of both `s_only` and `t_only` rows. They
include the table's *own rate*, and the *balanced rate*, at which the shortcut is least predictive of the
label.

The finding is based on *gaps*. A gap is how much lower the test accuracy is on one partition of
counterexamples than on the rows that have the same label and agree with the shortcut. A significant gap is
put down to the shortcut, unless a negative gap on the other partition offsets it, or it keeps 75% of its size
after balanced training without repeated rows. Those rows may then be just harder.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import pyarrow as pa

from pib_bench.data.table_mix import TableMixes
from pib_bench.results.metrics import CounterexamplesNeeded, RateResult, TableFinding, TableVerdict
from pib_bench.results.partitions import PARTITIONS, TRUTH, Partition
from pib_bench.results.records import RunRecord
from pib_bench.results.user_table import COUNTERPARTS, AccuracyGap, PartitionAccuracy, TableInfo
from pib_bench.runs.counts import ErrorsByCount, count_from_curves
from pib_bench.runs.kind import Conditions, KindSummary, RunSize
from pib_bench.runs.sweep import SWEEP, Sweep
from pib_bench.stats.group_accuracy import (
    SMALL_GAP,
    accuracy_from_counts,
    find_gaps,
    is_significant_gap,
    judge_gaps,
    may_be_guessing,
)
from pib_bench.stats.proportions import effective_sample_size
from pib_bench.tasks.rows import TaskRows

# A task is hard if its error exceeds this even where relying on the shortcut cannot explain the error.
HARD_TASK_ERROR = 0.2
# A gap that keeps this fraction of its size after balanced training is not caused by the shortcut.
_PERSISTENT_GAP_FRACTION = 0.75

# The records of each seed's run, for each rate.
_RunsByRate = Mapping[float, Sequence[RunRecord]]


class TableSweep(Sweep):
    """A sweep run on a user's table, whose training set keeps the table's proportion of each label.

    Its record has the prediction for each test row, so that confidence intervals can allow for related rows.
    """

    name = "table_sweep"
    tested = ("both", "neither")

    def applies_to(self, conditions: Conditions) -> bool:
        return conditions.task.table is not None

    def size(self, conditions: Conditions) -> RunSize:
        return replace(super().size(conditions), tests=conditions.test_rows(PARTITIONS))

    def training_set_sizes(self, rate: float, conditions: Conditions) -> dict[Partition, int]:
        return mixes_of(conditions).counts(rate)

    def draw_training_set(self, rows: TaskRows, rate: float, seed: int, conditions: Conditions) -> pa.Table:
        return mixes_of(conditions).draw(rows, rate, seed)

    def is_complete(self, run: RunRecord) -> bool:
        return super().is_complete(run) and bool(run.predictions)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        """Compute a sweep's metrics, but with the verdict at the table's own rate, and add the finding."""
        if not self.applies_to(conditions):
            return KindSummary({})
        metrics = super().summarize(runs, conditions).metrics
        mixes = mixes_of(conditions)
        runs_by_rate = {}
        results = []
        for result in metrics["rates"]:
            runs_by_rate[result.rate] = [run for run in runs if run.rate == result.rate]
            results.append(_with_table_details(result, mixes, runs_by_rate[result.rate]))
        at_own_rate = next((result for result in results if result.rate == mixes.own_rate), None)
        metrics |= {
            "rates": results,
            "worst_accuracy": at_own_rate.worst_accuracy if at_own_rate else None,
            "verdict": at_own_rate.verdict if at_own_rate else None,
            "finding": _table_finding(mixes, runs_by_rate),
        }
        return KindSummary(metrics)


TABLE_SWEEP = TableSweep()


def sweep_of(conditions: Conditions) -> Sweep:
    """Return the kind of sweep for a task: `TABLE_SWEEP` if it keeps a table's proportions, else `SWEEP`."""
    return TABLE_SWEEP if TABLE_SWEEP.applies_to(conditions) else SWEEP


def mixes_of(conditions: Conditions) -> TableMixes:
    """Return the object that sizes and draws the training sets of a task that is a user's table."""
    assert conditions.task.table is not None
    return TableMixes(conditions.task.table, conditions.settings.train_rows)


def _with_table_details(result: RateResult, mixes: TableMixes, runs: Sequence[RunRecord]) -> RateResult:
    """Add the training set's sizes and the errors' confidence intervals, and count `t_only` rows too."""
    intervals = {}
    if result.errors:
        for partition, accuracy in mean_partition_accuracies(runs, mixes.table).items():
            if accuracy.interval:
                low, high = accuracy.interval
                intervals[partition] = (round(1 - high, 12), round(1 - low, 12))
    train_rows = mixes.counts(result.rate)
    counterexamples = sum(train_rows[partition] for partition in COUNTERPARTS)
    return result.model_copy(
        update={"counterexamples": counterexamples, "train_rows": train_rows, "intervals": intervals}
    )


def mean_partition_accuracies(
    runs: Sequence[RunRecord], table: TableInfo
) -> dict[Partition, PartitionAccuracy]:
    """Return each partition's test accuracy, averaged over the runs, with its 95% Wilson interval.

    The mean number of correct rows is rounded to a whole one. All seeds are tested on the same rows, so more
    seeds do not narrow the interval.
    """
    return {partition: _mean_accuracy(runs, table, partition) for partition in PARTITIONS}


def _mean_accuracy(runs: Sequence[RunRecord], table: TableInfo, partition: Partition) -> PartitionAccuracy:
    counts_by_run = [run.confusion.get(partition, (0, 0)) for run in runs]
    rows = min(sum(counts) for counts in counts_by_run)
    true_label = int(TRUTH[partition].t)
    correct = min(rows, round(fmean(counts[true_label] for counts in counts_by_run)))

    groups = table.test_groups.get(partition, [])[:rows]
    if not rows or len(groups) != rows:
        return accuracy_from_counts(correct, rows, rows)
    # Related rows carry less information. Take the smallest effective sample size among the seeds.
    effective_sizes = []
    for run in runs:
        predicted_positive = [digit == "1" for digit in run.predictions[partition][:rows]]
        effective_sizes.append(effective_sample_size(predicted_positive, groups))
    return accuracy_from_counts(correct, rows, min(effective_sizes))


def runs_may_be_guessing(runs: Sequence[RunRecord], table: TableInfo) -> bool:
    """Return whether the runs may be no better than chance, in which case a lack of gaps means nothing."""
    return may_be_guessing(mean_partition_accuracies(runs, table))


def opposite_gaps(runs: Sequence[RunRecord], table: TableInfo, tests: int = 1) -> list[Partition]:
    """List the kinds of counterexample on which the runs do significantly better than on their counterparts.

    It is the test of a gap with its two partitions swapped. `tests` is for Bonferroni correction.
    """
    accuracies = mean_partition_accuracies(runs, table)
    swapped = {}
    for counterexample, counterpart in COUNTERPARTS.items():
        swapped[counterexample] = accuracies[counterpart]
        swapped[counterpart] = accuracies[counterexample]
    return [partition for partition, gap in find_gaps(swapped).items() if is_significant_gap(gap, tests)]


def shows_only_opposite_gaps(runs: Sequence[RunRecord], table: TableInfo, tests: int = 1) -> bool:
    """Return whether a gap is significantly negative, and negative in every seed, and none is positive.

    A positive gap counts only if it is significant. `tests` is for Bonferroni correction.
    """
    if any(map(is_significant_gap, find_gaps(mean_partition_accuracies(runs, table)).values())):
        return False
    gaps_by_seed = [find_gaps(mean_partition_accuracies([run], table)) for run in runs]
    return any(
        all(gaps[partition].difference < 0 for gaps in gaps_by_seed)
        for partition in opposite_gaps(runs, table, tests)
    )


def _table_finding(mixes: TableMixes, runs_by_rate: _RunsByRate) -> TableFinding | None:
    """Decide whether the model relies on the shortcut, from the runs at the table's own rate and above.

    Returns None if the runs at the table's own rate are missing, or one of them diverged.
    """
    usable_runs = {
        rate: runs
        for rate, runs in runs_by_rate.items()
        if rate >= mixes.own_rate and not any(run.diverged for run in runs)
    }
    if mixes.own_rate not in usable_runs:
        return None
    own_rate_runs = usable_runs[mixes.own_rate]
    highest_rate_runs = usable_runs[max(usable_runs)]

    gaps = _gaps(own_rate_runs, mixes)
    # The partitions whose gap is statistically significant, and positive in every seed.
    significant = [
        partition
        for partition, gap in gaps.items()
        if is_significant_gap(gap)
        and all(_gaps([run], mixes)[partition].difference > 0 for run in own_rate_runs)
    ]
    # Repeated rows teach little, so a gap that persists in a training set with repeats shows nothing.
    was_balanced = mixes.balanced_rate in usable_runs and _balances_without_repeats(mixes)
    gaps_persist = False
    if was_balanced:
        remaining_gap = _total_gap(_gaps(highest_rate_runs, mixes), significant)
        gaps_persist = remaining_gap >= _PERSISTENT_GAP_FRACTION * _total_gap(gaps, significant)

    rows_to_add = {}
    # If the runs used only a small sample of the table, they say little about what the whole table lacks.
    if mixes.stands_for_table:
        for partition in significant:
            if gaps[partition].difference > SMALL_GAP:
                needed = _rows_to_close_gap(partition, mixes, usable_runs)
                if needed:
                    rows_to_add[partition] = needed
    return TableFinding(
        rate=mixes.own_rate,
        verdict=_table_verdict(own_rate_runs, mixes.table, bool(significant), gaps_persist),
        hard_task=_is_hard_task(highest_rate_runs, mixes.table, was_balanced),
        gaps=gaps,
        rows_to_add=rows_to_add,
    )


def _table_verdict(
    runs: Sequence[RunRecord], table: TableInfo, has_significant_gap: bool, gaps_persist: bool
) -> TableVerdict:
    """Combine the test of the gaps at the table's own rate with whether they persist in balanced training."""
    gap_verdict = judge_gaps(mean_partition_accuracies(runs, table))
    if has_significant_gap and (gaps_persist or gap_verdict == "hard_rows"):
        return "hard_rows"
    if has_significant_gap and gap_verdict != "unclear":
        return "shortcut"
    if gap_verdict == "even" and not runs_may_be_guessing(runs, table):
        return "no_shortcut"
    return "unclear"


def _balances_without_repeats(mixes: TableMixes) -> bool:
    """Return whether the balanced training set has both kinds of counterexample, with none repeated."""
    sizes = mixes.counts(mixes.balanced_rate)
    return all(0 < sizes[partition] <= mixes.table.train[partition] for partition in COUNTERPARTS)


def _is_hard_task(runs: Sequence[RunRecord], table: TableInfo, was_balanced: bool) -> bool:
    """Return whether the mean error exceeds 20% on the partitions where the shortcut cannot cause errors.

    After balanced training that is all of them, and otherwise only those that agree with the shortcut.
    """
    accuracies = mean_partition_accuracies(runs, table)
    partitions = PARTITIONS if was_balanced else COUNTERPARTS.values()
    errors = []
    for partition in partitions:
        accuracy = accuracies[partition].accuracy
        if accuracy is not None:
            errors.append(1 - accuracy)
    return fmean(errors) > HARD_TASK_ERROR


def _gaps(runs: Sequence[RunRecord], mixes: TableMixes) -> dict[Partition, AccuracyGap]:
    return find_gaps(mean_partition_accuracies(runs, mixes.table))


def _total_gap(gaps: Mapping[Partition, AccuracyGap], partitions: Sequence[Partition]) -> float:
    return sum(gaps[partition].difference for partition in partitions if partition in gaps)


def rows_to_reach_rate(partition: Partition, mixes: TableMixes, rate: float) -> int:
    """Count the `s_only` or `t_only` rows to add to the whole table, to match the training set at `rate`.

    The table then has the same ratio as that training set between these counterexamples and the rows that
    have their label and agree with the shortcut.
    """
    sizes = mixes.counts(rate)
    if sizes[partition] == mixes.counts(mixes.own_rate)[partition]:
        return 0
    counterpart = COUNTERPARTS[partition]
    table_rows = mixes.table.rows
    target_rows = math.ceil(sizes[partition] * table_rows[counterpart] / max(1, sizes[counterpart]))
    return max(0, target_rows - table_rows[partition])


def _rows_to_close_gap(
    partition: Partition, mixes: TableMixes, runs_by_rate: _RunsByRate
) -> CounterexamplesNeeded | None:
    """Estimate how many rows of a partition to add to the whole table to bring its gap down to 10 points."""
    seed_curves = []
    for seed in [run.seed for run in runs_by_rate[mixes.own_rate]]:
        seed_runs = {rate: [run for run in runs if run.seed == seed] for rate, runs in runs_by_rate.items()}
        seed_curves.append(_gap_curve(partition, mixes, seed_runs))
    return count_from_curves(_gap_curve(partition, mixes, runs_by_rate), seed_curves)


def _gap_curve(partition: Partition, mixes: TableMixes, runs_by_rate: _RunsByRate) -> ErrorsByCount:
    """For each rate, pair the number of rows that the table would have to gain with the partition's gap.

    Above the table's own rate, the gap is set to 100% if any run may be no better than chance.
    """
    curve = []
    for rate, runs in sorted(runs_by_rate.items()):
        if not runs:
            continue
        # A model that guesses, or always predicts one label, has no gap, but that must not count as closed.
        is_guessing = rate > mixes.own_rate and any(runs_may_be_guessing([run], mixes.table) for run in runs)
        gap = 1 if is_guessing else _total_gap(_gaps(runs, mixes), [partition])
        curve.append((rows_to_reach_rate(partition, mixes, rate), gap))
    return curve
