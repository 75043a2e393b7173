"""The faster layers of `speed_up_layers`, compared with plain PyTorch."""

import copy
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModel
from transformers.pytorch_utils import Conv1D

from pib_bench.models import fast_layers
from pib_bench.models.bfloat16 import bfloat16_autocast
from pib_bench.training import optimizer
from pib_bench.training.optimizer import Optimizer
from tiny_models import tiny_config

CPU = torch.device("cpu")
ARCHITECTURES = ["bert", "gpt2", "llama", "albert"]
needs_onednn = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()),
    reason="needs oneDNN and MKL",
)


@pytest.fixture(autouse=True)
def treat_tiny_layers_as_large(monkeypatch):
    monkeypatch.setattr(fast_layers, "_LEAST_WEIGHTS", 1)
    # So that a tiny weight has several blocks, and a short last one.
    monkeypatch.setattr(optimizer, "_BLOCK", 100)


def make_models(architecture, precision):
    """Return a plain model, a copy of it with faster layers, and a batch of token ids."""
    torch.manual_seed(0)
    plain = AutoModel.from_config(tiny_config(architecture)).eval()
    fast = copy.deepcopy(plain)
    fast_layers.speed_up_layers(fast, precision, CPU)
    return plain, fast, torch.randint(4, 20, (3, 7))


def flatten(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors if tensor is not None])


@needs_onednn
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_onednn_gives_the_states_and_gradients_of_plain_pytorch(architecture, monkeypatch):
    monkeypatch.setattr(fast_layers, "onednn_is_faster", lambda: True)
    kernel = Mock(wraps=fast_layers._onednn_kernel)
    monkeypatch.setattr(fast_layers, "_onednn_kernel", kernel)
    *models, ids = make_models(architecture, "float32")
    results = []
    for model in models:
        states = model(ids)[0]
        states[..., :3].square().sum().backward()
        results.append((states, flatten(weight.grad for weight in model.parameters())))
    assert kernel.called
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@needs_onednn
@pytest.mark.parametrize(("mkl", "expected"), [(1, False), (1.2, False), (3, True)])
def test_onednn_is_chosen_only_if_clearly_faster(mkl, expected, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(fast_layers.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *_: now.__setitem__(0, now[0] + mkl))
    monkeypatch.setattr(fast_layers, "_onednn_kernel", lambda *_: now.__setitem__(0, now[0] + 1))
    assert fast_layers.onednn_is_faster.__wrapped__() is expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cached_bfloat16_copies_train_like_plain_autocast(architecture):
    plain, fast, ids = make_models(architecture, "bfloat16")
    start = flatten(plain.parameters())
    ours = Optimizer(fast, 0)
    theirs = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0)
    for _ in range(4):
        for model in (plain, fast):
            with bfloat16_autocast(CPU):
                states = model(ids)[0]
            states.float()[..., :3].square().sum().backward()
        assert all(weight.grad is None for weight, _ in fast_layers.bfloat16_copies(fast))
        ours.step(1e-3)
        theirs.step()
        theirs.zero_grad()
    moved = flatten(fast.parameters()) - start
    expected = flatten(plain.parameters()) - start
    assert torch.cosine_similarity(moved, expected, dim=0) > 0.98
    assert moved.norm() == pytest.approx(expected.norm().item(), rel=0.02)


@pytest.mark.parametrize("make_layer", [lambda: torch.nn.Linear(16, 16, bias=False), lambda: Conv1D(16, 16)])
def test_steps_too_small_for_bfloat16_add_up(make_layer):
    layer = make_layer()
    torch.nn.init.ones_(layer.weight)
    fast_layers.speed_up_layers(layer, "bfloat16", CPU)
    layer_optimizer = Optimizer(layer, 1)
    # bfloat16 has no number between 0.996 and 1. With a steady gradient, each step is the learning rate.
    for _ in range(200):
        with bfloat16_autocast(CPU):
            layer(torch.ones(1, 16)).float().sum().backward()
        layer_optimizer.step(1e-4)
    assert layer.weight.detach().flatten().tolist() == pytest.approx([0.98] * 256, abs=1e-4)
    ((weight, weight_copy),) = fast_layers.bfloat16_copies(layer)
    assert torch.equal(weight_copy.of(weight), weight.bfloat16())


def test_clipping_covers_bfloat16_and_float32_gradients():
    layer = torch.nn.Linear(3, 1)
    fast_layers.speed_up_layers(layer, "bfloat16", CPU)
    layer_optimizer = Optimizer(layer, 1)
    with bfloat16_autocast(CPU):
        layer(torch.tensor([[2.0, 2.0, 4.0]])).float().sum().backward()
    layer_optimizer.step(0)
    # With the bias's 1, the norm is 5. The first moment is a tenth of the clipped gradient.
    moments = [layer_optimizer._adamw.state[weight]["exp_avg"] for weight in (layer.weight, layer.bias)]
    assert flatten(moments).tolist() == pytest.approx([0.04, 0.04, 0.08, 0.02], rel=0.01)


def test_a_bfloat16_copy_stays_current_however_its_weight_changes():
    first, second = torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    model = torch.nn.Sequential(first, second)
    fast_layers.speed_up_layers(model, "bfloat16", CPU)
    layer_optimizer = Optimizer(model, 0)

    def assert_copies_are_current():
        with bfloat16_autocast(CPU):
            assert all(torch.equal(layer(torch.eye(4)).T, first.weight.bfloat16()) for layer in model)

    for used in (model, first, second):
        assert_copies_are_current()
        with bfloat16_autocast(CPU):
            used(torch.ones(1, 4)).float().sum().backward()
        layer_optimizer.step(0.1)
    assert_copies_are_current()
    torch.nn.init.normal_(first.weight)
    assert_copies_are_current()


def test_a_model_prepared_for_bfloat16_computes_in_float32_outside_autocast():
    plain, fast, ids = make_models("gpt2", "bfloat16")
    torch.testing.assert_close(fast(ids)[0], plain(ids)[0])


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("make_layer", [lambda: torch.nn.Linear(8, 16), lambda: Conv1D(16, 8)])
def test_a_frozen_weight_is_not_copied_for_the_backward_pass_and_gradients_match_autocast(
    make_layer, native, processor
):
    processor(native)
    torch.manual_seed(0)
    plain = make_layer().requires_grad_(False)
    inputs = torch.randn(2, 3, 8, requires_grad=True)
    fast = copy.deepcopy(plain)
    fast_layers.speed_up_layers(fast, "bfloat16", CPU)

    def output_gradient_and_saved(layer):
        saved = []

        def record(tensor):
            saved.append(tensor)
            return tensor

        with (
            torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor),
            bfloat16_autocast(CPU),
        ):
            output = layer(inputs)
        (gradient,) = torch.autograd.grad(output.float().square().sum(), inputs)
        return output, gradient, {tensor.data_ptr() for tensor in saved}

    *expected, copies = output_gradient_and_saved(plain)
    *actual, saved = output_gradient_and_saved(fast)
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=1e-4)
    assert plain.weight.data_ptr() not in copies
    assert saved == {fast.weight.data_ptr()}
    assert all(weight_copy._copy is None for _, weight_copy in fast_layers.bfloat16_copies(fast))
