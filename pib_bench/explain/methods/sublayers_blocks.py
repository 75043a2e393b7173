"""Find a model's residual blocks by what they compute, and run it with one skipped or two swapped."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain, combinations, permutations
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError
from pib_bench.explain.attention import Attention
from pib_bench.explain.taps import Edits, Seen, Tap, tapped, trace
from pib_bench.models.token_states import same

# A mixing block passes information between tokens without attention, as in Mamba and FNet.
Kind = Literal["attention", "mixing", "feed-forward"]
# More inputs or outputs as wide as the stream than any block has.
_WINDOW = 24
# Not 0, since an expert's rounding depends on which other tokens it gets.
_LEAK = 1e-4


class Block(NamedTuple):
    """It reads the stream of token states at `start`, and what it puts out at `end` is added to that."""

    kind: Kind
    number: int
    start: Tap
    end: Tap

    @property
    def name(self) -> str:
        return f"{self.kind} {self.number}"


class _Sum(NamedTuple):
    """The places in a trace of a block's input, of its output, and of their sum."""

    start: int
    end: int
    total: int


class _Read(Exception):
    """Ends a pass, once the wanted tensor is known."""


@torch.no_grad()
def find_blocks(name: str, encoder: Any, row: Tensor) -> list[Block]:
    """Find the blocks in a pass over one sentence. A model with any weights between them is refused."""
    # Two rows, so that tensors that hold the batch in different places never seem equal.
    ids = torch.cat([row, row.flip(1)])
    seen, states = trace(encoder, ids)
    run = partial(encoder.layers, ids, torch.ones_like(ids))
    blocks, spans, counts, attended = [], [], Counter[str](), 0
    for found in _sums(seen, states[len(states) // 2].numel()) if states else ():
        start, end = seen[found.start].tap, seen[found.end].tap
        with Attention(encoder) as attention:
            attention.begin_pass(ids)
            nudged = _read(encoder, run, end, {start: _nudge_first_token})
        moved = (nudged - seen[found.end].value.view_as(nudged)).flatten(0, -2).norm(dim=1)
        # A sum of embeddings looks like a block, but does not depend on its input.
        if moved.any():
            mixer: Kind = "attention" if len(attention.weights) > attended else "mixing"
            kind = mixer if moved[1:].max() > _LEAK * moved[0] else "feed-forward"
            counts[kind] += 1
            blocks.append(Block(kind, counts[kind], start, end))
            spans.append(range(found.start, found.total))
        attended = len(attention.weights)
    if not blocks or _weights_between(encoder, seen, spans) or _mixes_without(encoder, blocks, row):
        raise PibBenchError(
            f"Skipping blocks does not apply: {name} is not a chain of blocks "
            "that each add their output to their input."
        )
    return blocks


def skipping(*blocks: Block) -> Edits:
    """Return the edits under which some blocks add nothing. A norm that follows the sum stays."""
    return {block.end: Tensor.zero_ for block in blocks}


def disturbing(block: Block, seed: int) -> Edits:
    """Return the edit that moves each token's state as far as skipping would, in a random direction."""

    def disturb(output: Tensor) -> None:
        generator, width = torch.Generator().manual_seed(seed), output.shape[-1]
        order = torch.randperm(width, generator=generator).to(output.device)
        signs = (2 * torch.randint(2, (width,), generator=generator) - 1).to(output.device)
        output += output[..., order] * signs

    return {block.end: disturb}


def swapped(encoder: nn.Module, run: Callable[[], Tensor], first: Block, second: Block) -> Tensor:
    """Return what `run` gives when two blocks change places.

    Not every block can be called alone, so a pass is run up to it, and it is handed the other's input.
    """
    early_input: list[Tensor] = []
    handed: Edits = {
        first.start: lambda stream: early_input.append(stream.clone()),
        second.start: lambda stream: _put(early_input[0], stream),
    }
    early = {first.end: partial(_put, _read(encoder, run, second.end, handed))}
    late_input = _read(encoder, run, second.start, early)
    late_output = _read(encoder, run, first.end, {first.start: partial(_put, late_input)})
    with tapped(encoder, {**early, second.end: partial(_put, late_output)}):
        return run()


def _put(new: Tensor, old: Tensor) -> None:
    old.copy_(new.reshape(old.shape))


def _nudge_first_token(stream: Tensor) -> None:
    token = stream[(0,) * (stream.dim() - 1)]
    token.copy_(token.roll(1))


def _read(encoder: nn.Module, run: Callable[[], object], tap: Tap, edits: Edits) -> Tensor:
    found = []

    def stop(value: Tensor) -> None:
        found.append(value.clone())
        raise _Read

    with suppress(_Read), tapped(encoder, {**edits, tap: stop}):
        run()
    return found[0]


def _sums(seen: Sequence[Seen], size: int) -> Iterator[_Sum]:
    """Find each tensor that is exactly an earlier input plus an output, or plus two that run side by side."""
    inputs, outputs = deque[int](maxlen=_WINDOW), deque[int](maxlen=_WINDOW)
    values = {place: value for place, (_, value) in enumerate(seen) if len(value) == size and value.any()}
    firsts = {place: float(value[0]) for place, value in values.items()}

    def add_up(terms: Sequence[int], total: int) -> bool:
        # The first number rules out nearly all. Any order is tried, since each rounds in its own way.
        numbers = [firsts[term] for term in terms]
        return abs(sum(numbers) - firsts[total]) <= 1e-5 * sum(map(abs, numbers)) and any(
            torch.equal(reduce(torch.add, order), values[total])
            for order in permutations(values[term] for term in terms)
        )

    for place, value in values.items():
        branches = chain(combinations(outputs, 1), combinations(outputs, 2))
        tried = ((start, *ends) for ends in branches for start in inputs if start < ends[0])
        if terms := next((terms for terms in tried if add_up(terms, place)), None):
            yield from (_Sum(terms[0], end, place) for end in terms[1:])
            inputs.clear()
            outputs.clear()
        known = outputs if seen[place].tap.leaving else inputs
        if not any(torch.equal(values[other], value) for other in known):
            known.append(place)


def _weights_between(encoder: nn.Module, seen: Sequence[Seen], spans: Sequence[range]) -> bool:
    """Is a matrix used after the first block and before the last, in none? Then a block was missed."""
    between = set(range(spans[0].start, spans[-1].stop)).difference(*spans)
    entered = (encoder.get_submodule(seen[n].tap.module) for n in between if not seen[n].tap.leaving)
    return any(weight.dim() > 1 for module in entered for weight in module.parameters(recurse=False))


def _mixes_without(encoder: Any, blocks: Sequence[Block], row: Tensor) -> bool:
    """Does the last token still see the first, with every block skipped? Then a block was missed."""
    ids = torch.cat([row, torch.cat([row[:, 2:3], row[:, 1:]], dim=1)])
    with tapped(encoder, skipping(*blocks)):
        last = encoder.layers(ids, torch.ones_like(ids))[-1][:, -1]
    return not same(last[0], last[1])
