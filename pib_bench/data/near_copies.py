"""Find the texts that are near copies of each other, in time that grows in line with their number."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

from pib_bench.data.words import WORD

# The share of two texts' words that both must have, with each word weighted by its rarity.
# The later ones break up a chain, and the last cannot be met.
_OVERLAPS = (0.5, 0.7, 0.85, 0.95, 2)
_GROUP_OVERLAP = 0.4
# Of the rows, the most that a rare word or a group may have.
_RARE_SHARE = 0.05
_SMALL_GROUP = 20
# Larger groups stand if all of them have no more of the rows than this, since a template would have most.
_LARGE_SHARE = 0.25
# Or else one name or number would join any short texts that have it.
_LEAST_SHARED_WORDS = 4
# So many need no rare one among them.
_MANY_WORDS = 20
# MinHash. Two texts with the least overlap share a band 19 times in 20, and closer ones nearly always.
_BANDS, _BAND_HASHES = 24, 3
_FEATURES = 2**22
_CHECKED_PAIRS = 100_000
Numbers = NDArray[np.int64]


def near_copy_pairs(texts: Sequence[str]) -> Numbers:
    """Return pairs of the texts' numbers, enough to connect each text to its near copies.

    Near copies share most of their words, and among those a rare one unless they are long. The rows that a
    template makes from a few common words share none that is rare, and so stay apart.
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
    """Mark the rows whose group is too large, or holds together only from neighbour to neighbour.

    A template with names and products gives such a group, since each row shares one of them with the next.
    """
    size = weighted.shape[0]
    _, groups = connected_components(sparse.coo_array((np.ones(len(pairs)), pairs.T), (size, size)))
    sizes = np.bincount(groups)
    means = sparse.csr_array((1 / sizes[groups], (groups, np.arange(size)))) @ weighted
    # What two of a group's rows share on average.
    common = means.power(2) @ (1 / rarity)
    loose = common < _GROUP_OVERLAP * (2 * means.sum(axis=1) - common)
    large = sizes > max(_SMALL_GROUP, _RARE_SHARE * table_rows)
    loose |= large & (sizes[large].sum() > _LARGE_SHARE * table_rows)
    return np.asarray(loose[groups], dtype=bool)


def _candidates(weighted: sparse.csr_array, rarity: NDArray[np.float32]) -> Iterator[Numbers]:
    """Yield, band by band, each two neighbours among the rows that hash alike, coded as one number."""
    size = weighted.shape[0]
    for band in range(_BANDS):
        keys = np.zeros(size, np.uint64)
        for number in range(_BAND_HASHES):
            # An exponential race, which a word wins as often as its weight says.
            draws = np.random.RandomState([band, number]).standard_exponential(len(rarity)) / rarity
            winners = np.minimum.reduceat(draws[weighted.indices], weighted.indptr[:-1])
            keys = keys * np.uint64(1_000_003) + winners.view(np.uint64)
        order = keys.argsort(kind="stable")
        alike = keys[order[:-1]] == keys[order[1:]]
        yield order[:-1][alike] * size + order[1:][alike]
