"""The text that all explanations share, and `View`, which holds the parts that differ between methods."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from matplotlib.figure import Figure

from pib_bench._util.formatting import percent, pluralize
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import TunedExplanation
from pib_bench.explain.sentences import escape_unprintable
from pib_bench.reporting.document import Block
from pib_bench.reporting.metric_text import VERDICT_TEXTS
from pib_bench.reporting.plotting import figure_style, save_figure
from pib_bench.results.notes import notes_without_warnings

Result = TypeVar("Result", bound=Explanation)
FEATURE_NAMES = {"s": "the shortcut (s)", "t": "the right feature (t)"}
_TITLE_CHARACTERS_PER_INCH = 11


def format_title(result: Explanation) -> str:
    """Name the model and the data and, for a fine-tuned model, the rate of counterexamples."""
    model = f"{result.model} (random)" if result.random_init else result.model
    title = f"{model} on {escape_unprintable(result.source)}"
    if not isinstance(result, TunedExplanation):
        return title
    tuning = result.tuning
    rate = f"{tuning.rate:.1%}" if result.table else percent(tuning.rate)
    title += f", rate {rate}"
    if tuning.rate == tuning.own_rate:
        title += " (the data as it is)"
    if tuning.lora_rank:
        title += ", with LoRA"
    return title


def describe_fine_tuning(result: Explanation) -> list[str]:
    """Return the lines that give a fine-tuned model's learning rate and test errors. Others have none."""
    if not isinstance(result, TunedExplanation):
        return []
    tuning = result.tuning
    opening = f"Fine-tuned at a learning rate of {tuning.learning_rate:g}."
    if result.table:
        lines = [f"{opening} `evaluate` says whether it relies on the shortcut (s). Its errors:"]
        for partition, error in tuning.errors.items():
            row_count = pluralize(tuning.test_rows[partition], "test row")
            lines.append(
                f"  {partition}, {result.table.labels.meaning(partition)}: {error:.0%} of {row_count}"
            )
        return lines
    errors = ", ".join(f"{partition} {error:.0%}" for partition, error in tuning.errors.items())
    line = f"{opening} Errors: {errors}."
    if tuning.verdict:
        line += f" The model {VERDICT_TEXTS[tuning.verdict]}."
    return [line]


@dataclass(frozen=True)
class View(Generic[Result]):
    """The functions that present one method's result to a reader.

    Attributes:
        conclusion: Returns the paragraphs to read first: what the method found and, last, a caveat.
        details: Returns the tables and their captions.
        plot: Draws the figure, without a title.
        setup: Returns the lines under the title, which say how the model was trained.
    """

    conclusion: Callable[[Result], list[str]]
    details: Callable[[Result], list[Block]]
    plot: Callable[[Result], Figure]
    setup: Callable[[Result], list[str]] = describe_fine_tuning


def describe_explanation(result: Result, view: View[Result]) -> list[Block]:
    """Return everything that is printed for one method's result."""
    return arrange_blocks(result, view.conclusion(result), view.setup(result), view.details(result))


def arrange_blocks(
    result: Explanation, conclusion: Sequence[str], setup: Sequence[str], details: Sequence[Block]
) -> list[Block]:
    """Put a result's conclusion, title, training setup, details and notes in the order for printing."""
    blocks: list[Block] = []
    for paragraph in conclusion:
        blocks += [paragraph, ""]
    blocks += [format_title(result), *setup, "", *details, *result.notes]
    if result.table:
        blocks.append("")
        blocks += [
            escape_unprintable(note)
            for note in notes_without_warnings(result.table.notes, result.table.warnings)
        ]
    return blocks


def save_plot(result: Result, view: View[Result], path: Path) -> None:
    """Draw a result's figure with its title, and write it to a file."""
    with figure_style():
        figure = view.plot(result)
        line_length = int(_TITLE_CHARACTERS_PER_INCH * figure.get_figwidth())
        figure.suptitle(textwrap.fill(format_title(result), line_length, break_on_hyphens=False))
        save_figure(figure, path)


def format_label(result: Explanation, prediction: int) -> str:
    """Return a predicted label's name in the user's table or, for a benchmark task, its number."""
    if result.table:
        return result.table.labels.quoted(bool(prediction))
    return str(prediction)


def sample_size_caveat(result: TunedExplanation, row_count: int) -> str:
    """Return the caveat that a finding is based on few rows and a single fine-tuning run."""
    caveat = (
        f"This is based on {pluralize(row_count, 'test row')} and one fine-tuning run: "
        "another seed may differ."
    )
    if result.tuning.verdict == "unlearned":
        caveat += " The model did not learn the task, so this says little about s or t."
    return caveat
