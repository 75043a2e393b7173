"""Early stopping of probes and of fine-tuning runs."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from helpers import TASK, variant
from pib_bench import evaluate, explain
from pib_bench.leaderboard.validation import run_problems
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import TokenizedJob
from pib_bench.runs.registry import make_job
from pib_bench.training import early_stopping
from pib_bench.training.learner import Example, Learner
from pib_bench.training.prequential import online_code
from tiny_models import save_tiny

SMALL = {"train_rows": 320, "test_rows": 20, "mdl_rows": 640, "replay_after": 480, "learning_rates": [3e-3]}
PROTOCOL = variant("quick@2", SMALL | {"passes": 2}, rates=[0, 0.2], overrides={})


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A tiny model that quickly learns the shortcut, an opening adverb, but never learns agreement."""
    return save_tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def entry(llama):
    return evaluate(llama, protocol=PROTOCOL, tasks=TASK, workers=1, save=False, quiet=True)


def test_a_probe_stops_after_four_batches_of_low_loss_or_else_uses_every_row(entry):
    easy, hard, *_ = entry.runs
    # One letter for each batch: L if its loss is low, and H if it is high.
    losses = "".join("L" if bits < 16 * 0.05 else "H" for bits in easy.block_bits)
    assert losses.index("LLLL") == len(losses) - 4 < 30
    assert easy.trained_rows == 16 * len(losses)
    assert entry.tasks[TASK].mdl_s_bits == pytest.approx(sum(easy.block_bits))
    assert (sum(hard.block_rows), hard.trained_rows) == (640, 640 + 160)


def test_a_run_that_fits_stops_and_one_that_does_not_is_marked(entry, llama):
    *_, easy, hard = entry.runs
    assert easy.fitted
    assert easy.trained_rows < 320
    assert not hard.fitted
    assert hard.trained_rows > 640
    assert [result.verdict for result in entry.tasks[TASK].rates] == ["spurious", "unlearned"]
    for _ in ("trained", "from the cache"):
        tuning = explain.reduce(llama, TASK, rate=0.2, rows=1, protocol=PROTOCOL, quiet=True).tuning
        assert (tuning.verdict, tuning.errors) == ("unlearned", entry.tasks[TASK].rates[1].errors)


def test_validation_rejects_a_run_record_that_breaks_its_stopping_rule(entry):
    easy, hard, *_, sweep = entry.runs
    assert not list(run_problems(entry))
    edits = [
        (hard, {"block_rows": hard.block_rows[:9], "block_bits": hard.block_bits[:9]}),
        (easy, {"block_rows": [*easy.block_rows, 16], "block_bits": [*easy.block_bits, 0.1]}),
        (sweep, {"fitted": None}),
    ]
    for edited, change in edits:
        runs = [run.model_copy(update=change) if run is edited else run for run in entry.runs]
        assert "numbers of rows" in next(run_problems(entry.model_copy(update={"runs": runs})))


def test_replay_uses_only_rows_already_scored_and_adds_no_codelength():
    steps = []

    def step(rows):
        steps.append(rows)
        return sum(rows)

    blocks = [[2 * n, 2 * n + 1] for n in range(20)]
    bits = online_code(step, blocks, replay_after=6)
    assert bits == [sum(block) for block in blocks]
    # From the fourth block on, each block is followed by one replay step.
    assert steps[:4] + steps[5::2] == blocks
    blocks_and_replays = list(zip(steps[3::2], steps[4::2], strict=True))
    assert all(max(replayed) <= max(block) for block, replayed in blocks_and_replays)
    assert any(max(replayed) < min(block) for block, replayed in blocks_and_replays)


def reference_early_stopping(folder, job, learning_rate):
    """Train with early stopping in plain PyTorch, on whole padded batches and without reviews.

    Returns:
        The logits of the `s_only` test rows, and the number of optimizer steps.
    """
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()
    torch.manual_seed(job.id.seed)
    head = torch.nn.Linear(32, 2)

    def logits(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
        mask = batch["attention_mask"][..., None]
        return head(torch.nn.functional.layer_norm((model(**batch)[0] * mask).sum(1) / mask.sum(1), (32,)))

    weights = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(weights, weight_decay=0)
    steps = 0
    skipped = 0
    labels = torch.tensor(job.train.labels)
    wrong = torch.ones(320)
    for epoch, start in itertools.product(range(2), range(0, 320, 16)):
        scores = logits(job.train.texts[start : start + 16])
        targets = labels[start : start + 16]
        wrong[start : start + 16] = scores.argmax(1) != targets
        nats = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
        skipped += 1
        if nats.max() > 0.15 * math.log(2):
            steps += 1
            skipped = 0
            nats.mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, steps / 10) * (1 - epoch / 2)
            optimizer.step()
            optimizer.zero_grad()
        groups = [
            [partition == name for partition in job.train_partitions] for name in set(job.train_partitions)
        ]
        if skipped >= 4 and all(wrong[group].mean() <= 0.02 for group in groups):
            break
    return logits(job.tests["s_only"]).detach(), steps


@pytest.mark.parametrize(("rate", "micro_batch_tokens"), [(0, 8192), (0.01, 8192), (0.01, 50)])
def test_early_stopping_matches_a_reference_loop_at_any_micro_batch_size(
    all_rows, llama, rate, micro_batch_tokens
):
    job = make_job(RunId(task=TASK, kind="sweep", seed=1, rate=rate), all_rows[TASK], PROTOCOL, "decoder")
    job = replace(job, recipe=job.recipe.model_copy(update={"review": False}))
    tokenized = TokenizedJob.of(job, load_backbone(ModelSpec(str(llama)), torch.device("cpu")), 1e-3)
    setup = replace(tokenized.setup, micro_batch_tokens=micro_batch_tokens)
    trainer = early_stopping.EarlyStoppingTrainer(setup, tokenized.train, job.train_partitions)
    trainer.train()
    expected, steps = reference_early_stopping(llama, job, 1e-3)
    assert setup.usage.trained_rows == 16 * steps < 640
    assert trainer.fitted == (rate == 0)
    logits = trainer.learner.logits([tokenized.tokens[text] for text in job.tests["s_only"]])
    torch.testing.assert_close(logits, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("visits_needed", "fitted"), [(3, True), (1000, False)])
def test_a_review_repeats_unfit_rows_but_only_an_epoch_can_confirm_the_fit(
    monkeypatch, visits_needed, fitted
):
    class SlowLearner(Learner):
        """Fits every row at once, except row 5, which it must train on `visits_needed` times."""

        def __init__(self, *_):
            self.batches = []

        def step_unless_fit(self, batch, learning_rate_scale):
            rows = [example.tokens[0] for example in batch]
            visits = sum(5 in earlier for earlier, _ in self.batches)
            self.batches.append((rows, learning_rate_scale))
            return [2.0 if row == 5 and visits < visits_needed else 0.0 for row in rows]

    monkeypatch.setattr(early_stopping, "Learner", SlowLearner)
    setup = early_stopping.Setup(None, PROTOCOL.settings.recipe(), 0, 1, [], [], None)
    trainer = early_stopping.EarlyStoppingTrainer(
        setup, [Example([n], 0) for n in range(160)], [n == 5 for n in range(160)]
    )
    trainer.train()
    seen = trainer.learner.batches
    review = [rows for rows, learning_rate_scale in seen[10:] if learning_rate_scale == 1]
    assert trainer.fitted == fitted
    assert all(5 in rows and len(set(rows)) == 16 for rows in review)
    # The review trains on row 5 twice, and then finds it fit. The second epoch stops after 3 skipped batches.
    assert (len(review), len(seen)) == ((3, 16) if fitted else (10, 30))
    assert seen[-1][1] == 0.5
