"""The printed summary and the self-contained HTML page of `explain report`."""

from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple

from pib_bench._util.files import StrPath
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.all_methods import Report
from pib_bench.reporting.document import Block, Table
from pib_bench.reporting.explain import QUESTIONS
from pib_bench.reporting.explain.behaviour import CONTEXT_VIEW, PERTURB_VIEW, REDUCE_VIEW, SALIENCY_VIEW
from pib_bench.reporting.explain.common import View, arrange_blocks, describe_fine_tuning, format_title
from pib_bench.reporting.explain.internals import HEADS_VIEW, NEURONS_VIEW, SUBLAYERS_VIEW
from pib_bench.reporting.explain.language_model import CLOZE_VIEW, PAIRS_VIEW
from pib_bench.reporting.explain.probes import LAYERS_VIEW, TREE_VIEW
from pib_bench.reporting.html import render
from pib_bench.reporting.plotting import figure_style, figure_to_bytes
from pib_bench.results.metrics import Verdict

# This text in the title identifies a page as one of ours, which may be overwritten.
_PAGE_MARKER = "pib-bench explanations"
_VIEWS: dict[str, View[Any]] = {
    "perturb": PERTURB_VIEW,
    "reduce": REDUCE_VIEW,
    "saliency": SALIENCY_VIEW,
    "context": CONTEXT_VIEW,
    "neurons": NEURONS_VIEW,
    "heads": HEADS_VIEW,
    "sublayers": SUBLAYERS_VIEW,
    "tree": TREE_VIEW,
    "layers": LAYERS_VIEW,
    "pairs": PAIRS_VIEW,
    "cloze": CLOZE_VIEW,
}
_ADVICE = "Train it on counterexamples of both kinds: `evaluate` says how many, under the protocol two-sided."
_VERDICT_SENTENCES: dict[Verdict, str] = {
    "spurious": f"The model takes the shortcut: it errs on most rows that have s without t. {_ADVICE}",
    "conjunction": f"The model relies on the shortcut: it errs on most rows that have t without s. {_ADVICE}",
    "target": "The model follows the right feature: it is right on most rows where the shortcut misleads.",
    "unlearned": "The model did not learn the task, so the methods say little about what it prefers.",
}


class _Section(NamedTuple):
    """One method's part of the page. It shows the same blocks as the terminal does."""

    method: str
    question: str
    conclusion: list[str]
    svg_base64: str
    details: list[Block]
    notes: list[str]


def describe_report(report: Report) -> list[Block]:
    """Return what is printed: the overall conclusion, each method's findings, and the skipped methods."""
    findings = []
    for method, result in report.explanations.items():
        *paragraphs, _caveat = _VIEWS[method].conclusion(result)
        findings.append([method, " ".join(paragraphs)])
    details: list[Block] = [
        Table.from_cells(["method", "finds"], findings, text_columns=2),
        "",
        Table.from_cells(["not run", "why"], report.skipped.items(), text_columns=2),
        "",
    ]
    return arrange_blocks(report, [_conclude_report(report)], describe_fine_tuning(report), details)


def _conclude_report(report: Report) -> str:
    caveat = (
        "All of this comes from one fine-tuning run, and each method is a hint. "
        f"For a verdict over several runs, use `evaluate` with {option_name('seeds')}."
    )
    verdict = report.tuning.verdict
    # For a user's table, it is left to `evaluate` to say whether the model relies on the shortcut.
    if verdict is None or (report.table and verdict != "unlearned"):
        return caveat
    return f"{_VERDICT_SENTENCES[verdict]} {caveat}"


def check_page_path(output: StrPath) -> Path:
    """Return the page's path, or raise `PibBenchError` if it is not an HTML file that may be written.

    An existing file may be overwritten only if it holds an earlier such page.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise PibBenchError(f"The page's name ends in .html, unlike {output}.")
    return Outputs().file(output, file_matching(_PAGE_MARKER.encode(), "a page of explanations"))


def render_page(report: Report) -> str:
    """Return the page's HTML. All text is escaped and plots are images, so user data cannot become markup."""
    sections = []
    with figure_style():
        for method, result in report.explanations.items():
            view = _VIEWS[method]
            sections.append(
                _Section(
                    method=method,
                    question=QUESTIONS[method],
                    conclusion=view.conclusion(result),
                    svg_base64=b64encode(figure_to_bytes(view.plot(result), "svg")).decode(),
                    details=view.details(result),
                    notes=result.notes,
                )
            )
    table_notes = report.table.notes if report.table else []
    return render(
        "explanations.html",
        marker=_PAGE_MARKER,
        heading=format_title(report),
        setup=describe_fine_tuning(report),
        conclusion=_conclude_report(report),
        notes=report.notes + table_notes,
        sections=sections,
        skipped=report.skipped,
    )
