"""A fast scorer never changes a prediction."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification, pipeline

from helpers import reviews
from pib_bench.models import fast_layers
from pib_bench.shortcuts.check import classifier
from pib_bench.shortcuts.check.near_ties import settle_near_ties
from tiny_models import save_tokenizer, tiny_config


@given(st.integers(0, 999), st.integers(1, 400), st.integers(2, 5), st.sampled_from([0, 0.01, 0.3, 10]))
def test_the_answers_are_the_exact_ones_however_rough_the_scores(seed, rows, classes, noise):
    draws = torch.Generator().manual_seed(seed)
    exact = torch.randn(rows, classes, generator=draws)
    rough = exact + noise * torch.randn(rows, classes, generator=draws)
    assert settle_near_ties(rough, exact.__getitem__).argmax(dim=1).tolist() == exact.argmax(dim=1).tolist()


def test_clear_rows_are_not_scored_again_and_broken_ones_are():
    exact = torch.tensor([[0.0, 1 + row] for row in range(1000)])
    rough, asked = exact + torch.tensor([0.01, 0]), []
    assert (
        settle_near_ties(rough, lambda rows: asked.extend(rows) or exact[rows]).argmax(dim=1).tolist()
        == [1] * 1000
    )
    assert len(asked) < 40
    rough[500] = torch.nan
    assert settle_near_ties(rough, exact.__getitem__).argmax(dim=1).tolist() == [1] * 1000


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "xlnet"])
def test_a_classifier_in_bfloat16_answers_as_pipeline_does(architecture, tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(tiny_config(architecture)).eval()
    texts = [" ".join(text.split()[: 2 + n % 5]) for n, (text, _) in enumerate(reviews(60, 60, 0, 0))]
    texts += ["the king <eos> the queen"]
    model.save_pretrained(save_tokenizer(tmp_path / "model"))
    expected = [found["label"] for found in pipeline("text-classification", str(tmp_path / "model"))(texts)]
    monkeypatch.setattr(fast_layers, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(classifier, "choose_precision", lambda *_: "bfloat16")
    monkeypatch.setattr(classifier, "is_faster_in_bfloat16", lambda *_: True)
    keywords = {"device": "cpu", "revision": None, "trust_remote_code": False}
    ours = classifier.TrainedClassifier(tmp_path / "model", keywords)
    assert [ours.labels[output] for output in ours.predict([[text] for text in texts]).outputs] == expected
    assert any(copy._copy is not None for _, copy in fast_layers.bfloat16_copies(ours.model))
