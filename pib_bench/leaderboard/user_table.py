"""Decide what can be concluded from an entry that was evaluated on a user's own table.

Such an entry has a *finding*: whether the model relies on the shortcut when it is trained on the table's own
proportions. The finding rests on *gaps*. A gap is the test error on one group of counterexamples (`s_only` or
`t_only`) minus the error on the other rows with the same label.
"""

from typing import Literal, NamedTuple

from pib_bench.results.entry import Entry
from pib_bench.results.metrics import RateResult, TableFinding, TableVerdict
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, TableInfo
from pib_bench.runs.table_sweep import mean_partition_accuracies, runs_may_be_guessing
from pib_bench.stats.group_accuracy import is_significant_gap, judge_gaps, negligible_gap

# Rounding alone can put this many more rows in a training set than the table has.
_ROUNDING_ROWS = 2


def corrected_verdict(finding: TableFinding, tests: int) -> TableVerdict:
    """Return a finding's verdict after Bonferroni correction for multiple comparisons.

    Args:
        finding: Whether one model relies on one shortcut in a user's table.
        tests: The number of findings that are reported together.

    Returns:
        `unclear` if the verdict needs a significant gap and none is left, and otherwise the same verdict.
    """
    if finding.verdict == "no_shortcut" or any(
        is_significant_gap(gap, tests) for gap in finding.gaps.values()
    ):
        return finding.verdict
    return "unclear"


def oversampled_partitions(result: RateResult, table: TableInfo) -> list[Partition]:
    """List the partitions from which a training set took more rows than the table has, so that some repeat.

    A surplus of up to 2 rows comes from rounding, and is ignored.
    """
    return [
        partition
        for partition, rows in result.train_rows.items()
        if rows > table.train[partition] + _ROUNDING_ROWS
    ]


class UnclearReason(NamedTuple):
    """Why it is unclear whether a model relies on the shortcut in a user's table.

    Attributes:
        cause: `guessing` if the model may be no better than chance, `seeds_disagree` if the mean over seeds
            shows a gap in accuracy that not every seed shows, and otherwise `too_few_rows`.
        partitions: With `too_few_rows`, the groups of counterexamples that need more test rows.
    """

    cause: Literal["guessing", "seeds_disagree", "too_few_rows"]
    partitions: tuple[Partition, ...] = ()


def diagnose_unclear(entry: Entry, table: TableInfo, finding: TableFinding) -> UnclearReason:
    """Find out why a finding on a user's table has the verdict `unclear`."""
    runs = [run for run in entry.runs if run.rate == finding.rate]
    accuracy_by_partition = mean_partition_accuracies(runs, table)
    if runs_may_be_guessing(runs, table):
        return UnclearReason("guessing")
    if judge_gaps(accuracy_by_partition) in ("worse", "hard_rows"):
        return UnclearReason("seeds_disagree")
    undecided = []
    for partition in COUNTERPARTS:
        gap = finding.gaps.get(partition)
        if gap is None or gap.interval[1] >= negligible_gap(accuracy_by_partition):
            undecided.append(partition)
    return UnclearReason("too_few_rows", tuple(undecided))
