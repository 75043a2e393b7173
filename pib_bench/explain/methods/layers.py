"""Where in a model s and t can be read: frozen codelengths at every layer, beside two controls."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal, Unpack

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench._util.keywords import takes_options
from pib_bench.config import LAYERS_OPTIONS, Patterns, TunedOptions
from pib_bench.data.selection import Selection
from pib_bench.errors import PibBenchError
from pib_bench.explain.bars import WIDTH
from pib_bench.explain.explanation import Explanation, source_fields, task_or_table
from pib_bench.explain.fine_tuning import OWN_CONTROL, FineTuning, random_copy
from pib_bench.explain.output import ExplanationOutput
from pib_bench.explain.states import layer_places, layer_states, seeded_encoder
from pib_bench.models.backbone import Backbone, send
from pib_bench.models.classifier import mean_state
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import FEATURE_STYLES, GREY
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.session import Session
from pib_bench.tasks.mixes import probed_texts
from pib_bench.training.batching import MAX_PIECE_TOKENS, map_pieces
from pib_bench.training.frozen import PARTITION_ROWS, Features, frozen_code, whitened

_SEEDS = (1, 2, 3)
_LEAST_ROWS = 8
_HAS_LETTER = re.compile(r"\w")


class LayerCodes(BaseModel):
    """One layer's frozen codelengths. Layer 0 is the embeddings."""

    layer: int
    mdl_s_bits: float
    mdl_t_bits: float
    control_bits: float


class Layers(Explanation):
    """The codelengths of s, t and a control task at each layer, in a model and in a random copy."""

    method: Literal["layers"] = "layers"
    # What guessing costs.
    uniform_bits: int
    layers: list[LayerCodes]
    random_layers: list[LayerCodes]

    def report(self) -> Iterator[RenderableType]:
        columns = ("MDL(s)", "MDL(t)", "control")
        models = [layers for layers in (self.layers, self.random_layers) if layers]
        rows = table("layer", *columns, *(f"random: {name}" for name in columns if self.random_layers))
        for codes in zip(*models, strict=True):
            bits = (
                value for code in codes for value in (code.mdl_s_bits, code.mdl_t_bits, code.control_bits)
            )
            rows.add_row(str(codes[0].layer), *(f"{value:.0f}" for value in bits))
        yield rows
        yield f"\nIn bits, where guessing costs {self.uniform_bits}. Layer 0 is the embeddings."

    def conclusion(self) -> list[str]:
        s, t = self.layers[-1].mdl_s_bits, self.layers[-1].mdl_t_bits
        target = f"{self.label(1)} from {self.label(0)}" if self.table else "whether the right feature holds"
        return [
            f"At the last layer, telling whether the shortcut (s) holds costs {s:.0f} bits, and telling "
            f"{target} (t) costs {t:.0f}. A model tends to take the cheaper feature.",
            "These probes do not fine-tune. `evaluate` measures which feature this model takes.",
        ]

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 3.4))
        axes = figure.subplots()
        numbers = [code.layer for code in self.layers]
        series = {
            "MDL(s)": ("mdl_s_bits", FEATURE_STYLES["s"]),
            "MDL(t)": ("mdl_t_bits", FEATURE_STYLES["t"]),
            "control task": ("control_bits", {"color": GREY, "marker": "^"}),
        }
        for name, (field, style) in series.items():
            axes.plot(numbers, [getattr(code, field) for code in self.layers], label=name, **style)
            if self.random_layers:
                bits = [getattr(code, field) for code in self.random_layers]
                axes.plot(
                    numbers, bits, label=f"{name}, random model", linestyle="--", fillstyle="none", **style
                )
        axes.set(xlabel="Layer", ylabel=f"Bits (guessing costs {self.uniform_bits})", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside right center")
        return figure


@takes_options(LAYERS_OPTIONS)
def layers(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = PARTITION_ROWS,
    **options: Unpack[TunedOptions],
) -> Layers:
    """Measure how easily s and t can be read from each layer, before any fine-tuning.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many rows of each partition to probe.

    Returns:
        The codelengths at each layer, beside a control task and a random model.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    destination, selection = ExplanationOutput(model, rows, options), task_or_table(task, options)
    notes = _scarcity(selection, rows)
    session = Session.open(model, options, selection, frozen=True)
    texts = probed_texts(session.rows[0], rows)
    info, own = session.backbone.info, _codes(session.backbone, texts)
    spec, executor = session.spec, session.executor
    del session
    untrained = [] if info.random_init else _codes(random_copy(spec, executor), texts)
    fields = {
        "model": info.name,
        "revision": info.revision,
        "random_init": options["random_init"],
        "notes": notes,
    }
    return destination.deliver(_result(fields | source_fields(selection), texts, own, untrained))


def measure_layers(tuning: FineTuning) -> Layers:
    """Probe the model that was fine-tuned, as it was before."""
    fields = tuning.named_fields() | {"notes": _scarcity(tuning.selection, tuning.size)}
    texts = probed_texts(tuning.rows, tuning.size)
    with tuning.classifier.before_tuning():
        own = _codes(tuning.classifier.backbone, texts)
    return _result(fields, texts, own, _codes(tuning.untrained, texts) if tuning.untrained else [])


def _result(
    fields: dict[str, Any], texts: Sequence[str], own: list[LayerCodes], untrained: list[LayerCodes]
) -> Layers:
    bits = 2 * len(texts) // len(CORE_PARTITIONS)
    result = Layers(**fields, uniform_bits=bits, layers=own, random_layers=untrained)
    result.notes += [OWN_CONTROL] * (not untrained)
    return result


def _scarcity(selection: Selection, wanted: int) -> list[str]:
    """Say if a table has fewer rows than were asked for, and refuse too few."""
    if wanted < _LEAST_ROWS:
        raise PibBenchError(f"A codelength takes at least {_LEAST_ROWS} rows a partition, not {wanted}.")
    if (own := selection.own) is None:
        return []
    scarcest = min(CORE_PARTITIONS, key=own.size)
    size = own.size(scarcest)
    has = f"the table has {pluralize(size, 'row')} of {own.labels.meaning(scarcest)}"
    if size < _LEAST_ROWS:
        raise PibBenchError(f"A codelength takes at least {_LEAST_ROWS} rows a partition, and {has}.")
    return [f"Each partition gives {size:,} rows in place of {wanted:,}, since {has}."] * (size < wanted)


def control_labels(texts: Sequence[str]) -> list[bool]:
    """Label each text by its last word, where each word type has a random label (Hewitt and Liang 2019)."""
    # Not a full stop that stands alone, which would give most of a user's texts one label.
    last_words = [next(filter(_HAS_LETTER.search, reversed(text.split())), text) for text in texts]
    counts, labels, totals = Counter(last_words), {}, [0, 0]
    for word in shuffled(sorted(counts), seeded_random("control")):
        # The rarer label so far, which keeps the task balanced.
        labels[word] = totals[1] < totals[0]
        totals[labels[word]] += counts[word]
    return [labels[word] for word in last_words]


@torch.no_grad()
def pooled_layers(backbone: Backbone, texts: Sequence[str]) -> dict[int, Tensor]:
    """Return each text's mean state by the layer's number, where 0 is the embeddings."""
    rows = backbone.tokenize(texts)
    encoder = seeded_encoder(backbone, rows)
    widths: list[int] = []

    def pool(ids: Tensor, mask: Tensor) -> Tensor:
        states, mask = layer_states(backbone, encoder, ids, mask), send(mask, backbone.device)
        widths[:] = [layer.shape[2] for layer in states]
        return torch.cat([mean_state(layer, mask).cpu() for layer in states], dim=1)

    found = map_pieces(pool, rows, backbone, MAX_PIECE_TOKENS).split(widths, dim=1)
    places = layer_places(backbone, encoder, max(rows, key=len))
    return {number: found[place] for number, place in places.items()}


def _codes(backbone: Backbone, texts: list[str]) -> list[LayerCodes]:
    places = dict(zip(CORE_PARTITIONS, np.split(np.arange(len(texts)), len(CORE_PARTITIONS)), strict=True))
    s, t = ([places[partition] for partition in probe.tested] for probe in (S_PROBE, T_PROBE))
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
