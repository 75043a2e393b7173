"""The conclusions, tables and plots of `neurons`, `heads` and `sublayers`."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.errors import option_name
from pib_bench.explain.classifier import Effect
from pib_bench.explain.head_ablation import Head, Heads
from pib_bench.explain.neuron_ablation import FeatureUnits, Neurons, Unit
from pib_bench.explain.sentences import FEATURES
from pib_bench.explain.sublayer_ablation import NEEDED_FRACTION, Sublayer, Sublayers
from pib_bench.reporting.document import Block, Table
from pib_bench.reporting.explain.common import FEATURE_NAMES, View, sample_size_caveat
from pib_bench.reporting.explain.drawing import (
    MAX_DRAWN_WORDS,
    ShadedWords,
    draw_shaded_text,
    shade_words,
    shaded_text_width,
)
from pib_bench.reporting.plotting import BLUE, FEATURE_STYLES, GREY
from pib_bench.results.partitions import Partition

_MAX_LISTED_HEADS = 12
_MAX_NAMED_BLOCKS = 6


def _format_error_changes(effect: Effect, errors_before: Mapping[Partition, float]) -> list[str]:
    """Format the change in each partition's error rate, in percentage points."""
    return [f"{100 * (effect.errors[partition] - error):+.0f}" for partition, error in errors_before.items()]


# neurons


def conclude_neurons(result: Neurons) -> list[str]:
    """Say whether a unit tracks each feature, and whether ablating the top units matters more than chance."""
    paragraphs = [_conclude_feature_units(tracked) for tracked in result.tracked]
    for tracked in result.tracked:
        if tracked.feature == "s":
            paragraphs.append(
                f"The mean error of the partitions is {fmean(result.errors.values()):.0%}, and at best "
                f"{tracked.lowest_mean_error:.0%} with the shortcut's units silenced. "
                "To reduce reliance on a shortcut, train against it, as `fix` does."
            )
    draws = len(result.tracked[0].silenced[-1].random_margin_shifts)
    false_positive_rate = (
        f"Units that are not special beat all {pluralize(draws, 'random choice')} once in {draws + 1} times."
    )
    return [*paragraphs, f"{sample_size_caveat(result, result.rows)} {false_positive_rate}"]


def _conclude_feature_units(tracked: FeatureUnits) -> str:
    feature = FEATURE_NAMES[tracked.feature]
    best = tracked.units[0]
    correlation = best.correlation.written("+.2f")
    if best.tracks_feature:
        finding = (
            f"The best unit for {feature} is {_unit_name(best)}, with a correlation of {correlation}, "
            f"where the median unit has {tracked.median_correlation:.2f}."
        )
    else:
        finding = (
            f"No single unit clearly tracks {feature}: on held-out rows, the best has a correlation of "
            f"{correlation}."
        )
    largest = tracked.silenced[-1]
    depend = "depend" if largest.beats_every_draw else "do not clearly depend"
    return (
        f"{finding} Silencing each layer's best {largest.units} changes {largest.effect.changed.value:.0%} "
        f"of the predictions, against {fmean(largest.random_changed):.0%} for random ones. It moves the "
        f"scores further than {largest.beaten} of {len(largest.random_margin_shifts)} random choices, so the "
        f"scores {depend} on these units more than on others."
    )


def _unit_name(unit: Unit) -> str:
    return f"unit {unit.index} of layer {unit.layer}"


def describe_neurons(result: Neurons) -> list[Block]:
    """Return a table of the top units, and a table of the effects of ablating them."""
    unit_rows = []
    ablation_rows = []
    for tracked in result.tracked:
        for unit in tracked.units:
            unit_rows.append(
                [
                    tracked.feature,
                    str(unit.layer),
                    str(unit.index),
                    unit.correlation.brief("+.2f"),
                    format_optional(unit.on_words, ".0%"),
                    format_optional(tracked.even_share, ".0%"),
                ]
            )
        for ablation in tracked.silenced:
            ablation_rows.append(
                [
                    f"{tracked.feature} units",
                    str(ablation.units),
                    *_format_error_changes(ablation.effect, result.errors),
                    f"{ablation.effect.changed.value:.0%}",
                    f"{fmean(ablation.random_changed):.0%}",
                    f"{ablation.effect.mean_margin_shift:.2f}",
                    f"{fmean(ablation.random_margin_shifts):.2f}",
                ]
            )
    unit_headings = ["tracks", "layer", "unit", "correlation (95% interval)", "on its words", "if uniform"]
    ablation_headings = [
        "silenced",
        "per layer",
        *result.errors,
        "changed",
        "random",
        "margin shift",
        "random",
    ]
    return [
        Table.from_cells(unit_headings, unit_rows),
        "",
        "The best units, and the share of their response that lies on the feature's own words.",
        "",
        Table.from_cells(ablation_headings, ablation_rows),
        "",
        "The change in error, in points, with each layer's best units held at their means. Then the "
        "predictions that change and the shift in the scores, each beside that of as many random units.",
    ]


def plot_neurons(result: Neurons) -> Figure:
    """Draw examples shaded by each feature's best unit, above the effects of ablating the top units."""
    prefixes = [f"{sentence.partition:<7}  " for sentence in result.tracked[0].sentences]
    lines_by_feature = [_shade_by_response(tracked) for tracked in result.tracked]
    feature_count = len(result.tracked)
    width = shaded_text_width(prefixes, [line for lines in lines_by_feature for line in lines])
    text_height = 0.4 + 0.27 * len(prefixes)
    figure = Figure((width, 3 + text_height * feature_count))
    grid = figure.add_gridspec(feature_count + 1, height_ratios=[text_height] * feature_count + [2.6])
    for index, tracked in enumerate(result.tracked):
        axes = figure.add_subfigure(grid[index]).subplots()
        axes.set_title(
            f"Best for {tracked.feature}: {_unit_name(tracked.units[0])} (orange: towards {tracked.feature})"
        )
        draw_shaded_text(axes, width, prefixes, lines_by_feature[index])
    panels = figure.add_subfigure(grid[-1]).subplots(1, feature_count, sharey=True, squeeze=False)[0]
    for axes, tracked in zip(panels, result.tracked, strict=True):
        _draw_unit_ablations(axes, tracked)
    panels[0].set(ylabel="Mean shift in the scores", ylim=(0, None))
    return figure


def _shade_by_response(tracked: FeatureUnits) -> list[ShadedWords]:
    """Shade each example by the best unit's responses, on one scale for all of the examples."""
    scale = max(abs(response) for sentence in tracked.sentences for response in sentence.responses) or 1
    lines = []
    for sentence in tracked.sentences:
        strengths = [response / scale for response in sentence.responses]
        lines.append(shade_words(sentence, strengths, MAX_DRAWN_WORDS))
    return lines


def _draw_unit_ablations(axes: Axes, tracked: FeatureUnits) -> None:
    shifts = [ablation.effect.mean_margin_shift for ablation in tracked.silenced]
    axes.plot(shifts, label=f"best for {tracked.feature}", **FEATURE_STYLES[tracked.feature])
    random_positions = []
    random_shifts = []
    for position, ablation in enumerate(tracked.silenced):
        random_positions += [position] * len(ablation.random_margin_shifts)
        random_shifts += ablation.random_margin_shifts
    axes.plot(random_positions, random_shifts, "x", color=GREY, label="random")
    axes.set_xticks(range(len(shifts)), [str(ablation.units) for ablation in tracked.silenced])
    axes.set_xlabel("Units silenced in each layer")
    axes.legend(loc="upper left")


NEURONS_VIEW = View(conclude_neurons, describe_neurons, plot_neurons)


# heads


def conclude_heads(result: Heads) -> list[str]:
    """Name the head whose ablation shifts the logit margins most, and give the largest change in error."""
    top = max(result.heads, key=lambda head: head.mean_margin_shift)
    if result.largest_error_change:
        points = 100 * result.largest_error_change
        errors = f"Without any one head, an error changes by at most {points:.0f} points."
    else:
        errors = "No single head changes an error."
    return [
        f"Head {top.head} of layer {top.layer} moves the scores most. {errors}",
        "Heads can be redundant, so a small change does not show that one is unused. "
        "This is one fine-tuning run: another seed may differ.",
    ]


def describe_heads(result: Heads) -> list[Block]:
    """Return a table of the heads whose ablation shifts the logit margins most."""
    headings = ["layer", "head", *result.errors, "margin shift", "attends to s"]
    if "t" in result.features:
        headings.append("to t")
    top_heads = sorted(result.heads, key=lambda head: -head.mean_margin_shift)[:_MAX_LISTED_HEADS]
    rows = []
    for head in top_heads:
        changes = [f"{100 * change:+.0f}" for change in head.error_change.values()]
        attention = [
            format_optional(head.attention.for_feature(feature), ".0%") for feature in result.features
        ]
        rows.append([str(head.layer), str(head.head), *changes, f"{head.mean_margin_shift:.2f}", *attention])
    caption = (
        f"The change in error, in points, without each of the {len(top_heads)} heads "
        f"of {len(result.heads)} that move the scores most."
    )
    baselines = [
        f"{share:.0%} to {feature} words" for feature, share in result.even_attention if share is not None
    ]
    if baselines:
        caption += f" A head with uniform attention would give {' and '.join(baselines)}."
    return [Table.from_cells(headings, rows, text_columns=0), "", caption]


def plot_heads(result: Heads) -> Figure:
    """Draw heatmaps over layers and heads: the change in each partition's error, and attention to s and t."""
    figure = Figure((9, 5.2))
    unused_panels = list(figure.subplots(2, 3).flat)
    largest_change = max(10, 100 * result.largest_error_change)
    for partition in result.errors:
        axes = unused_panels.pop(0)
        changes = [100 * head.error_change[partition] for head in result.heads]
        image = _draw_head_grid(
            axes, result.heads, changes, cmap="RdBu_r", vmin=-largest_change, vmax=largest_change
        )
        figure.colorbar(image, ax=axes, label="change in points", shrink=0.8)
        axes.set_title(f"{partition} error, head off")
    for feature in FEATURES:
        shares = [head.attention.for_feature(feature) for head in result.heads]
        percentages = [100 * share for share in shares if share is not None]
        if percentages:
            axes = unused_panels.pop(0)
            image = _draw_head_grid(axes, result.heads, percentages, cmap="Greys", vmin=0)
            figure.colorbar(image, ax=axes, label="%", shrink=0.8)
            axes.set_title(f"attention to {feature} words")
    for axes in unused_panels:
        axes.remove()
    return figure


def _draw_head_grid(axes: Axes, heads: Sequence[Head], values: Sequence[float], **colours: Any) -> AxesImage:
    """Draw one value for each head as a heatmap, with layers from the bottom up."""
    layer_count = max(head.layer for head in heads)
    head_count = max(head.head for head in heads)
    grid = np.full((layer_count, head_count), math.nan)
    for head, value in zip(heads, values, strict=True):
        grid[head.layer - 1, head.head - 1] = value
    image = axes.imshow(
        grid, origin="lower", extent=(0.5, head_count + 0.5, 0.5, layer_count + 0.5), **colours
    )
    axes.set(xlabel="Head", ylabel="Layer", aspect="auto")
    axes.locator_params(integer=True)
    return image


HEADS_VIEW = View(conclude_heads, describe_heads, plot_heads)


# sublayers


def conclude_sublayers(result: Sublayers) -> list[str]:
    """Say which blocks the model needs, which it can do without, and whether their order matters."""
    blocks = result.blocks
    needed = [block for block in blocks if block.is_needed]
    dispensable = [block for block in blocks if block.is_dispensable]
    dispensable.sort(key=lambda block: block.skipped.mean_margin_shift)
    most_important = max(blocks, key=lambda block: block.skipped.mean_margin_shift)
    findings = [
        f"Of its {len(blocks)} blocks, the model clearly needs {_list_blocks(needed)}.",
        f"Skipping {most_important.name} moves the scores most.",
    ]
    if needed:
        beyond_noise = [block for block in needed if block.exceeds_noise]
        findings.append(
            f"Skipping changes more predictions than noise of the same size for {_list_blocks(beyond_noise)}."
        )
    if dispensable:
        findings.append(
            f"On this task it can do without {_list_blocks(dispensable)}, one at a time, and most easily "
            f"without {dispensable[0].name}."
        )
    undecided = len(blocks) - len(needed) - len(dispensable)
    if undecided:
        findings.append(f"For {pluralize(undecided, 'block')}, it takes more {option_name('rows')} to tell.")
    findings += _conclude_swaps(blocks)
    definition = f"Needed means that over {NEEDED_FRACTION:.0%} of the predictions change, at 95% confidence."
    return [" ".join(findings), f"{definition} {sample_size_caveat(result, result.rows)}"]


def _conclude_swaps(blocks: Sequence[Sublayer]) -> list[str]:
    """Return a sentence on the order of the blocks, or nothing if no two could be swapped."""
    swaps = [(first.swapped.changed, first, second) for first, second in pairwise(blocks) if first.swapped]
    if not swaps:
        return []
    most_changed, first, second = max(swaps, key=lambda swap: swap[0].value)
    if not most_changed.value:
        return ["No swap of two neighbours changes a prediction."]
    return [
        f"Order clearly matters in {sum(block.order_matters for block in blocks)} of {len(swaps)} swaps. The "
        f"worst, of {first.name} and {second.name}, changes {most_changed.written('.0%')} of the predictions."
    ]


def _list_blocks(blocks: Sequence[Sublayer]) -> str:
    if len(blocks) > _MAX_NAMED_BLOCKS:
        return f"{len(blocks)} of them"
    return ", ".join(block.name for block in blocks) or "none"


def describe_sublayers(result: Sublayers) -> list[Block]:
    """Return a table of the effects of skipping each block, adding noise to it, and swapping it."""
    headings = ["block", *result.errors, "margin shift", "skipped", "noise", "swapped with next"]
    rows = [
        [
            block.name,
            *_format_error_changes(block.skipped, result.errors),
            f"{block.skipped.mean_margin_shift:.2f}",
            f"{block.skipped.changed.value:.0%}",
            f"{block.noise_changed:.0%}",
            format_optional(block.swapped.changed.value if block.swapped else None, ".0%"),
        ]
        for block in result.blocks
    ]
    return [
        Table.from_cells(headings, rows),
        "",
        "The change in error, in points, and in the scores, without each block. Then the share of "
        "predictions that change: without it, with noise as large as its output, and in the other order.",
    ]


def plot_sublayers(result: Sublayers) -> Figure:
    """Draw bars by block: the score shift when skipped, and predictions changed by a skip and a swap."""
    blocks = result.blocks
    figure = Figure((9, 1.7 + 0.27 * len(blocks)))
    shift_axes, skip_axes, swap_axes = figure.subplots(1, 3, sharey=True)
    swap_axes.sharex(skip_axes)
    positions = range(len(blocks))
    # The shift is shown too, because a confident model's scores move long before its predictions do.
    shift_axes.barh(positions, [block.skipped.mean_margin_shift for block in blocks], color=GREY)
    shift_axes.set(title="Skipped", xlabel="Mean shift in the scores")
    _draw_changed_predictions(skip_axes, [block.skipped for block in blocks], "Skipped")
    _draw_changed_predictions(swap_axes, [block.swapped for block in blocks], "Swapped with the next")
    noise = [block.noise_changed for block in blocks]
    skip_axes.plot(noise, positions, "D", color="black", fillstyle="none", label="noise of the same size")
    skip_axes.set_yticks(positions, [block.name for block in blocks])
    skip_axes.set(ylim=(len(blocks) - 0.4, -0.6), xlim=(0, max(0.2, skip_axes.get_xlim()[1])))
    figure.legend(loc="outside lower center")
    return figure


def _draw_changed_predictions(axes: Axes, effects: Sequence[Effect | None], title: str) -> None:
    positions = [position for position, effect in enumerate(effects) if effect]
    estimates = [effect.changed for effect in effects if effect]
    axes.barh(positions, [estimate.value for estimate in estimates], color=BLUE)
    lows = [estimate.low for estimate in estimates]
    highs = [estimate.high for estimate in estimates]
    axes.hlines(positions, lows, highs, color=GREY)
    axes.set(title=title, xlabel="Predictions that change,\nwith 95% intervals")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


SUBLAYERS_VIEW = View(conclude_sublayers, describe_sublayers, plot_sublayers)
