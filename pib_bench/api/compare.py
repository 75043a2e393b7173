"""`compare`: test whether one model does better than another."""

import os
from collections.abc import Iterable

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, json_file_of
from pib_bench.errors import PibBenchError
from pib_bench.leaderboard.breakdown import error_curve
from pib_bench.leaderboard.comparison import Comparison, label_entries, make_comparison
from pib_bench.reporting.charts import draw_charts
from pib_bench.reporting.leaderboard.comparison import (
    COMPARISON_LATEX_TYPE,
    comparison_to_latex,
    describe_comparison,
)
from pib_bench.reporting.leaderboard.curves import curves_chart
from pib_bench.reporting.plotting import claim_figure_file, figure_style, save_figure
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.summary import make_entry

MAX_ENTRIES = 20
EntrySource = StrPath | Entry


def compare(
    *entries: EntrySource | Iterable[EntrySource],
    output: StrPath | None = None,
    latex: StrPath | None = None,
    figure: StrPath | None = None,
    quiet: bool = False,
) -> Comparison:
    """Compare entries on the tasks that all of them have finished, with paired tests over those tasks.

    If the entries share any task that their overall metrics cover, the other tasks, such as the synthetic
    ones, are left out. A difference has no p-value or confidence interval if there are too few tasks, or if
    the counts are not comparable, as when one model learned no task. `p` is for one pair alone, and
    `p_adjusted` has Holm's correction for the number of pairs.

    Args:
        *entries: From 2 to 20 entries or their files, or a list of them, made under one protocol.
            Their seeds and their learning rates may differ.
        output: Also write the result to this JSON file.
        latex: Also write the tables to this LaTeX file.
        figure: Also plot each entry's error against the number of counterexamples, to this `.svg`, `.pdf`
            or `.png` file.
        quiet: Print nothing.

    Returns:
        Each task's metrics, and each pair's differences: the earlier entry's value minus the later one's.
        Counts of counterexamples from ladders are compared as geometric means, and their difference is on a
        log2 scale.

    Raises:
        PibBenchError: An entry cannot be read, or the entries differ in protocol or rows, or share no task.

    Examples:
        >>> import pib_bench
        >>> comparison = pib_bench.compare("entry.json", "other.json", quiet=True)
        >>> comparison.pairs[0].a, comparison.pairs[0].b
        ('FacebookAI/roberta-base', 'google-t5/t5-small')
        >>> needed = comparison.differences["counterexamples_needed"]
        >>> needed.a < needed.b and needed.p < 0.05  # RoBERTa needs significantly fewer.
        True
    """
    sources = _flatten(entries)
    if not 2 <= len(sources) <= MAX_ENTRIES:
        raise PibBenchError(f"A comparison takes 2 to {MAX_ENTRIES} entries, not {len(sources)}.")
    outputs = Outputs(*sources)
    json_path = outputs.optional(output, json_file_of(Comparison, "a comparison"))
    latex_path = outputs.optional(latex, COMPARISON_LATEX_TYPE, "latex")
    figure_path = None if figure is None else claim_figure_file(outputs, figure)

    loaded = [source if isinstance(source, Entry) else read_entry(source) for source in sources]
    entries_by_label = label_entries(loaded)
    comparison = make_comparison(entries_by_label)

    if latex_path:
        write_text(latex_path, comparison_to_latex(comparison))
    if figure_path:
        curves = {
            label: error_curve(make_entry(entry, entry.runs), comparison.tasks)
            for label, entry in entries_by_label.items()
        }
        with figure_style():
            save_figure(draw_charts([curves_chart(curves, comparison.two_sided)]), figure_path)
    if json_path:
        write_text(json_path, comparison.model_dump_json(indent=1) + "\n")

    printer = Printer(quiet)
    printer.show(*describe_comparison(comparison))
    printer.wrote(json_path, latex_path, figure_path)
    return comparison


def _flatten(arguments: Iterable[EntrySource | Iterable[EntrySource]]) -> list[EntrySource]:
    """Join single entries, paths and lists of them into one list."""
    sources: list[EntrySource] = []
    for argument in arguments:
        if isinstance(argument, str | os.PathLike | Entry):
            sources.append(argument)
        else:
            sources.extend(argument)
    return sources
