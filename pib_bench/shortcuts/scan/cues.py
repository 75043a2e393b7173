"""List the cues to test in a table: simple yes/no properties of a row.

They are words, two-word phrases, punctuation, negation, digits, capitalisation, length, word overlap in a
text pair, and the values of other columns. The labels play no part in listing them, so the correction for
multiple comparisons stays valid. Rows that repeat a text count once in deciding whether a cue is common
enough, so a word of one much-repeated text is no cue.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from pib_bench._util.chunks import chunk_slices
from pib_bench.data.shortcut import overlaps
from pib_bench.data.tokens import Tokens
from pib_bench.data.words import RUN, SPACED_WORD, TOKEN, marks_in, non_ascii_characters, whole_words
from pib_bench.shortcuts.scan.sample import MIN_ROWS, Mask, Sample
from pib_bench.stats.association import as_indices

# Only `check` uses the last three kinds.
Kind = Literal[
    "word",
    "phrase",
    "negation",
    "punctuation",
    "digit",
    "case",
    "length",
    "overlap",
    "column",
    "words",
    "topic",
    "named",
]
Rows = NDArray[np.integer]
_NEGATION = r"(?i)\b(no|not|never|none|nothing|nobody|neither|nor|cannot)\b|n't\b"
_LONGEST_VALUE = 100
_LENGTH_STEPS = 40


class Cue(NamedTuple):
    """A yes/no property of a row, such as containing a word.

    Attributes:
        kind: The type of cue, such as `word` or `length`.
        feature: The cue in words, such as `the word 'often'`.
        column: The column in which `regex` is searched. It is empty for the kind `overlap`.
        regex: The cue holds in a row if this expression matches. It is empty for the kind `overlap`.
        parts: The words or tags that it consists of. Cues that share a part are treated as related.
    """

    kind: Kind
    feature: str
    column: str = ""
    regex: str = ""
    parts: tuple[str, ...] = ()

    def holds(self, sample: Sample) -> Mask:
        """Return a boolean mask of the rows that have this cue."""
        if self.kind == "overlap":
            return np.array([overlaps(*row.texts) for row in sample.rows])
        search = re.compile(self.regex).search
        cells = (sample.others if self.kind == "column" else sample.texts)[self.column]
        return np.array([cell is not None and search(cell) is not None for cell in cells])

    def keywords(self, sample: Sample) -> dict[str, str | bool]:
        """Return the `spurious_*` options that name this cue as a shortcut in another command."""
        if self.kind == "overlap":
            return {"spurious_overlap": True}
        if list(sample.texts) == [self.column]:
            return {"spurious_regex": self.regex}
        return {"spurious_regex": self.regex, "spurious_in": self.column}


class CueList(NamedTuple):
    """Some cues with their rows.

    A table can have millions of phrases, of which few are ever reported. So a `Cue` is built only on request.

    Attributes:
        matrix: A boolean matrix with a row for each cue and a column for each row of the table.
        cue: Builds the cue with a given index.
    """

    matrix: sparse.csr_array
    cue: Callable[[int], Cue]

    def rows(self, index: int) -> Rows:
        """Return the indices of the table's rows that have a cue."""
        rows: Rows = self.matrix.indices[self.matrix.indptr[index] : self.matrix.indptr[index + 1]]
        return rows


class Candidates:
    """All the cues of one family of tests, which are numbered consecutively across several lists."""

    def __init__(self, lists: Iterable[CueList]) -> None:
        self._lists = list(lists)
        self._starts = np.cumsum([0, *(cues.matrix.shape[0] for cues in self._lists)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> tuple[Cue, Rows]:
        """Return a cue, and the indices of its rows."""
        cues, index = self._locate(number)
        return cues.cue(index), cues.rows(index)

    def rows(self, number: int) -> Rows:
        """Return the indices of a cue's rows, without building the cue."""
        cues, index = self._locate(number)
        return cues.rows(index)

    def row_counts(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the total weight of the rows that have each cue."""
        return np.concatenate([_sum_weights(cues.matrix, weights) for cues in self._lists])

    def chunks(self, results_per_cue: int) -> Iterator[tuple[int, sparse.csr_array]]:
        """Yield the cues' 0/1 matrix as `matrix_chunks` does, each chunk with the number of its first cue."""
        for start, cues in zip(self._starts, self._lists, strict=False):
            for first, chunk in matrix_chunks(cues.matrix, results_per_cue):
                yield start + first, chunk

    def _locate(self, number: int) -> tuple[CueList, int]:
        """Return the list that holds a cue, and its index in that list."""
        place = int(self._starts.searchsorted(number, side="right")) - 1
        return self._lists[place], int(number - self._starts[place])


class TextColumn:
    """One text column, which is tokenized once for all the cues that are made of its words.

    Attributes:
        name: The column's name.
        texts: Its texts.
        where: A suffix for a cue's description, which names the column if the table has text pairs.
        marks: The combining marks in the texts, which count as parts of words.
        tokens: Each text's lowercased tokens, followed by its four-letter sequences in scripts such as Thai.
        is_word: For each position in `tokens.ids`, whether it holds a word of a script that uses spaces.
        is_printable: For each position in `tokens.ids`, whether its token can be shown to the user.
    """

    def __init__(self, name: str, texts: Sequence[str], is_one_of_pair: bool) -> None:
        self.name = name
        self.texts = texts
        self.where = f", in {name!r}" if is_one_of_pair else ""
        self.marks = marks_in(texts)
        sequence_counts = {}

        def split(row: int, text: str) -> list[str]:
            tokens: list[str] = TOKEN.findall(text.lower())
            if not text.isascii():
                sequences = RUN.findall(text, overlapped=True)
                tokens += sequences
                if sequences:
                    sequence_counts[row] = len(sequences)
            return tokens

        self.tokens = Tokens(split(row, text) for row, text in enumerate(texts))
        vocabulary, ids = self.tokens.vocabulary, self.tokens.ids
        self.is_printable: Mask = np.fromiter(map(str.isprintable, vocabulary), bool)[ids]
        self.is_word: Mask = np.fromiter(map(bool, map(SPACED_WORD.match, vocabulary)), bool)[ids]
        for row, count in sequence_counts.items():
            end = self.tokens.starts[row + 1]
            self.is_word[end - count : end] = False


class CueFinder:
    """Lists the cues of a table that are common enough to test.

    Attributes:
        columns: The table's text columns.
        is_first_copy: For each row, whether no earlier row has the same text, or pair of texts.
        text_count: The number of different texts, or pairs of texts.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._text_ids = number_texts(zip(*sample.texts.values(), strict=True))
        self._copies = np.bincount(self._text_ids)
        self.text_count = len(self._copies)
        self.is_first_copy = as_mask(np.unique(self._text_ids, return_index=True)[1], len(self._text_ids))
        self.columns = [
            TextColumn(name, texts, len(sample.texts) > 1) for name, texts in sample.texts.items()
        ]

    def single_cues(self, min_texts: int) -> Candidates:
        """List the cues that at least `min_texts` different texts have, and as many lack."""
        sample = self._sample
        lists = []
        for column in self.columns:
            lists.append(self._term_cues(column, min_texts))
            shapes = ((cue, np.flatnonzero(cue.holds(sample))) for cue in _shapes(column))
            lists.append(self.keep_common(shapes, min_texts))
            lists.append(self.keep_common(_lengths(column, self.is_first_copy), min_texts))
        if len(sample.texts) > 1:
            first, second = sample.texts
            overlap = Cue("overlap", f"every word of {second!r} is in {first!r}")
            lists.append(self.keep_common([(overlap, np.flatnonzero(overlap.holds(sample)))], min_texts))
        for name, cells in sample.others.items():
            lists.append(self.keep_common(_values(name, cells, min_texts), min_texts))
        return Candidates(lists)

    def keep_common(self, cues: Iterable[tuple[Cue, Rows]], min_texts: int) -> CueList:
        """Keep the cues that at least `min_texts` different texts have, and as many lack.

        A text does both if its rows differ in the value of another column.
        """
        common_cues = []
        row_sets: list[Rows] = []
        for cue, rows in cues:
            texts_with_cue, rows_with_cue = np.unique(self._text_ids[rows], return_counts=True)
            always_with_cue = int(np.count_nonzero(rows_with_cue == self._copies[texts_with_cue]))
            if min(len(texts_with_cue), self.text_count - always_with_cue) >= min_texts:
                common_cues.append(cue)
                row_sets.append(rows.astype(np.int32))
        return CueList(as_matrix(row_sets, len(self._text_ids), bool), common_cues.__getitem__)

    def count_texts(self, matrix: sparse.csr_array) -> NDArray[np.float64]:
        """Count the different texts that have each term, given a matrix with the shape (terms, rows)."""
        return _sum_weights(matrix, self.is_first_copy)

    def _term_cues(self, column: TextColumn, min_texts: int) -> CueList:
        """List the words, phrases and characters that at least `min_texts` texts have, and as many lack."""
        tokens = column.tokens
        in_phrase = column.is_word & column.is_printable
        terms = tokens.frequent_terms(column.is_printable, in_phrase, self.is_first_copy, min_texts)
        matrix = tokens.texts_with(terms, column.is_printable, in_phrase)
        kept = np.flatnonzero(self.count_texts(matrix) <= self.text_count - min_texts)
        terms = terms[kept]
        return CueList(matrix[kept], lambda index: _term_cue(tokens.spell(terms[index]), column))


def find_cues(sample: Sample) -> Candidates:
    """List each cue with its rows, if at least `MIN_ROWS` different texts have it and as many lack it.

    For speed, the rows of a word come from tokenising, and may differ slightly from the exact `Cue.holds`.
    """
    return CueFinder(sample).single_cues(MIN_ROWS)


def number_texts(rows: Iterable[Sequence[str]]) -> NDArray[np.intp]:
    """Give each row an id from 0. Rows share one if their texts differ at most in whitespace."""
    return as_indices("\n".join(" ".join(text.split()) for text in texts) for texts in rows)


def matrix_chunks(matrix: sparse.csr_array, results_per_cue: int) -> Iterator[tuple[int, sparse.csr_array]]:
    """Split a boolean matrix with a row for each cue into 0/1 matrices that take bounded memory to test.

    Args:
        matrix: The matrix.
        results_per_cue: How many numbers the caller computes for each cue, such as one for each label.

    Yields:
        The index of a chunk's first cue, and the chunk.
    """
    for cues in chunk_slices(np.diff(matrix.indptr) + results_per_cue):
        yield cues.start, matrix[cues].astype(np.int32)


def as_mask(rows: Rows, size: int) -> Mask:
    """Convert row indices to a boolean mask of length `size`."""
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def as_matrix(sets: Sequence[Rows], size: int, dtype: DTypeLike = np.int32) -> sparse.csr_array:
    """Convert sets of row indices to a sparse 0/1 matrix, with one row for each set and `size` columns."""
    starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)
    indices = np.concatenate([np.empty(0, np.int32), *sets])
    return sparse.csr_array((np.ones(len(indices), dtype), indices, starts), (len(sets), size))


def as_arguments(keywords: Mapping[str, str | bool | list[str]]) -> list[str]:
    """Convert keyword arguments to command-line arguments. A list repeats its flag; True is a bare flag."""
    arguments = []
    for keyword, value in keywords.items():
        for one in value if isinstance(value, list) else [value]:
            arguments += [f"--{keyword.replace('_', '-')}", *([] if one is True else [str(one)])]
    return arguments


def _sum_weights(matrix: sparse.csr_array, weights: np.ndarray) -> NDArray[np.float64]:
    """Return `matrix @ weights`, without converting the whole boolean matrix to numbers at once."""
    sums = np.zeros(matrix.shape[0])
    for first, chunk in matrix_chunks(matrix, 1):
        sums[first : first + chunk.shape[0]] = chunk @ weights
    return sums


def _term_cue(term: str, column: TextColumn) -> Cue:
    """Build the cue for a word, a two-word phrase, a four-letter sequence or a character."""
    name, where = column.name, column.where
    words = tuple(term.split())
    regex = whole_words(words, "" if term.isascii() else column.marks)
    if len(words) > 1:
        return Cue("phrase", f"the words {term!r}{where}", name, regex, words)
    if RUN.fullmatch(term):
        return Cue("word", f"the letters {term!r}{where}", name, term, (term[:2], term[1:3], term[2:]))
    if SPACED_WORD.match(term):
        return Cue("word", f"the word {term!r}{where}", name, regex, words)
    kind: Kind = "word" if term.isalpha() else "punctuation"
    return Cue(kind, f"the character {term!r}{where}", name, re.escape(term), words)


def _shapes(column: TextColumn) -> list[Cue]:
    """List the cues for negation, digits, capitalisation and final punctuation."""
    name = column.name
    # `re` has no class for capitals, so those of other alphabets are listed.
    capitals = "A-Z" + "".join(filter(str.isupper, non_ascii_characters(column.texts)))
    ends_in_word = rf"[\w{column.marks}]$" if column.marks else r"\w$"
    cues = [
        Cue("negation", "a negation, such as 'not'", name, _NEGATION),
        Cue("digit", "a digit", name, r"\d"),
        Cue("case", "a capital at the start", name, f"^[{capitals}]", ("Capital",)),
        Cue("case", "a word in capitals", name, rf"\b[{capitals}]{{2,}}\b", ("Capital",)),
        Cue("case", "no capital letter", name, f"^[^{capitals}]*$", ("Capital",)),
        Cue("case", "a capital letter", name, f"[{capitals}]", ("Capital",)),
        Cue("punctuation", "no punctuation at the end", name, ends_in_word, tuple(".?!")),
        *(Cue("punctuation", f"{sign!r} at the end", name, rf"\{sign}$", (sign,)) for sign in ".?!"),
    ]
    return [cue._replace(feature=cue.feature + column.where) for cue in cues]


def _lengths(column: TextColumn, is_first_copy: Mask) -> Iterator[tuple[Cue, Rows]]:
    """Yield a "short" and a "long" cue, with their rows, at each of several quantiles of the word count."""
    word_counts = np.array([len(text.split()) for text in column.texts])
    quantiles = np.linspace(0, 1, _LENGTH_STEPS + 1)
    for limit in np.unique(np.quantile(word_counts[is_first_copy], quantiles, method="lower")):
        few = {0: "no words", 1: "at most one word"}.get(limit, f"{limit} words or fewer")
        short = Cue("length", few + column.where, column.name, rf"^(\S+(\s+|$)){{0,{limit}}}$", ("Short",))
        yield short, np.flatnonzero(word_counts <= limit)
        many = f"{limit + 1} words or more" if limit else "at least one word"
        long = Cue("length", many + column.where, column.name, rf"^(\S+\s+){{{limit}}}\S", ("Long",))
        yield long, np.flatnonzero(word_counts > limit)


def _values(column: str, cells: Sequence[str | None], min_rows: int) -> Iterator[tuple[Cue, Rows]]:
    """Yield a cue, with its rows, for each short, printable value in a non-text column, unless it is rare."""
    rows = defaultdict(list)
    for number, cell in enumerate(cells):
        if cell is not None and len(cell) <= _LONGEST_VALUE and cell.isprintable():
            rows[cell].append(number)
    # Of two equivalent cues the first is listed, so sort in reverse: 1 before 0, and yes before no.
    for value, numbers in sorted(rows.items(), reverse=True):
        if len(numbers) >= min_rows:
            feature = f"the column {column!r} is {repr(value) if value else 'empty'}"
            yield Cue("column", feature, column, f"^{re.escape(value)}$"), np.array(numbers)
