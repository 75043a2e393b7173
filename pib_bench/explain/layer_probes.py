"""`explain layers`: how easily the shortcut (s) and the right feature (t) can be extracted from each layer.

Extractability is measured as a codelength, or minimum description length (MDL): the number of bits needed to
transmit a feature's labels with linear probes on the frozen hidden states. Fewer bits mean an easier feature.
There are two baselines: a control task with random labels, and the same architecture with random weights.
"""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.config import Patterns, TunedOptions
from pib_bench.data.selection import Selection
from pib_bench.errors import PibBenchError
from pib_bench.explain.explanation import Explanation, select_task_or_table, source_fields
from pib_bench.explain.fine_tuning import NOT_PRETRAINED_NOTE, FineTuning, load_random_control
from pib_bench.explain.hooks import layer_indices, layer_states, start_seeded_encoder
from pib_bench.models.backbone import Backbone, to_device
from pib_bench.models.classifier import mean_pool
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.table_protocol import rows_with_groups
from pib_bench.session import Session
from pib_bench.tasks.sampling import texts_for_probing, unrelated_rows
from pib_bench.training.frozen_probes import (
    PARTITION_ROWS,
    Features,
    frozen_probe_codelength,
    whiten_features,
)
from pib_bench.training.micro_batches import MAX_MICRO_BATCH_TOKENS, map_micro_batches

LAYERS_ROWS = PARTITION_ROWS
_MIN_ROWS = 8
_PROBE_SEEDS = (1, 2, 3)
_WORD_CHARACTER = re.compile(r"\w")


class LayerCodes(BaseModel):
    """The codelengths of linear probes on one frozen layer, in bits. A shorter one means an easier feature.

    Each is a mean over three random orders of the rows, and is at most 2 bits above the cost of guessing.

    Attributes:
        layer: The layer's number, where 0 is the embeddings.
        mdl_s_bits: The codelength of the shortcut, which tells `s_only` rows from `neither` rows.
        mdl_t_bits: The codelength of the right feature, which tells `both` rows from `s_only` rows.
        control_bits: The codelength of a control task, whose label is a random function of the last word.
    """

    layer: int
    mdl_s_bits: float
    mdl_t_bits: float
    control_bits: float


class Layers(Explanation):
    """The result of `layers`: the codelengths of the shortcut, the right feature and a control, by layer.

    Attributes:
        uniform_bits: The codelength of guessing, which is one bit for each label.
        layers: The codelengths at each layer of the model.
        random_layers: The same for a copy with random weights. Empty if the model is not pretrained.
    """

    method: Literal["layers"] = "layers"
    uniform_bits: int
    layers: list[LayerCodes]
    random_layers: list[LayerCodes]


def load_and_measure_layers(
    model: object, task: Patterns, rows_per_partition: int, options: TunedOptions
) -> Layers:
    """Load a model without training it, and probe each of its layers and those of a random copy."""
    selection = select_task_or_table(task, options)
    notes = _check_row_count(selection, rows_per_partition)
    session = Session.open(model, options, selection, frozen=True)
    texts = _probed_texts(selection, rows_per_partition)
    layers = _layer_codelengths(session.backbone, texts)

    info = session.backbone.info
    spec = session.spec
    executor = session.executor
    # Free the model's memory before the random copy is loaded.
    del session
    random_layers = []
    if not info.random_init:
        random_layers = _layer_codelengths(load_random_control(spec, executor), texts)
    fields = {"model": info.name, "revision": info.revision, "random_init": options["random_init"]}
    return _make_result(fields | source_fields(selection), notes, texts, layers, random_layers)


def measure_layers(tuning: FineTuning) -> Layers:
    """Probe each layer of a model that is already loaded, with its weights from before fine-tuning."""
    notes = _check_row_count(tuning.selection, tuning.rows_per_partition)
    texts = _probed_texts(tuning.selection, tuning.rows_per_partition)
    with tuning.classifier.before_tuning():
        layers = _layer_codelengths(tuning.classifier.backbone, texts)
    random_layers = []
    if tuning.random_control:
        random_layers = _layer_codelengths(tuning.random_control, texts)
    return _make_result(tuning.explanation_fields(), notes, texts, layers, random_layers)


def _make_result(
    fields: dict[str, Any],
    notes: list[str],
    texts: Sequence[str],
    layers: list[LayerCodes],
    random_layers: list[LayerCodes],
) -> Layers:
    if not random_layers:
        notes = [*notes, NOT_PRETRAINED_NOTE]
    # Each probe tells two of the partitions apart.
    uniform_bits = 2 * len(texts) // len(CORE_PARTITIONS)
    return Layers(
        **fields, notes=notes, uniform_bits=uniform_bits, layers=layers, random_layers=random_layers
    )


def _probed_texts(selection: Selection, rows_per_partition: int) -> list[str]:
    rows = rows_with_groups(selection.table) if selection.table else selection.rows[0]
    return texts_for_probing(rows, rows_per_partition)


def _check_row_count(selection: Selection, requested: int) -> list[str]:
    """Raise `PibBenchError` if there are too few rows. Return a note if a table has fewer than requested."""
    if requested < _MIN_ROWS:
        raise PibBenchError(f"A codelength takes at least {_MIN_ROWS} rows a partition, not {requested}.")
    table = selection.table
    if table is None:
        return []
    sizes = Counter(unrelated_rows(rows_with_groups(table)).table["partition"].to_pylist())
    smallest_partition = min(CORE_PARTITIONS, key=sizes.__getitem__)
    available = sizes[smallest_partition]
    noun = "row" if available == table.size(smallest_partition) else "unrelated row"
    shortage = f"the table has {pluralize(available, noun)} of {table.labels.meaning(smallest_partition)}"
    if available < _MIN_ROWS:
        raise PibBenchError(f"A codelength takes at least {_MIN_ROWS} rows a partition, and {shortage}.")
    if available < requested:
        return [f"Each partition gives {available:,} rows in place of {requested:,}, since {shortage}."]
    return []


def control_labels(texts: Sequence[str]) -> list[bool]:
    """Label each text by its last word, as a control task for a probe (Hewitt and Liang 2019).

    The word types are taken in a random order, and each gets the label that fewer texts have so far.
    """
    last_words = [_last_word(text) for text in texts]
    counts = Counter(last_words)
    labels = {}
    label_totals = [0, 0]
    for word in shuffled(sorted(counts), seeded_random("control")):
        # Give the word the label that is rarer so far, which keeps the task balanced.
        labels[word] = label_totals[1] < label_totals[0]
        label_totals[labels[word]] += counts[word]
    return [labels[word] for word in last_words]


def _last_word(text: str) -> str:
    # Skip a full stop that stands alone, which would give most of a user's texts the same label.
    for word in reversed(text.split()):
        if _WORD_CHARACTER.search(word):
            return word
    return text


@torch.no_grad()
def pooled_layers(backbone: Backbone, texts: Sequence[str]) -> dict[int, Tensor]:
    """Return the texts' mean-pooled hidden states, as (texts, units), by layer. Layer 0 is the embeddings."""
    rows = backbone.tokenize(texts)
    encoder = start_seeded_encoder(backbone, rows)
    widths: list[int] = []

    def pool_and_concatenate(ids: Tensor, mask: Tensor) -> Tensor:
        states = layer_states(backbone, encoder, ids, mask)
        widths[:] = [state.shape[2] for state in states]
        mask = to_device(mask, backbone.device)
        return torch.cat([mean_pool(state, mask).cpu() for state in states], dim=1)

    pooled = map_micro_batches(pool_and_concatenate, rows, backbone, MAX_MICRO_BATCH_TOKENS).split(
        widths, dim=1
    )
    indices = layer_indices(backbone, encoder, max(rows, key=len))
    return {layer: pooled[index] for layer, index in indices.items()}


def _layer_codelengths(backbone: Backbone, texts: list[str]) -> list[LayerCodes]:
    """Probe each layer. `texts` holds equally many rows of each of `CORE_PARTITIONS`, in that order."""
    row_indices = np.split(np.arange(len(texts)), len(CORE_PARTITIONS))
    rows_of = dict(zip(CORE_PARTITIONS, row_indices, strict=True))
    s_classes = [rows_of[partition] for partition in S_PROBE.tested]
    t_classes = [rows_of[partition] for partition in T_PROBE.tested]
    # The control task uses the rows of the t probe, so that all three codes transmit equally many labels.
    control_rows = np.concatenate(t_classes)
    is_positive = np.array(control_labels([texts[row] for row in control_rows]))

    def codelength(features: Features, positive_rows: Any, negative_rows: Any) -> float:
        codes = [
            frozen_probe_codelength(features[positive_rows], features[negative_rows], seed)
            for seed in _PROBE_SEEDS
        ]
        return fmean(code.bits for code in codes)

    layers = []
    for layer, pooled in pooled_layers(backbone, texts).items():
        features = whiten_features(pooled)
        layers.append(
            LayerCodes(
                layer=layer,
                mdl_s_bits=codelength(features, *s_classes),
                mdl_t_bits=codelength(features, *t_classes),
                control_bits=codelength(features, control_rows[is_positive], control_rows[~is_positive]),
            )
        )
    return layers
