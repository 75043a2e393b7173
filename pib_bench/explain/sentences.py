"""Test rows split into words, with their feature tokens marked.

The feature tokens of a row are the words that express the shortcut (s) or the right feature (t). A task's
grammar marks them. In a user's table, the words that the shortcut's regex matches are the feature tokens of
s, and t has none. They are the ground truth against which a word-level explanation is scored.

A text is kept as a list of `words` and a list of `spaces`, so that it can be joined again exactly as it was
written, or with any subset of its words. `spaces` holds the whitespace before each word, and then any after
the last. If it is empty, single spaces separate the words. In a pair of texts, one of the spaces contains
`PAIR_SEPARATOR`.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import not_
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from pib_bench.data.folds import PlacedRow
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.raw_table import plain_name
from pib_bench.data.source import Source
from pib_bench.data.values import plainly_typed
from pib_bench.data.words import UNSPACED
from pib_bench.models.backbone import SAMPLE_TEXT, Backbone
from pib_bench.results.base import is_absent
from pib_bench.results.partitions import PAIR_SEPARATOR, PARTITIONS, Partition
from pib_bench.tasks.sampling import pick_unrelated

FEATURES = ("s", "t")
# A run of characters between spaces, or one character of a script that has no spaces, such as Chinese.
_CHUNK = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


class Shares(BaseModel):
    """A number for the feature tokens of s, and one for those of t. It is None if a feature has no tokens."""

    s: float | None
    t: float | None

    def for_feature(self, feature: str) -> float | None:
        """Return the number for `s` or for `t`."""
        return self.s if feature == "s" else self.t


class Sentence(BaseModel):
    """A test row, split into words, with the model's prediction for it.

    Attributes:
        partition: The row's group: `both`, `neither`, `s_only` or `t_only`.
        words: The words of its text, or of both texts of a pair. A row of only whitespace has that as a word.
        s_positions: The indices of the words that express the shortcut.
        t_positions: The indices of the words that express the right feature.
        prediction: The predicted label, 0 or 1.
        place: Where the row is in the user's table. None for a task's row.
        spaces: The whitespace before each word, and then any after the last. U+001F starts a pair's second
            text. If this is empty, single spaces separate the words.
        words_cut: The number of words that were dropped because the text exceeds the model's maximum length.
    """

    partition: Partition
    words: list[str]
    s_positions: list[int]
    t_positions: list[int]
    prediction: int
    place: str | None = Field(default=None, exclude_if=is_absent)
    spaces: list[str] = Field(default=[], exclude_if=not_)
    words_cut: int = Field(default=0, exclude_if=not_)

    @property
    def text(self) -> str:
        """The words joined into the text that the model reads."""
        return join_words(self.words, self.spaces)

    def feature_positions(self, feature: str) -> list[int]:
        """Return the indices of the words that express `s` or `t`."""
        return self.s_positions if feature == "s" else self.t_positions


# Splitting and joining words


def find_words(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each word. Punctuation before or after a word is a separate word."""
    for chunk in _CHUNK.finditer(text):
        letters = [
            offset
            for offset in range(*chunk.span())
            if not unicodedata.category(text[offset]).startswith("P")
        ]
        boundaries = [chunk.start()]
        if letters:
            boundaries += [letters[0], letters[-1] + 1]
        boundaries.append(chunk.end())
        for start, end in pairwise(boundaries):
            if start < end:
                yield start, end


def spaces_around(text: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    """Return the text before each word, and then any after the last, given each word's start and end."""
    ends = [0, *(end for _, end in spans)]
    spaces = [text[previous_end:start] for previous_end, (start, _) in zip(ends, spans, strict=False)]
    if ends[-1] < len(text):
        spaces.append(text[ends[-1] :])
    return spaces


class TextLayout(NamedTuple):
    """Where a single text, or one text of a pair, lies among a row's words.

    Attributes:
        leading: The whitespace before its first word, or all of it if it has no words.
        positions: The indices of its words.
        trailing: The whitespace after its last word.
    """

    leading: str
    positions: range
    trailing: str


def text_layouts(word_count: int, spaces: Sequence[str]) -> list[TextLayout]:
    """Return the layout of a single text, or of both texts of a pair."""
    leading = spaces[0] if spaces else ""
    trailing = spaces[word_count] if len(spaces) > word_count else ""
    second_start = second_text_start(spaces)
    if second_start is None:
        return [TextLayout(leading, range(word_count), trailing)]
    before_separator, _, after_separator = spaces[second_start].partition(PAIR_SEPARATOR)
    first = TextLayout(leading, range(second_start), before_separator)
    second = TextLayout(after_separator, range(second_start, word_count), trailing)
    if not first.positions:
        first = TextLayout(before_separator, first.positions, "")
    if not second.positions:
        second = second._replace(trailing="")
    return [first, second]


def join_words(words: Sequence[str], spaces: Sequence[str] = (), kept: Iterable[int] | None = None) -> str:
    """Join words into a text. A pair's separator, and the whitespace at each text's ends, always stay.

    Args:
        words: All the words of a text, or of a pair of texts.
        spaces: The whitespace before each word, and then any after the last. By default, single spaces.
        kept: The indices of the words to include, in ascending order. By default, all.
    """
    kept = range(len(words)) if kept is None else list(kept)
    if not spaces:
        return " ".join(words[position] for position in kept)
    return PAIR_SEPARATOR.join(
        layout.leading + _join_within(words, spaces, layout, kept) + layout.trailing
        for layout in text_layouts(len(words), spaces)
    )


def _join_within(words: Sequence[str], spaces: Sequence[str], layout: TextLayout, kept: Iterable[int]) -> str:
    """Join the kept words of one text, without the whitespace at its ends."""
    text = ""
    previous = -1
    for position in kept:
        if position not in layout.positions:
            continue
        if text:
            # Where words were left out, the first whitespace among them takes their place.
            text += next(filter(None, spaces[previous + 1 : position + 1]), "")
        text += words[position]
        previous = position
    return text


def second_text_start(spaces: Sequence[str]) -> int | None:
    """Return the number of words in a pair's first text, or None for a single text."""
    return next((index for index, space in enumerate(spaces) if PAIR_SEPARATOR in space), None)


def escape_unprintable(text: str) -> str:
    """Write unprintable characters as escapes, since a terminal would obey them and SVG cannot hold them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


# Scoring an explanation against the feature tokens


def normalize_scores(scores: Sequence[float]) -> list[float]:
    """Scale the absolute values of some scores to sum to 1. If all are zero, they get equal shares."""
    total = sum(map(abs, scores))
    if not total:
        return [1 / len(scores) for _ in scores]
    return [abs(score) / total for score in scores]


def feature_shares(sentences: Sequence[Sentence], weights: Sequence[Sequence[float]]) -> Shares:
    """Return the total weight on each feature's tokens, averaged over the sentences that have such tokens.

    Args:
        sentences: The rows, with their feature tokens marked.
        weights: For each sentence, a weight for each of its words.
    """

    def mean_weight(feature: str) -> float | None:
        totals = []
        for sentence, word_weights in zip(sentences, weights, strict=True):
            positions = sentence.feature_positions(feature)
            if positions:
                totals.append(sum(word_weights[position] for position in positions))
        return fmean(totals) if totals else None

    return Shares(s=mean_weight("s"), t=mean_weight("t"))


def uniform_shares(sentences: Sequence[Sentence]) -> Shares:
    """Return the chance baseline of `feature_shares`, in which all words of a sentence have equal weight."""
    weights = [[1 / len(sentence.words)] * len(sentence.words) for sentence in sentences]
    return feature_shares(sentences, weights)


# Rows of a benchmark task


def task_sentence(row: Mapping[str, Any]) -> Sentence:
    """Split a row of a benchmark task into words. Its `prediction` is a placeholder."""
    first_text, *other_texts = row["text"].split(PAIR_SEPARATOR)
    words = row["text"].replace(PAIR_SEPARATOR, " ").split()
    spaces = []
    if other_texts:
        second_start = len(first_text.split())
        for position in range(len(words)):
            if position == second_start:
                spaces.append(PAIR_SEPARATOR)
            else:
                spaces.append(" " if position else "")
    return Sentence(
        partition=row["partition"],
        words=words,
        spaces=spaces,
        s_positions=row.get("s_positions", []),
        t_positions=row.get("t_positions", []),
        prediction=0,
    )


def task_notes(sentences: Sequence[Sentence]) -> list[str]:
    """Return a note for each feature that has no tokens in a task's rows, and one if s and t share tokens."""
    notes = []
    for feature in FEATURES:
        if not any(sentence.feature_positions(feature) for sentence in sentences):
            notes.append(
                f"No word is marked as carrying {feature} here, so figures on {feature} words do not apply."
            )
    if any(set(sentence.s_positions) & set(sentence.t_positions) for sentence in sentences):
        notes.append("Some words carry both s and t, and count for each.")
    return notes


# Rows of a user's table


def table_sentences(table: OwnRows, rows_per_partition: int, backbone: Backbone) -> list[Sentence]:
    """Split the first test rows of each partition into words, truncated to the model's maximum length.

    Of each group of related rows, such as near-duplicates, only one is used. Each `prediction` is a
    placeholder.
    """
    test_rows = [row for row in table.placed if row.fold == "test" and any(row.row.texts)]
    # Confidence intervals assume independent rows, within a partition and over all of them.
    picked = pick_unrelated([row.partition for row in test_rows], [row.group for row in test_rows])
    sentences = []
    for partition in PARTITIONS:
        rows = [test_rows[index] for index in picked if test_rows[index].partition == partition]
        for row in rows[:rows_per_partition]:
            sentences.append(_truncate(_table_sentence(row, table.source), backbone))
    return sentences


def table_notes(table: OwnRows, sentences: Sequence[Sentence], rows_per_partition: int) -> list[str]:
    """Return notes on partitions with too few rows, on truncated rows, and on a shortcut without tokens."""
    notes = []
    shortfalls = []
    for partition in PARTITIONS:
        count = sum(sentence.partition == partition for sentence in sentences)
        if count < rows_per_partition:
            shortfalls.append(f"{count} of {partition}")
    if shortfalls:
        notes.append(
            f"There are fewer than {rows_per_partition} test rows to explain: {', '.join(shortfalls)}."
        )
    truncated = sum(sentence.words_cut > 0 for sentence in sentences)
    if truncated:
        notes.append(
            f"In {truncated} of {len(sentences)} rows the text is too long for the model, "
            "and the words within its reach are explained."
        )
    if not any(sentence.s_positions for sentence in sentences):
        if _searched_sides(table.source):
            cause = "the regex picks out none that the model reads"
        else:
            cause = "that takes a regex on the text"
        notes.append(f"No word is marked as the shortcut, since {cause}. So figures on s words do not apply.")
    return notes


def _searched_sides(source: Source) -> list[int]:
    """List the texts of a row in which the shortcut's regex is searched: 0, and 1 for a pair's second."""
    if source.options["spurious_regex"] is None:
        return []
    return [
        side
        for side, column in enumerate(source.text_columns)
        if plain_name(source.options["spurious_in"] or column) == plain_name(column)
    ]


def _matched_offsets(regex: str, text: str) -> set[int]:
    """Return the offsets of the characters that a regex matches, in the text or in its normalised form."""
    offsets: set[int] = set()
    # Normalising replaces characters one for one, so the offsets are valid in the original text.
    for variant in {text, plainly_typed(text)}:
        for match in re.finditer(regex, variant):
            offsets.update(range(*match.span()))
    return offsets


def _table_sentence(placed: PlacedRow, source: Source) -> Sentence:
    """Split a table's row into words, and mark those that the shortcut's regex matches, unless all do."""
    regex = source.options["spurious_regex"]
    has_words = bool(placed.text.strip())
    spans: list[tuple[int, int]] = []
    s_positions = []
    offset = 0
    for side, text in enumerate(placed.row.texts):
        matched: set[int] = set()
        if placed.row.shortcut and regex is not None and side in _searched_sides(source):
            matched = _matched_offsets(regex, text)
        words = list(find_words(text))
        if text and not has_words:
            # Every method needs a word to score.
            words = [(0, len(text))]
        for start, end in words:
            if not matched.isdisjoint(range(start, end)):
                s_positions.append(len(spans))
            spans.append((offset + start, offset + end))
        offset += len(text) + len(PAIR_SEPARATOR)
    # A regex that matches the whole text, such as one for its length, identifies no particular word.
    if len(s_positions) == len(spans):
        s_positions = []
    whole_text = placed.text
    return Sentence(
        partition=placed.partition,
        words=[whole_text[start:end] for start, end in spans],
        spaces=spaces_around(whole_text, spans),
        place=str(placed.row.place),
        s_positions=s_positions,
        t_positions=[],
        prediction=0,
    )


def _truncate(sentence: Sentence, backbone: Backbone) -> Sentence:
    """Drop the words that the tokenizer would truncate, starting with the longer text of a pair.

    The model never reads those words, so an explanation would wrongly show them as unimportant.
    """
    if not backbone.count_too_long([sentence.text]):
        return sentence
    word_count = len(sentence.words)
    layouts = text_layouts(word_count, sentence.spaces)
    truncates_left = _truncates_left(backbone)

    def keep(words_per_text: int) -> Sentence:
        window = slice(-words_per_text, None) if truncates_left else slice(words_per_text)
        return _keep_words(sentence, [layout.positions[window] for layout in layouts])

    def is_too_long(words_per_text: int) -> int:
        # Whitespace at the end that the tokenizer cuts does not push any word out.
        strip = str.lstrip if truncates_left else str.rstrip
        texts = keep(words_per_text).text.split(PAIR_SEPARATOR)
        return backbone.count_too_long([PAIR_SEPARATOR.join(map(strip, texts))])

    longest_that_fits = bisect_left(range(1, word_count + 1), 1, key=is_too_long)
    return keep(max(1, longest_that_fits))


def _keep_words(sentence: Sentence, kept_by_text: Sequence[range]) -> Sentence:
    """Cut each text of a row down to a run of adjacent words. An end that is not cut keeps its whitespace."""
    kept: list[int] = []
    spaces = [""]
    layouts = text_layouts(len(sentence.words), sentence.spaces)
    for side, (layout, positions) in enumerate(zip(layouts, kept_by_text, strict=True)):
        if side > 0:
            spaces[-1] += PAIR_SEPARATOR
        starts_uncut = positions[:1] == layout.positions[:1]
        spaces[-1] += layout.leading if starts_uncut else sentence.spaces[positions[0]]
        if positions:
            spaces += [sentence.spaces[position] for position in positions[1:]]
            spaces.append(layout.trailing if positions[-1] == layout.positions[-1] else "")
        kept += positions
    return sentence.model_copy(
        update={
            "words": [sentence.words[position] for position in kept],
            "spaces": spaces if spaces[-1] else spaces[:-1],
            "s_positions": [index for index, position in enumerate(kept) if position in sentence.s_positions],
            "words_cut": len(sentence.words) - len(kept),
        }
    )


def _truncates_left(backbone: Backbone) -> bool:
    """Return whether the tokenizer drops the start of a text that is too long, rather than its end."""
    long_text = f"{SAMPLE_TEXT} " * 200
    tokens, tokens_with_extra_word = backbone.tokenize([long_text, f"{long_text} the"])
    return tokens != tokens_with_extra_word
