"""`report`: write an HTML page for one or more entries, or for the results of `scan`, `check` and `fix`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pib_bench._util.files import StrPath, slug, user_path, write_text
from pib_bench._util.outputs import NEW_FILE_ONLY, FileType, Outputs
from pib_bench.errors import PibBenchError
from pib_bench.leaderboard.comparison import label_entries
from pib_bench.reporting.charts import draw_charts
from pib_bench.reporting.entry.charts import PAPER_CHARTS
from pib_bench.reporting.entry.paper import (
    PAPER_FIGURES,
    draw_learning_curves,
    export_paper_tables,
    render_paper_page,
)
from pib_bench.reporting.entry.report import export_tables, render_entry_page
from pib_bench.reporting.html import HTML_PAGE_TYPE
from pib_bench.reporting.plotting import FIGURE_TYPE, Figure, claim_figure_file, figure_style, save_figure
from pib_bench.reporting.shortcuts.page import read_result, write_page
from pib_bench.reporting.shortcuts.page_content import Result
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import DEFAULT_FOLDER, default_path, read_entry
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

MAX_REPORT_TASKS = 100
MAX_REPORT_ENTRIES = 20
ReportSource = StrPath | Entry | Result
# Accepts any content, for a file that is known by its place beside one of our pages.
_REPORT_PART_TYPE = FileType("a part of the report", lambda _: True)


def report(
    entry: ReportSource | Sequence[ReportSource],
    output: StrPath | None = None,
    *,
    formats: Sequence[str] = ("svg", "pdf"),
    examples: bool = True,
    task_dir: StrPath | None = None,
) -> list[Path]:
    """Write one self-contained HTML page. For entries, also write plots and tables for a paper.

    With several entries, those are the paper's Figures 3 and 4 and its Table 3, for all of the models.

    Args:
        entry: One or more entries of one protocol, or their files. Their metrics are recomputed from their
            runs. Or else one or more results of `scan`, `check` and `fix`, their JSON files, or the output
            folder of `fix`. At most one may be of `fix`.
        output: A folder, or an HTML file beside which the other files go. By default, a folder in `results/`.
        formats: The formats of an entry's plots: any of `svg`, `pdf` and `png`.
        examples: Whether the page quotes some sentences that the model got wrong. They start folded away.
        task_dir: The folder of any tasks of your own. Without it, their sentences are left out.

    Returns:
        The files written, the page first.

    Raises:
        PibBenchError: A file cannot be read, an entry has no finished task, or the output cannot be written.

    Examples:
        >>> import pib_bench
        >>> paths = pib_bench.report("entry.json", "my-report", formats=[])
        >>> [path.name for path in paths]
        ['report.html', 'report-mdl.csv', 'report-mdl.tex', 'report-verdicts.tex']
    """
    sources: list[Any] = list(entry) if isinstance(entry, list | tuple) else [entry]
    results = [result for result in map(read_result, sources) if result is not None]
    if sources and len(results) == len(sources):
        return [write_page(results, sources, output, examples)]
    if results or not 0 < len(sources) <= MAX_REPORT_ENTRIES:
        raise PibBenchError(
            f"A report takes 1 to {MAX_REPORT_ENTRIES} entries, or results of `scan`, `check` and `fix`."
        )
    entries = label_entries([_recomputed_entry(source) for source in sources])
    first = next(iter(entries.values()))
    _require_same_conditions(entries.values())
    outputs = Outputs(*sources)
    page_path = outputs.file(_page_path(sources, first, output), HTML_PAGE_TYPE)
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))

    with figure_style():
        if len(entries) == 1:
            page = render_entry_page(first, _rows_to_quote(first, task_dir) if examples else [])
            figures = _entry_figures(first) if formats else {}
            tables = export_tables(first)
        else:
            figures = {name: figure for name, draw in PAPER_FIGURES.items() if (figure := draw(entries))}
            page = render_paper_page(entries, figures)
            tables = export_paper_tables(entries)
        return _write_files(outputs, page_path, page, tables, figures, formats)


def _require_same_conditions(entries: Collection[Entry]) -> None:
    """Refuse entries whose results would mislead if they stood side by side."""
    protocols = sorted({f"{entry.protocol.name}@{entry.protocol.version}" for entry in entries})
    if len(protocols) > 1:
        raise PibBenchError(
            f"The entries of a report share one protocol, but these have {', '.join(protocols)}."
        )
    hash_by_task: dict[str, str] = {}
    for entry in entries:
        for name, task in entry.dataset.tasks.items():
            if hash_by_task.setdefault(name, task.content_hash) != task.content_hash:
                raise PibBenchError(f"These entries were made on different rows of {name}.")


def _entry_figures(entry: Entry) -> dict[str, Figure]:
    """Draw one entry's plots by their names. A plot that would be empty is left out."""
    charts_by_name = {name: make_charts(entry) for name, make_charts in PAPER_CHARTS.items()}
    figures = {name: draw_charts(charts) for name, charts in charts_by_name.items() if charts}
    return figures | {"curves": draw_learning_curves({entry.label: entry})}


def _write_files(
    outputs: Outputs,
    page_path: Path,
    page: str,
    tables: Mapping[str, str],
    figures: Mapping[str, Figure],
    formats: Sequence[str],
) -> list[Path]:
    """Write a page with its tables and plots, once all their paths are checked, and return those paths."""
    # The files beside an earlier page of ours were written with it, so they may be replaced.
    replaces_report = page_path.exists() and page_path.stat().st_size > 0
    table_type = _REPORT_PART_TYPE if replaces_report else NEW_FILE_ONLY
    figure_type = _REPORT_PART_TYPE if replaces_report else FIGURE_TYPE

    figure_by_path = {}
    for name, figure in figures.items():
        for file_format in formats:
            path = page_path.with_name(f"{page_path.stem}-{name}.{slug(file_format)}")
            figure_by_path[claim_figure_file(outputs, path, figure_type, "output")] = figure
    text_by_path = {page_path: page}
    for suffix, text in tables.items():
        text_by_path[outputs.file(page_path.with_name(f"{page_path.stem}-{suffix}"), table_type)] = text

    for path, text in text_by_path.items():
        write_text(path, text)
    for path, figure in figure_by_path.items():
        save_figure(figure, path)
    return [*text_by_path, *figure_by_path]


def _rows_to_quote(entry: Entry, task_dir: StrPath | None) -> list[TaskRows]:
    """Load the rows of an entry's finished grammar tasks. An entry stores no text of its own."""
    tasks = list_tasks(EVERY_TASK, task_dir=task_dir)
    return load_rows([task for task in tasks if task.name in entry.tasks and not task.synthetic])


def _recomputed_entry(source: StrPath | Entry) -> Entry:
    """Load an entry and recompute its metrics from its runs, so that edited ones are never shown as fact."""
    stated = source if isinstance(source, Entry) else read_entry(source)
    entry = make_entry(stated, stated.runs)
    if not 0 < len(entry.tasks) <= MAX_REPORT_TASKS:
        raise PibBenchError(
            f"A report takes 1 to {MAX_REPORT_TASKS} finished tasks, and this entry has {len(entry.tasks)}."
        )
    return entry


def _page_path(sources: Sequence[StrPath | Entry], entry: Entry, output: StrPath | None) -> Path:
    """Return `output` if it names an HTML file, and otherwise `report.html` in it or in a default folder."""
    if output is None:
        name = default_path(entry).stem if isinstance(sources[0], Entry) else Path(sources[0]).stem
        if len(sources) > 1:
            name += f"-and-{len(sources) - 1}-more"
        path = DEFAULT_FOLDER / f"{slug(name)}-report"
    else:
        path = user_path(output)
    return path if path.suffix.lower() in (".html", ".htm") else path / "report.html"
