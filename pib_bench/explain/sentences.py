"""Test rows split into words, with their feature tokens marked.

The feature tokens of a row are the words that express the shortcut (s) or the right feature (t). A task's
grammar marks them. In a user's table, the words that the shortcut's regex matches are the feature tokens of
s, and t has none. They are the ground truth against which a word-level explanation is scored.

A text is kept as a list of `words` and a list of `spaces`, which holds the whitespace before each word, so
that any subset of the words can be joined again. If `spaces` is empty, single spaces separate the words. In a
pair of texts, the space before the second text is `PAIR_SEPARATOR`.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import not_
from statistics import fmean
from typing import Any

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
        words: The words of its text, or of both texts of a pair.
        s_positions: The indices of the words that express the shortcut.
        t_positions: The indices of the words that express the right feature.
        prediction: The predicted label, 0 or 1.
        place: Where the row is in the user's table. None for a task's row.
        spaces: The whitespace before each word, where U+001F starts a pair's second text. If this is empty,
            single spaces separate the words.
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


def join_words(words: Sequence[str], spaces: Sequence[str] = (), kept: Iterable[int] | None = None) -> str:
    """Join words into a text. A pair keeps its separator, even if one of its texts has no words left.

    Args:
        words: All the words of a text, or of a pair of texts.
        spaces: The whitespace before each word. By default, single spaces.
        kept: The indices of the words to include, in ascending order. By default, all.
    """
    if kept is None:
        kept = range(len(words))
    if not spaces:
        return " ".join(words[position] for position in kept)
    second_start = second_text_start(spaces)
    texts = ["", ""]
    previous = -1
    for position in kept:
        side = int(second_start is not None and position >= second_start)
        if texts[side]:
            # Where words were left out, the first whitespace among them takes their place.
            texts[side] += next(filter(None, spaces[previous + 1 : position + 1]), "")
        texts[side] += words[position]
        previous = position
    if second_start is None:
        return texts[0]
    return PAIR_SEPARATOR.join(texts)


def second_text_start(spaces: Sequence[str]) -> int | None:
    """Return the index of the first word of a pair's second text, or None for a single text."""
    return spaces.index(PAIR_SEPARATOR) if PAIR_SEPARATOR in spaces else None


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

    Of a partition's related rows, such as near-duplicates, only the first is used. Each `prediction` is a
    placeholder.
    """
    # Confidence intervals assume independent rows, so only the first of each set of related rows is used.
    first_of_group: dict[object, PlacedRow] = {}
    for row in table.placed:
        if row.fold == "test":
            first_of_group.setdefault((row.partition, row.group), row)
    sentences = []
    for partition in PARTITIONS:
        rows = [row for row in first_of_group.values() if row.partition == partition]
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
        for side, column in enumerate(source.columns[: source.text_columns])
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
    words: list[str] = []
    spaces = []
    s_positions = []
    for side, text in enumerate(placed.row.texts):
        matched: set[int] = set()
        if placed.row.shortcut and regex is not None and side in _searched_sides(source):
            matched = _matched_offsets(regex, text)
        previous_end = 0
        for start, end in find_words(text):
            if not matched.isdisjoint(range(start, end)):
                s_positions.append(len(words))
            starts_second_text = side > 0 and previous_end == 0
            spaces.append(PAIR_SEPARATOR if starts_second_text else text[previous_end:start])
            words.append(text[start:end])
            previous_end = end
    # A regex that matches the whole text, such as one for its length, identifies no particular word.
    if len(s_positions) == len(words):
        s_positions = []
    return Sentence(
        partition=placed.partition,
        words=words,
        spaces=spaces,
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
    second_start = second_text_start(sentence.spaces) or word_count
    first_side = range(second_start)
    second_side = range(second_start, word_count)
    truncates_left = _truncates_left(backbone)

    def positions_within(words_per_text: int) -> list[int]:
        if truncates_left:
            return [*first_side[-words_per_text:], *second_side[-words_per_text:]]
        return [*first_side[:words_per_text], *second_side[:words_per_text]]

    def is_too_long(words_per_text: int) -> int:
        text = join_words(sentence.words, sentence.spaces, positions_within(words_per_text))
        return backbone.count_too_long([text])

    longest_that_fits = bisect_left(range(1, word_count), 1, key=is_too_long)
    kept = positions_within(max(1, longest_that_fits))
    spaces = ["", *(sentence.spaces[position] for position in kept[1:])]
    if second_side:
        spaces[bisect_left(kept, second_start)] = PAIR_SEPARATOR
    return sentence.model_copy(
        update={
            "words": [sentence.words[position] for position in kept],
            "spaces": spaces,
            "s_positions": [index for index, position in enumerate(kept) if position in sentence.s_positions],
            "words_cut": word_count - len(kept),
        }
    )


def _truncates_left(backbone: Backbone) -> bool:
    """Return whether the tokenizer drops the start of a text that is too long, rather than its end."""
    long_text = f"{SAMPLE_TEXT} " * 200
    tokens, tokens_with_extra_word = backbone.tokenize([long_text, f"{long_text} the"])
    return tokens != tokens_with_extra_word
