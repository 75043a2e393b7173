"""Find the units of each layer that track a feature, and silence some."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.explain.states import layer_places
from pib_bench.explain.taps import Edits, Tap, trace
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.stats.estimates import Estimate

# Of the rows with a feature, and of those without, where the other feature is the same.
LEAST_ROWS = 4
_OTHER = {"s": "t", "t": "s"}


def layer_taps(backbone: Backbone, encoder: Any, ids: Tensor) -> dict[int, Tap]:
    """Find where each layer's state is made: the first module that puts out just what the model reports."""
    places = layer_places(backbone, encoder, ids[0].tolist())
    seen, states = trace(encoder, ids)
    taps = {}
    for layer in filter(None, places):
        state = states[places[layer]].flatten()
        makers = (tap for tap, value in seen if tap.leaving and torch.equal(value, state))
        if (maker := next(makers, None)) is None:
            raise PibBenchError(
                f"Silencing units does not apply: no module of {backbone.info.name} "
                f"puts out the state of layer {layer}."
            )
        taps[layer] = maker
    return taps


def silencing(taps: Mapping[int, Tap], units: Mapping[int, Tensor], means: Mapping[int, Tensor]) -> Edits:
    """Return the edits that hold some units of each layer at their means, in every token."""

    def hold(layer: int, state: Tensor) -> None:
        state[..., units[layer].to(state.device)] = means[layer][units[layer]].to(state)

    return {tap: partial(hold, layer) for layer, tap in taps.items()}


def renumbered(units: Mapping[int, Tensor], seed: int) -> dict[int, Tensor]:
    """Put random units in place of each layer's ranking, by the same swap in every layer.

    A unit's value passes from layer to layer, so the best units recur. Units drawn anew for each layer would
    wipe out far more of the state, and be no fair control.
    """
    return {
        layer: torch.randperm(len(order), generator=torch.Generator().manual_seed(seed))[order]
        for layer, order in units.items()
    }


def can_tell(feature: str, partitions: Sequence[Partition]) -> bool:
    """Are there enough rows that differ in a feature and agree in the other?"""
    has, other = _truths(feature, partitions)
    return any(min(int(has[same].sum()), int((~has[same]).sum())) >= LEAST_ROWS for same in (other, ~other))


def tracking(values: Tensor, feature: str, partitions: Sequence[Partition]) -> Tensor:
    """Return each column's partial correlation with a feature, given the other. A constant one gets 0."""
    has, other = _truths(feature, partitions)
    rest = torch.cat([has[:, None].double(), values.double()], dim=1)
    for same in (other, ~other):
        rest[same] -= rest[same].mean(dim=0)
    sizes = rest.norm(dim=0)
    return torch.nan_to_num(rest[:, 0] @ rest[:, 1:] / (sizes[0] * sizes[1:]), 0).clamp(-1, 1)


def correlation_estimate(value: float, rows: int) -> Estimate:
    """Give a partial correlation Fisher's interval."""
    middle, reach = math.atanh(value * (1 - 1e-12)), 1.96 / math.sqrt(rows - 4)
    return Estimate(value=value, low=math.tanh(middle - reach), high=math.tanh(middle + reach))


def _truths(feature: str, partitions: Sequence[Partition]) -> Tensor:
    names = (feature, _OTHER[feature])
    return torch.tensor([[getattr(TRUTH[part], name) for part in partitions] for name in names]).bool()
