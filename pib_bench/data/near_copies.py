"""Find near-duplicate texts in roughly linear time.

Similarity is the Jaccard index of two texts' sets of words, with each word weighted by its inverse document
frequency. MinHash proposes candidate pairs, whose similarity is then computed exactly.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

from pib_bench.data.words import WORD

# Thresholds on the weighted Jaccard similarity. The first defines near-duplicates.
# The later ones are applied in turn to break up loose clusters, and no pair can meet the last.
_OVERLAPS = (0.5, 0.7, 0.85, 0.95, 2)
_GROUP_OVERLAP = 0.4
# A word in at most this fraction of the texts is rare. A cluster is large if it has more than this fraction
# of the texts, and more than `_SMALL_GROUP` texts.
_RARE_SHARE = 0.05
_SMALL_GROUP = 20
# Large clusters are kept if together they have at most this fraction of the rows. Templated text would have
# more.
_LARGE_SHARE = 0.25
# Without this minimum, one shared name or number would join any short texts.
_LEAST_SHARED_WORDS = 4
# Texts that share this many words need not share a rare one.
_MANY_WORDS = 20
# MinHash. Two texts at the lowest threshold share a band with probability 0.96, and closer ones nearly
# always.
_BANDS, _BAND_HASHES = 24, 3
_FEATURES = 2**22
_CHECKED_PAIRS = 100_000
Numbers = NDArray[np.int64]


def near_copy_pairs(texts: Sequence[str]) -> Numbers:
    """Return pairs of indices into `texts` whose connected components are the groups of near-duplicates.

    Near-duplicates have a weighted Jaccard similarity of at least 0.5. They must also share 20 words, or 4
    that include a rare one. So short texts that one template makes from common words are not near-duplicates.
    Where pairs chain into a large or loose cluster, a stricter threshold applies.

    Returns:
        An array of shape (pairs, 2). The search is approximate, so it can miss some near-duplicates.
    """
    hasher = HashingVectorizer(
        analyzer=WORD.findall, n_features=_FEATURES, binary=True, norm=None, dtype=np.float32
    )
    words = sparse.csr_array(hasher.transform(texts))
    ids, columns, rows_with = np.unique(words.indices, return_inverse=True, return_counts=True)
    rarity = np.log1p(len(texts) / rows_with).astype(np.float32)
    weighted = sparse.csr_array((rarity[columns], columns, words.indptr), (len(texts), len(ids)))
    is_rare = (rows_with > 1) & (rows_with <= _RARE_SHARE * len(texts))
    if len(rows := np.flatnonzero((weighted @ is_rare > 0) | (np.diff(words.indptr) >= _MANY_WORDS))) < 2:
        return np.empty((0, 2), np.int64)
    weighted, totals = weighted[rows], weighted[rows].sum(axis=1)
    pairs = np.column_stack(
        np.divmod(np.unique(np.concatenate(list(_candidates(weighted, rarity)))), len(rows))
    )
    overlaps = np.zeros(len(pairs))
    for start in range(0, len(pairs), _CHECKED_PAIRS):
        first, second = pairs[start : start + _CHECKED_PAIRS].T
        shared = weighted[first].minimum(weighted[second])
        common = shared.sum(axis=1)
        telling = np.diff(shared.indptr) >= np.where(shared @ is_rare > 0, _LEAST_SHARED_WORDS, _MANY_WORDS)
        overlaps[start : start + _CHECKED_PAIRS] = (
            telling * common / (totals[first] + totals[second] - common)
        )
    kept = overlaps >= _OVERLAPS[0]
    for stricter in _OVERLAPS[1:]:
        chained = _in_chains(pairs[kept], weighted, rarity, len(texts))
        kept &= ~chained[pairs[:, 0]] | (overlaps >= stricter)
    found: Numbers = rows[pairs[kept]]
    return found


def _in_chains(
    pairs: Numbers, weighted: sparse.csr_array, rarity: NDArray[np.float32], table_rows: int
) -> NDArray[np.bool_]:
    """Mark the texts whose cluster of near-duplicates is too large, or is only a chain of similar pairs.

    A template that is filled with names and products gives such a chain: each text shares a name or a product
    with the next, although the cluster's average similarity is low.
    """
    size = weighted.shape[0]
    _, groups = connected_components(sparse.coo_array((np.ones(len(pairs)), pairs.T), (size, size)))
    sizes = np.bincount(groups)
    means = sparse.csr_array((1 / sizes[groups], (groups, np.arange(size)))) @ weighted
    # The expected weight of the words that two random texts of a cluster share.
    common = means.power(2) @ (1 / rarity)
    loose = common < _GROUP_OVERLAP * (2 * means.sum(axis=1) - common)
    large = sizes > max(_SMALL_GROUP, _RARE_SHARE * table_rows)
    loose |= large & (sizes[large].sum() > _LARGE_SHARE * table_rows)
    return np.asarray(loose[groups], dtype=bool)


def _candidates(weighted: sparse.csr_array, rarity: NDArray[np.float32]) -> Iterator[Numbers]:
    """Yield the candidate pairs of each MinHash band, with the pair (i, j) encoded as `i * size + j`.

    Texts that have the same hash in a band are paired only with the next such text, which keeps the number of
    pairs linear.
    """
    size = weighted.shape[0]
    for band in range(_BANDS):
        keys = np.zeros(size, np.uint64)
        for number in range(_BAND_HASHES):
            # Weighted MinHash: a word has the smallest draw with a probability proportional to its weight.
            draws = np.random.RandomState([band, number]).standard_exponential(len(rarity)) / rarity
            winners = np.minimum.reduceat(draws[weighted.indices], weighted.indptr[:-1])
            keys = keys * np.uint64(1_000_003) + winners.view(np.uint64)
        order = keys.argsort(kind="stable")
        alike = keys[order[:-1]] == keys[order[1:]]
        yield order[:-1][alike] * size + order[1:][alike]
