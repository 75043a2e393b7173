"""Attention over packed rows in bfloat16 on a CPU, where PyTorch's own kernels are slow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class PackedAttention(TorchFunctionMode):
    """Replaces `scaled_dot_product_attention` under an additive mask in which every token sees itself.

    The scores and the softmax stay in float32, as in PyTorch's math kernel. That kernel also widens the
    values, and searches for tokens that see nothing, which packed rows do not have.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention and _is_plain(args, kwargs):
            query, key, value = args
            return _attention(query, key, value, kwargs["attn_mask"], kwargs.get("scale"))
        return func(*args, **kwargs)


def _is_plain(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Is this a call under autocast with an additive mask, and no option but the scale?"""
    mask = kwargs.get("attn_mask")
    if len(args) != 3 or mask is None or not mask.is_floating_point():
        return False
    has_options = any(value for name, value in kwargs.items() if name not in ("attn_mask", "scale"))
    return not has_options and torch.is_autocast_enabled("cpu")


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        query, key = (part.to(torch.float32, memory_format=torch.contiguous_format) for part in (query, key))
        scores = torch.add(mask, query @ key.mT, alpha=query.shape[-1] ** -0.5 if scale is None else scale)
        weights = scores.softmax(dim=-1)
    return weights @ value
