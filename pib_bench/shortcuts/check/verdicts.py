"""Interpret a result of `check`: why it has its verdict, and which of its findings are significant.

These functions read only the stored result, so they also work on a JSON file from an earlier run. A gap is
the accuracy that a classifier loses on one group of counterexamples (`s_only` or `t_only`), compared with the
rows of the same label that agree with the shortcut.
"""

from typing import Literal

from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL
from pib_bench.shortcuts.check.result import Check, CheckFinding, CheckSearch
from pib_bench.stats.group_accuracy import find_gaps, is_significant_gap, negligible_gap

Conclusion = Literal[
    "worse_on_counterexamples",
    "harder_rows",
    "no_harm",
    "shifts_predictions",
    "harder_classes",
    "opposite_gaps",
    "too_few_rows",
]


def conclusion_of(check: Check) -> Conclusion:
    """Refine the verdict on one shortcut, by telling apart the four reasons for which it can be `unclear`.

    Returns:
        `worse_on_counterexamples`, `harder_rows` or `no_harm` for `worse`, `hard_rows` and `even`.
        For `unclear`, it is `shifts_predictions` if the shortcut shifts the predictions toward a label in a
        way that the four groups do not show, `harder_classes` if a significant gap may come from pooling
        several classes, `opposite_gaps` if the two gaps have opposite signs, and otherwise `too_few_rows`.
    """
    if check.leans_toward:
        return "shifts_predictions"
    if check.verdict == "worse":
        return "worse_on_counterexamples"
    if check.verdict == "hard_rows":
        return "harder_rows"
    if check.verdict == "even":
        return "no_harm"
    if not groups_with_significant_gap(check):
        return "too_few_rows"
    return "harder_classes" if len(check.classes) > 2 else "opposite_gaps"


def groups_with_significant_gap(check: Check) -> list[Partition]:
    """List the groups of counterexamples on which the classifier's accuracy is significantly lower."""
    return [group for group, gap in check.gaps.items() if is_significant_gap(gap)]


def smallest_relevant_gap(check: Check) -> float:
    """Return the gap that must be ruled out for the verdict `even`, as a fraction from 0.02 to 0.1."""
    return negligible_gap(check.partitions)


def groups_needing_rows(check: Check) -> list[Partition]:
    """For each gap that may still be large enough to matter, name the smaller of its two groups."""
    threshold = smallest_relevant_gap(check)
    groups = []
    for group, counterpart in COUNTERPARTS.items():
        gap = check.gaps.get(group)
        if gap is None or gap.interval[1] >= threshold:
            groups.append(min(group, counterpart, key=lambda name: check.partitions[name].rows))
    return groups


def is_significant(finding: CheckFinding) -> bool:
    """Return whether a finding is significant after the correction for multiple comparisons."""
    return finding.p_adjusted < SIGNIFICANCE_LEVEL


def significant_findings(search: CheckSearch) -> list[CheckFinding]:
    """List the findings that are significant after the correction for multiple comparisons."""
    return [finding for finding in search.findings if is_significant(finding)]


def tentative_findings(search: CheckSearch) -> list[CheckFinding]:
    """List the cues that a search reports although they are not significant. Named ones never count."""
    if search.named:
        return []
    return [finding for finding in search.findings if not is_significant(finding)]


def is_confirmed(result: Check | CheckFinding) -> bool:
    """Return whether an intervention showed that the model relies on the cue."""
    return result.intervention is not None and result.intervention.confirmed


def findings_to_mitigate(search: CheckSearch) -> list[CheckFinding]:
    """List the findings whose cue goes with errors toward one label, which `fix` can reduce."""
    return [finding for finding in search.findings if finding.verdict == "worse"]


def harms_only_where_absent(finding: CheckFinding) -> bool:
    """Return whether a finding's errors are on the rows that have its label but lack its cue."""
    gap = find_gaps(finding.partitions).get("t_only")
    return finding.errors is not None and finding.harm < 1 and gap is not None and is_significant_gap(gap)
