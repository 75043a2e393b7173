"""Rounded float32 products, against PyTorch's own bfloat16 ones."""

from contextlib import ExitStack, nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel

from pib_bench.models import bfloat16
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.bfloat16 import RoundedProducts, in_bfloat16
from pib_bench.models.loading import load_backbone
from tiny_models import tiny_config

CPU = torch.device("cpu")


class FactorTypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.__name__.split(".")[0] in {"mm", "addmm", "bmm", "baddbmm"}:
            self.seen.add(args[-1].dtype)
        return func(*args, **(kwargs or {}))


def test_rounded_products_give_what_bfloat16_gives():
    def product(*contexts):
        torch.manual_seed(0)
        inputs, layer = torch.randn(5, 64, requires_grad=True), torch.nn.Linear(64, 32)
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            outputs = layer(inputs)
        outputs.float().square().sum().backward()
        return torch.cat([values.flatten() for values in (outputs, inputs.grad, layer.weight.grad)])

    native = product(torch.autocast("cpu", torch.bfloat16))
    rounded = product(torch.autocast("cpu", torch.bfloat16), RoundedProducts())
    # The order of a sum can move its last bit.
    assert (rounded == native).float().mean() > 0.95
    assert (product() == native).float().mean() < 0.05
    assert torch.equal(product(RoundedProducts()), product())


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "xlnet", "bloom", "deberta-v2"])
def test_a_model_gets_the_same_without_one_bfloat16_product(architecture, monkeypatch):
    torch.manual_seed(0)
    model = AutoModel.from_config(tiny_config(architecture)).eval()
    ids = torch.randint(4, 20, (2, 7))

    def states_and_gradients(fast, watch):
        monkeypatch.setattr(bfloat16, "has_fast_products", lambda _: fast)
        model.zero_grad()
        with watch:
            with in_bfloat16(CPU):
                states = model(ids)[0].float()
            states[..., 0].sum().backward()
        gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        return states.detach(), torch.cat(gradients)

    factors = FactorTypes()
    for native, rounded in zip(
        states_and_gradients(True, nullcontext()), states_and_gradients(False, factors), strict=True
    ):
        assert (rounded - native).norm() < 5e-3 * native.norm()
    assert factors.seen == {torch.float32}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("accepted", "x86", "instructions", "fast"),
    [
        pytest.param(False, True, False, False, id="Zen 3"),
        pytest.param(True, True, False, False, id="Ice Lake or Sierra Forest"),
        pytest.param(True, True, True, True, id="Zen 5"),
        pytest.param(True, False, False, True, id="Graviton3"),
    ],
)
def test_emulated_products_are_not_fast(accepted, x86, instructions, fast, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: accepted)
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: x86)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert bfloat16.has_fast_products(CPU) == fast


def test_a_product_still_fills_its_output():
    output = torch.zeros(2, 2)
    with torch.autocast("cpu", torch.bfloat16), RoundedProducts():
        torch.matmul(torch.ones(2, 3), torch.ones(3, 2), out=output)
    assert output.tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize(("fast", "copy_bytes"), [(True, 2), (False, 4)])
def test_rounded_weights_count_as_memory(bert, fast, copy_bytes, processor):
    processor(fast)
    plain, mixed = (
        load_backbone(ModelSpec(str(bert), precision=name), CPU).training_bytes
        for name in ("float32", "bfloat16")
    )
    model = AutoModel.from_pretrained(bert)
    largest_table = max(weight.numel() for weight in model.embeddings.parameters())
    assert mixed - plain == copy_bytes * (model.num_parameters() - largest_table)
