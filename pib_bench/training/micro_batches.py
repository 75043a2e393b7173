"""Split rows into micro-batches that fit in memory and need little padding.

A row is one tokenized text, and a micro-batch is the rows of one forward pass. A padding token costs as much
compute as a real one, so rows of similar length are put into the same bucket.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.models.backbone import Backbone, Tokens, pad_batch

MAX_MICRO_BATCH_TOKENS = 8192
# Larger micro-batches are no faster on a CPU, where running out of memory can kill the process.
_CPU_TRAINING_TOKENS = 768
_CPU_INFERENCE_TOKENS = 2048
# The fixed cost of one more forward pass, in tokens. On a GPU, kernel launches are nearly all of the cost.
_CPU_FORWARD_OVERHEAD = 40
_ACCELERATOR_FORWARD_OVERHEAD = 4096


class MicroBatch(NamedTuple):
    """The input of one forward pass.

    Attributes:
        rows: The indices of its rows in the sequence that was split.
        ids: The token ids, padded on the right.
        mask: The attention mask, which is 1 at real tokens and 0 at padding.
    """

    rows: list[int]
    ids: Tensor
    mask: Tensor


def make_micro_batches(
    rows: Sequence[Tokens], backbone: Backbone, max_tokens: int, scoring: bool = False
) -> Iterator[MicroBatch]:
    """Split tokenized rows into padded micro-batches, which may be in another order than the rows.

    Args:
        rows: The token ids of each text.
        backbone: The model that will read them. It says whether rows can be packed or padded.
        max_tokens: The approximate limit on the tokens in a micro-batch. A CPU has a lower limit of its own.
        scoring: Whether the rows are for inference only, which allows larger micro-batches on a CPU.
    """
    if backbone.device.type == "cpu":
        needs_little_memory = scoring or backbone.info.kind == "lstm"
        cpu_limit = _CPU_INFERENCE_TOKENS if needs_little_memory else _CPU_TRAINING_TOKENS
        max_tokens = min(max_tokens, cpu_limit)

    lengths = [len(row) for row in rows]
    if max(lengths) <= backbone.max_packed_length:
        # The encoder packs these rows into a few sequences, so the padding added here costs almost nothing.
        buckets = _split_evenly(lengths, max_tokens)
    elif backbone.pads_safely:
        buckets = bucket_by_length(lengths, None, backbone.device, max_tokens)
    else:
        # Padding would change this model's outputs, so only rows of equal length may share a bucket.
        buckets = bucket_by_length(lengths, lengths, backbone.device, max_tokens)

    for bucket in buckets:
        ids, mask = pad_batch([rows[index] for index in bucket], backbone.pad_id)
        yield MicroBatch(bucket, ids, mask)


def map_micro_batches(
    function: Callable[[Tensor, Tensor], Tensor], rows: Sequence[Tokens], backbone: Backbone, max_tokens: int
) -> Tensor:
    """Call `function(ids, mask)` on each inference micro-batch, and return the outputs in the rows' order."""
    # Sorted, because rows of similar length leave fewer gaps when they are packed.
    by_length = _indices_by_length([len(row) for row in rows])
    sorted_rows = [rows[index] for index in by_length]
    output_order: list[int] = []
    outputs = []
    for micro_batch in make_micro_batches(sorted_rows, backbone, max_tokens, scoring=True):
        output_order += [by_length[position] for position in micro_batch.rows]
        outputs.append(function(micro_batch.ids, micro_batch.mask))
    return torch.cat(outputs)[torch.tensor(output_order).argsort()]


def bucket_by_length(
    lengths: Sequence[int], keys: Sequence[Hashable] | None, device: torch.device, max_tokens: int
) -> list[list[int]]:
    """Group rows of similar length into buckets, so that each bucket needs little padding.

    Args:
        lengths: The number of tokens in each row.
        keys: A value for each row. Rows with different keys never share a bucket. None lets any rows share.
        device: Where the model runs, which decides how much padding is worth saving a forward pass.
        max_tokens: The most tokens in a bucket, padding included. A longer row gets a bucket to itself.

    Returns:
        The row indices in each bucket.
    """
    rows_by_key = defaultdict(list)
    for row in _indices_by_length(lengths):
        key = None if keys is None else keys[row]
        rows_by_key[key].append(row)

    overhead = _CPU_FORWARD_OVERHEAD if device.type == "cpu" else _ACCELERATOR_FORWARD_OVERHEAD
    buckets = []
    for rows in rows_by_key.values():
        for positions in cheapest_buckets([lengths[row] for row in rows], overhead):
            bucket = [rows[position] for position in positions]
            padded_length = max(1, lengths[bucket[-1]])
            max_rows = max(1, max_tokens // padded_length)
            for start in range(0, len(bucket), max_rows):
                buckets.append(bucket[start : start + max_rows])
    return buckets


def batch_compatibility_keys(rows: Sequence[Tokens], end_id: int | None, pad: bool) -> list[Hashable]:
    """Return a key for each row. A Transformers classifier may batch only rows whose keys are equal.

    The classification heads of T5 and BART refuse a batch whose rows have different numbers of
    end-of-sequence tokens. Pass the keys to `bucket_by_length`.

    Args:
        rows: The token ids of each text.
        end_id: The id of the end-of-sequence token, if the tokenizer has one.
        pad: Whether padding is allowed. If not, rows of different lengths get different keys.
    """
    keys: list[Hashable] = []
    for row in rows:
        end_tokens = 0 if end_id is None else row.count(end_id)
        required_length = 0 if pad else len(row)
        keys.append((end_tokens, required_length))
    return keys


def cheapest_buckets(lengths: Sequence[int], overhead: int) -> list[list[int]]:
    """Find the buckets of rows that have the lowest total cost, by dynamic programming.

    A bucket costs its tokens, padding included, plus a fixed `overhead` for its forward pass.

    Returns:
        The row indices in each bucket, with the shortest rows first.
    """
    order = _indices_by_length(lengths)
    # Rows of equal length stay together, so a bucket can end only where the length changes.
    possible_ends = accumulate(count for _, count in sorted(Counter(lengths).items()))
    # For the first N sorted rows: their lowest cost, and the start of their last bucket at that cost.
    best: dict[int, tuple[int, int]] = {0: (0, 0)}
    for end in possible_ends:
        padded_length = lengths[order[end - 1]]
        best[end] = min(
            (cost + overhead + (end - start) * padded_length, start) for start, (cost, _) in best.items()
        )

    buckets: list[list[int]] = []
    end = len(order)
    while end:
        _, start = best[end]
        buckets.insert(0, order[start:end])
        end = start
    return buckets


def _split_evenly(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Split consecutive rows into the fewest similar-sized buckets of up to about `max_tokens` tokens."""
    total_tokens = sum(lengths)
    bucket_count = math.ceil(total_tokens / max_tokens)
    tokens_per_bucket = math.ceil(total_tokens / bucket_count)
    buckets = defaultdict(list)
    for row, tokens_so_far in enumerate(accumulate(lengths)):
        buckets[(tokens_so_far - 1) // tokens_per_bucket].append(row)
    return list(buckets.values())


def _indices_by_length(lengths: Sequence[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lambda index: lengths[index])
