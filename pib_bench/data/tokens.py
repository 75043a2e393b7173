"""Hold tokenized texts as arrays of integers, and count their tokens and bigrams in little memory.

A large table has millions of different bigrams. As Python strings, they would take dozens of times the size
of its file. So a term, which is a token or a bigram, is one integer here until someone asks for its spelling.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pib_bench._util.chunks import chunk_slices

Mask = NDArray[np.bool_]
# The ids of some terms. They sort in the same order as the terms' spellings.
Terms = NDArray[np.int64]


class Tokens:
    """The tokens of some texts.

    Args:
        token_lists: The tokens of each text.

    Attributes:
        vocabulary: The different tokens, sorted.
        ids: The index in `vocabulary` of every token of every text, one text after another.
        starts: The position in `ids` at which each text starts, followed by the length of `ids`.
    """

    def __init__(self, token_lists: Iterable[Iterable[str]]) -> None:
        provisional_ids: dict[str, int] = defaultdict(count().__next__)
        ids = array("i")
        starts = array("q", [0])
        for tokens in token_lists:
            ids.extend(map(provisional_ids.__getitem__, tokens))
            starts.append(len(ids))
        self.vocabulary = sorted(provisional_ids)
        sorted_ids = np.fromiter(map(provisional_ids.__getitem__, self.vocabulary), np.int32).argsort()
        self.ids = sorted_ids.astype(np.int32)[np.asarray(ids)]
        self.starts = np.asarray(starts)
        self._terms_per_token = len(self.vocabulary) + 1

    def spell(self, term: int) -> str:
        """Return a term as a string. The tokens of a bigram are joined by a space."""
        first, second = divmod(term, self._terms_per_token)
        if second:
            return f"{self.vocabulary[first]} {self.vocabulary[second - 1]}"
        return self.vocabulary[first]

    def token_terms(self) -> Terms:
        """Return the term of each token in `vocabulary`."""
        return np.arange(len(self.vocabulary), dtype=np.int64) * self._terms_per_token

    def count_terms(self, as_token: Mask, in_bigram: Mask | None) -> Iterator[tuple[slice, sparse.csr_array]]:
        """Yield one chunk of the texts after another, with a matrix of how often each has each term.

        The matrix has a row for each text, and its column indices are the terms.

        Args:
            as_token: For each position in `ids`, whether its token counts as a term.
            in_bigram: For each position, whether it can be part of a bigram. If None, no bigram is counted.
        """
        lengths = np.diff(self.starts)
        for texts in chunk_slices(lengths):
            positions = slice(self.starts[texts.start], self.starts[texts.stop])
            ids = self.ids[positions].astype(np.int64)
            rows = np.repeat(np.arange(texts.stop - texts.start), lengths[texts])
            # Each position has two cells: its token, and the bigram that starts with it.
            terms = np.repeat(ids * self._terms_per_token, 2)
            terms[1:-1:2] += ids[1:] + 1
            is_counted = np.zeros(len(terms), bool)
            is_counted[::2] = as_token[positions]
            if in_bigram is not None:
                can_pair = in_bigram[positions]
                is_counted[1:-1:2] = can_pair[:-1] & can_pair[1:] & (rows[:-1] == rows[1:])
            cells = (np.repeat(rows, 2)[is_counted], terms[is_counted])
            shape = (texts.stop - texts.start, self._terms_per_token**2)
            yield texts, sparse.csr_array((np.ones(len(cells[0]), np.int32), cells), shape)

    def commonest_terms(self, limit: int) -> Terms:
        """Return, sorted, the `limit` tokens and bigrams that occur most often in all the texts together."""
        everywhere = np.ones(len(self.ids), bool)
        chunks = self.count_terms(everywhere, everywhere)
        terms = _sorted_terms(np.repeat(counts.indices, counts.data) for _, counts in chunks)
        is_first = np.ones(len(terms), bool)
        is_first[1:] = terms[1:] != terms[:-1]
        terms = terms[is_first]
        totals = np.diff(np.flatnonzero(is_first), append=len(is_first)).astype(float)
        return np.sort(terms[(-totals).argsort()[:limit]])

    def frequent_terms(self, as_token: Mask, in_bigram: Mask | None, counted: Mask, min_texts: int) -> Terms:
        """Return the sorted terms that occur in at least `min_texts` of the texts that `counted` marks.

        The first two arguments are those of `count_terms`.
        """
        chunks = self.count_terms(as_token, in_bigram)
        terms = _sorted_terms(counts[counted[texts]].indices for texts, counts in chunks)
        # A term is frequent if it is still there `min_texts - 1` places after its first occurrence.
        later = terms[min_texts - 1 :]
        terms = terms[: len(later)]
        is_frequent = terms == later
        is_frequent[1:] &= terms[1:] != terms[:-1]
        frequent: Terms = terms[is_frequent]
        return frequent

    def texts_with(self, terms: Terms, as_token: Mask, in_bigram: Mask | None) -> sparse.csr_array:
        """Return a boolean matrix with a row for each of some sorted terms, and a column for each text.

        The last two arguments are those of `count_terms`.
        """
        columns = array("i")
        starts = array("q", [0])
        for _, counts in self.count_terms(as_token, in_bigram):
            places = terms.searchsorted(counts.indices)
            is_wanted = places < len(terms)
            is_wanted[is_wanted] = terms[places[is_wanted]] == counts.indices[is_wanted]
            wanted_before = np.concatenate([[0], is_wanted.cumsum()])
            starts.extend((len(columns) + wanted_before[counts.indptr[1:]]).tolist())
            columns.frombytes(places[is_wanted].astype(np.int32).tobytes())
        by_text = (np.ones(len(columns), bool), np.asarray(columns), np.asarray(starts, np.int32))
        return sparse.csc_array(by_text, (len(terms), len(self.starts) - 1)).tocsr()


def _sorted_terms(chunks: Iterable[NDArray[np.integer]]) -> Terms:
    """Join some arrays of terms and sort the result, without ever holding two copies of it."""
    joined = array("q")
    for chunk in chunks:
        joined.frombytes(chunk.astype(np.int64).tobytes())
    terms = np.asarray(joined)
    terms.sort()
    return terms
