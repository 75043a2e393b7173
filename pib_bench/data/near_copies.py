"""Find near-duplicate texts in roughly linear time and memory.

Similarity is the Jaccard index of two texts' sets of words, with each word weighted by its inverse document
frequency (IDF). MinHash proposes candidate pairs, whose similarity is then computed exactly. The connected
components of the similar pairs are called clusters here.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

from pib_bench._util.chunks import chunk_slices
from pib_bench.data.words import WORD

_MIN_SIMILARITY = 0.5
# These thresholds are applied in turn to clusters that look like templated text. No pair meets the last.
_STRICTER_SIMILARITIES = (0.7, 0.85, 0.95, np.inf)
_MIN_CLUSTER_SIMILARITY = 0.4
# A word is rare if at most this fraction of the texts have it.
_RARE_WORD_FRACTION = 0.05
# Without this minimum, one shared name or number would join any short texts.
_MIN_SHARED_WORDS = 4
_MIN_SHARED_WORDS_IF_NONE_IS_RARE = 20
# A cluster is large if it exceeds both this number of texts and this fraction of them.
_LARGE_CLUSTER_SIZE = 20
_LARGE_CLUSTER_FRACTION = 0.05
# Large clusters are taken for templated text if together they have more than this fraction of the texts.
_TEMPLATED_FRACTION = 0.25
# Two texts at `_MIN_SIMILARITY` agree in some MinHash band with probability 0.96, and closer ones nearly
# always.
_BANDS = 24
_HASHES_PER_BAND = 3
_HASH_BUCKETS = 2**22

# Indices of texts, with the shape (pairs, 2).
Pairs = NDArray[np.int64]
Mask = NDArray[np.bool_]


def near_copy_pairs(texts: Sequence[str]) -> Pairs:
    """Return pairs of indices into `texts` whose connected components are the groups of near-duplicates.

    Near-duplicates have a weighted Jaccard similarity of at least 0.5. They must also share 20 words, or 4
    that include a rare one. So short texts that one template makes from common words are not near-duplicates.
    Where pairs chain into a large or loose cluster, a stricter threshold applies.

    Returns:
        An array of shape (pairs, 2). The search is approximate, so it can miss some near-duplicates.
    """
    weights, idf, is_rare = _weigh_words(texts)
    has_rare_word = weights @ is_rare > 0
    has_many_words = np.diff(weights.indptr) >= _MIN_SHARED_WORDS_IF_NONE_IS_RARE
    eligible_texts = np.flatnonzero(has_rare_word | has_many_words)
    if len(eligible_texts) < 2:
        return np.empty((0, 2), np.int64)
    weights = weights[eligible_texts]

    pairs = _candidate_pairs(weights, idf)
    similarities = _similarities(pairs, weights, is_rare)
    is_kept = similarities >= _MIN_SIMILARITY
    for threshold in _STRICTER_SIMILARITIES:
        is_templated = _looks_templated(pairs[is_kept], weights, idf, len(texts))
        is_kept &= ~is_templated[pairs[:, 0]] | (similarities >= threshold)
    near_duplicates: Pairs = eligible_texts[pairs[is_kept]]
    return near_duplicates


def _weigh_words(texts: Sequence[str]) -> tuple[sparse.csr_array, NDArray[np.float32], Mask]:
    """Split the texts into words, and weigh each word by its IDF.

    Returns:
        A matrix with the shape (texts, words) that holds a word's IDF where a text has it; the IDF of each
        word; and whether each word is rare, although more than one text has it.
    """
    hasher = HashingVectorizer(
        analyzer=WORD.findall, n_features=_HASH_BUCKETS, binary=True, norm=None, dtype=np.float32
    )
    chunks = chunk_slices([len(text) for text in texts])
    hashed = sparse.vstack([hasher.transform(texts[chunk]) for chunk in chunks], format="csr")
    buckets, text_counts = np.unique(hashed.indices, return_counts=True)
    columns = buckets.searchsorted(hashed.indices).astype(np.int32)
    idf = np.log1p(len(texts) / text_counts).astype(np.float32)
    weights = sparse.csr_array((idf[columns], columns, hashed.indptr), (len(texts), len(buckets)))
    is_rare = (text_counts > 1) & (text_counts <= _RARE_WORD_FRACTION * len(texts))
    return weights, idf, is_rare


def _candidate_pairs(weights: sparse.csr_array, idf: NDArray[np.float32]) -> Pairs:
    """Return the sorted pairs of texts that have the same MinHash signature in some band.

    A text is paired only with the next one that has its signature, which keeps the number of pairs linear.
    """
    text_count = weights.shape[0]
    # The pair (i, j) is encoded as `i * text_count + j`.
    encoded_pairs = np.empty(0, np.int64)
    for band in range(_BANDS):
        signatures = np.zeros(text_count, np.uint64)
        for hash_number in range(_HASHES_PER_BAND):
            # Weighted MinHash: a word has the smallest draw with a probability proportional to its weight.
            draws = np.random.RandomState([band, hash_number]).standard_exponential(len(idf)) / idf
            smallest_draws = np.minimum.reduceat(draws[weights.indices], weights.indptr[:-1])
            signatures = signatures * np.uint64(1_000_003) + smallest_draws.view(np.uint64)
        order = signatures.argsort(kind="stable")
        first, second = order[:-1], order[1:]
        is_match = signatures[first] == signatures[second]
        encoded_pairs = np.union1d(encoded_pairs, first[is_match] * text_count + second[is_match])
    return np.column_stack(np.divmod(encoded_pairs, text_count))


def _similarities(pairs: Pairs, weights: sparse.csr_array, is_rare: Mask) -> NDArray[np.float64]:
    """Return each pair's weighted Jaccard similarity, or 0 if its texts share too few words."""
    total_weights = weights.sum(axis=1)
    word_counts = np.diff(weights.indptr)
    similarities = np.zeros(len(pairs))
    for chunk in chunk_slices(word_counts[pairs].sum(axis=1)):
        first, second = pairs[chunk].T
        shared_words = weights[first].minimum(weights[second])
        intersection = shared_words.sum(axis=1)
        union = total_weights[first] + total_weights[second] - intersection
        shares_rare_word = shared_words @ is_rare > 0
        words_needed = np.where(shares_rare_word, _MIN_SHARED_WORDS, _MIN_SHARED_WORDS_IF_NONE_IS_RARE)
        similarities[chunk] = np.where(np.diff(shared_words.indptr) >= words_needed, intersection / union, 0)
    return similarities


def _looks_templated(
    pairs: Pairs, weights: sparse.csr_array, idf: NDArray[np.float32], all_texts: int
) -> Mask:
    """Mark the texts whose cluster is too large, or is only a chain of similar pairs.

    A template that is filled with names and products gives such a chain: each text shares a name or a product
    with the next, although the cluster's average similarity is low.

    Args:
        pairs: The similar pairs, as indices of rows of `weights`.
        weights: The weighted words of the texts that can have a near-duplicate.
        idf: The weight of each word.
        all_texts: The number of texts, including those that are not in `weights`.
    """
    text_count = weights.shape[0]
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (text_count, text_count))
    _, clusters = connected_components(graph)
    sizes = np.bincount(clusters)

    is_templated = np.zeros(len(sizes), bool)
    averaging = sparse.csr_array((1 / sizes[clusters], (clusters, np.arange(text_count))))
    for chunk in chunk_slices(np.bincount(clusters, np.diff(weights.indptr))):
        members = averaging[chunk].indices
        mean_weights = averaging[chunk][:, members] @ weights[members]
        # These are the expected values for two random texts of a cluster.
        intersection = mean_weights.power(2) @ (1 / idf)
        union = 2 * mean_weights.sum(axis=1) - intersection
        is_templated[chunk] = intersection < _MIN_CLUSTER_SIMILARITY * union

    is_large = sizes > max(_LARGE_CLUSTER_SIZE, _LARGE_CLUSTER_FRACTION * all_texts)
    if sizes[is_large].sum() > _TEMPLATED_FRACTION * all_texts:
        is_templated |= is_large
    in_templated_cluster: Mask = is_templated[clusters]
    return in_templated_cluster
