"""A figure for each explanation."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pib_bench.explain.carriers import as_shares
from pib_bench.explain.display import SALIENCY_NAMES, first_of_each, title_of
from pib_bench.explain.results import Explanation, Heads, Layers, Pairs, Perturbation, Reduction, Saliency
from pib_bench.plotting import BLUE, FEATURE_STYLES, GREY, VERMILION

_WIDTH = 6.5
# Of a monospaced letter at the default size, in inches.
_LETTER_WIDTH = 0.0836


def figure_of(result: Explanation) -> Figure:
    figure = _draw(result)
    figure.suptitle(title_of(result))
    return figure


@singledispatch
def _draw(result: Explanation) -> Figure:
    raise TypeError(result.method)


@_draw.register
def _pairs(result: Pairs) -> Figure:
    figure = Figure((_WIDTH, 1.3 + 0.25 * len(result.accuracies)))
    axes = figure.subplots()
    names = [group.task if group.depth is None else f"depth {group.depth}" for group in result.accuracies]
    colours = [BLUE if group.depth is None else GREY for group in result.accuracies]
    _bars(axes, names, [group.accuracy for group in result.accuracies], color=colours)
    axes.axvline(0.5, color="black", linestyle=":")
    axes.set_xlabel("Pairs where it prefers the acceptable sentence")
    return figure


@_draw.register
def _layers(result: Layers) -> Figure:
    figure = Figure((_WIDTH, 3.4))
    axes = figure.subplots()
    numbers = [code.layer for code in result.layers]
    series = {
        "MDL(s)": ("mdl_s_bits", FEATURE_STYLES["s"]),
        "MDL(t)": ("mdl_t_bits", FEATURE_STYLES["t"]),
        "control task": ("control_bits", {"color": GREY, "marker": "^"}),
    }
    for name, (field, style) in series.items():
        axes.plot(numbers, [getattr(code, field) for code in result.layers], label=name, **style)
        if result.random_layers:
            bits = [getattr(code, field) for code in result.random_layers]
            axes.plot(numbers, bits, label=f"{name}, random model", linestyle="--", fillstyle="none", **style)
    axes.set(xlabel="Layer", ylabel=f"Bits (guessing costs {result.uniform_bits})", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure


@_draw.register
def _saliency(result: Saliency) -> Figure:
    rows = first_of_each(result.sentences)
    openings = [f"{row.partition:<7} {row.prediction}  " for row in rows]
    letters = max(len(opening + " ".join(row.words)) for opening, row in zip(openings, rows, strict=True))
    width = max(_WIDTH, 0.3 + _LETTER_WIDTH * letters)
    figure = Figure((width, 2.9 + 0.28 * len(rows)))
    grid = figure.add_gridspec(2, height_ratios=[0.3 + 0.28 * len(rows), 2.3])
    text, shares = (figure.add_subfigure(grid[part]).subplots() for part in range(2))
    text.set(xlim=(0, (width - 0.1) / _LETTER_WIDTH), ylim=(len(rows) - 0.5, -0.5))
    text.set_title("Partition, prediction, and integrated gradients by word")
    text.set_axis_off()
    for line, (opening, row) in enumerate(zip(openings, rows, strict=True)):
        text.text(0, line, opening, family="monospace", color=GREY)
        place, weights = len(opening), as_shares(row.integrated_gradients)
        for word, weight in zip(row.words, weights, strict=True):
            box = {"facecolor": "#E69F00", "alpha": weight / max(weights), "linewidth": 0, "pad": 1.5}
            text.text(place, line, word, family="monospace", bbox=box).set_in_layout(False)
            place += len(word) + 1
    found = [(share.s, share.t) for share in result.shares.values()]
    _feature_bars(shares, [SALIENCY_NAMES[name] for name in result.shares], found)
    shares.set_xlabel("Share of a sentence's saliency")
    return figure


@_draw.register
def _reduction(result: Reduction) -> Figure:
    figure = Figure((_WIDTH, 3))
    axes = figure.subplots()
    found = [(left.only_s, left.only_t) for left in result.remains]
    _feature_bars(axes, [left.partition for left in result.remains], found)
    axes.set_xlabel("Rows in which no other word is left")
    return figure


@_draw.register
def _perturbation(result: Perturbation) -> Figure:
    figure = Figure((_WIDTH, 2.6))
    axes = figure.subplots()
    names = [f"{test.name} (should {test.expected})" for test in result.tests]
    _bars(axes, names, [test.failure_rate for test in result.tests], color=BLUE)
    axes.set_xlabel("Failures")
    return figure


@_draw.register
def _heads(result: Heads) -> Figure:
    figure = Figure((9, 5.2))
    changes = {
        f"{partition} error, head off": [100 * head.error_change[partition] for head in result.heads]
        for partition in result.errors
    }
    paid = {
        f"attention to {feature} words": [100 * getattr(head.attention, feature) for head in result.heads]
        for feature in "st"
        if getattr(result.heads[0].attention, feature) is not None
    }
    reach = max(10, *(abs(value) for values in changes.values() for value in values))
    panels = list(figure.subplots(2, 3).flat)
    shape = max(head.layer for head in result.heads), max(head.head for head in result.heads)
    for axes, (title, values) in zip(panels, (changes | paid).items(), strict=False):
        grid = np.full(shape, math.nan)
        for head, value in zip(result.heads, values, strict=True):
            grid[head.layer - 1, head.head - 1] = value
        scale: dict[str, Any] = (
            {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
            if title in changes
            else {"cmap": "Greys", "vmin": 0}
        )
        image = axes.imshow(grid, origin="lower", extent=(0.5, shape[1] + 0.5, 0.5, shape[0] + 0.5), **scale)
        figure.colorbar(image, ax=axes, label="change in points" if title in changes else "%", shrink=0.8)
        axes.set(title=title, xlabel="Head", ylabel="Layer", aspect="auto")
        axes.locator_params(integer=True)
    for unused in panels[len(changes | paid) :]:
        unused.remove()
    return figure


def _feature_bars(
    axes: Axes, names: Sequence[str], found: Sequence[tuple[float | None, float | None]]
) -> None:
    _bars(axes, names, [s for s, _ in found], -0.2, height=0.4, color=VERMILION, label="s words")
    _bars(axes, names, [t for _, t in found], 0.2, height=0.4, color=BLUE, hatch="//", label="t words")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def _bars(
    axes: Axes, names: Sequence[str], shares: Sequence[float | None], offset: float = 0, **style: Any
) -> None:
    bars = axes.barh(np.arange(len(names)) + offset, [share or 0 for share in shares], **style)
    axes.bar_label(
        bars, ["does not apply" if share is None else f"{share:.0%}" for share in shares], padding=3
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1.1), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
