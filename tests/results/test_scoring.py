import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from pib_bench import METRIC_PATH, PibBenchError, PibScore
from pib_bench.results.partitions import score_confusion

LABELS = {"both": 1, "neither": 0, "s_only": 0}
ROWS = {"references": [1, 0, 0, 1], "partitions": ["both", "neither", "s_only", "t_only"]}


@given(st.fixed_dictionaries({name: st.lists(st.integers(0, 1), min_size=1, max_size=9) for name in LABELS}))
def test_f_is_macro_f1_with_partitions_weighted_equally(predicted):
    rows = [
        (LABELS[name], guess, 1 / len(guesses)) for name, guesses in predicted.items() for guess in guesses
    ]
    labels, guesses, weights = zip(*rows, strict=True)
    confusion = {name: (guesses.count(0), guesses.count(1)) for name, guesses in predicted.items()}
    expected = f1_score(labels, guesses, average="macro", sample_weight=weights, zero_division=0)
    assert score_confusion(confusion).f == pytest.approx(expected)
    assert score_confusion(confusion | {"t_only": (7, 0)}).f == score_confusion(confusion).f


@pytest.mark.parametrize("load", [PibScore, lambda **options: evaluate.load(METRIC_PATH, **options)])
def test_the_metric_scores_a_model_that_follows_s(load, tmp_path):
    scores = load(cache_dir=str(tmp_path)).compute(predictions=[1, 0, 1, 0], **ROWS)
    errors = {"both_error": 0, "neither_error": 0, "s_only_error": 1, "t_only_error": 1}
    assert scores == pytest.approx(errors | {"f": 2 / 3})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": [0.9, 0, 0, 1]}, "argmax"),
        ({"references": [0, 0, 0, 1]}, "in order"),
        ({"partitions": ["both", "neither", "s-only", "t_only"]}, "s-only"),
    ],
)
def test_the_metric_refuses_probabilities_wrong_labels_and_unknown_partitions(change, message, tmp_path):
    with pytest.raises(PibBenchError, match=message):
        PibScore(cache_dir=str(tmp_path)).compute(**{"predictions": [1, 0, 0, 1]} | ROWS | change)
