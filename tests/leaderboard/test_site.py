"""The leaderboard's site as the workflow publishes it: its links, and its pages in headless Chromium."""

import html
import re
import shlex
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from playwright.sync_api import sync_playwright

from helpers import COMMAND, ROOT, filed_entry, lstm_entry, made_up_entry, saved_entry
from made_up_ladders import made_up_ladders
from pib_bench import PibBenchError, leaderboard, read_entry
from pib_bench.reporting.entry.charts import error_chart
from pib_bench.reporting.terms import TERMS
from pib_bench.runs.summary import make_entry

NAME_WITH_MARKUP = '<img src=x onerror="document.title=1"></script>$\\frac$'
REPOSITORY = "https://example.org/pib-bench"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that the workflow publishes, built from three entries with sweeps and two with ladders."""
    folder = tmp_path_factory.mktemp("clone")
    (folder / "leaderboard/entries").mkdir(parents=True)
    entries = {
        "t5": filed_entry("t5-small"),
        "lstm": lstm_entry(),
        "a #%": made_up_entry(NAME_WITH_MARKUP, 0.6),
    }
    entries |= {
        name: made_up_ladders(name, [n % 3 + step for n in range(20)])
        for step, name in ((2, "low"), (5, "high"))
    }
    for name, entry in entries.items():
        saved_entry(entry, folder / f"leaderboard/entries/{name}.json")
    steps = yaml.safe_load((ROOT / ".github/workflows/leaderboard.yml").read_text())["jobs"]["build"]["steps"]
    (command,) = [step["run"] for step in steps if "leaderboard build" in step.get("run", "")]
    command = command.replace("$RUNNER_TEMP", ".").replace(
        "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY", REPOSITORY
    )
    subprocess.run([*COMMAND, *shlex.split(command)[1:]], cwd=folder, check=True)
    # Nothing but the published folder may be needed.
    shutil.rmtree(folder / "leaderboard")
    return folder / steps[-1]["with"]["path"].replace("${{ runner.temp }}", ".")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def phone(site, browser):
    """The site's index on a phone's screen. The test fails if a script does, or if a page loads a file."""
    page = browser.new_page(viewport={"width": 390, "height": 700})
    script_errors, requested_urls = [], []
    page.on("pageerror", lambda error: script_errors.append(error))
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((site / "index.html").as_uri())
    yield page
    assert not script_errors
    assert [url for url in requested_urls if not url.endswith(".html")] == []


def page_text(path):
    """Return a page's text without its tags, on one line."""
    return html.unescape(re.sub(r"\s+", " ", re.sub("<[^>]*>", " ", path.read_text(encoding="utf-8"))))


def test_every_link_leads_somewhere_and_every_file_is_reached(site):
    reached, waiting, outside = set(), [site / "index.html"], set()
    while waiting:
        page = waiting.pop()
        if page in reached:
            continue
        reached.add(page)
        links = set(re.findall(r'href="([^"]*)"', page.read_text(encoding="utf-8")))
        assert page.suffix == ".json" or links & {"index.html", "../index.html"}, "there is a way back"
        for link in map(urlsplit, map(html.unescape, links)):
            if link.scheme:
                outside.add(link.geturl())
                continue
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert not link.fragment or f'id="{link.fragment}"' in target.read_text(encoding="utf-8")
            waiting.append(target)
    assert reached == {path for path in site.rglob("*") if path.is_file()}
    assert outside == {REPOSITORY}
    assert [len(list((site / name).iterdir())) for name in ("reports", "compare", "tasks")] == [5, 4, 20]
    assert read_entry(site / "entries/lstm.json") == lstm_entry()


def test_a_report_leads_with_the_shortcuts_and_agrees_with_the_board(site):
    board, report = page_text(site / "archive.html"), page_text(site / "reports/t5.json.html")
    summary, _, table = report.partition("Which feature won")
    assert re.search(r"npi-length adjectives make it long [^(]* 184 \(129 to 256\)", table)
    entry = filed_entry("t5-small")
    worst = "77% {:.0%} to {:.0%}".format(*entry.overall.worst_accuracy_ci)
    predictability = "0.85 {:.2f} to {:.2f}".format(*entry.correlations.ratio.ci)
    for shown in (worst, "95 (14 to 128)", predictability, "0.862"):
        assert shown in board
        assert shown in summary
    lstm_report = page_text(site / "reports/lstm.json.html")
    assert "Predictability - " in lstm_report
    assert "takes 8 kept tasks" in lstm_report
    assert "Mean F against MDL" not in lstm_report


def test_the_board_has_the_current_table_alone_and_every_earlier_page_says_so(site):
    board = page_text(site / "index.html")
    assert "lstm+low 1 " in board
    assert "lstm+high 2 " in board
    assert "google-t5/t5-small 1" not in board
    assert "By kind of shortcut" in board
    assert "By grammar" in board
    assert "uperseded" not in board
    assert "Superseded." in page_text(site / "reports/t5.json.html")
    assert "Superseded." not in page_text(site / "reports/low.json.html")
    assert sum("Superseded." in page_text(page) for page in site.glob("compare/*")) == 3
    task_page = page_text(site / "tasks/npi-length.html")
    assert "verb agrees" not in task_page
    assert "intervals include" not in task_page


def test_the_submission_commands_on_the_site_work(site, cli):
    """The LSTM's entry, which is of `quick@1`, lacks one probe, which `evaluate` trains."""
    _, evaluating, submitting = re.findall(
        "<pre>(pip install.*?)</pre>", (site / "index.html").read_text(), re.S
    )[0].splitlines()
    entry = lstm_entry()
    saved_entry(make_entry(entry, entry.runs[1:]), "entry.json")
    assert cli(*evaluating.replace("MODEL", "lstm").split()[1:], "--protocol", "quick@1")[0] == 0
    code, printed = cli(*submitting.split()[1:])
    assert code == 0
    assert "pull request" in printed
    assert cli("leaderboard", "build", "--site", "public", "--repository", REPOSITORY)[0] == 0
    assert REPOSITORY in Path("public/index.html").read_text()
    assert len(list(Path("public/entries").iterdir())) == 1


def test_the_terms_are_those_of_the_manual(site):
    board, manual = page_text(site / "index.html"), (ROOT / "docs/terms.md").read_text(encoding="utf-8")
    for term, meaning in TERMS.items():
        assert meaning in manual
        assert meaning in board or term == "Minimal pair"


def test_a_tasks_page_has_its_sentences_and_each_models_curve(site, all_rows):
    page = site / "tasks/npi-length.html"
    sentence = all_rows["npi-length"].select("train", "t_only")["text"][0].as_py()
    assert f"t_only: t alone, so the label is yes {sentence}" in page_text(page)
    assert page.read_text(encoding="utf-8").count("<figure>") == 2
    assert "uperseded" not in page_text(page)
    task = lstm_entry().tasks["sva-base-plural"]
    chart = error_chart("", task)
    (drawn,) = [
        list(map(chart.svg_point, series.points)) for series in chart.series if series.label == "s_only"
    ]
    bottom, top = (chart.svg_point((0, error))[1] for error in (0, 1))
    errors = [rate.errors["s_only"] for rate in task.rates]
    assert [(bottom - y) / (bottom - top) for _, y in drawn] == pytest.approx(errors, abs=0.002)
    assert [x for x, _ in drawn] == [chart.svg_point((x, 0))[0] for x, _ in chart.x_axis.ticks]


@pytest.mark.parametrize(
    ("task", "terms", "deciding"),
    [("npi-plural", ["licensor:", "scope,"], {"ever"}), ("gap-hard-none", ["a gap,", "an island:"], set())],
)
def test_a_tasks_page_explains_its_rule_with_minimal_pairs(site, all_rows, task, terms, deciding):
    page = site / f"tasks/{task}.html"
    assert all(term in page_text(page) for term in ["Yes means that the sentence is grammatical", *terms])
    rows = all_rows[task].select("train", "s_only")
    right_by_wrong = dict(zip(rows["text"].to_pylist(), rows["twin"].to_pylist(), strict=True))
    pairs = re.findall("<b>Yes</b>(.*?)</div>.*?<b>No</b>(.*?)</div>", page.read_text(encoding="utf-8"), re.S)
    assert len(pairs) == 3
    for pair in pairs:
        right, wrong = (re.sub("</?mark>", "", sentence).strip() for sentence in pair)
        assert right_by_wrong[wrong] == right
        unmarked = [re.findall(r"\w+", re.sub("<mark>.*?</mark>", "", sentence)) for sentence in pair]
        assert unmarked[0] == unmarked[1] != []
        assert deciding <= set(re.findall("<mark>(.*?)</mark>", pair[1]))


def test_the_ticks_of_a_long_ladder_stay_apart():
    chart = error_chart("", filed_entry("glove*", version=3).tasks["gap-base-length"])
    for (left, left_label), (right, right_label) in pairwise(chart.x_axis.ticks):
        distance = chart.svg_point((right, 0))[0] - chart.svg_point((left, 0))[0]
        # A digit is about 7 units wide.
        assert distance - 3.5 * len(left_label + right_label) > 5


def test_rank_sorts_the_best_first_and_a_comparison_is_one_click_away(phone):
    lead = phone.locator(".sortable").first
    opening_order = lead.locator("tbody th").all_text_contents()
    lead.get_by_role("button", name="Model").press("Enter")
    assert lead.locator("tbody th").all_text_contents() != opening_order
    lead.get_by_role("button", name="Rank").press("Enter")
    assert lead.locator("tbody th").all_text_contents() == opening_order
    assert phone.locator("nav").get_by_role("link", name="Compare").count() == 1
    phone.get_by_role("link", name="Compare them").click()
    phone.wait_for_url("**/compare/*")
    assert phone.locator("h1").text_content() == "lstm+low and lstm+high"


def test_a_repository_that_is_not_a_web_address_is_refused():
    leaderboard.submit(saved_entry(lstm_entry()))
    with pytest.raises(PibBenchError, match="starts with https"):
        leaderboard.build(repository="javascript:alert(1)")


def test_the_board_sorts_by_keyboard_and_opens_reports_on_a_phone(phone):
    row = phone.locator("tbody th").first
    assert row.text_content() == "lstm+low"
    # The best model is whole on the first screen of a small phone, less its browser's bars.
    best = phone.locator(".sortable").first.locator("tbody tr").first.bounding_box()
    assert best["y"] + best["height"] < 560
    phone.get_by_role("link", name="Archive", exact=True).click()
    lead = phone.locator(".sortable").first

    def after_pressing(heading):
        lead.get_by_role("button", name=heading).press("Enter")
        return lead.locator("tbody th").all_text_contents()

    assert after_pressing("Worst-group accuracy") == ["lstm", NAME_WITH_MARKUP, "google-t5/t5-small"]
    assert after_pressing("Predictability")[-1] == after_pressing("Predictability")[-1] == "lstm"
    assert lead.locator("th[aria-sort=ascending]").all_text_contents() == ["Predictability"]
    assert phone.locator("img").count() == 0
    lead.locator("tr", has_text="onerror").locator("td").first.click()
    phone.wait_for_url("**/reports/*")
    assert phone.locator("h1").text_content() == NAME_WITH_MARKUP
    assert phone.title().startswith(NAME_WITH_MARKUP)


def test_pages_fit_a_phone_and_paper_and_follow_the_colour_scheme(site, phone):
    cut_off = """[document.documentElement, ...document.querySelectorAll('.scroll')]
        .filter(part => part.scrollWidth > part.clientWidth).length"""
    background = "getComputedStyle(document.body).backgroundColor"
    for page in (
        "index.html",
        "archive.html",
        "reports/t5.json.html",
        "tasks/npi-length.html",
        next(site.glob("compare/*")),
    ):
        phone.goto((site / page).as_uri())
        for media, width, colour in (("screen", 390, "22, 24, 27"), ("print", 680, "255, 255, 255")):
            phone.emulate_media(media=media, color_scheme="dark")
            phone.set_viewport_size({"width": width, "height": 700})
            assert (phone.evaluate(cut_off), phone.evaluate(background)) == (0, f"rgb({colour})"), page
