"""Results on a GPU, compared with those on the CPU. Skipped without CUDA."""

import gc

import pytest
import torch
from torch import Tensor

from helpers import TASK, variant
from pib_bench import Evaluation, evaluate, explain
from pib_bench.executors import local
from tiny_models import save_tiny

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
# Under `smoke` every label costs one bit, which a GPU that learned nothing would match.
LEARNING = {"mdl_rows": 192, "learning_rates": [1e-3], "warmup_steps": 2}
OPTIONS = {
    "protocol": variant(settings=LEARNING),
    "tasks": TASK,
    "precision": "float32",
    "workers": 1,
    "save": False,
    "quiet": True,
}


@pytest.fixture
def run(new_cache):
    """Return a function that evaluates with an empty cache, since cached runs are shared between devices."""

    def run_on(device, model, **options):
        new_cache()
        entry = evaluate(model, device=device, **OPTIONS | options)
        assert {(run.device, run.diverged) for run in entry.runs} == {(device, False)}
        return entry

    return run_on


def codelengths(entry):
    return [cost for run in entry.runs for cost in run.block_bits]


def assert_alike(entry, expected, tolerance=2e-3, rows=1):
    """Assert that the codelengths are close, and that each group's predictions differ by at most `rows`."""
    assert codelengths(entry) == pytest.approx(codelengths(expected), rel=tolerance)
    for actual_run, expected_run in zip(entry.runs, expected.runs, strict=True):
        for partition, (zeros, _) in expected_run.confusion.items():
            assert abs(actual_run.confusion[partition][0] - zeros) <= rows


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "t5", "lstm"])
def test_a_run_matches_the_cpu(run, architecture):
    model = "lstm" if architecture == "lstm" else save_tiny(architecture, "model")
    expected = run("cpu", model)
    assert min(codelengths(expected)) < 0.95 * max(codelengths(expected))
    assert_alike(run(GPU, model), expected)


def test_several_workers_give_the_same_results_as_one(run, bert):
    assert_alike(run(GPU, bert, workers=2), run(GPU, bert), tolerance=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "llama", "t5"])
def test_bfloat16_is_close_to_the_cpus_float32(run, architecture):
    model = save_tiny(architecture, "model")
    mixed, plain = run(GPU, model, precision="bfloat16"), run("cpu", model)
    assert mixed.model.precision == "bfloat16"
    assert codelengths(mixed) != codelengths(plain)
    assert_alike(mixed, plain, tolerance=0.05, rows=4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_dropout_acts_and_follows_the_seed(run, bert, precision):
    """A GPU draws other masks than the CPU, so the two agree only roughly."""
    # The online code trains without dropout.
    settings = LEARNING | {"mdl_code": "retrained", "mdl_rows": 96, "mdl_blocks": [0.25, 0.25]}
    options = {"protocol": variant(settings=settings | {"dropout": True}), "precision": precision}
    first, again = (run(GPU, bert, **options) for _ in range(2))
    assert_alike(again, first, tolerance=1e-3)
    without = run(GPU, bert, protocol=variant(settings=settings), precision=precision)
    assert codelengths(first) != pytest.approx(codelengths(without), rel=1e-3)
    assert codelengths(first) == pytest.approx(codelengths(run("cpu", bert, **options)), rel=0.25)


def test_the_parent_frees_gpu_memory_while_workers_run_and_can_use_its_model_afterwards(
    run, bert, new_cache, monkeypatch
):
    def cuda_bytes():
        """Sum the sizes of CUDA tensors, since the allocator's total includes cuBLAS's workspace."""
        gc.collect()
        tensors = (thing for thing in gc.get_objects() if type(thing) in (Tensor, torch.nn.Parameter))
        return sum(tensor.nbytes for tensor in tensors if tensor.is_cuda)

    expected = run(GPU, bert)
    dispatch = local._dispatch
    bytes_during_dispatch = []

    def recording_dispatch(*arguments):
        bytes_during_dispatch.append(cuda_bytes())
        return dispatch(*arguments)

    new_cache()
    before = cuda_bytes()
    evaluation = Evaluation(bert, device=GPU, **OPTIONS | {"workers": 2})
    loaded = cuda_bytes() - before
    monkeypatch.setattr(local, "_dispatch", recording_dispatch)
    evaluation.run()
    assert loaded > 0
    assert max(bytes_during_dispatch) - before < 0.01 * loaded

    new_cache()
    monkeypatch.setattr("pib_bench.session.load_backbone", lambda *_: evaluation._runner.session.backbone)
    assert_alike(run(GPU, bert), expected, tolerance=1e-4)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_counting_workers_opens_no_context_on_another_gpu(bert, monkeypatch):
    monkeypatch.setattr(local, "worth_starting", lambda *_: 2)
    Evaluation(bert, device=GPU, **OPTIONS | {"workers": None})
    assert not torch._C._cuda_hasPrimaryContext(1)


def explain_on_gpu_and_cpu(method, model, new_cache):
    results = []
    for device in (GPU, "cpu"):
        new_cache()
        results.append(method(model, TASK, protocol="smoke", rows=2, device=device, save=False, quiet=True))
    return results


def assert_close(actual, expected):
    actual, expected = torch.tensor(actual), torch.tensor(expected)
    assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("architecture", ["bert", "lstm"])
def test_saliency_matches_the_cpu(architecture, bert, new_cache):
    results = explain_on_gpu_and_cpu(explain.saliency, bert if architecture == "bert" else "lstm", new_cache)
    for scores in ("gradient_norm", "integrated_gradients"):
        assert_close(*([x for row in result.sentences for x in getattr(row, scores)] for result in results))


@pytest.mark.parametrize("architecture", ["bert", "llama", "t5", "bloom"])
def test_head_results_match_the_cpu(architecture, new_cache):
    results = explain_on_gpu_and_cpu(explain.heads, save_tiny(architecture, "model"), new_cache)
    assert_close(*([head.mean_margin_shift for head in result.heads] for result in results))
    assert_close(*([head.attention.t for head in result.heads] for result in results))
