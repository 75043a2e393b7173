"""Write an entry's report, with its figures and table as files for a paper."""

from collections.abc import Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, slug, user_path, write_text
from pib_bench._util.outputs import NOTHING, FileType, Outputs
from pib_bench.errors import PibBenchError
from pib_bench.reporting import charts
from pib_bench.reporting.entry_text import seeds_note
from pib_bench.reporting.html import A_PAGE
from pib_bench.reporting.legacy import as_csv, as_latex
from pib_bench.reporting.page import report_page
from pib_bench.reporting.paper_figures import paper_figure
from pib_bench.reporting.plotting import A_FIGURE, figure_file, save_figure, styled
from pib_bench.reporting.tables import (
    DATA_COLUMNS,
    TASK,
    TASK_COLUMNS,
    WINNER_COLUMNS,
    learning_rate_text,
    measure_columns,
    task_rows,
    winner_columns,
)
from pib_bench.reporting.terms import count_note
from pib_bench.results.entry import Entry
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.entry_file import DEFAULT_FOLDER, default_path, read_entry
from pib_bench.runs.summary import make_entry

MAX_TASKS = 100
_PLOTS = {
    "extractability": charts.extractability_charts,
    "errors": charts.error_charts,
    "codelengths": charts.codelength_charts,
}
_OF_THE_PAGE = FileType("a part of the report", lambda _: True)


def entry_report(entry: StrPath | Entry, output: StrPath | None, formats: Sequence[str]) -> list[Path]:
    """Write the page and the files beside it, and list them."""
    found = entry if isinstance(entry, Entry) else read_entry(entry)
    # From the runs, so that an edited summary is never shown as fact.
    found = make_entry(found, found.runs)
    if not 0 < len(found.tasks) <= MAX_TASKS:
        raise PibBenchError(
            f"A report takes 1 to {MAX_TASKS} finished tasks, and this entry has {len(found.tasks)}."
        )
    name = default_path(found).stem if isinstance(entry, Entry) else Path(entry).stem
    page = DEFAULT_FOLDER / f"{slug(name)}-report" if output is None else user_path(output)
    outputs = Outputs(entry)
    page = outputs.file(page if page.suffix.lower() in (".html", ".htm") else page / "report.html", A_PAGE)
    # The files beside an earlier page of ours came with it.
    tables, drawn = (
        (_OF_THE_PAGE, _OF_THE_PAGE) if page.exists() and page.stat().st_size else (NOTHING, A_FIGURE)
    )
    kinds = list(dict.fromkeys([formats] if isinstance(formats, str) else formats))
    figures = {
        plot: [
            figure_file(outputs, page.parent / f"{page.stem}-{plot}.{slug(kind)}", drawn, "output")
            for kind in kinds
        ]
        for plot in _PLOTS
    }
    rows, note = task_rows(found), seeds_note(found)
    if learning_rate := learning_rate_of(found):
        note += f" The learning rate is {learning_rate_text(learning_rate)}."
    definition = count_note(found.protocol.two_sided)
    verdicts = [TASK, *winner_columns(found.climbs)]
    texts = {
        page: report_page(found),
        page.with_name(f"{page.stem}-mdl.csv"): as_csv([*TASK_COLUMNS, *WINNER_COLUMNS, *DATA_COLUMNS], rows),
        page.with_name(f"{page.stem}-mdl.tex"): as_latex(measure_columns(found.climbs), rows, note),
        page.with_name(f"{page.stem}-verdicts.tex"): as_latex(verdicts, rows, f"{definition} {note}"),
    }
    for path in texts.keys() - {page}:
        outputs.file(path, tables)
    for path, text in texts.items():
        write_text(path, text)
    with styled():
        for plot, paths in figures.items() if kinds else ():
            figure = paper_figure(_PLOTS[plot](found))
            for path in paths:
                save_figure(figure, path)
    return [*texts, *(path for paths in figures.values() for path in paths)]
