"""Build cues that are sets of words: words with similar contexts, with the same suffix, or of one topic.

The sets are computed from the texts alone. The classifier's own embeddings would cluster by its predictions,
and so would seem to explain them.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from pib_bench._util.hashing import digest
from pib_bench.data.words import SPACED_WORD, marks_in, whole_words
from pib_bench.shortcuts.scan.cues import Cue, Kind, Rows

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

    Args:
        column: The column's name.
        texts: Its texts.
        where: A suffix for each cue's description, which names the column if the table has text pairs.

    Attributes:
        words: The words, most common first.
        matrix: A sparse 0/1 matrix with a row for each word and a column for each text.
    """

    def __init__(self, column: str, texts: Sequence[str], where: str) -> None:
        self._column, self._where, self._marks = column, where, marks_in(texts)
        # By a hash, so that the sets do not depend on the table's order.
        self._sampled = sorted(range(len(texts)), key=lambda row: digest(texts[row]))[:_SAMPLED_TEXTS]
        self._split = [SPACED_WORD.findall(text.lower()) for text in texts]
        # Every row gets the empty word, because `CountVectorizer` raises an error if its vocabulary is empty.
        counter = CountVectorizer(analyzer=lambda words: ["", *words], binary=True, dtype=np.int32)
        counts, names = counter.fit_transform(self._split).tocsc(), counter.get_feature_names_out().tolist()
        sizes = np.diff(counts.indptr)
        kept = [
            place
            for place in np.argsort(-sizes, kind="stable")
            if _LEAST_ROWS <= sizes[place] <= _MOST_SHARE * len(texts) and names[place].isprintable()
        ]
        # The commonest first.
        self.words: list[str] = [names[place] for place in kept]
        self._numbers = {word: number for number, word in enumerate(self.words)}
        self.matrix = sparse.csr_array(counts[:, kept].T)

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
        regex = whole_words([f"(?:{'|'.join(words)})"], self._marks)
        return Cue(kind, f"{opening} {some}{more}{self._where}", self._column, regex, tuple(words))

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
        size, sides = min(len(self.words), _CLUSTERED_WORDS), []
        pairs = [pair for row in self._sampled for pair in pairwise(["", *self._split[row], ""])]
        for side in (pairs, [pair[::-1] for pair in pairs]):
            others: dict[str, int] = {}
            cells = [
                (number, others.setdefault(other, len(others)))
                for word, other in side
                if (number := self._numbers.get(word, size)) < size
            ]
            counts = sparse.csr_array(
                (np.ones(len(cells)), tuple(np.reshape(cells, (-1, 2)).T)), (size, len(others) + 1)
            )
            sides.append(normalize(counts.sqrt()))
        vectors = sparse.hstack(sides).tocsr()
        distances = squareform((2 - (vectors @ vectors.T).toarray()).clip(0).round(9), checks=False)
        clusters = [[number] for number in range(size)]
        for first, second in linkage(distances, "average")[:, :2].astype(int):
            # An oversized cluster is truncated, since it only has to remain oversized.
            clusters.append(sorted(clusters[first] + clusters[second])[: MOST_WORDS + 1])
            if LEAST_WORDS <= len(clusters[-1]) <= MOST_WORDS:
                yield [self.words[number] for number in clusters[-1]]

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
        texts = sparse.csr_matrix(self.matrix.T)[self._sampled]
        if len(self._sampled) < 2 * _TOPIC_ROWS or len(self.words) <= _DIMENSIONS:
            return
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
