"""List the cues to test in a table: simple yes/no properties of a row.

They are words, two-word phrases, punctuation, negation, digits, capitalisation, length, word overlap in a
text pair, and the values of other columns. The labels play no part in listing them, so the correction for
multiple comparisons stays valid.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from pib_bench.data.shortcut import overlaps
from pib_bench.data.words import RUN, SPACED_WORD, TOKEN, marks_in, whole_words
from pib_bench.shortcuts.scan.sample import Mask, Sample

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
Rows = NDArray[np.intp]
MIN_ROWS = 5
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


def find_cues(sample: Sample) -> list[tuple[Cue, Rows]]:
    """List each cue with the indices of its rows, if at least `MIN_ROWS` rows have it and as many lack it.

    For speed, the rows of a word come from tokenising, and may differ slightly from the exact `Cue.holds`.
    """
    found = []
    for column, texts in sample.texts.items():
        where = f", in {column!r}" if len(sample.texts) > 1 else ""
        shapes = [(cue, np.flatnonzero(cue.holds(sample))) for cue in _shapes(column, texts)]
        for cue, rows in (*_tokens(column, texts), *shapes, *_lengths(column, texts)):
            found.append((cue._replace(feature=cue.feature + where) if where else cue, rows))
    if len(sample.texts) > 1:
        first, second = sample.texts
        cue = Cue("overlap", f"every word of {second!r} is in {first!r}")
        found.append((cue, np.flatnonzero(cue.holds(sample))))
    for column, cells in sample.others.items():
        found += _values(column, cells)
    return [(cue, rows) for cue, rows in found if MIN_ROWS <= len(rows) <= len(sample.rows) - MIN_ROWS]


def as_mask(rows: Rows, size: int) -> Mask:
    """Convert row indices to a boolean mask of length `size`."""
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def as_matrix(sets: list[Rows], size: int) -> sparse.csr_array:
    """Convert sets of row indices to a sparse 0/1 matrix, with one row for each set and `size` columns."""
    starts = np.cumsum([0, *map(len, sets)])
    return sparse.csr_array((np.ones(starts[-1], np.int32), np.concatenate(sets), starts), (len(sets), size))


def as_arguments(keywords: Mapping[str, str | bool | list[str]]) -> list[str]:
    """Convert keyword arguments to command-line arguments. A list repeats its flag; True is a bare flag."""
    arguments = []
    for keyword, value in keywords.items():
        for one in value if isinstance(value, list) else [value]:
            arguments += [f"--{keyword.replace('_', '-')}", *([] if one is True else [str(one)])]
    return arguments


def _terms(text: str) -> list[str]:
    """List a text's tokens and two-word phrases, and four-letter sequences in scripts such as Thai."""
    tokens = TOKEN.findall(text.lower())
    words = [token if SPACED_WORD.match(token) else "" for token in tokens]
    # Every row gets the empty term, because `CountVectorizer` raises an error if its vocabulary is empty.
    runs = [] if text.isascii() else RUN.findall(text, overlapped=True)
    return [
        "",
        *tokens,
        *runs,
        *(f"{first} {second}" for first, second in pairwise(words) if first and second),
    ]


def _tokens(column: str, texts: Sequence[str]) -> Iterator[tuple[Cue, Rows]]:
    """Yield a cue, with its rows, for each word, phrase and character that occurs in enough of the texts."""
    counter = CountVectorizer(analyzer=_terms, min_df=min(MIN_ROWS, len(texts)), dtype=np.int32)
    counts, marks = counter.fit_transform(texts).tocsc(), marks_in(texts)
    for term, place in sorted(counter.vocabulary_.items()):
        if not term or not term.isprintable():
            continue
        words = tuple(term.split())
        whole = whole_words(words, "" if term.isascii() else marks)
        if len(words) > 1:
            cue = Cue("phrase", f"the words {term!r}", column, whole, words)
        elif RUN.fullmatch(term):
            cue = Cue("word", f"the letters {term!r}", column, term, (term[:2], term[1:3], term[2:]))
        elif SPACED_WORD.match(term):
            cue = Cue("word", f"the word {term!r}", column, whole, words)
        else:
            kind: Kind = "word" if term.isalpha() else "punctuation"
            cue = Cue(kind, f"the character {term!r}", column, re.escape(term), words)
        yield cue, counts.indices[counts.indptr[place] : counts.indptr[place + 1]]


def _shapes(column: str, texts: Sequence[str]) -> list[Cue]:
    """List the cues for negation, digits, capitalisation and final punctuation."""
    # `re` has no class for capitals, so those of other alphabets are listed.
    letters = sorted(sign for sign in set().union(*texts) if sign.isupper() and not sign.isascii())
    capitals, marks = "A-Z" + "".join(letters), marks_in(texts)
    return [
        Cue("negation", "a negation, such as 'not'", column, _NEGATION),
        Cue("digit", "a digit", column, r"\d"),
        Cue("case", "a capital at the start", column, f"^[{capitals}]", ("Capital",)),
        Cue("case", "a word in capitals", column, rf"\b[{capitals}]{{2,}}\b", ("Capital",)),
        Cue("case", "no capital letter", column, f"^[^{capitals}]*$", ("Capital",)),
        Cue("case", "a capital letter", column, f"[{capitals}]", ("Capital",)),
        Cue(
            "punctuation",
            "no punctuation at the end",
            column,
            rf"[\w{marks}]$" if marks else r"\w$",
            tuple(".?!"),
        ),
        *(Cue("punctuation", f"{sign!r} at the end", column, rf"\{sign}$", (sign,)) for sign in ".?!"),
    ]


def _lengths(column: str, texts: Sequence[str]) -> Iterator[tuple[Cue, Rows]]:
    """Yield a "short" and a "long" cue, with their rows, at each of several quantiles of the word count."""
    sizes = np.array([len(text.split()) for text in texts])
    for limit in np.unique(np.quantile(sizes, np.linspace(0, 1, _LENGTH_STEPS + 1), method="lower")):
        few = "a single word" if limit == 1 else f"{limit} words or fewer"
        short = Cue("length", few, column, rf"^\S+(\s+\S+){{0,{limit - 1}}}$", ("Short",))
        long = Cue("length", f"{limit + 1} words or more", column, rf"^(\S+\s+){{{limit}}}\S", ("Long",))
        yield from ((short, np.flatnonzero(sizes <= limit)), (long, np.flatnonzero(sizes > limit)))


def _values(column: str, cells: Sequence[str | None]) -> Iterator[tuple[Cue, Rows]]:
    """Yield a cue, with its rows, for each short, printable value in a non-text column, unless it is rare."""
    rows = defaultdict(list)
    for number, cell in enumerate(cells):
        if cell is not None and len(cell) <= _LONGEST_VALUE and cell.isprintable():
            rows[cell].append(number)
    # Of two equivalent cues the first is listed, so sort in reverse: 1 before 0, and yes before no.
    for value, numbers in sorted(rows.items(), reverse=True):
        if len(numbers) >= MIN_ROWS:
            feature = f"the column {column!r} is {repr(value) if value else 'empty'}"
            yield Cue("column", feature, column, f"^{re.escape(value)}$"), np.array(numbers)
