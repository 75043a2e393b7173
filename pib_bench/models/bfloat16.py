"""Mixed precision, also on a CPU that has no instructions for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

PRODUCTS = {
    torch.nn.functional.linear,
    torch.einsum,
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("addmm", "baddbmm", "bmm", "matmul")),
}


def has_fast_products(device: torch.device) -> bool:
    if device.type != "cpu":
        return True
    # oneDNN accepts bfloat16 on any AVX-512 CPU, but emulates it on those without the instructions.
    if torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported():
        return False
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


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
