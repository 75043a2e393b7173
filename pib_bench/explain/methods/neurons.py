"""Which single units track s or t, and whether a prediction needs them more than others."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar, Unpack

import torch
from torch import Tensor

from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.carriers import Sentence, as_shares, even_shares, shares_on
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.effects import Effect, effect_of, errors_of
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.explain.methods.neurons_result import FeatureUnits, Neurons, Silencing, TracedSentence, Unit
from pib_bench.explain.methods.neurons_units import (
    LEAST_ROWS,
    can_tell,
    correlation_estimate,
    layer_taps,
    renumbered,
    silencing,
    tracking,
)
from pib_bench.explain.states import word_states
from pib_bench.explain.taps import tapped, trial_encoder
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model
from pib_bench.results.partitions import TRUTH
from pib_bench.tasks.task import Task

Kept = TypeVar("Kept")
_UNITS_SHOWN = 3
# Of each layer's units. The first is one unit.
_DOSES = (0, 0.05, 0.25)
# The verdict rests on the last dose alone, where beating 19 draws is a test at 5%.
_DRAWS, _LAST_DRAWS = 4, 19
_TOO_FEW = f"{2 * LEAST_ROWS} test rows each of two partitions that differ in it alone"


@takes_options(TunedOptions)
def neurons(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 50,
    **options: Unpack[TunedOptions],
) -> Neurons:
    """Fine-tune a model, find the single units that track s and t, and silence them.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use: half to choose units, and half to judge them.

    Returns:
        The best units with their responses by word, and what silencing them and random ones does.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad, or no layer can be silenced.
    """
    if rows < 2 * LEAST_ROWS:
        raise PibBenchError(f"Finding units takes at least {2 * LEAST_ROWS} rows a partition, not {rows}.")
    tuning = FineTuning(model, task, rows, options, require_units)
    return tuning.output.deliver(measure_neurons(tuning))


def require_units(_: Task, backbone: Backbone) -> None:
    layer_taps(backbone, *trial_encoder(backbone))


def measure_neurons(tuning: FineTuning) -> Neurons:
    sentences = tuning.sentences()
    # Units are chosen on one half and judged on the other, since some of thousands always fit by chance.
    halves = sentences[::2], sentences[1::2]
    told = [name for name in "st" if all(can_tell(name, [row.partition for row in half]) for half in halves)]
    if not told:
        raise PibBenchError(f"Finding the units of s or t takes {_TOO_FEW}.")
    notes = [f"Units of {name} are left out: that takes {_TOO_FEW}." for name in "st" if name not in told]
    study = _Study(tuning.classifier, *halves)
    tracked = [study.units_of(feature) for feature in told]
    return Neurons(
        **tuning.common_fields(tuning.notes(sentences) + notes),
        rows=len(halves[1]),
        errors=errors_of(halves[1], study.margins),
        tracked=tracked,
    )


class _Study:
    """Chooses units on some rows, and judges them on others."""

    def __init__(self, tuned: TunedClassifier, chosen_on: list[Sentence], held_out: list[Sentence]) -> None:
        self._tuned, self._chosen_on, self._held_out = tuned, chosen_on, held_out
        # All tokens are made known first, since a new one restarts the encoder.
        trial, _ = tuned.trial_ids(), tuned.tokenize([row.text for row in (*chosen_on, *held_out)])
        self._taps = layer_taps(tuned.backbone, tuned.classifier.encoder, trial)
        self.margins = tuned.margins([row.text for row in held_out])
        self._choosing, self._judging = self._row_means(chosen_on), self._row_means(held_out)
        self._means = {layer: values.mean(dim=0) for layer, values in self._choosing.items()}

    def units_of(self, feature: str) -> FeatureUnits:
        found, checked = (
            {
                layer: tracking(values, feature, [row.partition for row in rows])
                for layer, values in means.items()
            }
            for rows, means in ((self._chosen_on, self._choosing), (self._held_out, self._judging))
        )
        ranked = {
            layer: values.abs().argsort(descending=True, stable=True) for layer, values in found.items()
        }
        leaders = [(layer, int(index)) for layer, order in ranked.items() for index in order[:_UNITS_SHOWN]]
        best = sorted(leaders, key=lambda unit: -abs(found[unit[0]][unit[1]]))[:_UNITS_SHOWN]
        lacking = torch.tensor([not getattr(TRUTH[row.partition], feature) for row in self._chosen_on])
        rests = torch.stack([self._choosing[layer][lacking, index].mean() for layer, index in best])
        signs = torch.stack([found[layer][index].sign() for layer, index in best])
        responses = self._by_row(
            self._held_out,
            lambda states: (
                (torch.stack([states[layer][:, index] for layer, index in best], 1) - rests) * signs
            ),
        )
        having = [n for n, row in enumerate(self._held_out) if getattr(TRUTH[row.partition], feature)]
        carriers = [self._held_out[n] for n in having]
        units = [
            Unit(
                layer=layer,
                index=index,
                correlation=correlation_estimate(float(checked[layer][index]), len(self._held_out)),
                on_words=getattr(
                    shares_on(carriers, [as_shares(responses[n][:, place].tolist()) for n in having]), feature
                ),
            )
            for place, (layer, index) in enumerate(best)
        ]
        examples = {row.partition: n for n, row in reversed(list(enumerate(self._held_out)))}
        return FeatureUnits(
            feature=feature,
            units=units,
            median_correlation=float(torch.cat(list(checked.values())).abs().median()),
            even_share=getattr(even_shares(carriers), feature),
            silenced=[self._silenced(ranked, dose) for dose in _DOSES],
            sentences=[
                TracedSentence(**self._held_out[n].model_dump(), responses=responses[n][:, 0].tolist())
                for n in sorted(examples.values())
            ],
        )

    def _silenced(self, ranked: dict[int, Tensor], dose: float) -> Silencing:
        size = max(1, math.floor(dose * min(map(len, ranked.values()))))
        draws = range(_LAST_DRAWS if dose == _DOSES[-1] else _DRAWS)
        random = [self._without(renumbered(ranked, draw), size) for draw in draws]
        return Silencing(
            units=size,
            effect=self._without(ranked, size),
            random_changed=[effect.changed.value for effect in random],
            random_margin_shifts=[effect.mean_margin_shift for effect in random],
        )

    def _without(self, ranked: dict[int, Tensor], size: int) -> Effect:
        units = {layer: order[:size] for layer, order in ranked.items()}
        with tapped(self._tuned.classifier.encoder, silencing(self._taps, units, self._means)):
            after = self._tuned.margins([row.text for row in self._held_out])
        return effect_of(self._held_out, self.margins, after)

    def _row_means(self, rows: Sequence[Sentence]) -> dict[int, Tensor]:
        """Return each layer's mean state over each row's words, as (rows, units)."""
        found = self._by_row(rows, lambda states: {layer: states[layer].mean(dim=0) for layer in self._taps})
        return {layer: torch.stack([row[layer] for row in found]) for layer in self._taps}

    def _by_row(self, rows: Sequence[Sentence], keep: Callable[[dict[int, Tensor]], Kept]) -> list[Kept]:
        """Keep some of each row's states, since all of a table's long texts would not fit in memory."""
        tuned = self._tuned
        tokens = tuned.tokenize([row.text for row in rows])
        spans = [tuned.word_spans(row.words, row.spaces) for row in rows]
        states = word_states(tuned.backbone, tuned.classifier.encoder, tokens, spans)
        found = {number: keep(layers) for number, layers in states}
        return [found[number] for number in range(len(rows))]
