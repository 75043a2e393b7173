"""Where in a model s and t can be read: frozen codelengths at every layer, beside two controls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from pib_bench.data.partitions import CORE_PARTITIONS
from pib_bench.data.rows import load_rows
from pib_bench.data.tasks import Patterns
from pib_bench.errors import PibBenchError
from pib_bench.explain.delivery import Delivery
from pib_bench.explain.options import BackboneOptions, require_known, spec_of
from pib_bench.explain.results import LayerCodes, Layers
from pib_bench.explain.subject import one_task
from pib_bench.explain.tuned import stop_packing
from pib_bench.files import StrPath
from pib_bench.forecast.probing import PARTITION_ROWS, probed_texts
from pib_bench.measures.frozen import Features, frozen_code, whitened
from pib_bench.models.backbone import Backbone, Tokens, send
from pib_bench.models.classifier import mean_state
from pib_bench.models.loading import choose_device, load_backbone
from pib_bench.models.token_states import same
from pib_bench.results.entry import PROBE_PARTITIONS
from pib_bench.runner.coverage import coverage_warnings
from pib_bench.stable import seeded, shuffled
from pib_bench.training.batching import MAX_PIECE_TOKENS, map_pieces

_SEEDS = (1, 2, 3)
_LEAST_ROWS = 8


def layers(
    model: StrPath, task: Patterns = None, *, rows: int = PARTITION_ROWS, **options: Unpack[BackboneOptions]
) -> Layers:
    """MDL of s, of t and of a control task at each layer, from `rows` rows of each partition."""
    require_known(options, BackboneOptions, rows)
    if rows < _LEAST_ROWS:
        raise PibBenchError(f"A codelength takes at least {_LEAST_ROWS} rows a partition, not {rows}.")
    chosen, deliver = one_task(task, options.get("task_dir")), Delivery(options, model, rows)
    spec, device = spec_of(model, options, frozen=True), choose_device(options.get("device", "auto"))
    backbone = load_backbone(spec, device)
    (task_rows,) = load_rows([chosen])
    for warning in coverage_warnings(backbone, [task_rows]):
        deliver.reporter.note(warning)
    texts = probed_texts(task_rows, rows)
    info, own = backbone.info, _codes(backbone, texts)
    del backbone
    untrained = (
        [] if info.random_init else _codes(load_backbone(replace(spec, random_init=True), device), texts)
    )
    return deliver(
        Layers(
            model=info.name,
            revision=info.revision,
            random_init=spec.random_init,
            source=chosen.name,
            notes=[] if untrained else ["This model is not pretrained, so it is its own random control."],
            uniform_bits=2 * len(texts) // len(CORE_PARTITIONS),
            layers=own,
            random_layers=untrained,
        )
    )


def control_labels(texts: Sequence[str]) -> list[bool]:
    """A random label for each word type (Hewitt and Liang 2019). A text takes that of its last word."""
    last_words = [text.split()[-1] for text in texts]
    counts, labels, totals = Counter(last_words), {}, [0, 0]
    for word in shuffled(sorted(counts), seeded("control")):
        # The rarer label so far, which keeps the task balanced.
        labels[word] = totals[1] < totals[0]
        totals[labels[word]] += counts[word]
    return [labels[word] for word in last_words]


@torch.no_grad()
def pooled_layers(backbone: Backbone, texts: Sequence[str]) -> dict[int, Tensor]:
    """By the layer's number, where 0 is the embeddings."""
    rows = backbone.tokenize(texts)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder: Any = backbone.start(sorted({token for row in rows for token in row})).to(backbone.device)
    stop_packing(backbone, encoder)
    widths: list[int] = []

    def pool(ids: Tensor, mask: Tensor) -> Tensor:
        states, mask = encoder.layers(ids, mask), send(mask, backbone.device)
        if not states or any(layer.shape[:2] != mask.shape for layer in states):
            raise PibBenchError(f"{backbone.info.name} does not give each layer's state for each token.")
        widths[:] = [layer.shape[2] for layer in states]
        return torch.cat([mean_state(layer, mask).cpu() for layer in states], dim=1)

    found = map_pieces(pool, rows, backbone, MAX_PIECE_TOKENS).split(widths, dim=1)
    if _starts_with_embeddings(encoder, rows[0]):
        return dict(enumerate(found))
    # State-space models leave out the embeddings, and give their last layer both before and after its norm.
    return dict(enumerate([*found[:-2], found[-1]], start=1))


def _starts_with_embeddings(encoder: Any, row: Tokens) -> bool:
    """Embeddings do not depend on earlier tokens, but for MobileBERT's on the one just before."""
    ids = torch.tensor([row, [*reversed(row[:-2]), *row[-2:]]])
    first = encoder.layers(ids, torch.ones_like(ids))[0][:, -1]
    return same(first[0], first[1])


def _codes(backbone: Backbone, texts: list[str]) -> list[LayerCodes]:
    places = dict(zip(CORE_PARTITIONS, np.split(np.arange(len(texts)), len(CORE_PARTITIONS)), strict=True))
    s, t = ([places[partition] for partition in PROBE_PARTITIONS[probe]] for probe in ("mdl_s", "mdl_t"))
    # On the rows of the t probe, so that all three codes send as many labels.
    t_rows = np.concatenate(t)
    labels = np.array(control_labels([texts[row] for row in t_rows]))

    def bits(features: Features, positive: Any, negative: Any) -> float:
        return fmean(frozen_code(features[positive], features[negative], seed).bits for seed in _SEEDS)

    return [
        LayerCodes(
            layer=layer,
            mdl_s_bits=bits(features, *s),
            mdl_t_bits=bits(features, *t),
            control_bits=bits(features, t_rows[labels], t_rows[~labels]),
        )
        for layer, pooled in pooled_layers(backbone, texts).items()
        for features in [whitened(pooled)]
    ]
