"""A learning rate that the user sets, and how any learning rate is shown."""

import math

import pytest

from helpers import TASK, filed_entry, reviews, saved_entry, variant, write_csv
from made_up_ladders import QUICK, SMALL, made_up_ladders
from pib_bench import Evaluation, PibBenchError, compare, evaluate, leaderboard, load_protocol, read_entry
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.summary import make_entry

PROTOCOL = variant(
    "demo@3",
    SMALL | {"learning_rates": [1e-3, 1e-4]},
    calibration={"tasks": [TASK], "rows": 32},
    tasks=[TASK],
)


def test_it_replaces_calibration_and_compare_labels_the_entry(bert):
    calibrated = evaluate(bert, protocol=PROTOCOL, quiet=True)
    entry = evaluate(bert, protocol=PROTOCOL, learning_rate=0.003, output="set.json", quiet=True)
    assert {(run.kind, run.learning_rate) for run in entry.runs} == {
        (kind, 0.003) for kind in ("mdl_s", "mdl_t", "ladder")
    }
    assert read_entry("set.json") == entry
    comparison = compare(calibrated, "set.json")
    assert list(comparison.learning_rates) == [str(bert), f"{bert} (learning rate 0.003)"]
    assert [rate.origin for rate in comparison.learning_rates.values()] == ["calibrated", "user"]
    assert entry.to_pandas().label[0].endswith("(learning rate 0.003)")


def test_at_the_calibrated_rate_it_has_the_very_runs_of_the_calibrated_entry(bert):
    calibrated = evaluate(bert, protocol=PROTOCOL, quiet=True)
    evaluation = Evaluation(bert, protocol=PROTOCOL, learning_rate=calibrated.learning_rate, quiet=True)
    assert not evaluation.pending
    assert not evaluation.output.exists(), "it has a file of its own"


def test_an_output_of_another_rate_is_kept(bert):
    evaluate(bert, protocol=PROTOCOL, learning_rate=0.003, output="e.json", quiet=True)
    for other in (None, 0.001):
        with pytest.raises(PibBenchError, match=r"holds an entry made with learning_rate=0\.003"):
            Evaluation(bert, protocol=PROTOCOL, learning_rate=other, output="e.json", quiet=True)


def test_it_holds_for_the_lstm_and_on_a_table():
    options = {"data": write_csv("a.csv", reviews()), "spurious_regex": "often", "protocol": "smoke"}
    usual, slow = (evaluate("lstm", learning_rate=rate, quiet=True, **options) for rate in (None, 2e-5))
    assert {run.learning_rate for run in slow.runs} == {2e-5}
    assert len(compare(usual, slow, quiet=True).tasks) == 1


def test_such_an_entry_is_never_ranked():
    entry, protocol = made_up_ladders("m", [3] * 20), QUICK.with_learning_rate(1e-3)
    assert not load_protocol(protocol).ranked
    for claimed in (protocol, protocol.model_copy(update={"ranked": True})):
        path = saved_entry(make_entry(entry.model_copy(update={"protocol": claimed}), entry.runs))
        with pytest.raises(PibBenchError, match="a ranked entry's rate is calibrated"):
            leaderboard.submit(path)


@pytest.mark.parametrize("rate", [0, -1e-3, math.nan, math.inf, "3e-4"])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(PibBenchError, match="is a number above 0"):
        Evaluation("lstm", learning_rate=rate)


def test_a_prompted_model_takes_none():
    with pytest.raises(PibBenchError, match="is for fine-tuning"):
        Evaluation("lstm", learning_rate=1e-3, mode="prompt")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("t5-small", (1e-3, "calibrated", "highest")),
        ("roberta-base", (3e-5, "calibrated", "lowest")),
        ("uncased", (1e-4, "calibrated", None)),
        ("50d-txt", (1e-3, "fixed", None)),
    ],
)
def test_a_rate_at_the_edge_of_the_grid_is_marked(model, expected):
    rate = learning_rate_of(filed_entry(model, 3))
    assert (rate.value, rate.origin, rate.grid_edge) == expected
