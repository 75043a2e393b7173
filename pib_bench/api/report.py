"""`report`: write an HTML page for an entry, or for the results of `scan`, `check` and `fix`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pib_bench._util.files import StrPath, slug, user_path, write_text
from pib_bench._util.outputs import NEW_FILE_ONLY, FileType, Outputs
from pib_bench.errors import PibBenchError
from pib_bench.reporting.charts import draw_charts
from pib_bench.reporting.entry.charts import PAPER_CHARTS
from pib_bench.reporting.entry.report import export_tables, render_entry_page
from pib_bench.reporting.html import HTML_PAGE_TYPE
from pib_bench.reporting.plotting import FIGURE_TYPE, claim_figure_file, figure_style, save_figure
from pib_bench.reporting.shortcuts.page import read_result, write_page
from pib_bench.reporting.shortcuts.page_content import Result
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import DEFAULT_FOLDER, default_path, read_entry
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

MAX_REPORT_TASKS = 100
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
    """Write one self-contained HTML page. For an entry, also write its plots and tables as files for a paper.

    Args:
        entry: An entry or its file, whose metrics are recomputed from its runs. Or else one or more results
            of `scan`, `check` and `fix`, their JSON files, or the output folder of `fix`. At most one may be
            of `fix`.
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
    if len(sources) != 1:
        raise PibBenchError("A report takes one entry, or any results of `scan`, `check` and `fix`.")
    return _write_entry_report(sources[0], output, formats, examples, task_dir)


def _write_entry_report(
    source: StrPath | Entry,
    output: StrPath | None,
    formats: Sequence[str],
    examples: bool,
    task_dir: StrPath | None,
) -> list[Path]:
    """Write an entry's page, tables and plots, once all their paths are checked, and return those paths."""
    entry = _recomputed_entry(source)
    outputs = Outputs(source)
    page_path = outputs.file(_page_path(source, entry, output), HTML_PAGE_TYPE)
    # The files beside an earlier page of ours were written with it, so they may be replaced.
    replaces_report = page_path.exists() and page_path.stat().st_size > 0
    table_type = _REPORT_PART_TYPE if replaces_report else NEW_FILE_ONLY
    figure_type = _REPORT_PART_TYPE if replaces_report else FIGURE_TYPE

    figure_paths: dict[str, list[Path]] = {}
    for plot in PAPER_CHARTS:
        for file_format in dict.fromkeys([formats] if isinstance(formats, str) else formats):
            path = page_path.parent / f"{page_path.stem}-{plot}.{slug(file_format)}"
            figure_paths.setdefault(plot, []).append(claim_figure_file(outputs, path, figure_type, "output"))
    rows = _rows_to_quote(entry, task_dir) if examples else []
    text_by_path = {page_path: render_entry_page(entry, rows)}
    for suffix, text in export_tables(entry).items():
        path = page_path.with_name(f"{page_path.stem}-{suffix}")
        outputs.file(path, table_type)
        text_by_path[path] = text

    for path, text in text_by_path.items():
        write_text(path, text)
    written = list(text_by_path)
    with figure_style():
        for plot, paths in figure_paths.items():
            figure = draw_charts(PAPER_CHARTS[plot](entry))
            for path in paths:
                save_figure(figure, path)
            written += paths
    return written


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


def _page_path(source: StrPath | Entry, entry: Entry, output: StrPath | None) -> Path:
    """Return `output` if it names an HTML file, and otherwise `report.html` in it or in a default folder."""
    if output is None:
        name = default_path(entry).stem if isinstance(source, Entry) else Path(source).stem
        path = DEFAULT_FOLDER / f"{slug(name)}-report"
    else:
        path = user_path(output)
    return path if path.suffix.lower() in (".html", ".htm") else path / "report.html"
