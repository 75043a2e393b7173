"""Codelengths under linear probes on a model's frozen features."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.models.normalizer import Normalizer
from pib_bench.results.protocol import load_protocol
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Learner, Setup, Usage

Features = NDArray[np.float32]
# Rows of each partition that a frozen probe takes by default.
PARTITION_ROWS = 400
_FIRST_BLOCK = 8
_WEAKEST_TO_STRONGEST = (3.0, 30.0, 300.0)


class FrozenCode(NamedTuple):
    """A frozen codelength, with the accuracy on the last block, which no probe had seen."""

    bits: float
    accuracy: float


def embed(backbone: Backbone, texts: Sequence[str]) -> Features:
    """Return the mean token state of each text, whitened and scaled to unit length."""
    return whitened(pooled_states(backbone, texts))


def pooled_states(backbone: Backbone, texts: Sequence[str]) -> torch.Tensor:
    """Return the mean token state of each text."""
    recipe = load_protocol("quick@1").settings.recipe().model_copy(update={"normalize": "none"})
    rows = backbone.tokenize(texts)
    vocabulary = sorted({token for row in rows for token in row})
    setup = Setup(backbone, recipe, 0, 0, vocabulary, [], Usage())
    try:
        return within_memory(lambda setup: Learner(setup, 0).pooled(rows), setup)
    except DivergedError as error:
        raise PibBenchError(f"{backbone.info.name} gives values that are not finite.") from error


def whitened(pooled: torch.Tensor) -> Features:
    normalizer = Normalizer(pooled.shape[1], "whiten")
    normalizer.fit(pooled)
    features: Features = (normalizer(pooled) / math.sqrt(pooled.shape[1])).numpy()
    return features


def frozen_code(positive: Features, negative: Features, seed: int) -> FrozenCode:
    """Send the labels in blocks that double, each under probes fitted on all earlier ones.

    It mixes probes of several strengths with guessing, so that it costs at most 2 bits more than the best.
    """
    order = shuffled(range(len(positive) + len(negative)), seeded_random("frozen", seed))
    features, labels = np.concatenate([positive, negative])[order], np.array(order) < len(positive)
    edges = [_FIRST_BLOCK * 2**n for n in range(len(order)) if _FIRST_BLOCK * 2**n <= 0.8 * len(order)]
    codes = [FrozenCode(len(order), 0.5)]
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        codes += [_code(features, labels, [*edges, len(order)], c) for c in _WEAKEST_TO_STRONGEST]
    nats = -logsumexp([-code.bits * math.log(2) for code in codes], b=1 / len(codes))
    return FrozenCode(float(nats / math.log(2)), min(codes).accuracy)


def _code(features: Features, labels: NDArray[np.bool_], edges: list[int], strength: float) -> FrozenCode:
    probe = LogisticRegression(C=strength, fit_intercept=False, warm_start=True, tol=1e-3)
    bits, accuracy = float(edges[0]), 0.5
    for start, stop in pairwise(edges):
        if labels[:start].all() or not labels[:start].any():
            bits += stop - start
            continue
        scores = probe.fit(features[:start], labels[:start]).decision_function(features[start:stop])
        margins = np.where(labels[start:stop], scores, -scores).astype(float)
        bits += float(np.logaddexp(0, -margins).sum() / math.log(2))
        accuracy = float((margins > 0).mean())
    return FrozenCode(bits, accuracy)
