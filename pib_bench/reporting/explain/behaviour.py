"""The conclusions, tables and plots of `perturb`, `reduce`, `saliency` and `context`."""

from collections.abc import Sequence
from typing import Any, TypeVar

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.explain.attribution import Saliency, SalientSentence
from pib_bench.explain.context_ablation import MAX_CHANGED_FRACTION, Context
from pib_bench.explain.input_reduction import ReducedSentence, Reduction
from pib_bench.explain.perturbation import Perturbation
from pib_bench.explain.sentences import Sentence, normalize_scores
from pib_bench.reporting.document import Block, Column, Columns, HighlightedText, Table
from pib_bench.reporting.explain.common import FEATURE_NAMES, View, format_label, sample_size_caveat
from pib_bench.reporting.explain.drawing import (
    FIGURE_WIDTH,
    MAX_DRAWN_WORDS,
    ShadedWords,
    draw_feature_bars,
    draw_percent_bars,
    draw_shaded_text,
    excerpt,
    shade_words,
    shaded_text_width,
)
from pib_bench.reporting.plotting import BLUE, FEATURE_STYLES, GREEN
from pib_bench.results.partitions import PARTITIONS

AnySentence = TypeVar("AnySentence", bound=Sentence)
_EXAMPLES_PER_PARTITION = 2
# The most words of a user's text that are printed.
_MAX_PRINTED_WORDS = 30
_FLIP_FAILURES = {
    "flip s": "When only the shortcut changes, the prediction follows it in",
    "flip t": "When only the right feature changes, the prediction misses that in",
}
_SALIENCY_NAMES = {
    "gradient_norm": "gradient norm",
    "integrated_gradients": "integrated gradients",
    "uniform": "all words alike",
}
_CONTEXT_EDIT_STYLES: dict[str, dict[str, Any]] = {
    "dropped": {"color": "black", "marker": "o"},
    "shuffled": {"color": GREEN, "marker": "^"},
}


def _example_sentences(sentences: Sequence[AnySentence]) -> list[AnySentence]:
    """Return the first few sentences of each partition."""
    examples = []
    for partition in PARTITIONS:
        in_partition = [sentence for sentence in sentences if sentence.partition == partition]
        examples += in_partition[:_EXAMPLES_PER_PARTITION]
    return examples


# perturb


def conclude_perturbation(result: Perturbation) -> list[str]:
    """Say how often the model responds wrongly when only the shortcut, or only the right feature, flips."""
    findings = []
    for test in result.tests:
        if test.name in _FLIP_FAILURES and test.failure_rate is not None:
            findings.append(
                f"{_FLIP_FAILURES[test.name]} {test.failure_rate:.0%} of {pluralize(test.cases, 'case')}."
            )
    if findings:
        findings.append("A model that has learned the right feature is near 0%.")
    else:
        findings.append("Neither feature could be flipped in any sentence.")
    return [" ".join(findings), sample_size_caveat(result, max(test.cases for test in result.tests))]


def describe_perturbation(result: Perturbation) -> list[Block]:
    """Return a table of failure rates, and a table with one failure of each test that has any."""
    rows = []
    examples = []
    for test in result.tests:
        rows.append([test.name, test.expected, str(test.cases), format_optional(test.failure_rate, ".0%")])
        if test.examples:
            failure = test.examples[0]
            examples.append([test.name, str(failure.prediction_before), failure.before])
            examples.append(["", str(failure.prediction_after), failure.after])
    headings = ["test", "prediction should", "cases", "failures"]
    blocks: list[Block] = [Table.from_cells(headings, rows, text_columns=2)]
    if examples:
        blocks += ["", Table.from_cells(["failed test", "prediction", "text"], examples, text_columns=3)]
    return blocks


def plot_perturbation(result: Perturbation) -> Figure:
    """Draw each test's failure rate as a bar."""
    figure = Figure((FIGURE_WIDTH, 2.6))
    axes = figure.subplots()
    names = [f"{test.name} (should {test.expected})" for test in result.tests]
    draw_percent_bars(axes, names, [test.failure_rate for test in result.tests], color=BLUE)
    axes.set_xlabel("Failures")
    return figure


PERTURB_VIEW = View(conclude_perturbation, describe_perturbation, plot_perturbation)


# reduce


def conclude_reduction(result: Reduction) -> list[str]:
    """Say how many of the rows that have the shortcut's words were reduced to only such words."""
    with_shortcut = [sentence for sentence in result.sentences if sentence.s_positions]
    if with_shortcut:
        reduced_to_shortcut = sum(sentence.is_reduced_to("s") for sentence in with_shortcut)
        finding = (
            f"In {reduced_to_shortcut} of {pluralize(len(with_shortcut), 'test row')} with the shortcut, its "
            "words alone keep the prediction. A high share suggests that the model relies on them."
        )
    else:
        finding = "No word is known to express the shortcut: see the examples."
    return [finding, f"Reduction is a hint. {sample_size_caveat(result, len(result.sentences))}"]


def describe_reduction(result: Reduction) -> list[Block]:
    """Return a table of what remains in each partition, and a table of reduced examples."""
    columns: Columns = [
        Column("partition", "partition"),
        Column("words left", "mean_words_left", ".1f"),
        *(Column(f"only {feature} words", f"only_{feature}", ".0%") for feature in result.features),
    ]
    examples = [
        [sentence.partition, format_label(result, sentence.prediction), _bracket_remaining_words(sentence)]
        for sentence in _example_sentences(result.sentences)
    ]
    return [
        Table(columns, result.remains),
        "",
        Table.from_cells(["partition", "prediction", "the words [left]"], examples, text_columns=3),
    ]


def _bracket_remaining_words(sentence: ReducedSentence) -> str:
    """Write a text with its remaining words in brackets. Of a user's long text, write up to 30 of them."""
    shown: Sequence[int] = range(len(sentence.words))
    if sentence.place and len(sentence.words) > _MAX_PRINTED_WORDS:
        shown = sentence.left_positions[:_MAX_PRINTED_WORDS]
    return " ".join(
        f"[{word}]" if position in sentence.left_positions else word
        for position, word in excerpt(sentence, shown)
    )


def plot_reduction(result: Reduction) -> Figure:
    """Draw, for each partition, how often only one feature's words remain."""
    figure = Figure((FIGURE_WIDTH, 3))
    axes = figure.subplots()
    draw_feature_bars(
        axes,
        [summary.partition for summary in result.remains],
        [summary.only_s for summary in result.remains],
        [summary.only_t for summary in result.remains],
        result.features,
    )
    axes.set_xlabel("Rows in which no other word is left")
    return figure


REDUCE_VIEW = View(conclude_reduction, describe_reduction, plot_reduction)


# saliency


def conclude_saliency(result: Saliency) -> list[str]:
    """Compare each feature's share of the words with its share of the integrated gradients."""
    findings = []
    for feature in result.features:
        row_count = sum(bool(sentence.feature_positions(feature)) for sentence in result.sentences)
        if row_count:
            word_share = result.shares["uniform"].for_feature(feature)
            gradient_share = result.shares["integrated_gradients"].for_feature(feature)
            findings.append(
                f"In {pluralize(row_count, 'test row')} with words of {FEATURE_NAMES[feature]}, those are "
                f"{word_share:.0%} of the text and get {gradient_share:.0%} of the integrated gradients."
            )
    if findings:
        findings.append(
            "The further the second share is above the first, the more the model seems to rely on them."
        )
    else:
        findings.append("No word is known to express a feature: see the examples.")
    return [" ".join(findings), f"Saliency is a hint. {sample_size_caveat(result, len(result.sentences))}"]


def describe_saliency(result: Saliency) -> list[Block]:
    """Return a table of the saliency on each feature's words, and some examples with their words shaded."""
    headings = ["share by", *(f"on {feature} words" for feature in result.features)]
    rows = []
    for method, shares in result.shares.items():
        cells = [format_optional(shares.for_feature(feature), ".0%") for feature in result.features]
        rows.append([_SALIENCY_NAMES[method], *cells])
    blocks: list[Block] = [
        Table.from_cells(headings, rows),
        "",
        "Examples, by their integrated gradients, with the [strongest] word in brackets:",
    ]
    for sentence in _example_sentences(result.sentences):
        words = [
            (f"[{word}]" if strength == 1 else word, strength)
            for word, strength in _shade_by_saliency(sentence, _MAX_PRINTED_WORDS)
        ]
        prefix = f"{sentence.partition}, predicted {format_label(result, sentence.prediction)}:"
        blocks.append(HighlightedText([(prefix, 0), *words]))
    return blocks


def _shade_by_saliency(sentence: SalientSentence, max_words: int) -> ShadedWords:
    """Shade each word by its absolute integrated gradients, scaled so that the strongest word has 1."""
    shares = normalize_scores(sentence.integrated_gradients)
    largest = max(shares)
    return shade_words(sentence, [share / largest for share in shares], max_words)


def plot_saliency(result: Saliency) -> Figure:
    """Draw some examples with their words shaded, above bars for the saliency on each feature's words."""
    examples = _example_sentences(result.sentences)
    labels = [format_label(result, sentence.prediction) for sentence in examples]
    label_width = max(map(len, labels))
    prefixes = [
        f"{sentence.partition:<7} {label:<{label_width}}  "
        for sentence, label in zip(examples, labels, strict=True)
    ]
    lines = [_shade_by_saliency(sentence, MAX_DRAWN_WORDS) for sentence in examples]
    width = shaded_text_width(prefixes, lines)
    figure = Figure((width, 2.9 + 0.28 * len(examples)))
    grid = figure.add_gridspec(2, height_ratios=[0.3 + 0.28 * len(examples), 2.3])

    text_axes = figure.add_subfigure(grid[0]).subplots()
    text_axes.set_title("Partition, prediction, and integrated gradients by word")
    draw_shaded_text(text_axes, width, prefixes, lines)

    bar_axes = figure.add_subfigure(grid[1]).subplots()
    draw_feature_bars(
        bar_axes,
        [_SALIENCY_NAMES[method] for method in result.shares],
        [shares.s for shares in result.shares.values()],
        [shares.t for shares in result.shares.values()],
        result.features,
    )
    bar_axes.set_xlabel("Share of a sentence's saliency")
    return figure


SALIENCY_VIEW = View(conclude_saliency, describe_saliency, plot_saliency)


# context


def conclude_context(result: Context) -> list[str]:
    """Say how many final words must be kept, how many must stay in order, and which words are decisive."""
    longest = result.windows[-1].words
    findings = [
        f"The model looks back {pluralize(result.reach, 'word')} from the end, in texts of up to {longest}."
    ]
    if result.reach < longest:
        findings.append(
            f"Cutting off the words before those changes at most {MAX_CHANGED_FRACTION:.0%} "
            "of its predictions."
        )
    else:
        findings.append("Do not cut off the start of its texts.")
    if result.order_reach > 1:
        findings.append(
            f"Shuffling the words before the last {result.order_reach} changes "
            f"at most {MAX_CHANGED_FRACTION:.0%}."
        )
    else:
        findings.append(
            "Shuffling all but the last word changes next to nothing, so it hardly uses word order."
        )
    for feature, fraction in result.settled_by:
        if fraction is None:
            continue
        predictions = pluralize(result.settled_rows[feature], "prediction")
        ending = ", so the model seems to rely on it." if result.relies_on(feature) else "."
        findings.append(
            f"A word of {FEATURE_NAMES[feature]} settles {fraction:.0%} of {predictions} that dropping "
            f"changes, against {result.by_chance.for_feature(feature):.0%} by chance{ending}"
        )
    caveat = "Cut and shuffled texts are out of distribution, which alone may change a prediction."
    return [" ".join(findings), f"{sample_size_caveat(result, result.rows)} {caveat}"]


def describe_context(result: Context) -> list[Block]:
    """Return a table of changed predictions by window size, and a table of where the features' words lie."""
    headings = ["last words kept", "rest dropped", "as many at random", "rest shuffled", "as many at random"]
    rows = []
    for window in result.windows:
        effects = (window.dropped, window.dropped_at_random, window.shuffled, window.shuffled_at_random)
        rows.append([str(window.words), *(f"{effect.changed.value:.0%}" for effect in effects)])
    blocks: list[Block] = [
        Table.from_cells(headings, rows, text_columns=0),
        "",
        "The share of predictions that change.",
    ]
    feature_rows = []
    for feature, distance in result.distances:
        if distance is not None:
            settled = format_optional(result.settled_by.for_feature(feature), ".0%")
            chance = format_optional(result.by_chance.for_feature(feature), ".0%")
            feature_rows.append([feature, f"{distance:.1f} words", settled, chance])
    if feature_rows:
        headings = ["words of", "lie within the last", "settle the prediction", "would by chance"]
        blocks += [
            "",
            Table.from_cells(headings, feature_rows),
            "",
            "A word settles a prediction if dropping it with all before it changes the prediction, "
            "and dropping less never does.",
        ]
    return blocks


def plot_context(result: Context) -> Figure:
    """Plot the fraction of predictions that change against the number of final words kept."""
    figure = Figure((FIGURE_WIDTH + 0.8, 3.4))
    axes = figure.subplots()
    sizes = [window.words for window in result.windows]
    for edit, style in _CONTEXT_EDIT_STYLES.items():
        changed = [getattr(window, edit).changed for window in result.windows]
        axes.plot(sizes, [estimate.value for estimate in changed], label=f"the rest {edit}", **style)
        lows = [estimate.low for estimate in changed]
        highs = [estimate.high for estimate in changed]
        axes.fill_between(sizes, lows, highs, color=style["color"], alpha=0.12, linewidth=0)
        control = [getattr(window, f"{edit}_at_random").changed.value for window in result.windows]
        axes.plot(
            sizes, control, linestyle="--", fillstyle="none", label=f"as many {edit} at random", **style
        )
    for feature, distance in result.distances:
        if distance is not None:
            colour = FEATURE_STYLES[feature]["color"]
            axes.axvline(distance, color=colour, linestyle=":", label=f"{feature} words begin")
    sizes_are_powers_of_two = len(sizes) < sizes[-1]
    if sizes_are_powers_of_two:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(ScalarFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Last words kept", ylabel="Predictions that change", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right center")
    return figure


CONTEXT_VIEW = View(conclude_context, describe_context, plot_context)
