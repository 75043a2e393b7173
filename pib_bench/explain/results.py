"""The schema of each explanation's JSON."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.data.partitions import Partition


class Explanation(BaseModel):
    schema_version: Literal[1] = 1
    method: str
    model: str
    revision: str | None
    random_init: bool
    # The task, the tasks or the file.
    source: str
    # What did not apply.
    notes: list[str] = []


class Pair(BaseModel):
    """Log-probabilities are in nats."""

    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str
    logprob_good: float
    logprob_bad: float


class Accuracy(BaseModel):
    """Over a task's pairs of one depth or, where that is null, over all of them. A tie counts as wrong."""

    task: str
    depth: int | None
    pairs: int
    accuracy: float


class Pairs(Explanation):
    method: Literal["pairs"] = "pairs"
    scoring: str
    accuracy: float
    accuracies: list[Accuracy]
    pairs: list[Pair]


class LayerCodes(BaseModel):
    """Layer 0 is the embeddings."""

    layer: int
    mdl_s_bits: float
    mdl_t_bits: float
    control_bits: float


class Layers(Explanation):
    method: Literal["layers"] = "layers"
    # What guessing costs.
    uniform_bits: int
    layers: list[LayerCodes]
    random_layers: list[LayerCodes]


class Tuning(BaseModel):
    protocol: str
    rate: float
    learning_rate: float
    lora_rank: int | None
    errors: dict[Partition, float]


class TunedExplanation(Explanation):
    tuning: Tuning


class Shares(BaseModel):
    """Null for a feature that no word carries."""

    s: float | None
    t: float | None


class Sentence(BaseModel):
    partition: Partition
    words: list[str]
    s_positions: list[int]
    t_positions: list[int]
    prediction: int


class SalientSentence(Sentence):
    """Integrated gradients are signed, and add up to the prediction's margin less the baseline's."""

    gradient_norm: list[float]
    integrated_gradients: list[float]
    completeness_gap: float


class Saliency(TunedExplanation):
    method: Literal["saliency"] = "saliency"
    # Under gradient_norm, integrated_gradients, and uniform: every word alike.
    shares: dict[str, Shares]
    sentences: list[SalientSentence]


class ReducedSentence(Sentence):
    left_positions: list[int]


class Remains(BaseModel):
    """Shares of the rows with such words, in which no other word is left."""

    partition: Partition
    mean_words_left: float
    only_s: float | None
    only_t: float | None


class Reduction(TunedExplanation):
    method: Literal["reduce"] = "reduce"
    remains: list[Remains]
    sentences: list[ReducedSentence]


class Failure(BaseModel):
    before: str
    after: str
    prediction_before: int
    prediction_after: int


class Behaviour(BaseModel):
    name: str
    expected: Literal["stay", "change"]
    cases: int
    failure_rate: float | None
    examples: list[Failure]


class Perturbation(TunedExplanation):
    method: Literal["perturb"] = "perturb"
    tests: list[Behaviour]


class Head(BaseModel):
    """Layers and heads count from 1. The margin is the logit of label 1 less that of label 0."""

    layer: int
    head: int
    error_change: dict[Partition, float]
    mean_margin_shift: float
    attention: Shares


class Heads(TunedExplanation):
    method: Literal["heads"] = "heads"
    # With every head on, on the rows that were used.
    errors: dict[Partition, float]
    # What a head would pay if it attended evenly to every token that it may see.
    even_attention: Shares
    heads: list[Head]
