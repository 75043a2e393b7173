"""Mixed precision: matrix multiplications run in bfloat16, while the weights stay in float32.

bfloat16 is *native* on a device that has instructions for it. On any other CPU it is *emulated* in float32,
which gives nearly the same results.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from pib_bench.results.records import Precision

_MATMUL_FUNCTIONS = {
    torch.nn.functional.linear,
    torch.einsum,
    torch.addmm,
    torch.baddbmm,
    torch.bmm,
    torch.matmul,
    Tensor.addmm,
    Tensor.baddbmm,
    Tensor.bmm,
    Tensor.matmul,
}


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether a device multiplies bfloat16 matrices in hardware.

    A CPU needs AMX, AVX-512 BF16 or Arm's BF16 instructions. Every GPU counts as native here.
    """
    if device.type != "cpu":
        return True
    # oneDNN also accepts bfloat16 on x86 CPUs that lack the instructions, and emulates it there.
    if torch.cpu._is_avx2_supported() and not torch.cpu._is_avx512_bf16_supported():
        return False
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def precision_context(precision: Precision, device: torch.device) -> AbstractContextManager[None]:
    """Return the context for forward passes in a precision: autocast for bfloat16, and none for float32."""
    return bfloat16_autocast(device) if precision == "bfloat16" else nullcontext()


@contextmanager
def bfloat16_autocast(device: torch.device) -> Iterator[None]:
    """Run a `with` block under `torch.autocast` in bfloat16, emulated if the CPU has no support for it."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16))
        if device.type == "cpu":
            # In bfloat16 on a CPU, fused attention is slower than the plain implementation.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if not has_native_bfloat16(device):
            stack.enter_context(EmulatedBfloat16())
        yield


class EmulatedBfloat16(TorchFunctionMode):
    """A context that emulates bfloat16 matrix multiplications with float32 kernels, under CPU autocast.

    As in hardware, the operands are rounded to bfloat16, the sums are in float32, and the result is rounded.
    On a CPU without bfloat16 instructions, PyTorch's own bfloat16 kernels are many times slower than this.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Models turn autocast off around operations that must stay in float32, such as rotary embeddings.
        if (
            func not in _MATMUL_FUNCTIONS
            or kwargs.get("out") is not None
            or not torch.is_autocast_enabled("cpu")
        ):
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            rounded_kwargs = {name: _round_to_bfloat16(value) for name, value in kwargs.items()}
            return func(*map(_round_to_bfloat16, args), **rounded_kwargs).bfloat16()


def _round_to_bfloat16(argument: Any) -> Any:
    """Round a tensor, or each tensor in a list, to bfloat16 values that are stored as float32."""
    if isinstance(argument, list | tuple):
        return [_round_to_bfloat16(operand) for operand in argument]
    if isinstance(argument, Tensor):
        return argument.bfloat16().float()
    return argument


class Bfloat16Copy:
    """A cached bfloat16 copy of one float32 weight, which a layer uses in place of that weight.

    Plain autocast casts the weight to bfloat16 in each forward pass, and its gradient back to float32 in each
    backward pass. With a copy, the gradient accumulates on the copy, and the optimiser takes it from there.
    """

    def __init__(self) -> None:
        self._copy: Tensor | None = None
        # The weight's address and in-place version counter when the copy was last up to date.
        self._weight_version: tuple[int, int] | None = None

    def of(self, weight: Tensor) -> Tensor:
        """Return the bfloat16 copy of the weight, casting it again if the weight has changed."""
        if self._copy is None or self._weight_version != (weight.data_ptr(), weight._version):
            self._copy = weight.detach().bfloat16().contiguous()
            self.matches(weight)
        return self._copy.requires_grad_(weight.requires_grad)

    def matches(self, weight: Tensor) -> None:
        """Mark the copy as up to date with the weight, after the caller has updated both in place."""
        self._weight_version = (weight.data_ptr(), weight._version)

    def forget(self) -> None:
        """Discard the copy, so that the next forward pass casts the weight again.

        Call this after a change that the weight's version counter misses, such as a fused optimiser step.
        """
        self._copy = None

    def take_gradient(self) -> Tensor | None:
        """Return the gradient that has accumulated on the copy, if any, and clear it."""
        if self._copy is None:
            return None
        gradient = self._copy.grad
        self._copy.grad = None
        return gradient


class FrozenLinear(torch.autograd.Function):
    """`functional.linear` for a frozen weight under autocast, which saves memory in the backward pass.

    Autograd would keep each layer's bfloat16 copy until the backward pass, and so hold the whole model twice.
    This function keeps only the float32 weight, and casts it again when it is needed.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return torch.nn.functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = context.saved_tensors
        with bfloat16_autocast(weight.device):
            return gradient.matmul(weight), None, None
