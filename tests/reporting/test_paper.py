"""`report` on several entries: the paper's Figures 3 and 4 and its Table 3."""

import math
from pathlib import Path

import matplotlib
import pandas
import pytest
from scipy.stats import spearmanr

from helpers import filed_entry, saved_entry
from pib_bench import PibBenchError, report
from pib_bench.reporting.entry.paper import draw_extractability, draw_learning_curves


@pytest.fixture(scope="module")
def entries():
    return {name: filed_entry(name, version=3) for name in ("t5-base", "community-gpt2")}


def test_the_command_writes_the_figures_and_tables_of_every_entry(cli, entries):
    paths = [saved_entry(entry, f"{name}.json") for name, entry in entries.items()]
    assert cli("report", *paths, "--output", "paper", "--format", "svg")[0] == 0
    endings = [".html", "-mdl.csv", "-mdl.tex", "-correlations.tex", "-extractability.svg", "-curves.svg"]
    assert {path.name for path in Path("paper").iterdir()} == {f"report{ending}" for ending in endings}
    table = pandas.read_csv("paper/report-mdl.csv", index_col="task")
    first_row = ["gap-base-length"]
    for entry in entries.values():
        tasks = entry.to_pandas().set_index("task")
        for bits in ("mdl_t_bits", "mdl_s_bits"):
            assert table[f"{entry.label} {bits}"].to_dict() == pytest.approx(tasks[bits].to_dict())
            first_row.append(f"{tasks[bits].iloc[0]:.0f}")
        kept = tasks[tasks.kept]
        rho = spearmanr(kept.mdl_s_bits / kept.mdl_t_bits, kept.mean_f).statistic
        assert (
            f"{entry.label.split('/')[1]} & {rho:.2f} (" in Path("paper/report-correlations.tex").read_text()
        )
    assert " & ".join(first_row) in Path("paper/report-mdl.tex").read_text()


def test_figure_3_has_a_panel_for_each_model_and_a_point_for_each_task(entries):
    for axes, entry in zip(draw_extractability(entries).axes, entries.values(), strict=True):
        drawn = [tuple(line.get_xydata()[0]) for line in axes.lines]
        tasks = entry.tasks.values()
        assert drawn == [(math.log10(task.mdl_s_bits / task.mdl_t_bits), task.mean_f) for task in tasks]


def test_figure_4_draws_each_measured_error_in_the_colour_of_its_ratio(entries):
    figure = draw_learning_curves(entries)
    ratios = [
        t.mdl_s_bits / t.mdl_t_bits for entry in entries.values() for t in entry.tasks.values() if t.kept
    ]
    for axes, entry in zip(figure.axes[:4:2], entries.values(), strict=True):
        for name, task in entry.tasks.items():
            markers = [line for line in axes.lines if line.get_gid() == name]
            assert [tuple(line.get_xydata()[0]) for line in markers] == [
                (
                    math.log2(1 + rate.counterexamples),
                    1 if rate.verdict == "unlearned" else rate.errors["s_only"],
                )
                for rate in task.rates
            ]
            if task.kept:
                ratio = task.mdl_s_bits / task.mdl_t_bits
                position = math.log(ratio / min(ratios)) / math.log(max(2, *ratios) / min(ratios))
                assert markers[0].get_color() == pytest.approx(
                    matplotlib.colormaps["viridis"](position), abs=0.02
                )


def test_entries_of_different_protocols_or_rows_are_refused(entries):
    with pytest.raises(PibBenchError, match="quick@1, quick@3"):
        report([entries["t5-base"], filed_entry("t5-small")], "paper")
    edited = entries["t5-base"].model_copy(deep=True)
    task = edited.dataset.tasks["npi-plural"]
    edited.dataset.tasks["npi-plural"] = task.model_copy(update={"content_hash": "other"})
    with pytest.raises(PibBenchError, match="different rows of npi-plural"):
        report([entries["community-gpt2"], edited], "paper")
    assert not Path("paper").exists()
