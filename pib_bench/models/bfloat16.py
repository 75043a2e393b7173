"""Mixed precision, also on a CPU that has no instructions for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from pib_bench.results.parts import Precision

PRODUCTS = {
    torch.nn.functional.linear,
    torch.einsum,
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("addmm", "baddbmm", "bmm", "matmul")),
}


class RoundedCopy:
    """A weight in bfloat16, kept between passes. Autocast would round it, and widen its gradient, in each."""

    def __init__(self) -> None:
        self._copy: Tensor | None = None
        self._source: tuple[int, int] | None = None

    def of(self, weight: Tensor) -> Tensor:
        """Return the copy, which is made anew if the weight has changed."""
        if self._copy is None or self._source != (weight.data_ptr(), weight._version):
            self._copy = weight.detach().bfloat16().contiguous()
            self.matches(weight)
        return self._copy.requires_grad_(weight.requires_grad)

    def matches(self, weight: Tensor) -> None:
        """Note that the copy has been brought up to date."""
        self._source = weight.data_ptr(), weight._version

    def forget(self) -> None:
        """Drop the copy, after a change that PyTorch does not count, such as a fused step."""
        self._copy = None

    def take_gradient(self) -> Tensor | None:
        if self._copy is None:
            return None
        gradient, self._copy.grad = self._copy.grad, None
        return gradient


class FrozenLinear(torch.autograd.Function):
    """A linear layer under autocast that rounds its frozen weight anew for the backward pass.

    Autograd would keep each layer's rounded copy until then, and so hold the whole model twice.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return torch.nn.functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = context.saved_tensors
        with in_bfloat16(weight.device):
            return gradient.matmul(weight), None, None


def has_fast_products(device: torch.device) -> bool:
    """Does the device multiply in bfloat16 itself: by AMX, AVX-512 BF16 or Arm's BF16, or as a GPU?"""
    if device.type != "cpu":
        return True
    # oneDNN also accepts bfloat16 on x86 CPUs that lack the instructions, and emulates it there.
    if torch.cpu._is_avx2_supported() and not torch.cpu._is_avx512_bf16_supported():
        return False
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[None]:
    return in_bfloat16(device) if precision == "bfloat16" else nullcontext()


@contextmanager
def in_bfloat16(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16))
        if device.type == "cpu":
            # On a CPU, fused attention is slower in bfloat16 than the plain kind.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if not has_fast_products(device):
            stack.enter_context(RoundedProducts())
        yield


class RoundedProducts(TorchFunctionMode):
    """Multiplies as bfloat16 hardware does: rounded factors, sums in float32, a rounded result.

    Without that hardware, PyTorch's own bfloat16 products are many times slower than float32's.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Models turn autocast off around what must stay in float32, such as rotary positions.
        if func not in PRODUCTS or kwargs.get("out") is not None or not torch.is_autocast_enabled("cpu"):
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            named = {name: _rounded(value) for name, value in kwargs.items()}
            return func(*map(_rounded, args), **named).bfloat16()


def _rounded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_rounded(operand) for operand in value]
    return value.bfloat16().float() if isinstance(value, Tensor) else value
