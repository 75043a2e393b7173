"""Measure how easily a feature can be read from a model's frozen embeddings, without fine-tuning.

The probes are logistic regressions. The measure is their prequential codelength: the summed loss in bits
when each block of labels is predicted by a probe fitted on the earlier blocks. Fewer bits mean an easier
feature.
"""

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
from pib_bench.models.classifier import Normalizer
from pib_bench.results.protocol import load_protocol
from pib_bench.training.learner import DivergedError, Learner, Setup, Usage, retry_on_out_of_memory

# A matrix with one embedding for each text.
Features = NDArray[np.float32]
# How many rows a frozen probe takes by default from each partition (`both`, `neither`, `s_only`...).
PARTITION_ROWS = 400
_FIRST_BLOCK_ROWS = 8
# No probe is fitted on more than this fraction of the rows, so that the last block can measure accuracy.
_MAX_TRAIN_FRACTION = 0.8
# The values of scikit-learn's `C`, from the most regularized probe to the least.
_INVERSE_REGULARIZATIONS = (3.0, 30.0, 300.0)


class FrozenCodelength(NamedTuple):
    """The result of probing frozen embeddings for a binary feature.

    Attributes:
        bits: The prequential codelength of all the labels.
        accuracy: The accuracy on the last block of rows, on which no probe was fitted. It is set to 0.5, and
            not measured, if no probe has a shorter codelength than guessing.
    """

    bits: float
    accuracy: float


def embed_and_whiten(backbone: Backbone, texts: Sequence[str]) -> Features:
    """Return each text's mean-pooled hidden state, partly whitened and scaled to unit length."""
    return whiten_features(pooled_states(backbone, texts))


def pooled_states(backbone: Backbone, texts: Sequence[str]) -> torch.Tensor:
    """Return each text's last hidden states, averaged over its tokens, from the model before fine-tuning."""
    # Nothing is trained, so only the recipe's mean pooling matters.
    recipe = load_protocol("quick@1").settings.recipe().model_copy(update={"normalize": "none"})
    rows = backbone.tokenize(texts)
    vocabulary = sorted({token for row in rows for token in row})
    setup = Setup(
        backbone, recipe, learning_rate=0, seed=0, vocabulary=vocabulary, reference=[], usage=Usage()
    )
    try:
        return retry_on_out_of_memory(lambda setup: Learner(setup, total_steps=0).pooled(rows), setup)
    except DivergedError as error:
        raise PibBenchError(f"{backbone.info.name} gives values that are not finite.") from error


def whiten_features(pooled: torch.Tensor) -> Features:
    """Partly whiten embeddings with their own mean and covariance, and scale each one to unit length.

    The whitening is that of `Normalizer`, which shrinks high-variance directions without equalizing them.
    """
    width = pooled.shape[1]
    normalizer = Normalizer(width, "whiten")
    normalizer.fit(pooled)
    features: Features = (normalizer(pooled) / math.sqrt(width)).numpy()
    return features


def frozen_probe_codelength(positive: Features, negative: Features, seed: int) -> FrozenCodelength:
    """Compute the prequential codelength of telling two sets of embeddings apart with a linear probe.

    The rows are shuffled and split into blocks that end at row 8, 16, 32 and so on. The last block takes the
    rest, which is at least a fifth of the rows. The codelength is that of a uniform mixture of four codes:
    probes with three strengths of regularization, and guessing at 1 bit per row. So it exceeds the shortest
    of the four by at most 2 bits.

    Args:
        positive: The embeddings of the texts that have the feature.
        negative: The embeddings of the texts that lack it.
        seed: Seeds the order of the rows.

    Returns:
        The mixture's codelength, with the accuracy of whichever of the four codes is shortest. That of
        guessing is taken to be 0.5.
    """
    row_count = len(positive) + len(negative)
    order = shuffled(range(row_count), seeded_random("frozen", seed))
    features = np.concatenate([positive, negative])[order]
    labels = np.array(order) < len(positive)
    block_ends = _doubling_block_ends(row_count)

    guessing = FrozenCodelength(bits=row_count, accuracy=0.5)
    codes = [guessing]
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for inverse_regularization in _INVERSE_REGULARIZATIONS:
            codes.append(_single_probe_codelength(features, labels, block_ends, inverse_regularization))
    mixture_nats = -logsumexp([-code.bits * math.log(2) for code in codes], b=1 / len(codes))
    return FrozenCodelength(float(mixture_nats / math.log(2)), min(codes).accuracy)


def _doubling_block_ends(row_count: int) -> list[int]:
    """Return the index at which each block ends: 8, 16, 32 and so on, and finally `row_count`."""
    block_ends = []
    end = _FIRST_BLOCK_ROWS
    while end <= _MAX_TRAIN_FRACTION * row_count:
        block_ends.append(end)
        end *= 2
    return [*block_ends, row_count]


def _single_probe_codelength(
    features: Features, labels: NDArray[np.bool_], block_ends: list[int], inverse_regularization: float
) -> FrozenCodelength:
    """Score each block with a logistic regression that is fitted on all earlier blocks."""
    probe = LogisticRegression(C=inverse_regularization, fit_intercept=False, warm_start=True, tol=1e-3)
    # The first block has no probe, so it costs 1 bit per row.
    bits = float(block_ends[0])
    accuracy = 0.5
    for start, end in pairwise(block_ends):
        train_labels = labels[:start]
        if train_labels.all() or not train_labels.any():
            # A probe cannot be fitted on one class, so this block also costs 1 bit per row.
            bits += end - start
            continue
        scores = probe.fit(features[:start], train_labels).decision_function(features[start:end])
        margins = np.where(labels[start:end], scores, -scores).astype(float)
        bits += float(np.logaddexp(0, -margins).sum() / math.log(2))
        accuracy = float((margins > 0).mean())
    return FrozenCodelength(bits, accuracy)
