"""Sequence packing: concatenate a batch's sentences into a few rows, to avoid computing on padding.

A *row* is one input sequence of the packed batch, and holds several sentences. Its *width* is its length in
tokens. A block-diagonal attention mask keeps the sentences of a row from attending to each other.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

MAX_PACKED_WIDTH = 128
# Attention spans a whole row. At this width, it would cost about as much as the rest of the model.
_BREAK_EVEN_WIDTH = 800
# Each new batch shape builds its own kernels and fragments the heap. So a layout whose token count is not a
# multiple of this number is treated as 6% more expensive, which keeps the number of shapes small.
_TOKEN_MULTIPLE = 16
_UNALIGNED_PENALTY = 1.06


class Layout(NamedTuple):
    """The shape of a packed batch, and the position of each sentence in it.

    Attributes:
        rows: The number of rows.
        width: The number of tokens in each row, including padding.
        starts: For each sentence, the index of its first token in the flattened batch.
    """

    rows: int
    width: int
    starts: list[int]


class PackedBatch:
    """The mapping between the positions of a right-padded batch and those of its packed form.

    Args:
        mask: The attention mask of the padded batch.
        layout: Where each sentence goes.

    Attributes:
        packed_indices: For each position of the padded batch, its index in the flattened packed batch, or 0
            for padding. Indexing packed outputs with it unpacks them.
        sentence_ids: For each position of the packed batch, the index of its sentence, or -1 for padding.
    """

    def __init__(self, mask: Tensor, layout: Layout) -> None:
        self._shape = (layout.rows, layout.width)
        sentences, positions = mask.nonzero(as_tuple=True)
        self._sources = (sentences, positions)
        self._destinations = torch.tensor(layout.starts)[sentences] + positions
        self.packed_indices = torch.zeros_like(mask).index_put_(self._sources, self._destinations)
        self.sentence_ids = self.pack(torch.arange(len(mask))[:, None].expand_as(mask), pad_value=-1)

    def pack(self, values: Tensor, pad_value: int = 0) -> Tensor:
        """Rearrange integers with the padded batch's shape, such as its token ids, into the packed shape."""
        packed = torch.full(self._shape, pad_value)
        packed.view(-1)[self._destinations] = values[self._sources]
        return packed


def cheapest_layout(lengths: Sequence[int], max_width: int) -> Layout:
    """Try several numbers of rows, and return the layout whose forward pass is estimated to cost least.

    Args:
        lengths: The number of tokens in each sentence. None may exceed `max_width`.
        max_width: The most tokens that a row may have.
    """
    min_rows = math.ceil(sum(lengths) / max_width)
    # One row for each sentence is always tried, since that always fits.
    row_counts = sorted({*range(min_rows, min(4 * min_rows, len(lengths))), len(lengths)})
    balanced = [_balanced_layout(lengths, rows) for rows in row_counts]
    aligned = [_aligned_layout(layout) for layout in balanced]
    candidates = [layout for layout in balanced + aligned if layout.width <= max_width]
    return min(candidates, key=_estimated_cost)


def _estimated_cost(layout: Layout) -> float:
    tokens = layout.rows * layout.width
    penalty = _UNALIGNED_PENALTY if tokens % _TOKEN_MULTIPLE else 1
    return tokens * (_BREAK_EVEN_WIDTH + layout.width) * penalty


def _balanced_layout(lengths: Sequence[int], rows: int) -> Layout:
    """Distribute the sentences over a number of rows: the longest first, and each into the emptiest row."""
    # A heap of (tokens used, row), which has the emptiest row first.
    usage = [(0, row) for row in range(rows)]
    positions = [(0, 0)] * len(lengths)
    for sentence in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        used_tokens, row = usage[0]
        positions[sentence] = (row, used_tokens)
        heapq.heapreplace(usage, (used_tokens + lengths[sentence], row))
    width = max(usage)[0]
    return Layout(rows, width, [row * width + column for row, column in positions])


def _aligned_layout(layout: Layout) -> Layout:
    """Widen a layout's rows until their total number of tokens is a multiple of `_TOKEN_MULTIPLE`."""
    step = _TOKEN_MULTIPLE // math.gcd(_TOKEN_MULTIPLE, layout.rows)
    width = step * math.ceil(layout.width / step)
    positions = (divmod(start, layout.width) for start in layout.starts)
    return Layout(layout.rows, width, [row * width + column for row, column in positions])


def block_diagonal_mask(sentence_ids: Tensor, causal: bool, dtype: torch.dtype) -> Tensor:
    """Return an attention mask under which each token attends only to its own sentence.

    The mask is additive, because Transformers' eager attention misreads a boolean one.

    Args:
        sentence_ids: The index of the sentence at each position of a packed batch.
        causal: Whether to mask later tokens too.
        dtype: The floating-point type of the mask, whose shape is (rows, 1, width, width).
    """
    blocked = sentence_ids[:, None, :, None] != sentence_ids[:, None, None, :]
    if causal:
        blocked |= torch.ones_like(blocked).triu(1)
    return torch.zeros_like(blocked, dtype=dtype).masked_fill_(blocked, torch.finfo(dtype).min)


class PackedAttention(TorchFunctionMode):
    """A context with a faster `scaled_dot_product_attention` for packed batches in bfloat16 on a CPU.

    The scores and the softmax stay in float32, as in PyTorch's math kernel. That kernel is slower because it
    also casts the values to float32, and checks for tokens whose attention is fully masked. A packed batch
    has no such tokens, since each attends at least to itself.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention and _is_supported_call(args, kwargs):
            query, key, value = args
            return _attention(query, key, value, kwargs["attn_mask"], kwargs.get("scale"))
        return func(*args, **kwargs)


def _is_supported_call(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Return whether an attention call is under CPU autocast, with an additive mask and at most a scale."""
    mask = kwargs.get("attn_mask")
    if len(args) != 3 or mask is None or not mask.is_floating_point():
        return False
    has_other_options = any(value for name, value in kwargs.items() if name not in ("attn_mask", "scale"))
    return not has_other_options and torch.is_autocast_enabled("cpu")


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    if scale is None:
        scale = query.shape[-1] ** -0.5
    with torch.autocast("cpu", enabled=False):
        query = query.to(torch.float32, memory_format=torch.contiguous_format)
        key = key.to(torch.float32, memory_format=torch.contiguous_format)
        scores = torch.add(mask, query @ key.mT, alpha=scale)
        probabilities = scores.softmax(dim=-1)
    return probabilities @ value
