"""The page, plots and tables of an entry's report."""

import csv
import math
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers import lstm_entry, saved_entry
from pib_bench import PibBenchError, report
from pib_bench.leaderboard.breakdown import ErrorCurve
from pib_bench.reporting.charts import draw_charts
from pib_bench.reporting.entry.charts import codelength_charts, error_charts, extractability_charts
from pib_bench.reporting.entry.report import render_entry_page
from pib_bench.reporting.entry.tables import csv_table, mdl_table
from pib_bench.reporting.export import to_csv, to_latex
from pib_bench.reporting.leaderboard.curves import curves_chart
from pib_bench.reporting.plotting import figure_style


@pytest.mark.parametrize(("models", "letters"), [(2, 4), (20, 20), (6, 30), (20, 120)])
def test_the_legend_and_axis_labels_fit_the_figure_and_do_not_overlap(models, letters):
    curves = {
        f"{n}".rjust(letters, "m"): ErrorCurve([(0, 1), (512, n / 20)], [1, 0.5], None) for n in range(models)
    }
    with figure_style():
        figure = draw_charts([curves_chart(curves, two_sided=False)])
        figure.draw_without_rendering()
    legend = figure.legends[0].get_window_extent()
    axes = figure.axes[0]
    parts = [part.get_window_extent() for part in (axes, axes.xaxis.label, axes.yaxis.label)]
    assert axes.get_ylabel()
    assert not any(legend.overlaps(part) for part in parts)
    assert all(figure.bbox.contains(*corner) for box in (legend, *parts) for corner in box.corners())


def test_a_report_that_stands_alone_says_if_its_protocol_is_superseded():
    page = render_entry_page(lstm_entry(), rows=[])
    assert "Superseded." in page
    assert "index.html" not in page


def test_the_report_writes_a_page_figures_and_tables(cli):
    entry = lstm_entry()
    partial = entry.model_copy(update={"runs": entry.runs[:14]})
    assert cli("report", saved_entry(partial), "--output", "out")[0] == 0
    figures = [
        f"report-{name}.{kind}"
        for name in ("codelengths", "curves", "errors", "extractability")
        for kind in ("pdf", "svg")
    ]
    assert sorted(path.name for path in Path("out").iterdir()) == [
        *figures,
        "report-mdl.csv",
        "report-mdl.tex",
        "report-verdicts.tex",
        "report.html",
    ]
    assert "2 of 20 tasks are finished" in Path("out/report.html").read_text(encoding="utf-8")
    rows = list(csv.DictReader(Path("out/report-mdl.csv").read_text().splitlines()))
    assert {row["task"]: float(row["mdl_t_bits"]) for row in rows} == {
        n: t.mdl_t_bits for n, t in list(entry.tasks.items())[:2]
    }
    with pytest.raises(PibBenchError, match="this entry has 0"):
        report(entry.model_copy(update={"runs": []}))


def test_the_figures_plot_the_entrys_numbers():
    entry = lstm_entry()
    name, task = next(iter(entry.tasks.items()))
    entry = entry.model_copy(update={"tasks": {name: task}})

    def lines(make_charts):
        return {line.get_label(): line.get_xydata() for line in draw_charts(make_charts(entry)).axes[0].lines}

    (point,) = lines(extractability_charts)[f"1  {name}"]
    assert point == pytest.approx([math.log10(task.mdl_s_bits / task.mdl_t_bits), task.mean_f])
    assert lines(error_charts)["s_only"][:, 1].tolist() == [rate.errors["s_only"] for rate in task.rates]
    assert lines(codelength_charts)["t"][-1] == pytest.approx([960, task.mdl_t_bits])


def test_a_task_name_is_escaped_in_csv_and_latex():
    entry = lstm_entry()
    entry = entry.model_copy(update={"tasks": {"=A1&\\input{x}_%": entry.tasks["npi-plural"]}})
    assert to_csv(csv_table(entry)).splitlines()[1].startswith("'=A1")
    assert r"=A1\&\textbackslash{}input\{x\}\_\% & " in to_latex(mdl_table(entry))


def test_control_characters_reach_no_file_and_no_terminal(cli):
    entry = lstm_entry()
    model = entry.model.model_copy(update={"name": "a\x1b[31m\x00b"})
    partial = entry.model_copy(update={"model": model, "runs": entry.runs[:7]})
    printed = cli("compare", saved_entry(partial), "entry.json")[1]
    for path in report(partial, "out", formats=["svg"]):
        printed += path.read_text(encoding="utf-8")
        if path.suffix == ".svg":
            assert len(ElementTree.parse(path).getroot())
    Path("bad.json").write_text(
        Path("entry.json").read_text().replace('"partial"', '"\\u001b[2J": 1, "partial"')
    )
    refusal = cli("leaderboard", "validate", "bad.json")[1]
    assert r"a\x1b[31m\x00b" in printed
    assert r"\x1b[2J" in refusal
    assert not {"\x1b", "\x00"} & set(printed + refusal)
