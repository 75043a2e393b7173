"""Emulated bfloat16, compared with PyTorch's own bfloat16 kernels."""

from contextlib import ExitStack, nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel

from pib_bench.models import bfloat16
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.bfloat16 import EmulatedBfloat16, bfloat16_autocast
from pib_bench.models.loading import load_backbone
from tiny_models import tiny_config

CPU = torch.device("cpu")


class MatmulDtypes(TorchDispatchMode):
    """Records the dtype of each matrix multiplication that reaches a kernel."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.__name__.split(".")[0] in {"mm", "addmm", "bmm", "baddbmm"}:
            self.seen.add(args[-1].dtype)
        return func(*args, **(kwargs or {}))


def test_emulation_matches_native_bfloat16():
    def outputs_and_gradients(*contexts):
        torch.manual_seed(0)
        inputs, layer = torch.randn(5, 64, requires_grad=True), torch.nn.Linear(64, 32)
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            outputs = layer(inputs)
        outputs.float().square().sum().backward()
        return torch.cat([values.flatten() for values in (outputs, inputs.grad, layer.weight.grad)])

    native = outputs_and_gradients(torch.autocast("cpu", torch.bfloat16))
    emulated = outputs_and_gradients(torch.autocast("cpu", torch.bfloat16), EmulatedBfloat16())
    # The order of summation can change the last bit.
    assert (emulated == native).float().mean() > 0.95
    assert (outputs_and_gradients() == native).float().mean() < 0.05
    assert torch.equal(outputs_and_gradients(EmulatedBfloat16()), outputs_and_gradients())


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "xlnet", "bloom", "deberta-v2"])
def test_an_emulated_model_matches_native_bfloat16_with_only_float32_kernels(architecture, monkeypatch):
    torch.manual_seed(0)
    model = AutoModel.from_config(tiny_config(architecture)).eval()
    ids = torch.randint(4, 20, (2, 7))

    def states_and_gradients(is_native, recorder):
        monkeypatch.setattr(bfloat16, "has_native_bfloat16", lambda _: is_native)
        model.zero_grad()
        with recorder:
            with bfloat16_autocast(CPU):
                states = model(ids)[0].float()
            states[..., 0].sum().backward()
        gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
        return states.detach(), torch.cat(gradients)

    matmul_dtypes = MatmulDtypes()
    for native, emulated in zip(
        states_and_gradients(True, nullcontext()), states_and_gradients(False, matmul_dtypes), strict=True
    ):
        assert (emulated - native).norm() < 5e-3 * native.norm()
    assert matmul_dtypes.seen == {torch.float32}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("accepted", "x86", "instructions", "is_native"),
    [
        pytest.param(False, True, False, False, id="Zen 3"),
        pytest.param(True, True, False, False, id="Ice Lake or Sierra Forest"),
        pytest.param(True, True, True, True, id="Zen 5"),
        pytest.param(True, False, False, True, id="Graviton3"),
    ],
)
def test_only_a_cpu_with_bfloat16_instructions_counts_as_native(
    accepted, x86, instructions, is_native, monkeypatch
):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: accepted)
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: x86)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert bfloat16.has_native_bfloat16(CPU) == is_native


def test_emulation_respects_the_out_argument():
    output = torch.zeros(2, 2)
    with torch.autocast("cpu", torch.bfloat16), EmulatedBfloat16():
        torch.matmul(torch.ones(2, 3), torch.ones(3, 2), out=output)
    assert output.tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize(("is_native", "copy_bytes"), [(True, 2), (False, 4)])
def test_the_memory_estimate_includes_bfloat16_copies(bert, is_native, copy_bytes, processor):
    processor(is_native)
    plain, mixed = (
        load_backbone(ModelSpec(str(bert), precision=name), CPU).training_bytes
        for name in ("float32", "bfloat16")
    )
    model = AutoModel.from_pretrained(bert)
    largest_table = max(weight.numel() for weight in model.embeddings.parameters())
    assert mixed - plain == copy_bytes * (model.num_parameters() - largest_table)
