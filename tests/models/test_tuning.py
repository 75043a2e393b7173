"""The tuned arithmetic, against plain PyTorch."""

import copy

import pytest
import torch
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from pib_bench.models import onednn, tuning
from pib_bench.models.bfloat16 import in_bfloat16
from pib_bench.training import optimizer
from pib_bench.training.optimizer import Optimizer
from tiny_models import tiny_config

CPU = torch.device("cpu")
ARCHITECTURES = ["bert", "gpt2", "llama", "albert"]
needs_onednn = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()), reason="needs both"
)


@pytest.fixture(autouse=True)
def tiny_layers_count(monkeypatch):
    monkeypatch.setattr(tuning, "_LEAST_WEIGHTS", 1)
    # So that a tiny weight has several blocks, and a short last one.
    monkeypatch.setattr(optimizer, "_BLOCK", 100)


def pair(architecture, precision):
    torch.manual_seed(0)
    plain = AutoModel.from_config(tiny_config(architecture)).eval()
    tuned = copy.deepcopy(plain)
    tuning.tune(tuned, precision, CPU)
    return plain, tuned, torch.randint(4, 20, (3, 7))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors if tensor is not None])


@needs_onednn
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_onednn_gives_the_states_and_gradients_of_plain_pytorch(architecture, monkeypatch):
    monkeypatch.setattr(tuning, "onednn_is_faster", lambda: True)
    calls, product = [], onednn._product
    monkeypatch.setattr(onednn, "_product", lambda *given: calls.append(1) or product(*given))
    *models, ids = pair(architecture, "float32")
    found = []
    for model in models:
        states = model(ids)[0]
        states[..., :3].square().sum().backward()
        found.append((states, flat(weight.grad for weight in model.parameters())))
    assert calls
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


@needs_onednn
@pytest.mark.parametrize(("mkl", "expected"), [(1, False), (1.2, False), (3, True)])
def test_onednn_is_chosen_only_with_a_clear_lead(mkl, expected, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(onednn.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *_: now.__setitem__(0, now[0] + mkl))
    monkeypatch.setattr(onednn, "_product", lambda *_: now.__setitem__(0, now[0] + 1))
    assert onednn.onednn_is_faster.__wrapped__() is expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_resident_copies_train_as_autocast_does(architecture):
    plain, tuned, ids = pair(architecture, "bfloat16")
    start = flat(plain.parameters())
    ours, theirs = Optimizer(tuned, 0), torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0)
    for _ in range(4):
        for model in (plain, tuned):
            with in_bfloat16(CPU):
                states = model(ids)[0]
            states.float()[..., :3].square().sum().backward()
        assert all(weight.grad is None for weight, _ in tuning.rounded_copies(tuned))
        ours.step(1e-3)
        theirs.step()
        theirs.zero_grad()
    moved, expected = flat(tuned.parameters()) - start, flat(plain.parameters()) - start
    assert torch.cosine_similarity(moved, expected, dim=0) > 0.98
    assert moved.norm() == pytest.approx(expected.norm().item(), rel=0.02)


@pytest.mark.parametrize("make", [lambda: torch.nn.Linear(16, 16, bias=False), lambda: Conv1D(16, 16)])
def test_steps_too_small_for_bfloat16_add_up(make):
    layer = make()
    torch.nn.init.ones_(layer.weight)
    tuning.tune(layer, "bfloat16", CPU)
    stepper = Optimizer(layer, 1)
    # bfloat16 has no number between 0.996 and 1. With a steady gradient, each step is the learning rate.
    for _ in range(200):
        with in_bfloat16(CPU):
            layer(torch.ones(1, 16)).float().sum().backward()
        stepper.step(1e-4)
    assert layer.weight.detach().flatten().tolist() == pytest.approx([0.98] * 256, abs=1e-4)
    ((weight, rounded),) = tuning.rounded_copies(layer)
    assert torch.equal(rounded.of(weight), weight.bfloat16())


def test_clipping_covers_both_kinds_of_gradient():
    layer = torch.nn.Linear(3, 1)
    tuning.tune(layer, "bfloat16", CPU)
    stepper = Optimizer(layer, 1)
    with in_bfloat16(CPU):
        layer(torch.tensor([[2.0, 2.0, 4.0]])).float().sum().backward()
    stepper.step(0)
    # With the bias's 1, the norm is 5. The first moment is a tenth of the clipped gradient.
    moments = [stepper._adamw.state[weight]["exp_avg"] for weight in (layer.weight, layer.bias)]
    assert flat(moments).tolist() == pytest.approx([0.04, 0.04, 0.08, 0.02], rel=0.01)


def test_a_copy_follows_its_weight_wherever_that_changes():
    first, second = torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    model = torch.nn.Sequential(first, second)
    tuning.tune(model, "bfloat16", CPU)
    stepper = Optimizer(model, 0)

    def require_current():
        with in_bfloat16(CPU):
            assert all(torch.equal(layer(torch.eye(4)).T, first.weight.bfloat16()) for layer in model)

    for used in (model, first, second):
        require_current()
        with in_bfloat16(CPU):
            used(torch.ones(1, 4)).float().sum().backward()
        stepper.step(0.1)
    require_current()
    torch.nn.init.normal_(first.weight)
    require_current()


def test_a_model_tuned_for_bfloat16_still_computes_in_float32_outside_it():
    plain, tuned, ids = pair("gpt2", "bfloat16")
    torch.testing.assert_close(tuned(ids)[0], plain(ids)[0])


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("make", [lambda: torch.nn.Linear(8, 16), lambda: Conv1D(16, 8)])
def test_a_frozen_weight_is_held_once_and_passes_on_the_gradient_of_autocast(make, native, processor):
    processor(native)
    torch.manual_seed(0)
    plain, inputs = make().requires_grad_(False), torch.randn(2, 3, 8, requires_grad=True)
    tuned = copy.deepcopy(plain)
    tuning.tune(tuned, "bfloat16", CPU)

    def output_gradient_and_saved(layer):
        saved = []
        with (
            torch.autograd.graph.saved_tensors_hooks(
                lambda kept: saved.append(kept) or kept, lambda kept: kept
            ),
            in_bfloat16(CPU),
        ):
            output = layer(inputs)
        (gradient,) = torch.autograd.grad(output.float().square().sum(), inputs)
        return output, gradient, {tensor.data_ptr() for tensor in saved}

    *expected, copies = output_gradient_and_saved(plain)
    *found, saved = output_gradient_and_saved(tuned)
    torch.testing.assert_close(found, expected, rtol=0.01, atol=1e-4)
    assert plain.weight.data_ptr() not in copies
    assert saved == {tuned.weight.data_ptr()}
    assert all(rounded._copy is None for _, rounded in tuning.rounded_copies(tuned))
