"""Interpret a result of `fix`: whether the saved model is better, and what limits that conclusion.

These functions read only the stored result, so they also work on a `fix.json` from an earlier run. A group is
one of the four combinations of having the shortcut and having its label. Counterexamples are the two groups
in which those disagree, `s_only` and `t_only`.
"""

from typing import Literal, NamedTuple

from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.shortcuts.fix.result import Fix, FixChange, FixMethod, Method

_FEW_VALIDATION_ROWS = 10
_POOR_ACCURACY = 0.6
_ROUNDING_TOLERANCE = 1e-9

WorstGroupVerdict = Literal["better", "worse", "not_significant", "untested"]


class Improvement(NamedTuple):
    """How the saved model compares with the model of `reference_method` on the test split.

    Attributes:
        worst_group: The change in worst-group accuracy.
        overall: The change in overall accuracy.
        verdict: `better` or `worse` if the confidence interval of `worst_group` excludes 0, and otherwise
            `not_significant`. It is `untested` if the test split has no counterexamples.
    """

    worst_group: FixChange
    overall: FixChange
    verdict: WorstGroupVerdict


class WeakGroup(NamedTuple):
    """A group of test rows on which the saved model's accuracy is under 60%.

    Attributes:
        group: The group.
        accuracy: The saved model's accuracy on the group.
        underfit: Whether the group agrees with the shortcut, so that the shortcut cannot explain the errors.
    """

    group: Partition
    accuracy: float
    underfit: bool


def reference_method(fix: Fix) -> Method:
    """Name what the saved model is compared with: the user's own classifier, or else plain fine-tuning."""
    return "original" if "original" in fix.methods else "plain"


def improvement_of(fix: Fix) -> Improvement | None:
    """Compare the saved model with that of `reference_method`. Return None if they are the same model."""
    saved = fix.methods[fix.chosen]
    if reference_method(fix) == "original":
        worst_group, overall = saved.worst_over_original, saved.accuracy_over_original
    else:
        worst_group, overall = saved.worst_change, saved.accuracy_change
    if worst_group is None or overall is None:
        return None
    low, high = worst_group.interval
    if _lacks_test_counterexamples(saved):
        return Improvement(worst_group, overall, "untested")
    if low > 0:
        return Improvement(worst_group, overall, "better")
    if high < 0:
        return Improvement(worst_group, overall, "worse")
    return Improvement(worst_group, overall, "not_significant")


def _lacks_test_counterexamples(method: FixMethod) -> bool:
    # A result of an earlier release has no `shortcuts`, and always had counterexamples to test on.
    if not method.shortcuts:
        return False
    return not any(groups[name].rows for groups in method.shortcuts.values() for name in COUNTERPARTS)


def has_unattributed_gain(fix: Fix) -> bool:
    """Return whether worst-group accuracy rose significantly, but not demonstrably because of mitigation."""
    # A result without `methods_asked` is from a release that had no control, so the cause is unknown.
    if fix.credited or not fix.methods_asked:
        return False
    improvement = improvement_of(fix)
    return improvement is not None and improvement.verdict == "better"


def methods_over_max_loss(fix: Fix) -> list[Method]:
    """List the candidate methods whose validation accuracy is more than `max_loss` below that of `plain`."""
    plain_accuracy = fix.methods["plain"].validation_accuracy or 0
    minimum = plain_accuracy - fix.settings.max_loss - _ROUNDING_TOLERANCE
    return [name for name in fix.methods_asked if (fix.methods[name].validation_accuracy or 0) < minimum]


def scarce_validation_groups(fix: Fix) -> list[Partition]:
    """List the table's counterexample groups that have under 10 validation rows, too few to select by.

    With several shortcuts, only the groups of the saved model's `worst_shortcut` are counted.
    """
    validation = fix.methods[fix.chosen].validation
    scarce = []
    for group in COUNTERPARTS:
        is_in_table = any(sizes[group] for sizes in fix.rows.values())
        if is_in_table and validation[group].rows < _FEW_VALIDATION_ROWS:
            scarce.append(group)
    return scarce


def untested_groups(fix: Fix) -> list[tuple[str, Partition]]:
    """List the counterexample groups that have no test rows, each after the name of its shortcut."""
    saved = fix.methods[fix.chosen]
    # A result of an earlier release has one shortcut, without a name.
    groups_by_shortcut = saved.shortcuts or {"": saved.partitions}
    untested = []
    for shortcut, groups in groups_by_shortcut.items():
        untested += [(shortcut, name) for name in COUNTERPARTS if not groups[name].rows]
    return untested


def weak_group(fix: Fix) -> WeakGroup | None:
    """Find a group of `worst_shortcut` on which the saved model's test accuracy is under 60%, or None.

    One that agrees with the shortcut takes priority.
    """
    saved = fix.methods[fix.chosen]
    agreeing = []
    for group in COUNTERPARTS.values():
        accuracy = saved.partitions[group].accuracy
        if accuracy is not None and accuracy < _POOR_ACCURACY:
            agreeing.append((accuracy, group))
    if agreeing:
        accuracy, group = min(agreeing)
        return WeakGroup(group, accuracy, underfit=True)
    if saved.worst_accuracy < _POOR_ACCURACY:
        return WeakGroup(saved.worst, saved.worst_accuracy, underfit=False)
    return None


def better_baseline(fix: Fix) -> FixMethod | None:
    """Return the TF-IDF baseline's result if its overall accuracy beats the saved model's, or else None.

    The difference need not be significant.
    """
    if fix.baseline and fix.baseline.accuracy > fix.methods[fix.chosen].accuracy:
        return fix.baseline
    return None


def worst_group_accuracy(method: FixMethod, shortcut: str) -> float:
    """Return a method's lowest test accuracy among the non-empty groups of one shortcut."""
    return min(group.accuracy for group in method.shortcuts[shortcut].values() if group.accuracy is not None)
