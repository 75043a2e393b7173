"""Build cues that are sets of words: words with similar contexts, with the same suffix, or of one topic.

The sets are computed from the texts alone. The classifier's own embeddings would cluster by its predictions,
and so would seem to explain them.
"""

import heapq
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from pib_bench._util.chunks import chunk_slices
from pib_bench._util.hashing import digest
from pib_bench.data.words import whole_words
from pib_bench.shortcuts.scan.cues import Cue, CueFinder, Kind, Rows, TextColumn

LEAST_WORDS, MOST_WORDS = 3, 40
_LEAST_ROWS = 3
# A more common word is tested as a cue by itself, and would dominate a set.
_MOST_SHARE = 0.1
_CLUSTERED_WORDS = 3000
_SAMPLED_TEXTS = 20_000
_ENDINGS, _STEM = (2, 3, 4), 3
_TOPICS, _TOPIC_ROWS = (8, 24), 100
_DIMENSIONS = max(_TOPICS)
_TOPIC_WORDS, _TOPIC_SHARE = 20, 0.6
_NAMED_WORDS = 5


class Words:
    """The vocabulary of one text column, without words that are in under 3 texts or over 10% of them.

    A text that several rows repeat counts once.

    Args:
        column: The column.
        finder: The table's `CueFinder`, which knows the repeated texts.

    Attributes:
        words: The words, most common first.
        matrix: A sparse boolean matrix with a row for each word and a column for each row of the table.
        text_counts: The number of different texts that have each word.
    """

    def __init__(self, column: TextColumn, finder: CueFinder) -> None:
        self._column = column
        # By a hash, so that the sets do not depend on the table's order.
        distinct: list[int] = np.flatnonzero(finder.is_first_copy).tolist()
        self._sampled = heapq.nsmallest(_SAMPLED_TEXTS, distinct, key=lambda row: digest(column.texts[row]))
        tokens = column.tokens
        matrix = tokens.texts_with(tokens.token_terms(), column.is_word & column.is_printable, None)
        text_counts = finder.count_texts(matrix)
        kept = np.flatnonzero((text_counts >= _LEAST_ROWS) & (text_counts <= _MOST_SHARE * finder.text_count))
        self._token_ids = kept[np.argsort(-text_counts[kept], kind="stable")]
        self.words = [tokens.vocabulary[token_id] for token_id in self._token_ids]
        self._numbers = {word: number for number, word in enumerate(self.words)}
        self.matrix = matrix[self._token_ids]
        self.text_counts = text_counts[self._token_ids]

    def rows_of(self, words: Sequence[str]) -> Rows:
        """Return the indices of the texts that contain any of some words."""
        ends = self.matrix.indptr
        found = (
            self.matrix.indices[ends[number] : ends[number + 1]]
            for number in map(self._numbers.__getitem__, words)
        )
        return np.unique(np.concatenate(list(found)))

    def cue(self, kind: Kind, words: Sequence[str]) -> Cue:
        """Build the cue that holds in a text if it contains any of some words."""
        some = ", ".join(map(repr, words[:_NAMED_WORDS]))
        more = f" and {len(words) - _NAMED_WORDS} more" if words[_NAMED_WORDS:] else ""
        opening = "the topic with the words" if kind == "topic" else "any of the words"
        regex = whole_words([f"(?:{'|'.join(words)})"], self._column.marks)
        return Cue(
            kind, f"{opening} {some}{more}{self._column.where}", self._column.name, regex, tuple(words)
        )

    def sets(self) -> Iterator[Cue]:
        """Yield a cue for each set of words that have similar contexts, share a suffix, or form a topic."""
        if len(self.words) < LEAST_WORDS:
            return
        for words in self._interchangeable():
            yield self.cue("words", words)
        for words in self._with_one_ending():
            yield self.cue("words", words)
        for words in self._topics():
            yield self.cue("topic", words)

    def _interchangeable(self) -> Iterator[list[str]]:
        """Cluster the commonest words by their left and right neighbours, and yield clusters of 3 to 40."""
        size = min(len(self.words), _CLUSTERED_WORDS)
        distances = _pairwise_distances(self._context_vectors(size))
        clusters = [[number] for number in range(size)]
        for first, second in linkage(distances, "average")[:, :2].astype(int):
            # An oversized cluster is truncated, since it only has to remain oversized.
            clusters.append(sorted(clusters[first] + clusters[second])[: MOST_WORDS + 1])
            if LEAST_WORDS <= len(clusters[-1]) <= MOST_WORDS:
                yield [self.words[number] for number in clusters[-1]]

    def _context_vectors(self, size: int) -> sparse.csr_array:
        """Describe each of the `size` commonest words by the words that follow it, and those that precede it.

        Each of the two halves of a row holds the square roots of those counts, scaled to length 1.
        """
        tokens, is_word = self._column.tokens, self._column.is_word
        # One more id stands for the start or the end of a text.
        boundary = len(tokens.vocabulary)
        word_numbers = np.full(boundary + 1, -1, np.int32)
        word_numbers[self._token_ids[:size]] = np.arange(size)
        shape = (size, boundary + 1)
        sides = [sparse.csr_array(shape, dtype=np.int32) for _ in range(2)]
        for chunk in chunk_slices(np.diff(tokens.starts)[self._sampled]):
            pieces = [[boundary]]
            for row in self._sampled[chunk]:
                positions = slice(tokens.starts[row], tokens.starts[row + 1])
                pieces += [tokens.ids[positions][is_word[positions]], [boundary]]
            ids = np.concatenate(pieces, dtype=np.int32)
            for side, (own_ids, neighbours) in enumerate([(ids[:-1], ids[1:]), (ids[1:], ids[:-1])]):
                numbers = word_numbers[own_ids]
                cells = (numbers[numbers >= 0], neighbours[numbers >= 0])
                sides[side] += sparse.csr_array((np.ones(len(cells[0]), np.int32), cells), shape)
        return sparse.hstack([normalize(counts.sqrt()) for counts in sides], format="csr")

    def _with_one_ending(self) -> Iterator[list[str]]:
        """Yield sets of 3 to 40 words that share their last 2, 3 or 4 letters, after at least 3 others."""
        endings = defaultdict(list)
        for word in filter(str.isalpha, self.words):
            for size in _ENDINGS:
                if len(word) >= size + _STEM:
                    endings[word[-size:]].append(word)
        yield from (words[:MOST_WORDS] for words in endings.values() if len(words) >= LEAST_WORDS)

    def _topics(self) -> Iterator[list[str]]:
        """Cluster the texts by k-means on LSA embeddings, and yield each cluster's typical words."""
        if len(self._sampled) < 2 * _TOPIC_ROWS or len(self.words) <= _DIMENSIONS:
            return
        texts = sparse.csr_matrix(self.matrix.T)[self._sampled]
        embedded = TruncatedSVD(_DIMENSIONS, random_state=0).fit_transform(
            TfidfTransformer().fit_transform(texts)
        )
        everywhere = np.asarray(texts.sum(axis=0)).ravel()
        for wanted in sorted({min(count, len(self._sampled) // _TOPIC_ROWS) for count in _TOPICS}):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                topics = KMeans(wanted, n_init=2, random_state=0).fit_predict(normalize(embedded[:, :wanted]))
            for topic in range(wanted):
                inside = np.asarray(texts[topics == topic].sum(axis=0)).ravel()
                own = np.flatnonzero((inside >= _TOPIC_SHARE * everywhere) & (inside >= _LEAST_ROWS))
                if len(own) >= LEAST_WORDS:
                    yield [
                        self.words[number]
                        for number in own[np.argsort(-inside[own], kind="stable")][:_TOPIC_WORDS]
                    ]


def _pairwise_distances(vectors: sparse.csr_array) -> NDArray[np.float64]:
    """Return 2 minus the dot product of each pair of context vectors, as a condensed distance matrix."""
    size = vectors.shape[0]
    transposed = vectors.T.tocsr()
    distances = []
    for rows in chunk_slices(np.full(size, size)):
        products = (vectors[rows] @ transposed).toarray()
        is_above_diagonal = np.arange(size) > np.arange(size)[rows, None]
        distances.append((2 - products[is_above_diagonal]).clip(0).round(9))
    return np.concatenate(distances)
