"""A check of one shortcut, in plain sentences for the terminal and the page."""

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.own_table import LabelNames
from pib_bench.results.partitions import Partition
from pib_bench.shortcuts.check.result import Check, WordFlips
from pib_bench.stats.estimates import span
from pib_bench.stats.gaps import is_clear, negligible_gap

Meanings = dict[Partition, str]


def meanings_of(check: Check) -> Meanings:
    labels = check.shortcut or LabelNames(positive=check.label, negative=None)
    label, rest = labels.quoted(True), labels.quoted(False)
    rest = rest if labels.negative else f"other than {label}"
    return {
        "both": f"{label} with the shortcut",
        "neither": f"{rest} without the shortcut",
        "s_only": f"{rest} despite the shortcut",
        "t_only": f"{label} without the shortcut",
    }


def figures(check: Check) -> list[str]:
    """Give the worst partition, both gaps, and what the edits changed."""
    meanings, worst = meanings_of(check), check.partitions[check.worst]
    label = meanings["both"].removesuffix(" with the shortcut")
    return [
        f"The worst partition is {check.worst}, the rows labelled {meanings[check.worst]}: "
        f"{worst.correct:,} of {worst.rows:,} are right.",
        *(_gap(check, name, meanings) for name in COUNTERPARTS),
        *(_flips(edit, flips, label) for edit, flips in check.flips.items()),
    ]


def _gap(check: Check, name: Partition, meanings: Meanings) -> str:
    if (gap := check.gaps.get(name)) is None:
        empty = COUNTERPARTS[name] if check.partitions[name].rows else name
        return f"No row is labelled {meanings[empty]}, so that side of the shortcut is untested."
    sign, word = (1, "lower") if gap.difference >= 0 else (-1, "higher")
    low, high = sorted(round(100 * sign * end, 1) + 0.0 for end in gap.interval)
    return (
        f"On rows labelled {meanings[name]}, accuracy is {100 * abs(gap.difference):.1f} points {word} than "
        f"on those {'with' if name == 't_only' else 'without'} it (95% interval {span((low, high), '.1f')})."
    )


def _flips(edit: str, flips: WordFlips, label: str) -> str:
    action = (
        f"Adding {flips.word!r}" if edit == "added" else f"Removing the shortcut, such as {flips.word!r},"
    )
    return (
        f"{action} changed {flips.flipped:,} of {pluralize(flips.rows, 'prediction')} "
        f"(95% interval {span(flips.interval, '.1%')}): {flips.to_label:,} to {label}, and "
        f"{flips.from_label:,} away from it."
    )


def verdict(check: Check) -> str:
    meanings, small = meanings_of(check), negligible_gap(check.partitions)
    if check.leans_toward:
        words = (
            f"The shortcut pulls the classifier's answers toward {check.leans_toward[:40]!r} by more than "
            "chance, which the partitions below do not show clearly. Test that with "
            f"{option_name('positive', check.leans_toward)}."
        )
    elif check.verdict == "unclear" and len(check.classes) > 2 and any(map(is_clear, check.gaps.values())):
        words = (
            "The classifier does worse on some counterexamples, but not clearly among rows of one class. "
            "Those rows may just be of harder classes: see the table by label."
        )
    elif check.verdict == "hard_rows":
        side = "with" if "s_only" in check.gaps and is_clear(check.gaps["s_only"]) else "without"
        words = (
            f"The rows {side} the cue are harder for the classifier under every label, and its errors there "
            "do not go toward one. So it does not lean on the cue: read those rows, and train on more like "
            "them."
        )
    elif check.verdict == "unclear" and any(map(is_clear, check.gaps.values())):
        words = (
            "The classifier does worse on one kind of counterexample, but better on the other. These rows "
            "are too few to tell whether it leans on the shortcut, or finds some rows harder under every "
            "label."
        )
    elif check.verdict == "worse":
        kinds = " and ".join(meanings[name] for name, gap in check.gaps.items() if is_clear(gap))
        words = (
            "The classifier does worse where the shortcut misleads, by more than chance explains (at 95% "
            "confidence). That is what leaning on it looks like, though such rows may also be harder, or "
            "mislabelled: read the wrong ones. If their labels are right, train again with more rows "
            f"labelled {kinds}."
        )
    elif check.verdict == "even":
        words = (
            "These rows show no sign that the classifier leans on the shortcut: at 95% confidence, it loses "
            f"under {100 * small:.0f} points on either kind of counterexample."
        )
    else:
        wanted = [
            min(name, counterpart, key=lambda one: check.partitions[one].rows)
            for name, counterpart in COUNTERPARTS.items()
            if name not in check.gaps or check.gaps[name].interval[1] >= small
        ]
        kinds = " and ".join(
            f"{meanings[name]} (you have {check.partitions[name].rows:,})" for name in wanted
        )
        words = (
            "These rows are too few to tell whether the classifier leans on the shortcut: no loss is beyond "
            f"chance, but one of {100 * small:.0f} points is not ruled out. Check again with more rows "
            f"labelled {kinds}."
        )
    if any(flips.flipped for flips in check.flips.values()):
        words += " A changed prediction is a fault only if the edit leaves the true label as it was."
    return f"{words} If it was trained on these rows, it will do worse on new ones than they show."
