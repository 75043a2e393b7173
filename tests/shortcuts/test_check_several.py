"""`check` on sets of words, several shortcuts or classes, and challenge sets, and the page of results."""

import random
import re
from itertools import product
from pathlib import Path

import pandas
import pytest

from helpers import SECOND_RELEASE
from pib_bench import PibBenchError, check, report, scan

WORDS = ["".join(letters) for letters in product("bdfgklmn", "aeiou", "xzvt")]
PLANTED = [f"{one}{two}q{one}" for one, two in product("prs", "aeiou")]


def table(marked, lean=0.6, size=1500, seed=0):
    """`marked` gives a row its words, and says if they pull toward spam. 5% of all answers are wrong."""
    rng, rows = random.Random(seed), []
    for _ in range(size):
        (words, pulls), label = marked(rng), rng.choice(["ham", "spam"])
        guess = label if rng.random() > 0.05 else {"ham": "spam", "spam": "ham"}[label]
        rows.append((" ".join(words), label, "spam" if pulls and rng.random() < lean else guess))
    return pandas.DataFrame(rows, columns=["text", "label", "guess"])


def checked(data, **options):
    return check(data=data, **{"prediction_column": "guess", "quiet": True} | options)


def at_the_start(rng):
    has = rng.random() < 0.12
    return [rng.choice(PLANTED if has else WORDS), *rng.sample(WORDS, 6)], has


def anywhere(rng):
    words, has = at_the_start(rng)
    return rng.sample(words, len(words)), has


def in_a_topic(rng):
    has = rng.random() < 0.12
    return rng.sample([*rng.sample(PLANTED if has else WORDS, 3), *rng.sample(WORDS, 4)], 7), has


def often(rng):
    return [*["often"] * (has := rng.random() < 0.2), *rng.sample(WORDS, 6)], has


@pytest.mark.parametrize(("marked", "lean"), [(at_the_start, 0.5), (anywhere, 1), (in_a_topic, 0.35)])
def test_words_that_act_as_one_are_one_finding_whose_options_name_it(marked, lean):
    data = table(marked, lean)
    found = checked(data).findings[0]
    assert (found.verdict, found.label) == ("worse", "spam")
    assert len(set(found.words) & set(PLANTED)) >= max(10, 0.8 * len(found.words))
    assert checked(data, **found.keywords).partitions == found.partitions
    assert checked(data[::-1]).findings[0].words == found.words
    assert all(one.p_adjusted > 0.05 for one in checked(table(marked, 0)).findings)


def test_several_shortcuts_each_get_a_verdict_also_from_a_scan(cli):
    data = table(often)
    data["long"] = data.index % 2
    data.to_csv("a.csv", index=False)
    found = checked("a.csv", spurious_regex=["often", WORDS[0]], spurious_column="long").findings
    assert (found[0].feature, found[0].verdict, found[0].label) == ("the pattern 'often'", "worse", "spam")
    assert found[0].partitions == checked(data, spurious_regex="often", positive="spam").partitions
    assert {one.verdict for one in found[1:]} <= {"even", "unclear"}
    assert len(found) == 3
    scan(data[["text", "guess"]], label_column="guess", output="scan.json", quiet=True)
    code, printed = cli(
        "check", "--data", "a.csv", "--prediction-column", "guess", "--shortcuts", "scan.json", "--pick", 1
    )
    assert code == 0
    assert "associated with the word 'often'" in printed


def test_a_cue_may_go_with_several_classes_and_rows_may_turn_it_round():
    rng = random.Random(0)
    cells = [(n % 4, rng.random() < (0.1, 0.3, 0.7, 0.9)[n % 4]) for n in range(800)]
    rows = [
        (f"{'often ' * cue}{rng.random()}", f"c{label}", "c3" if cue and label < 2 else f"c{label}")
        for label, cue in cells
    ]
    data = pandas.DataFrame(rows, columns=["text", "label", "guess"])
    found = checked(data, spurious_regex="often")
    assert (found.shortcut.classes, found.verdict, found.partitions["s_only"].accuracy) == (
        ["c2", "c3"],
        "worse",
        0,
    )
    assert found.classes_with_cue["c1"].rows == cells.count((1, True))
    assert checked(data, spurious_regex="often", positive=["c2", "c3"]).partitions == found.partitions
    turned = data.assign(label=data.label.map({"c0": "c3", "c1": "c2", "c2": "c1", "c3": "c0"}))
    turned["guess"] = turned.label.mask(turned.text.str.contains("often") & (turned.label < "c2"), "c3")
    found = checked(turned, spurious_regex="often")
    assert (found.shortcut.classes, found.verdict) == (["c2", "c3"], "worse")


def test_challenge_sets_are_scored_apart_and_with_the_texts_that_they_edit():
    data = table(often, size=100).assign(id=range(100))
    edits = data[:40].assign(text=data.text + " not", label="HAM", guess=["ham", "spam"] * 20)
    other = table(often, size=30, seed=1).assign(label="eggs")[["text", "label", "guess"]]
    other.loc[0, "label"] = "spam"
    found = checked(
        data,
        spurious_regex="often",
        positive="spam",
        challenge_data=[edits, other],
        edit_column="id",
        fail_under=0.3,
    )
    first, second = found.challenge.sets.values()
    assert (first.accuracy, first.partitions["both"].rows, second.classes["eggs"].correct) == (0.5, 0, 0)
    assert found.challenge.accuracy == (20 + (other.label == other.guess).sum()) / 70
    assert found.overall.rows == 100
    assert (found.challenge.pairs.rows, found.challenge.pairs.correct) == (
        40,
        (data.label == data.guess)[:40:2].sum(),
    )
    assert "challenge set 2" in found.failed
    assert any("lacks: 'eggs'" in note for note in found.notes)


def test_challenge_rows_that_were_trained_on_are_left_out():
    train, test = table(often, size=50), table(often, size=50, seed=1)
    found = checked(train, test_data=test, challenge_data=pandas.concat([train[:5], test[:7]]))
    assert found.challenge.rows == 7
    assert "Left out 5 rows of challenge set 1" in found.warnings[0].message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pick": 1}, "goes with `shortcuts`"),
        ({"shortcuts": SECOND_RELEASE / "fix.json"}, "takes the JSON of `scan`"),
        ({"shortcuts": SECOND_RELEASE / "scan.json", "pick": 99}, "is from 1 to"),
        ({"edit_column": "id"}, "goes with `challenge_data`"),
        ({"challenge_data": table(often, size=9), "edit_column": "id"}, "No challenge set has the column"),
        ({"challenge_data": table(often, size=9).drop(columns="guess")}, "no column 'guess'"),
        ({"spurious_regex": ["often", "a"], "positive": "eggs"}, "No row has the label 'eggs'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(PibBenchError, match=message):
        checked(table(often, size=50), **options)


def test_the_page_takes_every_kind_of_result_and_users_text_stays_text(cli):
    data = table(often, size=600)
    data["text"] += " <script>alert(1)</script>"
    found = checked(data.replace("spam", "<b>"), output="check.json")
    stored = [SECOND_RELEASE / f"{name}.json" for name in ("scan", "check", "fix")]
    assert cli("report", "check.json", *stored, "--output", "page.html")[0] == 0
    page = Path("page.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;" in page
    assert not re.search("(src|href)=", page)
    assert (
        f"<b>{found.findings[0].partitions['s_only'].accuracy:.0%}</b> of "
        f"{found.findings[0].partitions['s_only'].rows}" in page
    )
    assert all(
        title in page
        for title in ("Where it fails", "Before and after", "What to do next", "correlate with a label")
    )
    assert "pib-bench fix --model" in report(found)[0].read_text()
    with pytest.raises(PibBenchError, match="entries, or results"):
        report(["check.json", SECOND_RELEASE / "entry.json"])


def three_classes(shares, guess):
    rng = random.Random(0)
    cells = [("ABC"[n % 3], rng.random() < shares[n % 3]) for n in range(1500)]
    rows = [
        (f"{'often ' * cue}{rng.random()}", label, guess(label, cue, rng.random())) for label, cue in cells
    ]
    return pandas.DataFrame(rows, columns=["text", "label", "guess"])


def test_pooled_classes_neither_hide_a_lean_nor_make_one():
    hidden = three_classes(
        (0.5, 0.4, 0.1), lambda label, cue, draw: "A" if label == "B" and cue and draw < 0.7 else label
    )
    found, told = (
        checked(hidden, spurious_regex="often", **named) for named in ({}, {"positive": ["A", "B"]})
    )
    assert (found.label, found.verdict, told.leans_toward, told.verdict) == ("A", "worse", "A", "unclear")
    hard = three_classes(
        (0.7, 0.35, 0.05), lambda label, cue, draw: "C" if label == "B" and draw < 0.4 else label
    )
    assert checked(hard, spurious_regex="often").verdict == "unclear"


def test_a_lean_toward_the_other_label_is_not_called_harmless():
    data = table(often, lean=1, size=600)
    found = checked(data, spurious_regex="often", positive="ham")
    assert (found.verdict, found.leans_toward) == ("unclear", "spam")
    stored = checked(data.replace({"spam": "junk"}))
    assert checked(data, shortcuts=stored).findings[0].verdict == "worse"


def test_each_set_has_its_own_pairs_groups_and_partitions():
    data = table(often, lean=0, size=200)
    sets = [
        table(often, lean=1, size=200, seed=seed).assign(id=[n // 2 for n in range(200)]) for seed in (1, 2)
    ]
    found = checked(
        data,
        spurious_regex=["often", WORDS[0]],
        positive="spam",
        challenge_data=sets,
        edit_column="id",
        fail_under=0.6,
    )
    assert found.challenge.pairs.correct == sum(
        (one.label == one.guess).groupby(one.id).all().sum() for one in sets
    )
    assert "s_only of the pattern 'often' in challenge set 1" in found.failed
    split = data.assign(split=["train", "test"] * 100, id=["7", "x"] * 100)
    assert (
        checked(split, split_column="split", group_column="id", challenge_data=sets[0]).challenge.rows == 198
    )


def test_a_cue_accounts_for_no_more_errors_than_there_are():
    data = table(often, size=600).assign(
        label=lambda rows: rows.label.mask(rows.text.str.contains("often") & (rows.index % 5 > 0), "spam")
    )
    data["guess"] = data.label.mask(data.text.str.contains("often"), "spam")
    assert checked(data).findings[0].harm == pytest.approx((data.label != data.guess).sum())


def test_an_edit_of_a_training_row_is_not_scored_however_far_it_is_from_that():
    data = table(often, size=200).assign(split=["train", "test"] * 100, id=range(200))
    edits = table(often, size=40, seed=1).assign(id=range(40))
    options = {"split_column": "split", "edit_column": "id"}
    found = checked(data, challenge_data=edits, **options).challenge
    right = (edits.label == edits.guess)[1::2]
    assert (found.rows, found.correct, found.pairs.rows) == (20, right.sum(), 20)
    # A set that holds both sides of each pair, under names of its own.
    both = pandas.concat([data[:40], edits]).assign(id=lambda rows: rows.id + 1000)
    assert checked(data, challenge_data=both, **options).challenge.rows == 40
    twice = pandas.concat([edits, table(often, size=40, seed=2).assign(id=range(40))])
    found = checked(data, challenge_data=twice, **options)
    assert found.challenge.rows == 40
    assert any("`edit_column`" in one.message for one in found.warnings)


@pytest.mark.parametrize("layout", ["column", "two tables", "folder"])
@pytest.mark.parametrize(("ids", "scored"), [(range(200), 20), ([n // 2 for n in range(200)], 40)])
def test_an_edit_is_of_a_test_row_if_one_has_its_id(layout, ids, scored):
    data = table(often, size=200).assign(split=["train", "test"] * 100, id=ids)
    splits = {name: rows.drop(columns="split") for name, rows in data.groupby("split")}
    Path("folder").mkdir()
    for name, rows in splits.items():
        rows.to_csv(f"folder/{name}.csv", index=False)
    given = {
        "column": {"data": data, "split_column": "split"},
        "two tables": {"data": splits["train"], "test_data": splits["test"]},
        "folder": {"data": "folder"},
    }[layout]
    edits = table(often, size=40, seed=1).assign(id=range(40))
    found = checked(
        **given, spurious_regex="often", positive="spam", challenge_data=edits, edit_column="id"
    ).challenge
    assert found.rows == found.pairs.rows == scored
