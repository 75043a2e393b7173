"""The report's files, and the pages in headless Chromium."""

import csv
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from helpers import lstm_entry, made_up_entry, saved_entry
from pib_bench import PibBenchError, leaderboard, report
from pib_bench.reporting.columns import as_csv, as_latex
from pib_bench.reporting.curves import codelength_figure, error_figure
from pib_bench.reporting.extractability import extractability_figure
from pib_bench.reporting.tables import TASK_COLUMNS, task_rows

HOSTILE = '<img src=x onerror="document.title=1"></script>$\\frac$'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for entry in (made_up_entry(HOSTILE, 0.6), lstm_entry()):
        leaderboard.submit(saved_entry(entry, folder / "new.json"), folder)
    leaderboard.build(folder)
    return (folder / "index.html").as_uri()


@pytest.fixture
def phone(site):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 375, "height": 700}
        )
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.endswith(".html") or faults.append(sent.url))
        page.goto(site)
        yield page
        assert not faults


def test_the_board_sorts_by_keyboard_and_opens_reports_on_a_phone(phone):
    def models():
        return phone.locator(".sortable tbody th").all_text_contents()

    def press(heading):
        phone.get_by_role("button", name=heading).press("Enter")

    assert models() == [HOSTILE, "lstm"] and phone.locator("img").count() == 0
    assert phone.evaluate("document.documentElement.scrollWidth") == 375
    press("Ratio")
    assert models() == [HOSTILE, "lstm"], "a row without a figure stays last"
    press("Kept")
    press("Kept")
    assert models() == ["lstm", HOSTILE]
    assert phone.locator("th[aria-sort=ascending]").all_text_contents() == ["Kept (n)"]

    phone.get_by_text("20 of 20").click()
    phone.wait_for_url("**/reports/*")
    assert phone.locator("h1").text_content() == HOSTILE and phone.title().startswith(HOSTILE)
    assert phone.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert phone.evaluate("document.documentElement.scrollWidth") == 375


def test_the_report_writes_a_page_figures_and_tables(cli):
    entry = lstm_entry()
    few = entry.model_copy(update={"runs": entry.runs[:14]})
    assert cli("report", saved_entry(few), "--output", "out")[0] == 0
    figures = [
        f"report-{name}.{kind}"
        for name in ("codelengths", "errors", "extractability")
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

    def lines(draw):
        return {line.get_label(): line.get_xydata() for line in draw(entry).axes[0].lines}

    assert lines(extractability_figure)[f"1  {name}"].tolist() == [
        [task.mdl_s_bits / task.mdl_t_bits, task.mean_f]
    ]
    assert lines(error_figure)["s_only"][:, 1].tolist() == [rate.errors["s_only"] for rate in task.rates]
    assert lines(codelength_figure)["t"][-1] == pytest.approx([960, task.mdl_t_bits])


def test_a_tasks_name_stays_text_in_tables():
    entry = lstm_entry()
    entry = entry.model_copy(update={"tasks": {"=A1&\\input{x}_%": entry.tasks["npi-plural"]}})
    assert as_csv(TASK_COLUMNS, task_rows(entry)).splitlines()[1].startswith("'=A1")
    assert r"=A1\&\textbackslash{}input\{x\}\_\% & " in as_latex(TASK_COLUMNS, task_rows(entry))
