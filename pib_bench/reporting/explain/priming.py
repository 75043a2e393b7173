"""The conclusions, table and plot of `prime`.

The ratio is MDL(s) / MDL(t): the codelength of the shortcut over that of the right feature. Adoption is the
mean F-score after fine-tuning, which leaves out `t_only` rows.
"""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from pib_bench._util.formatting import format_optional, percent, pluralize
from pib_bench.explain.priming import Effect, Mean, Priming, Trial
from pib_bench.explain.priming_treatments import Treatment
from pib_bench.reporting.document import Block, Table
from pib_bench.reporting.explain.common import View
from pib_bench.reporting.explain.drawing import FIGURE_WIDTH
from pib_bench.reporting.plotting import BLUE, GREY, VERMILION
from pib_bench.stats.estimates import format_with_interval

_FEATURE_COLOURS = {"s": VERMILION, "t": BLUE, "control": GREY, None: "black"}
_ACTION_MARKERS = {"none": "*", "prime": "o", "erase": "X"}
_TREATMENT_PHRASES = {
    Treatment("prime", "t"): "Teaching it the right feature (t) first",
    Treatment("prime", "s"): "Teaching it the shortcut (s) first",
    Treatment("erase", "s"): "Erasing the shortcut",
}
_CORRELATION_PHRASES = {1: "rises with", 0: "has no clear link with", -1: "falls with"}
# The columns that average a field of `Trial`: each heading, with the field and its format.
_MEAN_COLUMNS = {
    "priming accuracy": ("primed_accuracy", ".0%"),
    "MDL(s)": ("mdl_s_bits", ",.0f"),
    "MDL(t)": ("mdl_t_bits", ",.0f"),
    "s_only error": ("s_only_error", ".0%"),
    "t_only error": ("t_only_error", ".0%"),
    "adoption": ("adoption", ".3f"),
}


def conclude_priming(result: Priming) -> list[str]:
    """Give a verdict on each main treatment, and the correlation between the ratio and adoption."""
    findings = [conclude_effect(effect) for effect in result.main_effects]
    if result.correlation:
        findings.append(
            f"Within a task, adoption {_CORRELATION_PHRASES[result.correlation.sign]} the ratio: "
            f"rho is {_format_mean(result.correlation, '.2f')}."
        )
    caveat = (
        "The task and its rows stay fixed, so a clear change is caused by the treatment. Whether it acts "
        "through extractability alone is not shown: it may change the model in other ways too."
    )
    return ["\n".join(findings), caveat] if findings else [caveat]


def conclude_effect(effect: Effect) -> str:
    """Say whether a treatment of s or t moved the ratio as intended, and whether adoption followed."""
    treatment = _TREATMENT_PHRASES[effect.treatment.without_dose()]
    if effect.dose:
        treatment += f", on {effect.dose:,} rows,"
    verdict = effect.verdict
    if verdict == "no_interval":
        return (
            f"{treatment} moved adoption by {effect.adoption.mean:+.3f}. "
            "One run cannot rule out chance, nor can a base task with its hard variant."
        )
    if verdict == "ratio_not_moved":
        return f"{treatment} did not clearly move the ratio as intended, so it does not test the idea."

    difficulty = "easier" if effect.intended_sign > 0 else "harder"
    ratio_moved = f"{treatment} made t {difficulty} relative to s than the control did"
    if not effect.probes_learned:
        ratio_moved += " (roughly, since a probe did not learn)"
    if verdict == "adoption_not_moved":
        return f"{ratio_moved}, but no clear change in adoption followed."

    adoption_rose = effect.adoption.sign > 0
    both_moved = f"{ratio_moved}, and adoption {'rose' if adoption_rose else 'fell'}."
    if verdict == "runs_did_not_learn":
        runs = pluralize(effect.unlearned_runs, "run")
        return f"{both_moved} But {runs} did not learn, so this may show learning and no preference."
    if verdict == "s_only_error_not_moved":
        return (
            f"{both_moved} But the s_only error did not clearly follow, so the shortcut may not be the cause."
        )
    amount = "less" if adoption_rose else "more"
    agreement = "as" if verdict == "as_predicted" else "against what"
    return (
        f"{ratio_moved}, and the model then accepted the shortcut alone {amount} often: "
        f"{agreement} the ratio predicts."
    )


def describe_priming_setup(result: Priming) -> list[str]:
    """Return the line that gives the protocol, the seeds, the rates and the learning rate."""
    rates = ", ".join(percent(round(rate, 3)) for rate in result.rates)
    return [
        f"{result.protocol}@{result.protocol_version} with {pluralize(len(result.seeds), 'seed')}, "
        f"counterexamples at {rates}, and a learning rate of {result.learning_rate:g}."
    ]


def describe_priming(result: Priming) -> list[Block]:
    """Return a table of each treatment's mean measurements and its effects."""
    effects = {effect.treatment: effect for effect in result.effects}
    rows = []
    for treatment in dict.fromkeys(trial.treatment for trial in result.trials):
        row = [_treatment_name(treatment)]
        for field, style in _MEAN_COLUMNS.values():
            row.append(format_optional(result.treatment_mean(treatment, field), style))
        effect = effects.get(treatment)
        if effect:
            row += [_format_mean(effect.ratio, "+.1f"), _format_mean(effect.adoption, "+.3f")]
        else:
            row += ["", ""]
        rows.append(row)
    headings = ["treatment", *_MEAN_COLUMNS, "change in ratio", "change in adoption"]
    samples = "tasks" if len(result.controls) > 1 else "seeds"
    return [
        Table.from_cells(headings, rows),
        "",
        "MDL is the bits that it costs to learn a feature, and the ratio is MDL(s) / MDL(t). "
        "Adoption is the mean F-score: 0.667 if the model follows s, and 1 if it follows t or needs both "
        "features. Changes are from "
        "the same treatment of an unrelated control feature, and the control's from no treatment. "
        f"Changes in the ratio are in log2. Brackets hold 95% confidence intervals over {samples}.",
    ]


def plot_priming(result: Priming) -> Figure:
    """Draw a scatter plot of adoption against the ratio for each task, with one point for each trial."""
    tasks = list(result.controls)
    column_count = min(2, len(tasks))
    row_count = math.ceil(len(tasks) / column_count)
    figure = Figure((FIGURE_WIDTH, 0.9 + 2.4 * row_count))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    doses = sorted({trial.dose for trial in result.trials})
    legend_handles: dict[str, Any] = {}
    for axes, task in zip(panels, tasks, strict=False):
        for trial in result.trials:
            if trial.task != task:
                continue
            (point,) = axes.plot(
                trial.ratio,
                trial.adoption,
                linestyle="",
                marker=_ACTION_MARKERS[trial.action],
                markersize=_marker_size(trial, doses),
                color=_FEATURE_COLOURS[trial.feature],
                alpha=0.7,
            )
            legend_handles[_treatment_name(trial.treatment.without_dose())] = point
        axes.set(title=task, xscale="log")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.xaxis.set_major_formatter("{x:g}")
    for axes in panels[len(tasks) :]:
        axes.remove()
    figure.supxlabel("MDL(s) / MDL(t). A larger circle is a larger dose.", size="medium")
    figure.supylabel("Adoption (mean F)", size="medium")
    figure.legend(legend_handles.values(), legend_handles, loc="outside right center")
    return figure


def _marker_size(trial: Trial, doses: Sequence[int]) -> float:
    if trial.action == "erase":
        return 5
    if trial.dose:
        return 2.5 + 1.5 * doses.index(trial.dose)
    return 9


def _treatment_name(treatment: Treatment) -> str:
    if treatment.feature is None:
        return "untreated"
    name = f"{treatment.action} {treatment.feature}"
    return f"{name}, {treatment.dose:,} rows" if treatment.dose else name


def _format_mean(mean: Mean, style: str) -> str:
    return format_with_interval(mean.mean, mean.interval, style)


PRIME_VIEW = View(conclude_priming, describe_priming, plot_priming, describe_priming_setup)
