"""The online and the retrained prequential code, on cases whose codelength is known."""

import math
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import TASK
from pib_bench import load_protocol
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import run_job
from pib_bench.runs.job import Job, Labelled
from pib_bench.training.learner import learning_rate_factor
from pib_bench.training.loop import fit
from pib_bench.training.prequential import retrained_code

LABELS = st.lists(st.integers(0, 1), min_size=2, max_size=40)


class Laplace:
    """Laplace's rule of succession: a label's probability is in proportion to its count so far, plus one."""

    def __init__(self, seen=()):
        self.seen = list(seen)

    def bits(self, labels):
        return sum(-math.log2((self.seen.count(label) + 1) / (len(self.seen) + 2)) for label in labels)

    def step(self, labels):
        bits = self.bits(labels)
        self.seen += labels
        return bits


@given(LABELS)
def test_both_codes_give_the_closed_form_of_laplaces_rule(labels):
    expected = math.log2((len(labels) + 1) * math.comb(len(labels), sum(labels)))
    assert sum(fit(Laplace().step, [[label] for label in labels])) == pytest.approx(expected)
    assert sum(retrained_code(Laplace, labels, [1] * len(labels))) == pytest.approx(expected)


def test_the_retrained_code_guesses_the_first_block_and_trains_on_earlier_blocks():
    bits = retrained_code(Laplace, [1, 1, 1, 0, 1, 1, 1, 1], [2, 2, 4])
    assert bits == pytest.approx([2, -math.log2(3 / 4 * 1 / 4), -4 * math.log2(4 / 6)])


def test_a_stopping_rule_gets_the_loss_of_each_batch_and_ends_training():
    learner = Laplace()
    bits = fit(learner.step, [[1]] * 10, stop=lambda bits: bits[-1] < 0.45)
    assert bits == pytest.approx([1, math.log2(3 / 2), math.log2(4 / 3)])
    assert learner.seen == [1] * 3


def test_the_paper_protocol_has_the_block_sizes_of_the_paper():
    assert load_protocol("paper").settings.block_rows() == [2, 2, 4, 8, 16, 32, 61, 125, 250, 500, 1000]


def bits_per_row(model, texts, labels, blocks, **changes):
    """Run a probe, and return its mean codelength. Without `blocks`, it uses the online code."""
    backbone = load_backbone(ModelSpec(str(model)), torch.device("cpu"))
    recipe = load_protocol("quick@1").settings_for(backbone.info.kind).recipe().model_copy(update=changes)
    job = Job(
        RunId(task=TASK, kind="mdl_t", seed=1), recipe, Labelled(texts, labels), texts[:64], block_rows=blocks
    )
    return sum(run_job(backbone, job, 1e-3 if model == "lstm" else 1e-4, "0" * 64).block_bits) / len(texts)


@pytest.mark.parametrize("blocks", [[], [20, 20, 40, 80, 160, 320]], ids=["online", "retrained"])
def test_random_labels_cost_about_a_bit_a_row_and_an_easy_feature_far_less(all_rows, bert, blocks):
    texts = all_rows[TASK].select("train")["text"][:640].to_pylist()
    rng = Random(0)
    random_labels = [rng.randrange(2) for _ in texts]
    texts_with_answers = [
        f"{text} {'yes' if label else 'no'}" for text, label in zip(texts, random_labels, strict=True)
    ]
    for model in (bert, "lstm"):
        assert 0.99 < bits_per_row(model, texts, random_labels, blocks) < 1.1
    assert bits_per_row("lstm", texts_with_answers, random_labels, blocks) < 0.7


def test_memorising_random_labels_does_not_shorten_the_code(all_rows):
    texts = all_rows[TASK].select("train")["text"][:96].to_pylist()
    rng = Random(0)
    assert bits_per_row("lstm", texts, [rng.randrange(2) for _ in texts], [32, 32, 32], passes=15) > 1.2


@pytest.mark.parametrize(("replay_after", "steps"), [(0, 5), (16, 8), (1, 10)])
def test_a_linear_schedule_spans_the_replay_steps_too(replay_after, steps, monkeypatch):
    factors = []

    def record(*arguments):
        factors.append(learning_rate_factor(*arguments))
        return factors[-1]

    monkeypatch.setattr("pib_bench.training.learner.learning_rate_factor", record)
    changes = {"schedule": "linear", "warmup_steps": 0, "batch_size": 8, "replay_after": replay_after}
    recipe = load_protocol("smoke").settings.recipe().model_copy(update=changes | {"normalize": "none"})
    rows = Labelled(["a b", "c d"] * 20, [0, 1] * 20)
    job = Job(RunId(task=TASK, kind="mdl_s", seed=1), recipe, rows)
    run_job(load_backbone(ModelSpec("lstm"), torch.device("cpu")), job, 1e-3, "0" * 64)
    assert factors == pytest.approx([1 - step / steps for step in range(steps)])
