"""The training loop and its batching, compared with plain reference implementations."""

import itertools
import math
from dataclasses import replace

import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from helpers import variant
from pib_bench import load_protocol
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import TokenizedJob, run_job
from pib_bench.runs.registry import KINDS as RUN_KINDS
from pib_bench.runs.registry import make_job
from pib_bench.training.learner import Learner, learning_rate_factor
from pib_bench.training.loop import batches
from pib_bench.training.micro_batches import cheapest_buckets
from tiny_models import KINDS, save_tiny

TASK = "gap-hard-length"
LEARNING_RATE = 1e-3


def reference_loop(folder, job):
    """Train for one epoch in plain PyTorch, on whole padded batches and with the full embedding table.

    Returns:
        The loss of each batch in bits, and how often each label is predicted in each test partition.
    """
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model

    def pool(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
        mask = batch["attention_mask"][..., None]
        return (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

    reference = pool(job.reference).detach()
    std = reference.std(0, correction=0)
    head = torch.nn.Linear(len(std), 2)
    for weight in head.parameters():
        weight.data.zero_()

    def standardized(pooled):
        return (pooled - reference.mean(0)) / torch.maximum(std, std.median())

    covariance = torch.cov(standardized(reference).T, correction=0).double()
    ridged = torch.eye(len(std)) + covariance / covariance.diag().mean()
    whitening = torch.tensor(scipy.linalg.fractional_matrix_power(ridged.numpy(), -0.5)).float()

    def logits(texts):
        return head(10 * torch.nn.functional.layer_norm(standardized(pool(texts)) @ whitening, std.shape))

    weights = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=0)
    warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 10))
    bits = []
    for start in range(0, len(job.train.texts), 16):
        labels = torch.tensor(job.train.labels[start : start + 16])
        loss = torch.nn.functional.cross_entropy(logits(job.train.texts[start : start + 16]), labels)
        bits.append(loss.item() * len(labels) / math.log(2))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        warmup.step()
        optimizer.zero_grad()
    positives = {partition: int(logits(texts).argmax(1).sum()) for partition, texts in job.tests.items()}
    return bits, {partition: (16 - count, count) for partition, count in positives.items()}


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "t5"])
@pytest.mark.parametrize(("kind", "rate"), [("mdl_s", None), ("sweep", 0.2)])
def test_a_run_matches_a_reference_loop(all_rows, tmp_path, architecture, kind, rate):
    folder = save_tiny(architecture, tmp_path)
    protocol = variant(settings={"mdl_rows": 200, "train_rows": 200})
    job = make_job(
        RunId(task=TASK, kind=kind, seed=1, rate=rate), all_rows[TASK], protocol, KINDS[architecture]
    )
    record = run_job(load_backbone(ModelSpec(str(folder)), torch.device("cpu")), job, LEARNING_RATE, "0" * 64)
    bits, confusion = reference_loop(folder, job)
    assert record.block_bits == pytest.approx([] if kind == "sweep" else bits, abs=2e-3)
    assert record.confusion == confusion
    assert (record.trained_rows, record.scored_rows) == RUN_KINDS[kind].workload(job)


@pytest.mark.parametrize("protocol", ["smoke", "paper"])
def test_a_run_does_not_depend_on_what_ran_before(all_rows, bert, protocol):
    protocol = variant(protocol, {"train_rows": 48, "test_rows": 100, "passes": 2, "batch_size": 16})
    jobs = [
        make_job(RunId(task=task, kind="sweep", seed=1, rate=0), all_rows[task], protocol, "encoder")
        for task in (TASK, "npi-plural", TASK)
    ]
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))
    trained_parameters = []
    for job in jobs:
        run_job(backbone, job, 1e-2, "0" * 64)
        trained_parameters.append(
            torch.cat([weight.detach().flatten() for weight in backbone._encoder.parameters()])
        )
    assert torch.equal(trained_parameters[0], trained_parameters[2])


def test_each_run_gets_the_right_rows(all_rows):
    rows = all_rows[TASK]
    split_and_partition = {row["text"]: (row["fold"], row["partition"]) for row in rows.table.to_pylist()}

    def trained_on(kind, protocol="quick@1"):
        job = make_job(RunId(task=TASK, kind=kind, seed=1), rows, load_protocol(protocol), "encoder")
        assert all(
            split_and_partition[text] == ("test", partition)
            for partition, texts in job.tests.items()
            for text in texts
        )
        assert {split_and_partition[text][0] for text in job.reference + job.validation.texts}.isdisjoint(
            {"test", split_and_partition[job.train.texts[0]][0]}
        )
        return [
            (*split_and_partition[text], label)
            for text, label in zip(job.train.texts, job.train.labels, strict=True)
        ]

    assert sorted(trained_on("mdl_s")) == [("train", "neither", 0)] * 480 + [("train", "s_only", 1)] * 480
    assert sorted(trained_on("mdl_t")) == [("train", "both", 1)] * 480 + [("train", "s_only", 0)] * 480
    assert set(trained_on("calibration")) == {("validation", "both", 1), ("validation", "s_only", 0)}
    assert trained_on("mdl_t_direct", "paper") == [("train", "t_only", 1), ("train", "neither", 0)] * 1000


@given(st.lists(st.integers(1, 30), min_size=1, max_size=7), st.integers(0, 40))
def test_length_buckets_are_as_cheap_as_the_best_by_brute_force(lengths, overhead):
    def cost(groups):
        return sum(overhead + len(group) * max(group) for group in groups)

    ordered = sorted(lengths)
    size = len(lengths)
    cuts = (
        [0, *inner, size] for count in range(size) for inner in itertools.combinations(range(1, size), count)
    )
    cheapest = min(cost([ordered[a:b] for a, b in itertools.pairwise(edges)]) for edges in cuts)
    groups = cheapest_buckets(lengths, overhead)
    assert sorted(row for group in groups for row in group) == list(range(size))
    assert cost([[lengths[row] for row in group] for group in groups]) == cheapest


@pytest.mark.parametrize(("kind", "quarter_way"), [("encoder", 0.5 + 0.5**1.5), ("encoder-decoder", 0.75)])
def test_the_paper_protocol_warms_up_and_then_decays_the_learning_rate(kind, quarter_way):
    recipe = load_protocol("paper").settings_for(kind)
    factors = [learning_rate_factor(recipe, step, 800) for step in (39, 79, 260, 440)]
    assert factors == pytest.approx([0.5, 1, quarter_way, 0.5])


def test_sparse_embedding_gradients_give_the_same_updates_as_dense_ones(all_rows):
    job = make_job(
        RunId(task=TASK, kind="mdl_s", seed=1), all_rows[TASK], variant(settings={"mdl_rows": 80}), "lstm"
    )
    tokenized = TokenizedJob.of(job, load_backbone(ModelSpec("lstm"), torch.device("cpu")), LEARNING_RATE)
    setup = tokenized.setup
    tables = []
    for sparse in (True, False):
        learner = Learner(replace(setup, micro_batch_tokens=200), 5)
        learner.classifier.encoder.embedding.sparse = sparse
        for batch in batches(tokenized.train, 16):
            learner.step(batch)
        tables.append(learner.classifier.encoder.embedding.weight)
    torch.testing.assert_close(*tables, atol=1e-5, rtol=0)
