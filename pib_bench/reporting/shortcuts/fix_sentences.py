"""Put a result of `fix` into words: whether the saved model is better, why it was chosen, and what next."""

from collections.abc import Sequence

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.shortcuts.phrases import (
    group_name,
    label_list,
    partition_name,
    short_feature,
)
from pib_bench.results.partitions import Partition
from pib_bench.shortcuts.fix import verdicts
from pib_bench.shortcuts.fix.result import MITIGATIONS, Fix, FixChange, FixGroup, FixMethod, Method, Reduce
from pib_bench.stats.estimates import format_interval

METHOD_DESCRIPTIONS: dict[Method, str] = {
    "original": "your model, unchanged",
    "plain": "ordinary fine-tuning",
    "control": "ordinary fine-tuning with tuned decision thresholds",
    "offset": "logit adjustment for the shortcut",
    "distill": "distillation of scores that are shifted by group",
    "edit": "data augmentation that adds and removes the shortcut's word",
    "balanced": "group-balanced sampling",
    "last_layer": "last-layer retraining (DFR) on the validation split",
}
_HARM_NAMES: dict[Reduce, str] = {
    "worst-group": "the errors in the worst group",
    "false-positives": "the gap in false positives",
    "false-negatives": "the gap in false negatives",
}
_LISTED_GROUPS = 2


def reference_name(fix: Fix) -> str:
    """Name the model that the saved one is compared with."""
    return "your model" if verdicts.reference_method(fix) == "original" else "ordinary fine-tuning"


def outcome_sentences(fix: Fix) -> list[str]:
    """Compare the saved model with the user's own classifier, or else with ordinary fine-tuning."""
    return [*verdict_sentences(fix), *detail_sentences(fix)]


def verdict_sentences(fix: Fix) -> list[str]:
    """Give the main answer: whether the saved model is better, what it costs, and what more would buy."""
    improvement, more = verdicts.improvement_of(fix), _more_sentences(fix)
    if fix.chosen == "original":
        return [_keep_sentence(fix), *more]
    if improvement is None:
        saved = fix.methods[fix.chosen]
        is_too_costly = any(method in MITIGATIONS for method in verdicts.methods_over_max_loss(fix))
        reason = f", since it may cost more than {option_name('max_loss')} allows" if is_too_costly else ""
        return [
            f"No mitigation was applied{reason}: the saved model comes from {METHOD_DESCRIPTIONS['plain']}. "
            f"It gets {saved.worst_accuracy:.1%} right in its worst group ({worst_group_name(fix, saved)}).",
            *more,
        ]
    if _leads_with_strength(fix):
        opening = f"The strongest mitigation that {option_name('max_loss')} allows was applied."
        return [f"{opening} {_blindness_sentence(fix)}", *more, _cost_sentence(improvement.overall)]
    return [_harm_sentence(fix, improvement), _cost_sentence(improvement.overall), *more]


def detail_sentences(fix: Fix) -> list[str]:
    """State the other effects on the test rows and any challenge sets, and whether mitigation gets credit."""
    improvement, sentences = verdicts.improvement_of(fix), []
    if improvement and _leads_with_strength(fix):
        sentences.append(_harm_sentence(fix, improvement))
    elif fix.is_blind and fix.methods_asked != ["plain"]:
        sentences.append(_blindness_sentence(fix))
    if improvement:
        sentences += _side_effect_sentences(fix)
    return [*sentences, *_challenge_sentences(fix), *_cause_sentences(fix)]


def _leads_with_strength(fix: Fix) -> bool:
    """Return whether the main news is that a blind selection saved the strongest allowed mitigation."""
    saved, improvement = fix.methods[fix.chosen], verdicts.improvement_of(fix)
    keeps_to_bound = saved.is_allowed and saved.validation_accuracy is not None
    is_worse = improvement is not None and improvement.verdict == "worse"
    return fix.is_blind and fix.chosen in MITIGATIONS and keeps_to_bound and not is_worse


def _keep_sentence(fix: Fix) -> str:
    harm = _HARM_NAMES[fix.settings.reduce]
    reason = f"no method is likely to reduce {harm} within {option_name('max_loss')}"
    if fix.overruled:
        reason = f"{fix.overruled} looked promising, but did not reduce {harm} on the test rows"
    return f"Keep your model: {reason}. It was saved unchanged."


def _blindness_sentence(fix: Fix) -> str:
    if not fix.unseen_groups:
        return (
            "The validation rows cannot show the harm, since they lack the counterexamples that it is about."
        )
    return f"The validation rows cannot show the harm, since they lack {_list_groups(fix.unseen_groups)}."


def _list_groups(groups: Sequence[FixGroup]) -> str:
    names = [f'"{fix_group_name(group)}"' for group in groups[:_LISTED_GROUPS]]
    if len(groups) > _LISTED_GROUPS:
        names.append(f"{len(groups) - _LISTED_GROUPS:,} more")
    return f"the {'group' if len(groups) == 1 else 'groups'} {' and '.join(names)}"


def fix_group_name(group: FixGroup) -> str:
    """Name a group, as in `harmless, contains 'women'`."""
    return group_name(group.label or "labels with few such rows", group.shortcut, group.has_cue)


def worst_group_name(fix: Fix, result: FixMethod) -> str:
    """Name a model's worst group. A result of an earlier release knows only its partition."""
    if result.worst_group:
        return fix_group_name(result.worst_group)
    return fix.meaning(result.worst, result.worst_shortcut)


def _more_sentences(fix: Fix) -> list[str]:
    """Say what a higher `max_loss` would have bought, if that is much."""
    trade = verdicts.more_for_a_higher_bound(fix)
    if trade is None:
        return []
    saved = fix.methods[fix.chosen]
    if fix.is_blind and saved.challenge:
        accuracy = saved.challenge.accuracy
        gain = f"get {trade.challenge_accuracy:.0%} of the challenge rows right, not {accuracy:.0%}"
    elif fix.is_blind and saved.flips:
        gain = f"let the word flip {trade.flip_rate:.0%} of its predictions, not {saved.flips.rate:.0%}"
    elif fix.settings.reduce == "worst-group":
        gain = f"get {trade.worst_accuracy:.0%} right in its worst group, not {saved.worst_accuracy:.0%}"
    else:
        gain = f"have a gap of {100 * (trade.harm or 0):.0f} points, not {100 * (saved.harm or 0):.0f}"
    cost = 100 * (saved.accuracy - trade.accuracy)
    price = f"That costs {cost:.1f} more points of accuracy" if cost > 0 else "That costs no accuracy"
    option = option_name("max_loss", trade.max_loss)
    return [f"With {option}, a model of this run would {gain}. {price} on the test rows."]


def _harm_sentence(fix: Fix, improvement: verdicts.Improvement) -> str:
    """Say how the named harm changed, and whether that is significant."""
    reference = reference_name(fix)
    before, after = fix.methods[verdicts.reference_method(fix)], fix.methods[fix.chosen]
    if improvement.verdict == "untested" or improvement.reduction is None:
        return "No test row can show the harm, so the test split shows only what mitigation costs."
    if fix.settings.reduce == "worst-group":
        change = (
            f"On its worst group of test rows it gets {after.worst_accuracy:.1%} right, where "
            f"{reference} gets {before.worst_accuracy:.1%}: {_format_change(improvement.reduction)}."
        )
    else:
        interval = format_interval(improvement.reduction.interval, ".1f", 100)
        feature = short_feature(verdicts.most_harmful_shortcut(fix))
        label = label_list(after.metrics.positive if after.metrics else [])
        change = (
            f"For {label}, the gap between test rows with and without "
            f"{feature} goes from {100 * (before.harm or 0):.1f} to "
            f"{100 * (after.harm or 0):.1f} points (95% CI for the drop: {interval})."
        )
        if len(fix.shortcuts) > 1:
            change += " The second number is the largest gap that is left for any shortcut."
    if improvement.verdict == "better":
        return f"The saved model significantly reduces {_HARM_NAMES[fix.settings.reduce]}. {change}"
    if improvement.verdict == "worse":
        return f"Do not use the saved model, which is significantly worse than {reference}. {change}"
    return f"These test rows do not show that the saved model is better than {reference}. {change}"


def _cost_sentence(change: FixChange) -> str:
    """State the change in overall accuracy. The table has the accuracies themselves."""
    opening = "The cost: overall" if change.difference < 0 else "Overall"
    return f"{opening} accuracy changes by {_format_change(change)}."


def _side_effect_sentences(fix: Fix) -> list[str]:
    """State how both kinds of error changed on each side of the shortcut, and how the flip rate did."""
    before, after = fix.methods[verdicts.reference_method(fix)], fix.methods[fix.chosen]
    feature, sentences = verdicts.most_harmful_shortcut(fix), []
    sides = (("with", before.with_cue, after.with_cue), ("without", before.without_cue, after.without_cue))
    for preposition, first, second in sides:
        changes = [
            f"{name} goes from {getattr(first[feature], key):.1%} to {getattr(second[feature], key):.1%}"
            for key, name in (("false_positive_rate", "the false-positive rate"), ("recall", "recall"))
            if feature in first and getattr(first[feature], key) != getattr(second[feature], key)
        ]
        if changes:
            label = label_list(first[feature].positive)
            sentences.append(
                f"On rows {preposition} {short_feature(feature)}, with {label} as the positive label, "
                f"{' and '.join(changes)}."
            )
    if before.flips and after.flips:
        sentences.append(
            f"Adding or removing the word flips {after.flips.rate:.1%} of the predictions, against "
            f"{before.flips.rate:.1%} before."
        )
    return sentences


def _format_change(change: FixChange) -> str:
    interval = format_interval(change.interval, "+.1f", 100)
    return f"{100 * change.difference:+.1f} points, 95% CI {interval}"


def _challenge_sentences(fix: Fix) -> list[str]:
    """State how the accuracy on the challenge sets changed, if there are any."""
    before = fix.methods[verdicts.reference_method(fix)].challenge
    after = fix.methods[fix.chosen].challenge
    if before is None or after is None:
        return []
    rows = pluralize(after.rows, "challenge row")
    if fix.challenge_change is None:
        return [f"It gets {after.accuracy:.1%} of the {rows} right."]
    sentences = [
        f"On the {rows}, accuracy goes from {before.accuracy:.1%} to {after.accuracy:.1%}: "
        f"{_format_change(fix.challenge_change)}."
    ]
    if before.pairs and after.pairs and after.pairs.rows:
        sentences.append(
            f"A text and its edited copy are both right in {after.pairs.accuracy:.1%} of "
            f"{pluralize(after.pairs.rows, 'pair')}, against {before.pairs.accuracy:.1%} before."
        )
    return sentences


def _cause_sentences(fix: Fix) -> list[str]:
    """Say that mitigation beats the control, or else that a significant gain is not attributed to it."""
    gain = fix.reduction_over_control or fix.over_control
    # An earlier release gave credit for beating the control alone.
    improvement = verdicts.improvement_of(fix)
    if fix.credited and gain and improvement and improvement.verdict == "better":
        return [
            "The mitigation is what helps: against more training with tuned thresholds, it gains "
            f"{_format_change(gain)}."
        ]
    if verdicts.has_unattributed_gain(fix):
        return [
            "The gain is not attributed to a mitigation method: more training, or a tuned decision "
            "threshold, may give as much."
        ]
    return []


def selection_sentences(fix: Fix) -> list[str]:
    """Say which method was saved, why if there was a choice, and which cost too much overall accuracy."""
    saved = f"The saved model is {fix.chosen}: {METHOD_DESCRIPTIONS[fix.chosen]}."
    strength = fix.methods[fix.chosen].strength
    if strength < 1:
        saved += f" It was weakened to {strength:.0%} of its strength, since it cost too much accuracy."
    if len(fix.methods_asked) != 1 and fix.chosen != "original":
        saved += f" {_selection_reason(fix)}"
    rejected = [method for method in verdicts.methods_over_max_loss(fix) if method != fix.chosen]
    if not rejected:
        return [saved]
    return [
        saved,
        f"The validation split does not rule out that {' and '.join(rejected)} would cost more overall "
        f"accuracy than {option_name('max_loss')} allows.",
    ]


def _selection_reason(fix: Fix) -> str:
    saved = fix.methods[fix.chosen]
    if fix.is_blind and fix.chosen not in MITIGATIONS:
        if set(fix.methods_asked).isdisjoint(MITIGATIONS):
            return "No mitigation method was tried."
        return f"No mitigation was shown to keep to {option_name('max_loss')}."
    if fix.is_blind or saved.validation_score is None:
        return "It was chosen for its strength, without evidence from validation rows that it helps."
    reason = "It was chosen on the validation split, by its harm and its overall accuracy."
    scarce_groups = []
    for group in verdicts.scarce_validation_groups(fix):
        rows = pluralize(saved.validation[group].rows, "row")
        scarce_groups.append(f'{rows} "{_partition_name(fix, group)}"')
    if scarce_groups:
        reason += f" That split has only {' and '.join(scarce_groups)}, so another method may be better."
    return reason


def advice_sentences(fix: Fix) -> list[str]:
    """State the limits of the result, and what to try next."""
    sentences = []
    untested = verdicts.untested_groups(fix)
    if untested:
        sentences.append(
            f"The test rows lack {_list_groups(untested)}, which worst-group accuracy leaves out."
        )
    weak = verdicts.weak_group(fix)
    if weak:
        sentences.append(_weak_group_advice(fix, weak))
    baseline = verdicts.better_baseline(fix)
    if baseline:
        sentences.append(
            f"A linear classifier on TF-IDF does better overall, with {baseline.accuracy:.1%}, and its "
            f"worst-group accuracy is {baseline.worst_accuracy:.1%}."
        )
    sentences.append(
        f"Each method was trained once. To see how much the results vary, try another {option_name('seed')}."
    )
    return sentences


def _partition_name(fix: Fix, partition: Partition) -> str:
    """Name a partition of the shortcut that has the saved model's worst group."""
    feature = fix.methods[fix.chosen].worst_shortcut
    labels = next((one.classes for one in fix.shortcuts if one.feature == feature), [fix.labels.positive])
    return partition_name(partition, feature or "the shortcut", labels, fix.classes)


def _weak_group_advice(fix: Fix, weak: verdicts.WeakGroup) -> str:
    saved = fix.methods[fix.chosen]
    name = _partition_name(fix, weak.group) if weak.underfit else worst_group_name(fix, saved)
    errors = f'{1 - weak.accuracy:.0%} of the rows "{name}" wrong'
    if weak.underfit:
        return (
            f"The saved model gets {errors}, though the shortcut does not mislead there. It may be "
            f"underfitting: try a larger model, more epochs ({option_name('passes')}) or a higher "
            f"{option_name('learning_rate')}."
        )
    return (
        f"The saved model still gets {errors}. Label more such rows: `pib-bench predict` with "
        f"{option_name('pool')} finds likely ones."
    )
