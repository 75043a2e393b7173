"""The LSTM over frozen word vectors, on a small file made here."""

from random import Random

import pytest
import torch

from helpers import TASK
from pib_bench import PibBenchError, evaluate
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.models.word_vectors import read_vectors
from tiny_models import VOCABULARY

CLEAN = "the 0.5 -1 2e-1\n. . . 1 2 3\ncafé 4 5 6\n1990 7 8 9\n"


@pytest.fixture
def write_vectors(tmp_path):
    def save(text):
        (tmp_path / "v.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "v.txt"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "4 3\n" + CLEAN,
        "\ufeff4 3\r\n" + CLEAN.replace("\n", " \r\n"),
        "\n" + CLEAN.replace(" ", "\t") + "\n\n",
        CLEAN.rstrip(),
    ],
)
def test_headers_tabs_blank_lines_and_windows_line_endings_are_accepted(write_vectors, text):
    vectors = read_vectors(write_vectors(text))
    assert vectors.words == ["the", ". . .", "café", "1990"]
    assert vectors.table.flatten().tolist() == pytest.approx([0.5, -1, 0.2, 1, 2, 3, 4, 5, 6, 7, 8, 9])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no vectors"),
        (CLEAN + "dog 1 2", "line 5: it has 2 numbers"),
        (CLEAN + "dog 1 2 3 4", "line 5: it has 4 numbers"),
        (CLEAN + "dog 1 nan 3", "line 5: a number is not finite"),
        ("dog 0,5 1,5\n", "line 1: could not convert"),
        ("dog,0.5,1.5\n", "line 1: there is no vector"),
        ("9 3\n" + CLEAN, "its header says 9"),
        ("4 0\n" + CLEAN, "line 2"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(write_vectors, text, message):
    with pytest.raises(PibBenchError, match=message):
        read_vectors(write_vectors(text))


def test_words_get_their_own_frozen_vectors_and_unknown_ones_zeros(write_vectors):
    backbone = load_backbone(ModelSpec("lstm", vectors=str(write_vectors(CLEAN))), torch.device("cpu"))
    (row,) = backbone.tokenize(["The dog café"])
    encoder = backbone.start(sorted(row))
    inputs = []
    encoder.lstm.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    encoder(torch.tensor([row]), torch.ones(1, 3))
    assert inputs[0].flatten().tolist() == pytest.approx([0.5, -1, 0.2, 0, 0, 0, 4, 5, 6])
    trained = [weight for weight in encoder.parameters() if weight.requires_grad]
    assert sum(weight.numel() for weight in trained) == backbone.info.parameters == 4 * 300 * (3 + 300 + 2)


def test_other_vectors_give_other_runs_and_missing_words_a_warning(write_vectors, caplog):
    def run(seed):
        rng = Random(seed)
        path = write_vectors(
            "".join(f"{word} {rng.random()} {rng.random()}\n" for word in VOCABULARY if word != "of")
        )
        return evaluate("lstm", vectors=path, protocol="smoke", tasks=TASK)

    first, second = run(1), run(2)
    assert first.model.name == "lstm+v.txt"
    assert first.tasks[TASK].mdl_t_bits != second.tasks[TASK].mdl_t_bits
    assert "does not know 11% of the tokens" in caplog.text


def test_vectors_of_another_language_are_refused(write_vectors):
    with pytest.raises(PibBenchError, match="knows none of the words"):
        evaluate("lstm", vectors=write_vectors("hund 1 2\n"), protocol="smoke", tasks=TASK)
