"""Interpret a result of `fix`: whether the saved model is better, and what limits that conclusion.

These functions read only the stored result, so they also work on a `fix.json` from an earlier run.
A partition is one of the four combinations of having the shortcut and having its label. Counterexamples are
the two in which those disagree, `s_only` and `t_only`.
"""

from typing import Literal, NamedTuple

from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.shortcuts.fix.result import Fix, FixChange, FixGroup, FixMethod, FixTrade, Method

_FEW_VALIDATION_ROWS = 10
_POOR_ACCURACY = 0.6
_NOTABLE_GAIN = 0.05
# The field of `Metrics` in which each kind of gap is measured.
ERROR_RATES = {"false-positives": "false_positive_rate", "false-negatives": "false_negative_rate"}

HarmVerdict = Literal["better", "worse", "not_significant", "untested"]


class Improvement(NamedTuple):
    """How the saved model compares with the model of `reference_method` on the test split.

    Attributes:
        reduction: The reduction in the harm that `fix` was asked to reduce, if the test rows show it.
        overall: The change in overall accuracy.
        verdict: `better` or `worse` if the confidence interval of `reduction` excludes 0, and otherwise
            `not_significant`. It is `untested` if the test split has no rows that would show the harm.
    """

    reduction: FixChange | None
    overall: FixChange
    verdict: HarmVerdict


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
    if overall is None:
        return None
    reduction = worst_group if fix.settings.reduce == "worst-group" else saved.harm_reduction
    if reduction is None or _lacks_test_counterexamples(saved):
        return Improvement(reduction, overall, "untested")
    low, high = reduction.interval
    if low > 0:
        return Improvement(reduction, overall, "better")
    return Improvement(reduction, overall, "worse" if high < 0 else "not_significant")


def more_for_a_higher_bound(fix: Fix) -> FixTrade | None:
    """Return the result of the lowest `max_loss` that would have gained about the most, if any gains much."""
    current = next((trade for trade in fix.trade if trade.max_loss == fix.settings.max_loss), None)
    if current is None:
        return None
    gains = [(_gain(fix, current, trade), trade) for trade in fix.trade if trade.max_loss > current.max_loss]
    best = max((gain for gain, _ in gains), default=0)
    if best < _NOTABLE_GAIN:
        return None
    return next(trade for gain, trade in gains if gain > best - _NOTABLE_GAIN / 2)


def _gain(fix: Fix, before: FixTrade, after: FixTrade) -> float:
    """Return what one point of the trade-off gains over another, on the rows that best show the harm."""
    if fix.is_blind and before.challenge_accuracy is not None:
        return (after.challenge_accuracy or 0) - before.challenge_accuracy
    if fix.is_blind and before.flip_rate is not None:
        return before.flip_rate - (after.flip_rate or 0)
    return (before.harm or 0) - (after.harm or 0)


def _lacks_test_counterexamples(method: FixMethod) -> bool:
    # A result of an earlier release has no `shortcuts`, and always had counterexamples to test on.
    if not method.shortcuts:
        return False
    return not any(groups[name].rows for groups in method.shortcuts.values() for name in COUNTERPARTS)


def has_unattributed_gain(fix: Fix) -> bool:
    """Return whether the harm fell significantly, but not demonstrably because of mitigation."""
    # A result without `methods_asked` is from a release that had no control, so the cause is unknown.
    if fix.credited or not fix.methods_asked:
        return False
    improvement = improvement_of(fix)
    return improvement is not None and improvement.verdict == "better"


def methods_over_max_loss(fix: Fix) -> list[Method]:
    """List the candidate methods that may lose more overall accuracy than `max_loss` allows."""
    return [name for name in fix.methods_asked if not fix.methods[name].is_allowed]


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


def untested_groups(fix: Fix) -> list[FixGroup]:
    """List the groups that have no test rows, of the classes that have some."""
    groups = fix.methods[fix.chosen].groups
    tested_labels = {group.label for group in groups if group.rows}
    return [group for group in groups if not group.rows and group.label in tested_labels]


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


def most_harmful_shortcut(fix: Fix) -> str:
    """Name the shortcut for which the reference has the largest gap, or the worst group."""
    before = fix.methods[reference_method(fix)]
    if fix.settings.reduce == "worst-group":
        return before.worst_shortcut or ""
    key = ERROR_RATES[fix.settings.reduce]

    def gap(name: str) -> float:
        rates = [getattr(side.get(name), key, None) for side in (before.with_cue, before.without_cue)]
        return 0 if rates[0] is None or rates[1] is None else abs(rates[0] - rates[1])

    return max(before.shortcuts, key=gap)
