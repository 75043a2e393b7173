"""`explain neurons`: find the units that track the shortcut (s) or the right feature (t), and ablate them.

A unit, or neuron, is one dimension of a layer's hidden state. It tracks a feature if its activation is
correlated with that feature, controlling for the other one. To silence a unit is to mean-ablate it: its
activation at every token is replaced by its mean over the rows on which units are selected.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, Literal, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import Effect, TunedClassifier, measure_effect, partition_errors
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.hooks import (
    Edits,
    HookPoint,
    apply_edits,
    layer_indices,
    start_sample_encoder,
    trace_activations,
    word_states,
)
from pib_bench.explain.sentences import FEATURES, Sentence, feature_shares, normalize_scores, uniform_shares
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.stats.estimates import Estimate
from pib_bench.tasks.task import Task

Summary = TypeVar("Summary")

NEURONS_ROWS = 50
# A correlation needs this many rows with the feature and as many without, which agree on the other feature.
_MIN_ROWS_PER_HALF = 4
MIN_NEURONS_ROWS = 2 * _MIN_ROWS_PER_HALF
_ROWS_NEEDED = f"{MIN_NEURONS_ROWS} test rows each of two partitions that differ in it alone"
_TOP_UNITS = 3
# How many units to ablate in each layer, as fractions of the narrowest layer's width. At least one unit is
# always ablated, so 0 means one.
_ABLATED_FRACTIONS = (0, 0.05, 0.25)
# Only the largest ablation is tested for significance. Beating all of 19 random draws is a test at 5%.
_RANDOM_DRAWS = 4
_RANDOM_DRAWS_FOR_TEST = 19


class Unit(BaseModel):
    """One dimension of a layer's hidden state, and how well it tracks a feature.

    Attributes:
        layer: The layer's number, from 1.
        index: The unit's index in the hidden state, from 0.
        correlation: The partial correlation between the feature and the unit's mean activation over a row's
            words, controlling for the other feature. It is measured on held-out rows.
        on_words: The share of the unit's absolute response that falls on the words that express the feature.
            A response is the activation at a word, minus the mean in the rows that lack the feature. None if
            no such words are marked.
    """

    layer: int
    index: int
    correlation: Estimate
    on_words: float | None

    @property
    def tracks_feature(self) -> bool:
        """Whether the 95% confidence interval of the correlation excludes 0."""
        return not self.correlation.low <= 0 <= self.correlation.high


class Silencing(BaseModel):
    """The effect of mean-ablating each layer's top units, and of ablating as many random units.

    Attributes:
        units: The number of units ablated in each layer.
        effect: The effect of ablating the top units.
        random_changed: The fraction of predictions that change, for each random draw of units.
        random_margin_shifts: The mean absolute change in the logit margin, for each random draw.
    """

    units: int
    effect: Effect
    random_changed: list[float]
    random_margin_shifts: list[float]

    @property
    def beaten(self) -> int:
        """The number of random draws that shift the logit margins less than the top units do."""
        return sum(shift < self.effect.mean_margin_shift for shift in self.random_margin_shifts)

    @property
    def beats_every_draw(self) -> bool:
        """Whether the top units shift the margins more than every random draw does."""
        return self.beaten == len(self.random_margin_shifts)


class TracedSentence(Sentence):
    """A test row with one unit's response to each word.

    Attributes:
        responses: The unit's activation at each word, minus its mean in the rows that lack the feature. The
            sign is chosen so that the feature raises the response.
    """

    responses: list[float]


class FeatureUnits(BaseModel):
    """The units that best track one feature, scored on rows that were not used to select them.

    Attributes:
        feature: `s` or `t`.
        units: The three top units over all layers, best first. They are ranked by absolute correlation on
            the rows that selected them, so their held-out correlations may be in another order.
        median_correlation: The median absolute correlation over all units, as a baseline for `correlation`.
        even_share: The fraction of words that express the feature, as a baseline for `on_words`.
        silenced: The effects of ablating each layer's top unit, its top 5% and its top 25%.
        sentences: One row of each partition, with the best unit's responses.
    """

    feature: str
    units: list[Unit]
    median_correlation: float
    even_share: float | None
    silenced: list[Silencing]
    sentences: list[TracedSentence]

    @property
    def lowest_mean_error(self) -> float:
        """The lowest error rate, averaged over partitions, that any of the ablations gives."""
        return min(fmean(ablation.effect.errors.values()) for ablation in self.silenced)


class Neurons(TunedExplanation):
    """The result of `neurons`: the units that track each feature, and the effect of ablating them.

    Attributes:
        rows: The number of held-out rows on which the units were scored.
        errors: Each partition's error rate on those rows, with no unit ablated.
        tracked: The results for the shortcut (s) and the right feature (t). A feature is left out if there
            are too few rows to tell it from the other.
    """

    method: Literal["neurons"] = "neurons"
    rows: int
    errors: dict[Partition, float]
    tracked: list[FeatureUnits]


def require_layer_outputs(_: Task, backbone: Backbone) -> None:
    """Raise `PibBenchError` unless a forward hook can edit the hidden state of each layer."""
    encoder, ids = start_sample_encoder(backbone)
    find_layer_outputs(backbone, encoder, ids)


def measure_neurons(tuning: FineTuning) -> Neurons:
    """Select the top units for each feature on half of the test rows. Score and ablate them on the rest."""
    sentences = tuning.sentences()
    # Among thousands of units some always correlate by chance, so they must be scored on other rows.
    selection_rows = sentences[::2]
    held_out_rows = sentences[1::2]
    notes = tuning.notes_on(sentences)
    features = []
    for feature in FEATURES:
        if _has_enough_rows(feature, selection_rows) and _has_enough_rows(feature, held_out_rows):
            features.append(feature)
        else:
            notes.append(f"Units of {feature} are left out: that takes {_ROWS_NEEDED}.")
    if not features:
        raise PibBenchError(f"Finding the units of s or t takes {_ROWS_NEEDED}.")
    analysis = _UnitAnalysis(tuning.classifier, selection_rows, held_out_rows)
    tracked = [analysis.analyze(feature) for feature in features]
    return Neurons(
        **tuning.result_fields(notes),
        rows=len(held_out_rows),
        errors=partition_errors(held_out_rows, analysis.held_out_margins),
        tracked=tracked,
    )


class _UnitAnalysis:
    """Selects units on one set of rows, and scores and ablates them on a held-out set."""

    def __init__(
        self, tuned: TunedClassifier, selection_rows: list[Sentence], held_out_rows: list[Sentence]
    ) -> None:
        self._tuned = tuned
        self._selection_rows = selection_rows
        self._held_out_rows = held_out_rows
        # Tokenize everything first, because a new token makes the classifier rebuild its encoder.
        sample_ids = tuned.sample_ids()
        tuned.tokenize([row.text for row in (*selection_rows, *held_out_rows)])
        self._layer_outputs = find_layer_outputs(tuned.backbone, tuned.classifier.encoder, sample_ids)
        self.held_out_margins = tuned.margins([row.text for row in held_out_rows])
        self._selection_activations = self._mean_activations(selection_rows)
        self._held_out_activations = self._mean_activations(held_out_rows)
        self._unit_means = {
            layer: values.mean(dim=0) for layer, values in self._selection_activations.items()
        }

    def analyze(self, feature: str) -> FeatureUnits:
        """Find, score and ablate the units that best track `s` or `t`."""
        correlations = _correlate_layers(self._selection_activations, feature, self._selection_rows)
        held_out_correlations = _correlate_layers(self._held_out_activations, feature, self._held_out_rows)
        rankings = {
            layer: values.abs().argsort(descending=True, stable=True)
            for layer, values in correlations.items()
        }
        top_units = _top_units(correlations, rankings)
        responses = self._word_responses(feature, top_units, correlations)

        rows_with_feature = []
        responses_with_feature = []
        for row, row_responses in zip(self._held_out_rows, responses, strict=True):
            if _has_feature(row.partition, feature):
                rows_with_feature.append(row)
                responses_with_feature.append(row_responses)
        units = []
        for rank, (layer, index) in enumerate(top_units):
            weights = [normalize_scores(by_word[:, rank].tolist()) for by_word in responses_with_feature]
            correlation = float(held_out_correlations[layer][index])
            units.append(
                Unit(
                    layer=layer,
                    index=index,
                    correlation=_with_fisher_interval(correlation, len(self._held_out_rows)),
                    on_words=feature_shares(rows_with_feature, weights).for_feature(feature),
                )
            )

        examples: dict[Partition, TracedSentence] = {}
        for row, row_responses in zip(self._held_out_rows, responses, strict=True):
            if row.partition not in examples:
                best_unit_responses = row_responses[:, 0].tolist()
                examples[row.partition] = TracedSentence(**row.model_dump(), responses=best_unit_responses)
        return FeatureUnits(
            feature=feature,
            units=units,
            median_correlation=float(torch.cat(list(held_out_correlations.values())).abs().median()),
            even_share=uniform_shares(rows_with_feature).for_feature(feature),
            silenced=[self._compare_with_random(rankings, fraction) for fraction in _ABLATED_FRACTIONS],
            sentences=list(examples.values()),
        )

    def _word_responses(
        self, feature: str, units: Sequence[tuple[int, int]], correlations: Mapping[int, Tensor]
    ) -> list[Tensor]:
        """Return each held-out row's responses, as (words, units). `TracedSentence` defines a response."""
        lacks_feature = torch.tensor(
            [not _has_feature(row.partition, feature) for row in self._selection_rows]
        )
        baselines = torch.stack(
            [self._selection_activations[layer][lacks_feature, index].mean() for layer, index in units]
        )
        signs = torch.stack([correlations[layer][index].sign() for layer, index in units])

        def responses(states: dict[int, Tensor]) -> Tensor:
            activations = torch.stack([states[layer][:, index] for layer, index in units], dim=1)
            return (activations - baselines) * signs

        return self._summarize_states(self._held_out_rows, responses)

    def _compare_with_random(self, rankings: dict[int, Tensor], fraction: float) -> Silencing:
        """Ablate the top fraction of each layer's units, and then several random sets of the same size."""
        narrowest_layer = min(len(ranking) for ranking in rankings.values())
        count = max(1, math.floor(fraction * narrowest_layer))
        draws = _RANDOM_DRAWS_FOR_TEST if fraction == _ABLATED_FRACTIONS[-1] else _RANDOM_DRAWS
        random_effects = [self._ablate_top(permute_units(rankings, seed), count) for seed in range(draws)]
        return Silencing(
            units=count,
            effect=self._ablate_top(rankings, count),
            random_changed=[effect.changed.value for effect in random_effects],
            random_margin_shifts=[effect.mean_margin_shift for effect in random_effects],
        )

    def _ablate_top(self, rankings: dict[int, Tensor], count: int) -> Effect:
        """Measure the effect on the held-out rows of ablating the first `count` units of each ranking."""
        units = {layer: ranking[:count] for layer, ranking in rankings.items()}
        edits = mean_ablation_edits(self._layer_outputs, units, self._unit_means)
        with apply_edits(self._tuned.classifier.encoder, edits):
            margins = self._tuned.margins([row.text for row in self._held_out_rows])
        return measure_effect(self._held_out_rows, self.held_out_margins, margins)

    def _mean_activations(self, rows: Sequence[Sentence]) -> dict[int, Tensor]:
        """Return each layer's hidden state averaged over each row's words, as (rows, units)."""
        layers = list(self._layer_outputs)
        by_row = self._summarize_states(
            rows, lambda states: {layer: states[layer].mean(dim=0) for layer in layers}
        )
        return {layer: torch.stack([means[layer] for means in by_row]) for layer in layers}

    def _summarize_states(
        self, rows: Sequence[Sentence], summarize: Callable[[dict[int, Tensor]], Summary]
    ) -> list[Summary]:
        """Apply `summarize` to each row's word states, which are too large to keep for every row."""
        tuned = self._tuned
        tokens = tuned.tokenize([row.text for row in rows])
        spans = [tuned.word_spans(row.words, row.spaces) for row in rows]
        summaries = {}
        for index, states in word_states(tuned.backbone, tuned.classifier.encoder, tokens, spans):
            summaries[index] = summarize(states)
        return [summaries[index] for index in range(len(rows))]


def find_layer_outputs(backbone: Backbone, encoder: Any, ids: Tensor) -> dict[int, HookPoint]:
    """Find, for each layer from 1, the first module whose output equals that layer's hidden state."""
    indices = layer_indices(backbone, encoder, ids[0].tolist())
    activations, states = trace_activations(encoder, ids)
    layer_outputs = {}
    for layer, index in indices.items():
        if layer == 0:
            continue
        state = states[index].flatten()
        for point, value in activations:
            if point.is_output and torch.equal(value, state):
                layer_outputs[layer] = point
                break
        else:
            raise PibBenchError(
                f"Silencing units does not apply: no module of {backbone.info.name} "
                f"puts out the state of layer {layer}."
            )
    return layer_outputs


def mean_ablation_edits(
    layer_outputs: Mapping[int, HookPoint], units: Mapping[int, Tensor], means: Mapping[int, Tensor]
) -> Edits:
    """Return the edits that replace some units' activations with their means, at every token.

    Args:
        layer_outputs: Where each layer's hidden state is computed.
        units: The indices of the units to ablate in each layer.
        means: The mean activation of every unit in each layer.
    """

    def ablate(layer: int, state: Tensor) -> None:
        state[..., units[layer].to(state.device)] = means[layer][units[layer]].to(state)

    return {point: partial(ablate, layer) for layer, point in layer_outputs.items()}


def permute_units(rankings: Mapping[int, Tensor], seed: int) -> dict[int, Tensor]:
    """Turn each layer's ranking of units into a random one, by applying the same permutation in every layer.

    Residual connections carry a unit's value from layer to layer, so the same indices tend to rank highly in
    all of them. Independent draws for each layer would remove far more of the state, which is unfair.
    """
    permuted = {}
    for layer, ranking in rankings.items():
        permutation = torch.randperm(len(ranking), generator=torch.Generator().manual_seed(seed))
        permuted[layer] = permutation[ranking]
    return permuted


def partial_correlations(values: Tensor, feature: str, partitions: Sequence[Partition]) -> Tensor:
    """Return each column's partial correlation with `s` or `t`, controlling for the other feature.

    Args:
        values: Activations, as (rows, units). A constant column gets a correlation of 0.
        feature: `s` or `t`.
        partitions: Each row's partition, which gives its values of both features.
    """
    has_feature, has_other = _feature_masks(feature, partitions)
    residuals = torch.cat([has_feature[:, None].double(), values.double()], dim=1)
    for stratum in (has_other, ~has_other):
        residuals[stratum] -= residuals[stratum].mean(dim=0)
    norms = residuals.norm(dim=0)
    correlations = residuals[:, 0] @ residuals[:, 1:] / (norms[0] * norms[1:])
    return torch.nan_to_num(correlations, 0).clamp(-1, 1)


def _correlate_layers(
    activations: Mapping[int, Tensor], feature: str, rows: Sequence[Sentence]
) -> dict[int, Tensor]:
    """Return, by layer, each unit's correlation with one of s and t, controlling for the other."""
    partitions = [row.partition for row in rows]
    return {layer: partial_correlations(values, feature, partitions) for layer, values in activations.items()}


def _top_units(correlations: Mapping[int, Tensor], rankings: Mapping[int, Tensor]) -> list[tuple[int, int]]:
    """Return the layer and index of the units with the largest absolute correlations, best first."""
    candidates = []
    for layer, ranking in rankings.items():
        candidates += [(layer, int(index)) for index in ranking[:_TOP_UNITS]]
    candidates.sort(key=lambda unit: -abs(correlations[unit[0]][unit[1]]))
    return candidates[:_TOP_UNITS]


def _with_fisher_interval(correlation: float, row_count: int) -> Estimate:
    """Give a partial correlation its 95% confidence interval, by Fisher's z-transformation."""
    z = math.atanh(correlation * (1 - 1e-12))
    half_width = 1.96 / math.sqrt(row_count - 4)
    return Estimate(value=correlation, low=math.tanh(z - half_width), high=math.tanh(z + half_width))


def _has_enough_rows(feature: str, rows: Sequence[Sentence]) -> bool:
    """Return whether enough rows differ in this feature while they agree on the other."""
    has_feature, has_other = _feature_masks(feature, [row.partition for row in rows])
    for stratum in (has_other, ~has_other):
        with_feature = int(has_feature[stratum].sum())
        without_feature = int((~has_feature[stratum]).sum())
        if min(with_feature, without_feature) >= _MIN_ROWS_PER_HALF:
            return True
    return False


def _feature_masks(feature: str, partitions: Sequence[Partition]) -> tuple[Tensor, Tensor]:
    """Return boolean masks of the rows that have this feature, and of those that have the other one."""
    other_feature = "t" if feature == "s" else "s"
    has_feature = torch.tensor([_has_feature(partition, feature) for partition in partitions])
    has_other = torch.tensor([_has_feature(partition, other_feature) for partition in partitions])
    return has_feature.bool(), has_other.bool()


def _has_feature(partition: Partition, feature: str) -> bool:
    return TRUTH[partition].s if feature == "s" else TRUTH[partition].t
