"""The conclusions, tables and plots of `layers` and `tree`."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.errors import option_name
from pib_bench.explain.layer_probes import LayerCodes, Layers
from pib_bench.explain.structural_probe import NEGLIGIBLE_CORRELATION, Tree
from pib_bench.reporting.document import Block, Table
from pib_bench.reporting.explain.common import View, format_label
from pib_bench.reporting.explain.drawing import FIGURE_WIDTH
from pib_bench.reporting.plotting import BLUE, FEATURE_STYLES, GREY, VERMILION

# layers


def conclude_layers(result: Layers) -> list[str]:
    """Give the codelengths of the shortcut and of the right feature at the last layer."""
    last = result.layers[-1]
    if result.table:
        target = f"{format_label(result, 1)} from {format_label(result, 0)}"
    else:
        target = "whether the right feature holds"
    return [
        f"At the last layer, telling whether the shortcut (s) holds costs {last.mdl_s_bits:.0f} bits, and "
        f"telling {target} (t) costs {last.mdl_t_bits:.0f}. A model tends to use the cheaper feature.",
        "These probes do not fine-tune. `evaluate` measures which feature this model uses.",
    ]


def describe_layers(result: Layers) -> list[Block]:
    """Return a table of the codelengths at each layer, with those of the random model if there is one."""
    names = ["MDL(s)", "MDL(t)", "control"]
    headings = ["layer", *names]
    rows = [[str(codes.layer), *_format_codelengths(codes)] for codes in result.layers]
    if result.random_layers:
        headings += [f"random: {name}" for name in names]
        for row, codes in zip(rows, result.random_layers, strict=True):
            row.extend(_format_codelengths(codes))
    return [
        Table.from_cells(headings, rows),
        "",
        f"In bits, where guessing costs {result.uniform_bits}. Layer 0 is the embeddings.",
    ]


def _format_codelengths(codes: LayerCodes) -> list[str]:
    return [f"{bits:.0f}" for bits in (codes.mdl_s_bits, codes.mdl_t_bits, codes.control_bits)]


def plot_layers(result: Layers) -> Figure:
    """Plot each codelength against the layer, with dashed lines for the random model."""
    figure = Figure((FIGURE_WIDTH, 3.4))
    axes = figure.subplots()
    layers = [codes.layer for codes in result.layers]
    series = {
        "MDL(s)": ("mdl_s_bits", FEATURE_STYLES["s"]),
        "MDL(t)": ("mdl_t_bits", FEATURE_STYLES["t"]),
        "control task": ("control_bits", {"color": GREY, "marker": "^"}),
    }
    for name, (field, style) in series.items():
        axes.plot(layers, [getattr(codes, field) for codes in result.layers], label=name, **style)
        if result.random_layers:
            bits = [getattr(codes, field) for codes in result.random_layers]
            axes.plot(layers, bits, label=f"{name}, random model", linestyle="--", fillstyle="none", **style)
    axes.set(xlabel="Layer", ylabel=f"Bits (guessing costs {result.uniform_bits})", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure


LAYERS_VIEW = View(conclude_layers, describe_layers, plot_layers)


# tree


def conclude_tree(result: Tree) -> list[str]:
    """Say whether the model encodes syntax beyond the baselines, and what fine-tuning does to that."""
    caveat = (
        f"This is based on {pluralize(result.sentences, 'test sentence')} of {result.trees} and one "
        "fine-tuning run. A probe shows what a layer encodes, not what the model uses."
    )
    return [f"{_conclude_syntax(result)} {_conclude_fine_tuning_effect(result)}", caveat]


def _conclude_syntax(result: Tree) -> str:
    best = result.best_layer
    finding = (
        f"Before fine-tuning, layer {best.layer} was chosen as the one that encodes the parse trees best, "
        f"and scores {best.before:.2f}."
    )
    baseline = f"Word order alone gives {result.word_order:.2f}"
    if not result.beats_word_order:
        return f"{finding} {baseline}, so the probe shows no syntax. With more {option_name('rows')}, it may."
    gain = result.gain_over_controls
    if gain is None:
        return finding
    control = "random weights" if gain is result.over_random else "that"
    if not result.shows_syntax:
        meaning = f"it is not shown to add {NEGLIGIBLE_CORRELATION} or more"
    elif result.over_random:
        meaning = "pretraining put some syntax there"
    else:
        meaning = "it encodes some syntax"
    return f"{finding} {baseline}. Against {control} the layer gains {gain.written('+.3f')}, so {meaning}."


def _conclude_fine_tuning_effect(result: Tree) -> str:
    change = f"the last layer's score changes by {result.layers[-1].change.written('+.3f')}"
    sentences = {
        "lower": (
            f"Fine-tuning degrades it: {change}. If you need the syntax later, start from the pretrained "
            f"weights again. Try a higher {option_name('rate')} to see if the shortcut is to blame."
        ),
        "slightly lower": (
            f"Fine-tuning lowers it, but perhaps by under {NEGLIGIBLE_CORRELATION}, too little to matter: "
            f"{change}."
        ),
        "higher": f"Fine-tuning makes it easier to read: {change}.",
        "unclear": f"There is no clear sign that fine-tuning degrades it: {change}.",
    }
    return sentences[result.last_layer_trend]


def describe_tree(result: Tree) -> list[Block]:
    """Return a table of each layer's scores: with random weights, and before and after fine-tuning."""
    headings = ["layer", "random model", "before", "after", "change (95% interval)"]
    rows = []
    for layer in result.layers:
        scores = [format_optional(score, ".2f") for score in (layer.random, layer.before, layer.after)]
        rows.append([str(layer.layer), *scores, layer.change.brief("+.3f")])
    return [
        Table.from_cells(headings, rows, text_columns=0),
        "",
        "How well a linear map of each layer orders a sentence's pairs of words by their distance in "
        "its parse tree, before and after fine-tuning: Spearman's correlation, from 0 by chance up to 1. "
        f"Word order alone gives {result.word_order:.2f}. Layer 0 is the embeddings.",
    ]


def plot_tree(result: Tree) -> Figure:
    """Plot the probe's score against the layer, with the two baselines."""
    figure = Figure((FIGURE_WIDTH, 3.2))
    axes = figure.subplots()
    layers = [layer.layer for layer in result.layers]
    series = {
        "before fine-tuning": ("before", BLUE, "o-"),
        "after fine-tuning": ("after", VERMILION, "s-"),
        "random model": ("random", GREY, "^--"),
    }
    for name, (field, colour, style) in series.items():
        scores = [getattr(layer, field) for layer in result.layers]
        if None not in scores:
            axes.plot(layers, scores, style, color=colour, label=name)
    axes.axhline(result.word_order, color="black", linestyle=":", label="word order alone")
    axes.set(xlabel="Layer", ylabel="Correlation with tree distance", ylim=(None, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure


TREE_VIEW = View(conclude_tree, describe_tree, plot_tree)
