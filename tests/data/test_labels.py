"""Labels as people export them give the right partitions, or a refusal that names the option."""

import json
import logging
import random
from collections import Counter

import datasets
import pandas
import pytest

from helpers import write_csv
from own_tables import OFTEN, has_often, load, numbered, write_json_lines
from pib_bench import Evaluation, PibBenchError, check, scan

ROWS = numbered(160, 160, 40, 40)
RIGHT = {"both": 160, "neither": 160, "s_only": 40, "t_only": 40}


def sizes(data, **options):
    return Counter(placed.partition for placed in load(data, **OFTEN | options).placed)


def relabelled(change):
    return write_csv("a.csv", [(text, change(n, label)) for n, (text, label) in enumerate(ROWS)])


def test_minus_one_beside_0_and_1_needs_a_word_from_the_user():
    table = relabelled(lambda n, label: 1 if label == "refund" else -(n % 2))
    with pytest.raises(PibBenchError, match=r"minus_one='class'.*minus_one='unlabelled'"):
        sizes(table, positive=1)
    assert sizes(table, positive=1, minus_one="class") == RIGHT
    assert sizes(table, positive=1, minus_one="unlabelled") == RIGHT | {"neither": 80, "s_only": 20}
    with pytest.raises(PibBenchError, match="class or unlabelled"):
        sizes(table, positive=1, minus_one="yes")


@pytest.mark.parametrize("sign", ["#", "|", ";", ", ", "+", " & "])
def test_joined_labels_are_refused_or_split(sign):
    table = relabelled(lambda n, label: label + f"{sign}late" * (n % 4 == 0))
    with pytest.raises(PibBenchError, match=r"label_separator=.*exact_labels"):
        sizes(table)
    assert sizes(table, label_separator=sign.strip()) == RIGHT
    assert sizes(table, exact_labels=True) == {"both": 120, "neither": 170, "s_only": 80, "t_only": 30}


def test_a_name_with_a_sign_in_it_is_one_class():
    assert (
        sizes(relabelled(lambda n, label: label if label == "refund" else ("Sci/Tech", "C++")[n % 2]))
        == RIGHT
    )


@pytest.mark.parametrize("form", ["{'choices': ['late', 'X']}", "('late', 'X')", "[late, X]", "{X,late}"])
def test_a_list_is_read_however_it_was_written(form):
    assert sizes(relabelled(lambda n, label: label if n % 4 else form.replace("X", label))) == RIGHT


@pytest.mark.parametrize("names", [("(A)", "(B)"), ("(0, 5)", "(5, 9)"), ("[EN] a, b [old]", "[c]")])
def test_brackets_in_a_name_stay(names):
    own = load(relabelled(lambda n, label: names[label == "other"]), **OFTEN | {"positive": names[0]})
    assert sorted(own.table.labels.names.values()) == sorted(names)
    assert own.size("both") == 160


def test_a_plural_is_refused_and_an_opposite_is_not():
    with pytest.raises(PibBenchError, match="'refunds'"):
        sizes(relabelled(lambda n, label: label + "s" * (label == "refund" and n % 2)))
    table = relabelled(lambda n, label: "normal" if label == "refund" else "other" if n % 20 else "abnormal")
    assert sizes(table, positive="normal") == RIGHT


def test_na_beside_codes_needs_a_word_from_the_user():
    table = relabelled(lambda n, label: "EU" if label == "refund" else ("NA", "APAC")[n % 2])
    with pytest.raises(PibBenchError, match=r"exact_labels.*unlabelled"):
        sizes(table, positive="EU")
    assert sizes(table, positive="EU", exact_labels=True) == RIGHT
    assert sizes(table, positive="EU", unlabelled="NA") == RIGHT | {"neither": 80, "s_only": 20}


@pytest.mark.parametrize("names", [("other", "refund"), (0, 1), ("no", "yes")])
@pytest.mark.parametrize("placeholder", ["N/A", "-", "?"])
def test_a_placeholder_may_be_a_class_beside_any_labels(names, placeholder):
    rows = [(text, names[label == "refund"]) for text, label in ROWS]
    table = write_csv("a.csv", [*rows, ("the last", placeholder)])
    with pytest.raises(PibBenchError, match=r"exact_labels.*unlabelled"):
        sizes(table, positive=names[1])
    assert sizes(table, positive=names[1], unlabelled=placeholder) == RIGHT
    assert sizes(table, positive=names[1], exact_labels=True) == RIGHT | {"neither": 161}


@pytest.mark.parametrize("null", ["NA", "nan", "null"])
def test_a_null_is_missing_beside_numbers_and_unclear_beside_words(null):
    def table(*names):
        rows = [(text, names[label == "refund"]) for text, label in ROWS]
        return write_csv("a.csv", [*rows, ("the last", null)])

    assert sizes(table(0, 1), positive=1) == sizes(table(False, True), positive=True) == RIGHT
    for words in (("other", "refund"), ("no", "yes"), ("negative", "positive")):
        with pytest.raises(PibBenchError, match=r"exact_labels.*unlabelled"):
            sizes(table(*words))


@pytest.mark.parametrize(("stray", "option"), [("-1", "minus_one"), ("sapm", "exact_labels")])
def test_minus_one_or_a_short_typo_beside_words_is_refused(stray, option):
    table = relabelled(lambda n, label: stray if n % 4 == 0 else "spam" if label == "refund" else "ham")
    with pytest.raises(PibBenchError, match=option):
        sizes(table, positive="spam")


def test_a_cue_is_found_in_a_script_without_spaces():
    rng, others = random.Random(0), ["งาน", "นาฬิกา", "เก่า", "วันนี้", "หนังสือ", "ร้าน"]
    rows = [
        ("".join([*rng.choices(others, k=5), "กรุณา" * ("often" in text), *rng.choices(others, k=5)]), label)
        for text, label in ROWS
    ]
    first = scan(write_csv("a.csv", rows), quiet=True).candidates[0]
    assert first.rows == 200
    assert first.keywords["spurious_regex"] in "กรุณา"


def test_choices_are_a_list():
    table = relabelled(lambda n, label: label if n % 4 else json.dumps({"choices": ["late", label]}))
    assert sizes(table) == RIGHT
    with pytest.raises(PibBenchError, match="line 2: the label is an object"):
        sizes(relabelled(lambda n, label: json.dumps({label: True})))


def test_a_vector_marks_its_classes_by_their_places():
    vectors = [[n % 2, int(label == "refund"), int(n % 3 == 0)] for n, (_, label) in enumerate(ROWS)]
    records = [{"text": text, "label": vector} for (text, _), vector in zip(ROWS, vectors, strict=True)]
    assert sizes(write_json_lines("a.jsonl", records), positive=1) == RIGHT
    assert sizes(relabelled(lambda n, _: vectors[n]), positive=1) == RIGHT
    gaps = [{"text": "one", "label": []}, {"text": "two", "label": "NA"}]
    assert sizes(write_json_lines("a.jsonl", records + gaps), positive=1, unlabelled="NA") == RIGHT
    with pytest.raises(PibBenchError, match="line 401: other labels are vectors of 3"):
        sizes(write_json_lines("a.jsonl", [*records, {"text": "one", "label": [1]}]), positive=1)


def test_a_label_is_named_by_its_commonest_spelling():
    table = relabelled(lambda n, label: label if n % 9 else f" {label.upper()}")
    assert sorted(load(table, **OFTEN).table.labels.names.values()) == ["other", "refund"]
    assert len(load(table, **OFTEN, exact_labels=True).table.labels.names) == 4


def test_numbers_may_be_spelled_in_another_way_in_each_file():
    rows = [(text, int(label == "refund")) for text, label in ROWS]
    test = write_csv("b.csv", [(text, float(label)) for text, label in rows[::2]])
    assert sizes(write_csv("a.csv", rows[1::2]), test_data=test, positive=1) == RIGHT


@pytest.mark.parametrize("slips", [3, 80])
def test_a_slip_in_the_positive_label_is_refused(slips):
    table = relabelled(lambda n, label: "refnud" if n < slips else label)
    with pytest.raises(PibBenchError, match="exact_labels"):
        sizes(table)
    assert sizes(table, exact_labels=True)["s_only"] == 40 + slips


@pytest.mark.parametrize(
    "names", [("time", "timer"), ("grade A", "grade B"), ("oil_change_how", "oil_change_when")]
)
def test_classes_with_similar_names_are_no_slips(names):
    table = relabelled(lambda n, label: names[0] if label == "refund" else ("other", names[1])[n % 2])
    assert sizes(table, positive=names[0]) == RIGHT


def test_a_prediction_that_is_one_classs_name_and_anothers_number_is_refused():
    ids = [1 if label == "refund" else [0, *range(2, 12)][n % 11] for n, (_, label) in enumerate(ROWS)]
    table = datasets.Dataset.from_dict({"text": [text for text, _ in ROWS], "label": ids, "guess": ids})
    table = table.cast_column("label", datasets.ClassLabel(names=sorted(map(str, range(12)))))
    with pytest.raises(PibBenchError, match="label_map"):
        check(data=table, prediction_column="guess", spurious_function=has_often, positive=1, quiet=True)


def test_a_word_with_vowel_signs_is_one_cue_whose_options_run():
    rng, cue = random.Random(0), "कृपया"
    others = ["मेरा", "रुपया", "किताब", "कुर्सी", "घड़ी", "आज", "कल", "देर", "टूटी", "नया", "दुकान", "पानी", "काम"]
    rows = [(rng.sample(others, rng.randint(7, 12)), "often" in text, label) for text, label in ROWS]
    table = pandas.DataFrame(
        [(" ".join([*words[:2], *[cue] * cued, *words[2:]]), label) for words, cued, label in rows],
        columns=["text", "label"],
    )
    first = scan(table, quiet=True).candidates[0]
    assert cue in first.feature
    assert first.rows == 200
    assert Counter(placed.partition for placed in load(table, **first.keywords).placed) == RIGHT


def test_a_quiet_evaluation_logs_and_keeps_its_tables_warnings(caplog):
    table = write_csv("a.csv", [*ROWS, ("the last", "")])
    with caplog.at_level(logging.WARNING):
        entry = Evaluation("lstm", data=table, protocol="smoke", quiet=True, **OFTEN)._runner.save()
    assert [warning.kind for warning in entry.warnings] == ["labels"]
    assert entry.warnings[0].message in caplog.text
