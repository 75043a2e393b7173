"""Runs that go on while they learn, and stop when they have."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from helpers import TASK, variant
from pib_bench import evaluate, explain
from pib_bench.leaderboard.records import record_faults
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.parts import RunId
from pib_bench.runs.kinds import make_job
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.training import until_fit
from pib_bench.training.codes import online_code
from pib_bench.training.learner import Example, Learner
from tiny_models import save_tiny

SMALL = {"train_rows": 320, "test_rows": 20, "mdl_rows": 640, "replay_after": 480, "learning_rates": [3e-3]}
PROTOCOL = variant("quick@2", SMALL | {"passes": 2}, rates=[0, 0.2], overrides={})


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """It learns the opening adverb at once, and agreement never."""
    return save_tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def entry(llama):
    return evaluate(llama, protocol=PROTOCOL, tasks=TASK, workers=1, save=False, quiet=True)


def test_a_probe_stops_at_its_first_four_quiet_batches_or_else_gets_every_row(entry):
    easy, hard, *_ = entry.runs
    quiet = "".join("q" if bits < 16 * 0.05 else "-" for bits in easy.block_bits)
    assert quiet.index("qqqq") == len(quiet) - 4 < 30 and easy.trained_rows == 16 * len(quiet)
    assert entry.tasks[TASK].mdl_s_bits == pytest.approx(sum(easy.block_bits))
    assert (sum(hard.block_rows), hard.trained_rows) == (640, 640 + 160)


def test_a_run_that_fits_stops_and_one_that_does_not_is_marked(entry, llama):
    *_, easy, hard = entry.runs
    assert easy.fitted and easy.trained_rows < 320 and not hard.fitted and hard.trained_rows > 640
    assert [result.verdict for result in entry.tasks[TASK].rates] == ["spurious", "unlearned"]
    for _ in ("trained", "from the cache"):
        found = explain.reduce(llama, TASK, rate=0.2, rows=1, protocol=PROTOCOL, quiet=True).tuning
        assert (found.verdict, found.errors) == ("unlearned", entry.tasks[TASK].rates[1].errors)


def test_validation_holds_a_record_to_its_stopping_rule(entry):
    easy, hard, *_, sweep = entry.runs
    assert not list(record_faults(entry))
    edits = [
        (hard, {"block_rows": hard.block_rows[:9], "block_bits": hard.block_bits[:9]}),
        (easy, {"block_rows": [*easy.block_rows, 16], "block_bits": [*easy.block_bits, 0.1]}),
        (sweep, {"fitted": None}),
    ]
    for edited, change in edits:
        runs = [run.model_copy(update=change) if run is edited else run for run in entry.runs]
        assert "numbers of rows" in next(record_faults(entry.model_copy(update={"runs": runs})))


def test_replay_takes_rows_that_are_paid_for_and_is_never_charged():
    steps = []
    blocks = [[2 * n, 2 * n + 1] for n in range(20)]
    bits = online_code(lambda rows: steps.append(rows) or sum(rows), blocks, replay_after=6)
    assert bits == list(map(sum, blocks)) and steps[:4] + steps[5::2] == blocks
    assert all(max(replayed) <= max(block) for block, replayed in zip(steps[3::2], steps[4::2], strict=True))
    assert any(max(replayed) < min(block) for block, replayed in zip(steps[3::2], steps[4::2], strict=True))


def plain_until_fit(folder, job, learning_rate):
    """The recipe without its review, on whole padded batches. Returns the logits on s_only, and the steps."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()
    torch.manual_seed(job.id.seed)
    head = torch.nn.Linear(32, 2)

    def logits(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
        mask = batch["attention_mask"][..., None]
        return head(torch.nn.functional.layer_norm((model(**batch)[0] * mask).sum(1) / mask.sum(1), (32,)))

    weights = [*model.parameters(), *head.parameters()]
    optimizer, steps, skipped = torch.optim.AdamW(weights, weight_decay=0), 0, 0
    labels, wrong = torch.tensor(job.train.labels), torch.ones(320)
    for number, start in ((number, start) for number in range(2) for start in range(0, 320, 16)):
        scores, wanted = logits(job.train.texts[start : start + 16]), labels[start : start + 16]
        wrong[start : start + 16] = scores.argmax(1) != wanted
        nats = torch.nn.functional.cross_entropy(scores, wanted, reduction="none")
        skipped += 1
        if nats.max() > 0.15 * math.log(2):
            steps, skipped = steps + 1, 0
            nats.mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, steps / 10) * (1 - number / 2)
            optimizer.step()
            optimizer.zero_grad()
        groups = [[found == name for found in job.train_partitions] for name in set(job.train_partitions)]
        if skipped >= 4 and all(wrong[group].mean() <= 0.02 for group in groups):
            break
    return logits(job.tests["s_only"]).detach(), steps


@pytest.mark.parametrize(("rate", "piece_tokens"), [(0, 8192), (0.01, 8192), (0.01, 50)])
def test_training_until_fit_matches_a_plain_loop_in_pieces_of_any_size(all_rows, llama, rate, piece_tokens):
    job = make_job(RunId(task=TASK, kind="sweep", seed=1, rate=rate), all_rows[TASK], PROTOCOL, "decoder")
    job = replace(job, recipe=job.recipe.model_copy(update={"review": False}))
    tokenized = TokenizedJob.of(job, load_backbone(ModelSpec(str(llama)), torch.device("cpu")), 1e-3)
    setup = replace(tokenized.setup, piece_tokens=piece_tokens)
    training = until_fit.UntilFit(setup, tokenized.train, job.train_partitions)
    training.train()
    expected, steps = plain_until_fit(llama, job, 1e-3)
    assert setup.usage.trained_rows == 16 * steps < 640 and training.fitted == (rate == 0)
    found = training.learner.logits([tokenized.tokens[text] for text in job.tests["s_only"]])
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(("visits_needed", "fitted"), [(3, True), (1000, False)])
def test_a_review_goes_over_unfit_rows_until_they_fit_and_only_a_pass_confirms_it(
    monkeypatch, visits_needed, fitted
):
    class Slow(Learner):
        """Knows every row but number 5, which takes some visits."""

        def __init__(self, *_):
            self.batches = []

        def step_unless_fit(self, batch, share):
            rows = [example.tokens[0] for example in batch]
            visits = sum(5 in earlier for earlier, _ in self.batches)
            self.batches.append((rows, share))
            return [2.0 if row == 5 and visits < visits_needed else 0.0 for row in rows]

    monkeypatch.setattr(until_fit, "Learner", Slow)
    setup = until_fit.Setup(None, PROTOCOL.settings.recipe(), 0, 1, [], [], None)
    training = until_fit.UntilFit(setup, [Example([n], 0) for n in range(160)], [n == 5 for n in range(160)])
    training.train()
    seen = training.learner.batches
    review = [rows for rows, share in seen[10:] if share == 1]
    assert training.fitted == fitted and all(5 in rows and len(set(rows)) == 16 for rows in review)
    # Two more visits teach it, and a third finds it fit. Then the second pass needs three more quiet batches.
    assert (len(review), len(seen)) == ((3, 16) if fitted else (10, 30)) and seen[-1][1] == 0.5
