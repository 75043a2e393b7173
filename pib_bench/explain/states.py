"""Each layer's states, by the layer's number and by word."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import stop_packing
from pib_bench.models.backbone import Backbone, Tokens
from pib_bench.models.token_states import same
from pib_bench.training.batching import MAX_PIECE_TOKENS, pieces


def seeded_encoder(backbone: Backbone, rows: Sequence[Tokens]) -> Any:
    """Start the encoder for some rows, the same every time, with each token kept in its place."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = backbone.start(sorted({token for row in rows for token in row})).to(backbone.device)
    stop_packing(backbone, encoder)
    return encoder


@torch.no_grad()
def layer_states(backbone: Backbone, encoder: Any, ids: Tensor, mask: Tensor) -> list[Tensor]:
    """Return the states that the model reports, each as (rows, tokens, units)."""
    states: list[Tensor] = encoder.layers(ids, mask)
    if not states or any(layer.shape[:2] != mask.shape for layer in states):
        raise PibBenchError(f"{backbone.info.name} does not give each layer's state for each token.")
    return states


def layer_places(backbone: Backbone, encoder: Any, row: Tokens) -> dict[int, int]:
    """Return where each layer is among the reported states, by its number. 0 is the embeddings."""
    # Embeddings are free of earlier tokens, but MobileBERT's do read the one just before.
    ids = torch.tensor([row, [*reversed(row[:-2]), *row[-2:]]])
    states = layer_states(backbone, encoder, ids, torch.ones_like(ids))
    places = range(len(states))
    if same(states[0][0, -1], states[0][1, -1]):
        return dict(enumerate(places))
    # State-space models leave out the embeddings, and give their last layer both before and after its norm.
    return dict(enumerate([*places[:-2], places[-1]], start=1))


def word_states(
    backbone: Backbone, encoder: Any, rows: Sequence[Tokens], spans: Sequence[Sequence[slice]]
) -> Iterator[tuple[int, dict[int, Tensor]]]:
    """Yield each row's number, in any order, with each layer's mean state of each word, as (words, units)."""
    places = layer_places(backbone, encoder, max(rows, key=len))
    for piece in pieces(rows, backbone, MAX_PIECE_TOKENS):
        states = layer_states(backbone, encoder, piece.ids, piece.mask)
        layers = {number: states[place].float().cpu() for number, place in places.items()}
        if not all(layer[piece.mask > 0].isfinite().all() for layer in layers.values()):
            raise PibBenchError(f"{backbone.info.name} gives states that are not finite.")
        for line, row in enumerate(piece.rows):
            size = len(rows[row])
            weights = _averaging(spans[row], size)
            yield row, {number: weights @ layer[line, :size] for number, layer in layers.items()}


def _averaging(spans: Sequence[slice], tokens: int) -> Tensor:
    weights = torch.zeros(len(spans), tokens)
    for word, span in enumerate(spans):
        # A sign that merges with the word before it has no token of its own, and takes that word's last.
        stop = max(1, min(span.stop, tokens))
        weights[word, min(span.start, stop - 1) : stop] = 1
    return weights / weights.sum(dim=1, keepdim=True)
