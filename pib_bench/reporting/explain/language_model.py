"""The conclusions, tables and plots of `pairs` and `cloze`."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.explain.cloze_ranking import Cloze, ClozeScore
from pib_bench.explain.minimal_pairs import Pairs
from pib_bench.explain.sentences import escape_unprintable
from pib_bench.reporting.document import Block, Table
from pib_bench.reporting.explain.common import View
from pib_bench.reporting.explain.drawing import FIGURE_WIDTH, ORANGE, draw_percent_bars, shorten
from pib_bench.reporting.plotting import BLUE, GREY
from pib_bench.stats.estimates import format_interval

_MAX_LISTED_ERRORS = 5
_MAX_DRAWN_GROUPS = 45
_MAX_CELL_LENGTH = 90
_MAX_NAME_LENGTH = 40


# pairs


def conclude_pairs(result: Pairs) -> list[str]:
    """Give the accuracy on the minimal pairs, with its confidence interval."""
    interval = format_interval(result.accuracy_estimate.interval, ".0%")
    return [
        f"By {result.scoring}, the model prefers the acceptable sentence "
        f"in {result.accuracy:.1%} of the pairs.",
        f"On {pluralize(len(result.pairs), 'pair')}, the 95% confidence interval is {interval}. "
        "Guessing gives 50%.",
    ]


def describe_pairs(result: Pairs) -> list[Block]:
    """Return a table of the accuracy by task and depth."""
    rows = []
    for group in result.accuracies:
        names = [group.task, "all"] if group.depth is None else ["", str(group.depth)]
        rows.append([*names, f"{group.pairs:,}", f"{group.accuracy:.1%}"])
    return [Table.from_cells(["task", "depth", "pairs", "accuracy"], rows, text_columns=2)]


def plot_pairs(result: Pairs) -> Figure:
    """Draw the accuracy as a blue bar for each task, and a grey bar for each depth."""
    groups = result.accuracies
    figure = Figure((FIGURE_WIDTH, 1.3 + 0.25 * len(groups)))
    axes = figure.subplots()
    names = [group.task if group.depth is None else f"depth {group.depth}" for group in groups]
    colours = [BLUE if group.depth is None else GREY for group in groups]
    draw_percent_bars(axes, names, [group.accuracy for group in groups], color=colours)
    axes.axvline(0.5, color="black", linestyle=":")
    axes.set_xlabel("Pairs where it prefers the acceptable sentence")
    return figure


PAIRS_VIEW = View(conclude_pairs, describe_pairs, plot_pairs)


# cloze


def conclude_cloze(result: Cloze) -> list[str]:
    """Give the top-1 accuracy, and compare it with chance and with the control."""
    overall = result.overall
    findings = []
    if overall.first:
        findings.append(
            f"The model ranks the right filler first in {overall.first.written('.0%')} of the prompts, "
            f"where guessing gives {overall.chance:.0%}."
        )
    if result.over_control:
        if result.beats_control:
            meaning = "so it does use what the prompt says"
        else:
            meaning = "so it may just prefer some fillers, whatever the prompt says"
        findings.append(f"With another row's prompt it gets {overall.control:.0%}, {meaning}.")
    # Many words fit a task's gaps, so there the unaided accuracy is given only if there is no other.
    if not result.of_tasks or not findings:
        findings.append(
            f"Given no candidates, it begins with the answer in {overall.unaided.written('.0%')}."
        )
    caveat = f"This is based on {pluralize(overall.prompts, 'prompt')}, and another wording may differ."
    if any(prompt.tokens > 1 for prompt in result.prompts):
        caveat += " Answers of several tokens have more chances to lose, so compare models by length too."
    return [" ".join(findings), caveat]


def describe_cloze(result: Cloze) -> list[Block]:
    """Return a table of the accuracy by group, and a table of the first few prompts that the model missed."""
    rows = [
        [
            score.name,
            f"{score.prompts:,}",
            score.first.brief(".0%") if score.first else "-",
            format_optional(score.control, ".0%"),
            format_optional(score.chance, ".0%"),
            f"{score.unaided.value:.0%}",
        ]
        for score in _scores_to_show(result, result.groups)
    ]
    caption = (
        f"How often the answer is first among the candidates, by {result.scoring}. The control ranks "
        "them in another row's prompt. Unaided, it is the first choice in the whole vocabulary"
    )
    caption += ", which is rare where a task's gap takes many other words." if result.of_tasks else "."
    headings = ["", "prompts", "first (95% interval)", "control", "chance", "unaided"]
    blocks: list[Block] = [Table.from_cells(headings, rows), "", caption]

    missed = [prompt for prompt in result.prompts if prompt.is_wrong]
    examples = []
    for prompt in missed[:_MAX_LISTED_ERRORS]:
        best_candidate = next(iter(prompt.logprobs), "-") if prompt.rank else "-"
        cells = (prompt.prompt, prompt.answer, best_candidate, prompt.first_choice.strip() or "(a space)")
        examples.append([shorten(escape_unprintable(cell), _MAX_CELL_LENGTH) for cell in cells])
    if examples:
        headings = ["missed", "answer", "best candidate", "own first token"]
        blocks += ["", Table.from_cells(headings, examples, text_columns=4)]
    return blocks


def plot_cloze(result: Cloze) -> Figure:
    """Draw the accuracy of the largest groups as bars, with markers for the control, chance and unaided."""
    largest_groups = sorted(result.groups, key=lambda score: -score.prompts)[:_MAX_DRAWN_GROUPS]
    scores = _scores_to_show(result, largest_groups)
    figure = Figure((FIGURE_WIDTH, 1.7 + 0.3 * len(scores)))
    axes = figure.subplots()
    bar_positions = [position for position, score in enumerate(scores) if score.first]
    estimates = [score.first for score in scores if score.first]
    if estimates:
        axes.barh(bar_positions, [estimate.value for estimate in estimates], color=BLUE, label="first")
        lows = [estimate.low for estimate in estimates]
        highs = [estimate.high for estimate in estimates]
        axes.hlines(bar_positions, lows, highs, color=GREY)

    positions = range(len(scores))
    markers: list[tuple[str, str, str, list[float | None]]] = [
        ("control", "D", ORANGE, [score.control for score in scores]),
        ("chance", "s", "none", [score.chance for score in scores]),
        ("unaided", "o", "white", [score.unaided.value for score in scores]),
    ]
    for name, marker, fill, fractions in markers:
        points = [math.nan if fraction is None else fraction for fraction in fractions]
        axes.plot(points, positions, marker, color="black", markerfacecolor=fill, label=name, clip_on=False)
    axes.set_yticks(positions, [shorten(score.name, _MAX_NAME_LENGTH) for score in scores])
    axes.set(xlim=(0, 1), ylim=(len(scores) - 0.4, -0.6), xlabel="Prompts with the right filler first")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _scores_to_show(result: Cloze, groups: list[ClozeScore]) -> list[ClozeScore]:
    """List the scores by group, by answer length and overall, omitting a breakdown that has only one row."""
    scores = []
    for breakdown in (groups, result.lengths):
        if len(breakdown) > 1:
            scores += breakdown
    return [*scores, result.overall]


CLOZE_VIEW = View(conclude_cloze, describe_cloze, plot_cloze)
