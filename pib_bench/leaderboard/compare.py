"""The function that compares entries."""

import os
from collections.abc import Iterable

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, file_matching, json_file_of
from pib_bench.errors import PibBenchError
from pib_bench.leaderboard.comparison import Comparison, labelled, make_comparison
from pib_bench.leaderboard.comparison_text import comparison_latex, comparison_report
from pib_bench.reporting.breakdown import curves_chart, error_curve
from pib_bench.reporting.paper_figures import paper_figure
from pib_bench.reporting.plotting import figure_file, save_figure, styled
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.summary import make_entry

MAX_ENTRIES = 20
_A_TABLE = file_matching(rb"^% Needs \\usepackage\{booktabs\}.*A against B", "a comparison's tables")
Given = StrPath | Entry


def compare(
    *entries: Given | Iterable[Given],
    output: StrPath | None = None,
    latex: StrPath | None = None,
    figure: StrPath | None = None,
    quiet: bool = False,
) -> Comparison:
    """Set entries side by side, task by task, with a paired test and an interval on each difference.

    Args:
        *entries: From 2 to 20 entries or their files, or a list of them, made under one protocol.
            Their seeds and their learning rates may differ.
        output: A JSON file to write. By default, none.
        latex: Also write the tables to this LaTeX file.
        figure: Also draw each entry's error against the counterexamples, to this `.svg`, `.pdf` or `.png`
            file.
        quiet: Print nothing.

    Returns:
        Each task's figures, and each pair's differences: the earlier entry's figure less the later one's.

    Raises:
        PibBenchError: An entry cannot be read, or they differ in protocol or rows, or share no task.
    """
    given = [
        one for item in entries for one in ([item] if isinstance(item, str | os.PathLike | Entry) else item)
    ]
    if not 2 <= len(given) <= MAX_ENTRIES:
        raise PibBenchError(f"A comparison takes 2 to {MAX_ENTRIES} entries, not {len(given)}.")
    outputs = Outputs(*given)
    path = outputs.optional(output, json_file_of(Comparison, "a comparison"))
    latex_path = outputs.optional(latex, _A_TABLE, "latex")
    figure_path = None if figure is None else figure_file(outputs, figure)
    read = labelled([one if isinstance(one, Entry) else read_entry(one) for one in given])
    comparison = make_comparison(read)
    if latex_path:
        write_text(latex_path, comparison_latex(comparison))
    if figure_path:
        curves = {
            label: error_curve(make_entry(one, one.runs), comparison.tasks) for label, one in read.items()
        }
        with styled():
            save_figure(paper_figure([curves_chart(curves, comparison.two_sided)]), figure_path)
    if path:
        write_text(path, comparison.model_dump_json(indent=1) + "\n")
    printer = Printer(quiet)
    printer.show(comparison_report(comparison))
    printer.wrote(path, latex_path, figure_path)
    return comparison
