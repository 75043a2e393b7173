"""Read and switch off attention heads in any model, where it calls torch. `head_mask` is ignored."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SOFTMAX = (torch.softmax, Tensor.softmax, nn.functional.softmax)


class Attention(TorchFunctionMode):
    """Counts, inside `with`, the attention layers of each pass through the encoder, from 0.

    With `off`, that layer's head puts out zeros. Without, `weights` holds those of the last pass,
    each as (rows, heads, queries, keys).
    """

    def __init__(self, encoder: nn.Module, off: tuple[int, int] | None = None) -> None:
        super().__init__()
        self._encoder, self._off = encoder, off
        self._rows = self._tokens = self._layer = 0
        self.weights: list[Tensor] = []

    def __enter__(self) -> "Attention":
        self._hook = self._encoder.register_forward_pre_hook(lambda _, inputs: self.begin_pass(inputs[0]))
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._hook.remove()
        super().__exit__(*error)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is nn.functional.scaled_dot_product_attention:
            return self._after_layer(result, lambda: _fused_weights(*args, **(kwargs or {})))
        if func in _SOFTMAX and self._is_attention(result):
            by_head = result.reshape(self._rows, -1, self._tokens, self._tokens)
            return self._after_layer(by_head, lambda: by_head).reshape(result.shape)
        return result

    def begin_pass(self, ids: Tensor) -> None:
        """Start counting anew. A call of the encoder does so itself, but one of its `layers` does not."""
        (self._rows, self._tokens), self._layer, self.weights = ids.shape, 0, []

    def _is_attention(self, result: Tensor) -> bool:
        """Is this softmax attention? Some models fold the heads into the rows; a router has none."""
        square = result.shape[-2:] == (self._tokens, self._tokens)
        return square and (result.dim() == 4 or (result.dim() == 3 and len(result) > self._rows))

    def _after_layer(self, by_head: Tensor, weights: Callable[[], Tensor]) -> Tensor:
        layer, self._layer = self._layer, self._layer + 1
        if self._off is None:
            self.weights.append(weights())
        elif layer == self._off[0]:
            by_head = by_head.clone()
            by_head[:, self._off[1]] = 0
        return by_head


def _fused_weights(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Get the fused kernel's weights, which it gives back for values that are one-hot.

    On the CPU, since before torch 2.12 the kernel of MPS takes values to be as wide as queries.
    """
    one_hot = torch.eye(key.shape[-2], dtype=value.dtype).expand(*value.shape[:-1], -1)
    named = {name: _on_cpu(argument) for name, argument in kwargs.items()}
    return nn.functional.scaled_dot_product_attention(*map(_on_cpu, (query, key, one_hot, *args)), **named)


def _on_cpu(argument: Any) -> Any:
    return argument.cpu() if isinstance(argument, Tensor) else argument
