"""`explain sublayers`: skip each attention or feed-forward block, and swap it with the next.

A block, or sublayer, reads the residual stream and adds its output to it. Blocks are not found by their
modules' names, which differ between architectures, but by tracing a forward pass: wherever a tensor is
exactly an earlier input plus a module's output, there is a residual connection.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, combinations, permutations
from statistics import fmean
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import Effect, measure_effect, partition_errors
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.hooks import (
    Activation,
    AttentionInterceptor,
    Edits,
    HookPoint,
    apply_edits,
    start_sample_encoder,
    trace_activations,
)
from pib_bench.models.backbone import Backbone
from pib_bench.models.output_checks import tensors_close
from pib_bench.results.partitions import Partition
from pib_bench.tasks.task import Task

SUBLAYERS_ROWS = 25
# A block, or the order of two, is needed if more than this fraction of predictions change without it.
NEEDED_FRACTION = 0.05
_NOISE_SEEDS = (1, 2, 3)
# How many recent inputs and outputs are tried as the terms of a residual sum. No block has this many tensors
# of the residual stream's size.
_SEARCH_WINDOW = 24
# A block mixes tokens if changing one token moves another by more than this fraction of its own change. It is
# not 0, because in a mixture of experts the rounding depends on which other tokens an expert gets.
_MIXING_TOLERANCE = 1e-4

# A `mixing` block moves information between tokens without attention, as in Mamba and FNet.
BlockKind = Literal["attention", "mixing", "feed-forward"]


class Sublayer(BaseModel):
    """The effect of skipping one block, and of swapping it with the next.

    Attributes:
        name: The block's kind, and its number among those of that kind from 1, such as `attention 2`.
        skipped: The effect of setting its output to zero.
        noise_changed: The control for `skipped`: the fraction of predictions that change when the block
            stays, and noise with the same norm as its output is added. It is the mean of three random draws.
        swapped: The effect of swapping it with the next block. None for the last block, and for one that
            runs in parallel with the next.
    """

    name: str
    skipped: Effect
    noise_changed: float
    swapped: Effect | None

    @property
    def is_needed(self) -> bool:
        """Whether skipping the block changes more than 5% of the predictions, with 95% confidence."""
        return self.skipped.changed.low > NEEDED_FRACTION

    @property
    def is_dispensable(self) -> bool:
        """Whether skipping the block changes less than 5% of the predictions, with 95% confidence."""
        return self.skipped.changed.high < NEEDED_FRACTION

    @property
    def exceeds_noise(self) -> bool:
        """Whether the 95% confidence interval of the fraction that skipping changes is above `noise_changed`.

        This treats `noise_changed` as exact, so it is not a significance test of the difference.
        """
        return self.skipped.changed.low > self.noise_changed

    @property
    def order_matters(self) -> bool:
        """Whether swapping it with the next block changes over 5% of the predictions, with 95% confidence."""
        return self.swapped is not None and self.swapped.changed.low > NEEDED_FRACTION


class Sublayers(TunedExplanation):
    """The result of `sublayers`: what skipping or swapping each block does to the predictions.

    Attributes:
        rows: The number of test rows used.
        errors: Each partition's error rate on those rows, with the model unchanged.
        blocks: The result for each block, from the model's input to its output.
    """

    method: Literal["sublayers"] = "sublayers"
    rows: int
    errors: dict[Partition, float]
    blocks: list[Sublayer]


class ResidualBlock(NamedTuple):
    """Where one block is in a model.

    Attributes:
        kind: What the block does.
        number: Its number among the blocks of that kind, from 1.
        start: Where it reads the residual stream.
        end: Where its output is computed, before that is added to the residual stream.
    """

    kind: BlockKind
    number: int
    start: HookPoint
    end: HookPoint

    @property
    def name(self) -> str:
        """Its kind and number, such as `attention 2`."""
        return f"{self.kind} {self.number}"


def require_blocks(_: Task, backbone: Backbone) -> None:
    """Raise `PibBenchError` unless the model is a chain of residual blocks."""
    encoder, ids = start_sample_encoder(backbone)
    find_blocks(backbone.info.name, encoder, ids)


def measure_sublayers(tuning: FineTuning) -> Sublayers:
    """Skip each block, add noise to it as a control, and swap it with the next."""
    tuned = tuning.classifier
    sentences = tuning.sentences()
    texts = [sentence.text for sentence in sentences]
    sample_ids = tuned.sample_ids()
    margins = tuned.margins(texts)
    classifier = tuned.classifier
    blocks = find_blocks(tuned.backbone.info.name, classifier.encoder, sample_ids)

    def effect_of_edits(edits: Edits) -> Effect:
        with apply_edits(classifier.encoder, edits):
            return measure_effect(sentences, margins, tuned.margins(texts))

    def effect_of_swap(first: ResidualBlock, second: ResidualBlock | None) -> Effect | None:
        if second is None or second.start == first.start:
            return None

        def forward(ids: Tensor, mask: Tensor) -> Tensor:
            return run_swapped(classifier.encoder, partial(classifier, ids, mask), first, second)

        return measure_effect(sentences, margins, tuned.margins(texts, forward))

    sublayers = []
    for block, next_block in zip(blocks, [*blocks[1:], None], strict=True):
        skipped = effect_of_edits(skip_edits(block))
        noisy = [effect_of_edits(noise_edits(block, seed)) for seed in _NOISE_SEEDS]
        sublayers.append(
            Sublayer(
                name=block.name,
                skipped=skipped,
                noise_changed=fmean(effect.changed.value for effect in noisy),
                swapped=effect_of_swap(block, next_block),
            )
        )

    notes = []
    if any(sublayer.swapped is None for sublayer in sublayers[:-1]):
        notes.append("The two blocks of a layer run side by side, and so have no order to swap.")
    if tuning.selection.table:
        notes += tuning.notes_on(sentences)
    return Sublayers(
        **tuning.result_fields(notes),
        rows=len(sentences),
        errors=partition_errors(sentences, margins),
        blocks=sublayers,
    )


# Editing blocks


def skip_edits(*blocks: ResidualBlock) -> Edits:
    """Return the edits that zero these blocks' outputs. A layer norm after the residual sum still applies."""
    return {block.end: Tensor.zero_ for block in blocks}


def noise_edits(block: ResidualBlock, seed: int) -> Edits:
    """Return the edit that adds noise to a block's output, with that output's norm at each token.

    The noise is the output itself, with its units in a random order and with random signs.
    """

    def add_noise(output: Tensor) -> None:
        generator = torch.Generator().manual_seed(seed)
        width = output.shape[-1]
        order = torch.randperm(width, generator=generator).to(output.device)
        signs = (2 * torch.randint(2, (width,), generator=generator) - 1).to(output.device)
        output += output[..., order] * signs

    return {block.end: add_noise}


def run_swapped(
    encoder: nn.Module, run: Callable[[], Tensor], first: ResidualBlock, second: ResidualBlock
) -> Tensor:
    """Return the output of the forward pass `run` with two adjacent blocks in the opposite order.

    A block cannot always be called on its own. So the model is run up to that block, whose input is
    overwritten with the one that it would get after the swap.
    """
    # What does the second block output, if it gets the first block's input?
    first_input: list[Tensor] = []
    feed_second_block: Edits = {
        first.start: lambda stream: first_input.append(stream.clone()),
        second.start: lambda stream: _overwrite(first_input[0], stream),
    }
    early_output = _read_activation(encoder, run, second.end, feed_second_block)
    replace_first_output = {first.end: partial(_overwrite, early_output)}

    # What does the first block output, if it gets the residual stream that results from that?
    late_input = _read_activation(encoder, run, second.start, replace_first_output)
    late_output = _read_activation(encoder, run, first.end, {first.start: partial(_overwrite, late_input)})

    with apply_edits(encoder, {**replace_first_output, second.end: partial(_overwrite, late_output)}):
        return run()


def _overwrite(source: Tensor, target: Tensor) -> None:
    target.copy_(source.reshape(target.shape))


class _StopForwardPass(Exception):
    """Raised from a hook to end a forward pass early."""


def _read_activation(encoder: nn.Module, run: Callable[[], object], point: HookPoint, edits: Edits) -> Tensor:
    """Run a forward pass with some edits as far as a hook point, and return the tensor there."""
    recorded = []

    def record_and_stop(value: Tensor) -> None:
        recorded.append(value.clone())
        raise _StopForwardPass

    with suppress(_StopForwardPass), apply_edits(encoder, {**edits, point: record_and_stop}):
        run()
    return recorded[0]


# Finding blocks


class _ResidualSum(NamedTuple):
    """The indices, in a list of traced activations, of a block's input, its output and their sum."""

    block_input: int
    block_output: int
    total: int


@torch.no_grad()
def find_blocks(model_name: str, encoder: Any, sample_ids: Tensor) -> list[ResidualBlock]:
    """Find a model's residual blocks, in order, by tracing a forward pass.

    Args:
        model_name: The name to use in an error message.
        encoder: The model.
        sample_ids: The token ids of any one sentence, as a batch of one row.

    Raises:
        PibBenchError: The model has no residual blocks, or has other layers between them.
    """
    # With two rows, tensors that have the batch in different dimensions differ once they are flattened.
    ids = torch.cat([sample_ids, sample_ids.flip(1)])
    activations, states = trace_activations(encoder, ids)
    run = partial(encoder.layers, ids, torch.ones_like(ids))
    residual_sums = []
    if states:
        stream_size = states[len(states) // 2].numel()
        residual_sums = list(_find_residual_sums(activations, stream_size))

    blocks = []
    spans = []
    counts = Counter[str]()
    attention_layers_before = 0
    for residual_sum in residual_sums:
        start = activations[residual_sum.block_input].point
        end, output = activations[residual_sum.block_output]
        # Change the first token of the block's input, and see which tokens of its output move.
        with AttentionInterceptor(encoder) as attention:
            attention.begin_pass(ids)
            changed_output = _read_activation(encoder, run, end, {start: _change_first_token})
        movement = (changed_output - output.view_as(changed_output)).flatten(0, -2).norm(dim=1)
        # A sum of embeddings looks like a block, but its output does not depend on its input.
        if movement.any():
            kind = _block_kind(movement, has_attention=len(attention.weights) > attention_layers_before)
            counts[kind] += 1
            blocks.append(ResidualBlock(kind, counts[kind], start, end))
            spans.append(range(residual_sum.block_input, residual_sum.total))
        attention_layers_before = len(attention.weights)

    if (
        not blocks
        or _has_weights_between_blocks(encoder, activations, spans)
        or _mixes_tokens_outside_blocks(encoder, blocks, sample_ids)
    ):
        raise PibBenchError(
            f"Skipping blocks does not apply: {model_name} is not a chain of blocks "
            "that each add their output to their input."
        )
    return blocks


def _change_first_token(stream: Tensor) -> None:
    token = stream[(0,) * (stream.dim() - 1)]
    token.copy_(token.roll(1))


def _block_kind(movement: Tensor, has_attention: bool) -> BlockKind:
    """Classify a block by how far its output moves at each token when the first token's input changes."""
    if movement[1:].max() > _MIXING_TOLERANCE * movement[0]:
        return "attention" if has_attention else "mixing"
    return "feed-forward"


def _find_residual_sums(activations: Sequence[Activation], stream_size: int) -> Iterator[_ResidualSum]:
    """Find each tensor that is exactly an earlier input plus one output, or plus two of parallel blocks."""
    values = {
        index: value
        for index, (_, value) in enumerate(activations)
        if len(value) == stream_size and value.any()
    }
    first_elements = {index: float(value[0]) for index, value in values.items()}
    inputs = deque[int](maxlen=_SEARCH_WINDOW)
    outputs = deque[int](maxlen=_SEARCH_WINDOW)

    def is_sum(terms: Sequence[int], total: int) -> bool:
        # Comparing only the first element is cheap, and rules out nearly every candidate.
        elements = [first_elements[term] for term in terms]
        is_close = abs(sum(elements) - first_elements[total]) <= 1e-5 * sum(map(abs, elements))
        if not is_close:
            return False
        # Each order of addition rounds differently, so all are tried.
        orders = permutations(values[term] for term in terms)
        return any(torch.equal(reduce(torch.add, order), values[total]) for order in orders)

    def sums_equal_to(total: int) -> list[_ResidualSum]:
        for block_outputs in chain(combinations(outputs, 1), combinations(outputs, 2)):
            for block_input in inputs:
                if block_input < block_outputs[0] and is_sum((block_input, *block_outputs), total):
                    return [_ResidualSum(block_input, output, total) for output in block_outputs]
        return []

    for index, value in values.items():
        residual_sums = sums_equal_to(index)
        if residual_sums:
            yield from residual_sums
            inputs.clear()
            outputs.clear()
        candidates = outputs if activations[index].point.is_output else inputs
        if not any(torch.equal(values[other], value) for other in candidates):
            candidates.append(index)


def _has_weights_between_blocks(
    encoder: nn.Module, activations: Sequence[Activation], spans: Sequence[range]
) -> bool:
    """Return whether a module with a weight matrix runs between two blocks, which means that one was missed.

    `spans` holds each block's range of indices in `activations`.
    """
    for index in set(range(spans[0].start, spans[-1].stop)).difference(*spans):
        point = activations[index].point
        if not point.is_output:
            parameters = encoder.get_submodule(point.module).parameters(recurse=False)
            if any(parameter.dim() > 1 for parameter in parameters):
                return True
    return False


def _mixes_tokens_outside_blocks(encoder: Any, blocks: Sequence[ResidualBlock], sample_ids: Tensor) -> bool:
    """Return whether the last token depends on the first with all blocks skipped. If so, one was missed."""
    with_other_first_token = torch.cat([sample_ids[:, 2:3], sample_ids[:, 1:]], dim=1)
    ids = torch.cat([sample_ids, with_other_first_token])
    with apply_edits(encoder, skip_edits(*blocks)):
        last_token_states = encoder.layers(ids, torch.ones_like(ids))[-1][:, -1]
    return not tensors_close(last_token_states[0], last_token_states[1])
