"""`scan` against planted cues, counts by hand, and the commands that its options are meant for."""

import json
import random
import shlex
from pathlib import Path

import pandas
import pytest
from scipy.stats import fisher_exact

from helpers import reviews, write_csv
from pib_bench import PibBenchError, audit, scan

WORDS = [first + second for first in ("ba", "ke", "mi", "ro", "tu") for second in ("l", "m", "p", "s", "x")]


def noise(rng, least=6, most=12):
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))


def scanned(rows, header=("text", "label"), **options):
    return scan(write_csv("rows.csv", rows, header), quiet=True, **options)


def named(result, feature):
    (found,) = [one for one in result.candidates if one.feature == feature]
    return found


def assert_audit_agrees(found, folds=("train", "validation", "test")):
    (audited,) = audit(data="rows.csv", **found.keywords)
    both, s_only, t_only = (
        sum(audited.own.sizes[fold, part] for fold in folds) for part in ("both", "s_only", "t_only")
    )
    assert (both + s_only, s_only, t_only) == (found.rows, found.counterexamples, found.label_without_cue)


@pytest.mark.parametrize(
    ("feature", "column", "plant"),
    [
        ("the word 'please', in 'text'", "text", lambda row, _: row["text"].replace(" ", " please ", 1)),
        ("the word 'please', in 'pair'", "pair", lambda row, _: row["pair"].replace(" ", " please ", 1)),
        ("the words 'on top', in 'text'", "text", lambda row, _: row["text"].replace("top on", "on top")),
        ("the character '(', in 'text'", "text", lambda row, _: row["text"].replace(" ", " ( ", 1)),
        ("the character '好', in 'text'", "text", lambda row, _: row["text"].replace("很", "很好")),
        ("a capital at the start, in 'text'", "text", lambda row, _: row["text"].capitalize()),
        ("a digit, in 'pair'", "pair", lambda row, rng: f"{rng.randrange(999)}{row['pair']}"),
        ("5 words or fewer, in 'pair'", "pair", lambda _, rng: noise(rng, 5, 5)),
        ("the column 'site' is 'a+b'", "site", lambda *_: "a+b"),
        (
            "every word of 'pair' is in 'text'",
            "pair",
            lambda row, rng: " ".join(rng.choices(row["text"].split()[:5], k=rng.randint(6, 12))),
        ),
    ],
)
def test_a_planted_cue_comes_first_and_its_options_give_the_same_rows(feature, column, plant):
    rng, rows, marked = random.Random(0), [], []
    for number in range(300):
        row = {"text": f"{noise(rng)} 很 top on", "pair": f"{noise(rng)} so", "site": rng.choice("xyz")}
        row["label"] = ["red", "green", "blue"][number % 3]
        if rng.random() < (0.7 if row["label"] == "blue" else 0.1):
            row[column] = plant(row, rng)
            marked.append(row["label"])
        rows.append(row.values())
    best = scanned(rows, row.keys(), pair_column="pair").candidates[0]
    assert (best.feature, best.label) == (feature, "blue")
    assert (best.rows, best.counterexamples) == (len(marked), len(marked) - marked.count("blue"))
    assert_audit_agrees(best)


def test_the_figures_are_those_worked_out_by_hand():
    rows = reviews(both=100, neither=100, s_only=50, t_only=20)
    result = scanned(rows, top=100)
    found = named(result, "the word 'often'")
    assert (found.label, found.rows, found.counterexamples, found.label_without_cue) == ("1", 150, 50, 20)
    shares = found.coverage, found.share_with_cue, found.share_without_cue
    assert shares == pytest.approx((150 / 270, 100 / 150, 20 / 120))
    p = fisher_exact([[100, 50], [20, 100]], alternative="greater").pvalue
    assert found.p_adjusted == pytest.approx(p * result.comparisons, rel=1e-6, abs=0)
    assert len(found.examples) == 3
    for row in found.examples:
        assert rows[int(row.place.split()[-1]) - 2] == (row.text, 0)
        assert "often" in row.text
    chances = [one.p_adjusted for one in result.candidates]
    assert chances == sorted(chances)
    assert not result.more
    assert scanned(rows, top=1).more


def test_the_order_of_the_rows_does_not_matter():
    def said(rows):
        found = scanned(rows).candidates
        return [(one.feature, one.p_adjusted, [row.text for row in one.examples]) for one in found]

    assert said(reviews()) == said(reviews()[::-1]) != []


def test_shuffled_labels_yield_nothing(capsys):
    texts, labels = zip(*reviews(), strict=True)
    for seed in range(10):
        rows = zip(texts, random.Random(seed).sample(labels, len(labels)), strict=True)
        assert scan(write_csv("rows.csv", rows)).candidates == []
    assert "No cue is significantly correlated" in capsys.readouterr().out


def test_near_copies_in_a_group_are_no_more_evidence_than_one_row():
    rng = random.Random(0)
    texts = [(noise(rng) + " please" * (n % 2 if n % 10 else 1), n % 2) for n in range(80)]
    rows = [(f"{text} {'!' * k}", label, n) for n, (text, label) in enumerate(texts) for k in range(1, 9)]
    header = ("text", "label", "story")
    assert len(scanned(rows, header).candidates) > 3
    result = scanned(rows, header, group_column="story")
    (found,) = result.candidates
    assert (found.feature, found.rows) == ("the word 'please'", 48 * 8)
    # Eight copies of each row leave the p-value near that of the 80 rows themselves.
    single = fisher_exact([[40, 8], [0, 32]], alternative="greater").pvalue
    assert single / 10 < found.p_adjusted / result.comparisons < single * 10
    assert found.options[-2:] == ["--group-column", "story"]


def test_one_label_can_be_asked_for():
    found = scanned(reviews(), positive=0).candidates
    assert {one.label for one in found} == {"0"}
    assert (found[0].feature, found[0].rows) == ("the word 'blames'", 150)


@pytest.mark.parametrize("way", ["split_column", "test_data", "validation"])
def test_test_rows_and_their_copies_are_left_out(way):
    train = reviews()
    test = [(f"another {n}", label) for n, (_, label) in enumerate(train[::2])] + [(train[0][0].upper(), 1)]
    if way == "test_data":
        result = scanned(train, test_data=write_csv(Path("test.csv"), test))
        options = ["--test-data", "test.csv"]
    else:
        rows = [(*row, "train") for row in train]
        rows += [(*row, "dev" if way == "validation" else "test") for row in test]
        result = scanned([*rows, ("unlabelled", "", "test")], ("text", "label", "part"), split_column="part")
        options = ["--split-column", "part"]
    found = named(result, "the word 'often'")
    assert (result.rows, found.rows, found.options[-2:]) == (269, 149, options)
    assert_audit_agrees(found, folds=("train", "validation"))


def test_advice_for_tables_in_memory_names_both(capsys):
    table = pandas.DataFrame(reviews(), columns=["text", "label"])
    assert scan(table[::2], test_data=table[1::2]).rows == 135
    assert capsys.readouterr().out.strip().endswith("test_data=test_data)")


def test_the_printed_command_runs_and_the_file_keeps_the_contract(cli):
    names = ["it's fine", "-$HOME [bold]"]
    rows = [(text, names[label], names[label]) for text, label in reviews()]
    write_csv("my rows.csv", rows, ("the text", "label", "guess"))
    code, printed = cli("scan", "--data", "my rows.csv", "--text-column", "the text", "--output", "scan.json")
    assert code == 0
    assert "Only you can tell a shortcut from real evidence" in printed
    best = json.loads(Path("scan.json").read_text(), parse_constant=pytest.fail)["candidates"][0]
    assert {"feature", "label", "rows", "counterexamples", "p_adjusted", "options"} <= best.keys()
    (line,) = [line for line in printed.splitlines() if "pib-bench check" in line]
    _, command, _, _, *options = shlex.split(line)
    assert options == ["--data", "my rows.csv", *best["options"]]
    assert cli(command, "--prediction-column", "guess", "--output", "check.json", *options)[0] == 0
    parts = json.loads(Path("check.json").read_text())["partitions"]
    assert parts["both"]["rows"] + parts["s_only"]["rows"] == best["rows"]


def test_a_users_text_cannot_steer_the_terminal(cli):
    write_csv("rows.csv", [(f"{text} \x1b[2J", f"\x1b[31m{label}") for text, label in reviews()])
    code, printed = cli("scan", "--data", "rows.csv")
    assert code == 0
    assert "often" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("a", 1, "x"), ("b", 1, "x")], {}, "needs rows with two labels"),
        ([("a", 1, "x"), ("b", 0, "x")], {"top": 0}, "1 or more"),
        ([("a", 1, "x"), ("b", 0, "x")], {"positive": "spam"}, "No row has the label 'spam'"),
        ([("a", 1, "x"), ("b", 0, "x")], {"output": "rows.csv"}, "is an input"),
        ([("a", 1, "test"), ("b", 0, "test")], {"split_column": "part"}, "no training rows"),
    ],
)
def test_bad_input_is_refused(rows, options, message):
    with pytest.raises(PibBenchError, match=message):
        scanned(rows, ("text", "label", "part"), **options)


def test_a_table_too_small_for_any_cue_yields_nothing():
    assert scanned([("a", 1), ("b", 0)]).candidates == []
