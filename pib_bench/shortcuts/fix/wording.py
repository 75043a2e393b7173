"""What a fix came to, in plain sentences, for the terminal and the page."""

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.notes import TableWarning
from pib_bench.shortcuts.fix.result import Fix, FixChange, Method
from pib_bench.stats.estimates import span

HOW: dict[Method, str] = {
    "original": "your model as it came",
    "plain": "trained on your rows as they are",
    "control": "trained plainly, with only its thresholds moved",
    "offset": "trained so that the shortcut earns it nothing",
    "edit": "trained with the shortcut's word removed and added at random",
    "balanced": "trained with the scarce kinds of row repeated",
    "last_layer": "trained plainly, and its last layer again on balanced validation rows",
}
_FEW_ROWS = 10
_POOR = 0.6


def reference(fix: Fix) -> Method:
    """Name the method that the saved model is set beside."""
    return "original" if "original" in fix.methods else "plain"


def outcome(fix: Fix) -> list[str]:
    """Set the saved model beside the user's own, or else beside plain training."""
    before, after = fix.methods[reference(fix)], fix.methods[fix.chosen]
    own = reference(fix) == "original"
    worst = after.worst_over_original if own else after.worst_change
    overall = after.accuracy_over_original if own else after.accuracy_change
    if not (worst and overall):
        worst_rows = fix.meaning(after.worst, after.worst_shortcut)
        return [
            f"Nothing is mended: the saved model is {HOW['plain']}. It gets {after.accuracy:.1%} of the test "
            f"rows right, and {after.worst_accuracy:.1%} of its worst kind, those labelled "
            f"{worst_rows}.",
            *_challenge(fix),
        ]
    other = "your model" if own else "plain training"
    cost = (
        f"{'The cost: overall' if overall.difference < 0 else 'Overall'} accuracy goes from "
        f"{before.accuracy:.1%} to {after.accuracy:.1%}: {_points(overall)}."
    )
    if after.shortcuts and not any(
        parts[kind].rows for parts in after.shortcuts.values() for kind in COUNTERPARTS
    ):
        unknown = (
            f"No test row goes against the shortcut, so they show only what mending it costs against {other}."
        )
        return [*_challenge(fix), unknown, cost]
    if worst.interval[0] > 0:
        verdict = "That gain is more than chance in the test rows explains."
    elif worst.interval[1] < 0:
        verdict = f"That is worse than {other}, so do not rely on the saved model."
    else:
        verdict = f"That is within chance, so these rows do not show that it is better than {other}."
    return [
        f"On its worst kind of test row the saved model gets {after.worst_accuracy:.1%} right, where {other} "
        f"gets {before.worst_accuracy:.1%}: {_points(worst)}. {verdict}",
        cost,
        *_challenge(fix),
        *_credit(fix, gained=worst.interval[0] > 0),
    ]


def _points(change: FixChange) -> str:
    return f"{100 * change.difference:+.1f} points, 95% interval {span(change.interval, '+.1f', 100)}"


def _challenge(fix: Fix) -> list[str]:
    before, after = fix.methods[reference(fix)].challenge, fix.methods[fix.chosen].challenge
    if not (before and after):
        return []
    rows = pluralize(after.rows, "challenge row")
    if not fix.challenge_change:
        return [f"It gets {after.accuracy:.1%} of the {rows} right."]
    lines = [
        f"On the {rows}, accuracy goes from {before.accuracy:.1%} to {after.accuracy:.1%}: "
        f"{_points(fix.challenge_change)}."
    ]
    if before.pairs and after.pairs and after.pairs.rows:
        lines.append(
            f"A text and its edit are both right in {after.pairs.accuracy:.1%} of "
            f"{pluralize(after.pairs.rows, 'pair')}, against {before.pairs.accuracy:.1%} before."
        )
    return lines


def _credit(fix: Fix, gained: bool) -> list[str]:
    if fix.credited and fix.over_control:
        return [
            "Mending the shortcut is what helps: against a control with the same rows and steps, the worst "
            f"kind of row gains {_points(fix.over_control)}."
        ]
    # A result without a control is of an earlier release, and says nothing of the cause.
    if not (gained and fix.methods_asked):
        return []
    return [
        "None of the gain is credited to a remedy: more training, or a moved threshold, may give as much."
    ]


def _costly(fix: Fix) -> list[Method]:
    least = (fix.methods["plain"].validation_accuracy or 0) - fix.settings.max_loss - 1e-9
    return [name for name in fix.methods_asked if (fix.methods[name].validation_accuracy or 0) < least]


def over_the_bound(fix: Fix) -> list[TableWarning]:
    message = (
        f"On validation rows, every method that you named costs more overall than {option_name('max_loss')} "
        f"allows. The cheapest was saved. Add plain to {option_name('methods')} to keep to the bound."
    )
    return [TableWarning(kind="model", message=message)] if fix.chosen in _costly(fix) else []


def choice(fix: Fix) -> list[str]:
    """Say which model was saved, and why."""
    chosen = fix.methods[fix.chosen]
    saved = f"The saved model is {fix.chosen}: {HOW[fix.chosen]}."
    costly = [name for name in _costly(fix) if name != fix.chosen]
    bound = (
        f"On validation rows, {' and '.join(costly)} cost more overall than {option_name('max_loss')} allows."
    )
    lines = [bound] if costly else []
    if len(fix.methods_asked) == 1:
        return [saved, *lines]
    if chosen.validation_score is None:
        return [f"{saved} No validation row goes against the shortcut, so it was taken on trust.", *lines]
    rows = chosen.validation
    few = [
        f"{pluralize(rows[kind].rows, 'row')} labelled {fix.meaning(kind, chosen.worst_shortcut)}"
        for kind in COUNTERPARTS
        if rows[kind].rows < _FEW_ROWS and any(fold[kind] for fold in fix.rows.values())
    ]
    doubt = f" Those hold only {' and '.join(few)}, so another method may be better." if few else ""
    return [f"{saved} It was chosen for its worst partition on validation rows.{doubt}", *lines]


def advice(fix: Fix) -> list[str]:
    """Say what to do next."""
    chosen = fix.methods[fix.chosen]
    shortcut = chosen.worst_shortcut
    lines = [
        f"No test row is labelled {fix.meaning(kind, name)}, so that side of the shortcut is untested."
        for name, parts in (chosen.shortcuts or {"": chosen.partitions}).items()
        for kind in COUNTERPARTS
        if not parts[kind].rows
    ]
    longer = f"a larger model, more {option_name('passes')} or a higher {option_name('learning_rate')}"
    fitting = [
        (found, part)
        for part in COUNTERPARTS.values()
        if (found := chosen.partitions[part].accuracy) is not None
    ]
    if fitting and (lowest := min(fitting))[0] < _POOR:
        rows = fix.meaning(lowest[1], shortcut)
        lines.append(
            f"It gets {1 - lowest[0]:.0%} of the rows labelled {rows} wrong, though the shortcut does not "
            f"mislead there. It may have learned too little: try {longer}."
        )
    elif chosen.worst_accuracy < _POOR:
        lines.append(
            f"It still gets {1 - chosen.worst_accuracy:.0%} of the rows labelled "
            f"{fix.meaning(chosen.worst, shortcut)} wrong. Label more such rows: `pib-bench predict` with "
            f"{option_name('pool')} finds likely ones."
        )
    if (simple := fix.baseline) and simple.accuracy > chosen.accuracy:
        lines.append(
            f"A linear classifier on TF-IDF does better overall, with {simple.accuracy:.1%}, and gets "
            f"{simple.worst_accuracy:.1%} of its worst kind of row right."
        )
    return [*lines, f"Each method was trained once. Another {option_name('seed')} gives other figures."]
