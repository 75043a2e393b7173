"""`explain context`: how far back a model looks, by dropping or shuffling words (Khandelwal et al. 2018).

A window is the last n words of a text. The window is left as it is, and the words before it are edited.

Suppose that a window gives a different prediction from the whole text, and that no wider window does. Then
the words that the next window adds are said to settle the prediction. If these are often the words of one
feature, the model seems to rely on that feature.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import Effect, MarginFunction, measure_effect
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.sentences import (
    Sentence,
    Shares,
    feature_shares,
    find_words,
    join_words,
    text_layouts,
    uniform_shares,
)
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.stats.proportions import wilson_estimate

CONTEXT_ROWS = 25
# A window is wide enough if at most this fraction of predictions change, with it and with every wider one.
MAX_CHANGED_FRACTION = 0.05
# If no text is longer than this, every window size is tried.
_MAX_EXHAUSTIVE_LENGTH = 32


class Window(BaseModel):
    """The effect of editing everything before the last few words.

    Attributes:
        words: The number of final words that are left as they are.
        dropped: The effect of dropping the earlier words.
        shuffled: The effect of shuffling the earlier words.
        dropped_at_random: The control for `dropped`, in which as many words are dropped from anywhere.
        shuffled_at_random: The control for `shuffled`, in which as many words are shuffled anywhere.
    """

    words: int
    dropped: Effect
    shuffled: Effect
    dropped_at_random: Effect
    shuffled_at_random: Effect


class Context(TunedExplanation):
    """The result of `context`: how many of a text's last words the predictions need.

    A word settles a prediction if the prediction changes when the word and all before it are dropped, but
    never when less is dropped. If any text has over 32 words, only powers of 2 and the longest text's length
    are tried as numbers of final words, and the words between two of these share the credit equally.

    Attributes:
        rows: The number of test rows used.
        reach: The fewest final words for which dropping the rest changes at most 5% of the predictions, as
            it does for every larger number.
        order_reach: The same, where the rest are shuffled instead.
        distances: For each feature, the mean number of final words that include all of the feature's words.
        settled_rows: For `s` and `t`, the number of rows that have the feature's words and whose prediction
            changes with some window.
        settled_by: The fraction of those rows in which one of the feature's words settles the prediction.
        by_chance: The fraction to expect by chance. It is the larger of two baselines: every word is equally
            likely to settle the prediction, or the model guesses on every shortened text.
        windows: The effects for each number of final words.
    """

    method: Literal["context"] = "context"
    rows: int
    reach: int
    order_reach: int
    distances: Shares
    settled_rows: dict[str, int]
    settled_by: Shares
    by_chance: Shares
    windows: list[Window]

    def relies_on(self, feature: str) -> bool:
        """Return whether the 95% Wilson interval of `settled_by` is above `by_chance`, for `s` or `t`."""
        fraction = self.settled_by.for_feature(feature)
        chance = self.by_chance.for_feature(feature)
        if fraction is None or chance is None:
            return False
        return wilson_estimate(fraction, self.settled_rows[feature]).low > chance


class EditedTexts(NamedTuple):
    """A text after each of the four edits. The fields are named as in `Window`."""

    dropped: str
    shuffled: str
    dropped_at_random: str
    shuffled_at_random: str


def measure_context(tuning: FineTuning) -> Context:
    """Drop and shuffle the words before each window, and measure the effect on the fine-tuned model."""
    sentences = tuning.sentences()
    fields = measure_windows(tuning.classifier.margins, sentences, tuning.task.punctuation)
    return Context(**tuning.result_fields(tuning.notes_on(sentences)), **fields)


def measure_windows(
    margins_of: MarginFunction, sentences: Sequence[Sentence], punctuation: str
) -> dict[str, Any]:
    """Return the fields that `Context` adds to its base class.

    Args:
        margins_of: Returns a model's margin, logit 1 minus logit 0, for each of some texts.
        sentences: The test rows.
        punctuation: The mark that ends each sentence and is never edited, or an empty string.
    """
    sizes = window_sizes(max(len(sentence.words) for sentence in sentences))
    if len(sizes) == 1:
        raise PibBenchError("Every text has one word, so there is no context to take away.")
    edited = {size: [edit_context(sentence, size, punctuation) for sentence in sentences] for size in sizes}

    texts = [sentence.text for sentence in sentences]
    for size in sizes:
        for versions in edited[size]:
            texts += versions
    texts = list(dict.fromkeys(texts))
    margins = dict(zip(texts, margins_of(texts).tolist(), strict=True))
    original_margins = torch.tensor([margins[sentence.text] for sentence in sentences])

    windows = []
    for size in sizes:
        effects = {}
        for edit in EditedTexts._fields:
            edited_margins = torch.tensor([margins[getattr(versions, edit)] for versions in edited[size]])
            effects[edit] = measure_effect(sentences, original_margins, edited_margins)
        windows.append(Window(words=size, **effects))

    settled_sentences = []
    settling_weights = []
    for index, sentence in enumerate(sentences):
        prediction = margins[sentence.text] > 0
        changes = [(margins[edited[size][index].dropped] > 0) != prediction for size in sizes]
        if any(changes):
            settled_sentences.append(sentence)
            settling_weights.append(_added_word_weights(sentence, sizes, _index_after_last_true(changes)))

    return {
        "rows": len(sentences),
        "reach": _smallest_sufficient_size(sizes, [window.dropped for window in windows]),
        "order_reach": _smallest_sufficient_size(sizes, [window.shuffled for window in windows]),
        "distances": Shares(s=_mean_distance(sentences, "s"), t=_mean_distance(sentences, "t")),
        "settled_rows": {
            "s": sum(bool(sentence.s_positions) for sentence in settled_sentences),
            "t": sum(bool(sentence.t_positions) for sentence in settled_sentences),
        },
        "settled_by": feature_shares(settled_sentences, settling_weights),
        "by_chance": _chance_of_settling(settled_sentences, sizes),
        "windows": windows,
    }


def window_sizes(longest_text: int) -> list[int]:
    """List the numbers of final words to keep, from 1 to `longest_text`.

    If `longest_text` is over 32, the sizes below it are only the powers of 2.
    """
    if longest_text <= _MAX_EXHAUSTIVE_LENGTH:
        return list(range(1, longest_text + 1))
    powers_of_two = [2**power for power in range((longest_text - 1).bit_length())]
    return [*powers_of_two, longest_text]


def edit_context(sentence: Sentence, window_size: int, punctuation: str) -> EditedTexts:
    """Drop or shuffle the words before the last `window_size`, and do the same to as many random words.

    A pair counts as one text, but no word moves from one of its texts to the other. The final `punctuation`
    stays at the end of each text that has any words left.
    """
    rng = seeded_random("context", sentence.text, window_size)
    positions = range(len(sentence.words))
    sides = [layout.positions for layout in text_layouts(len(positions), sentence.spaces)]
    words = list(sentence.words)
    endings = []
    for side in sides:
        if not side:
            endings.append("")
            continue
        last = side[-1]
        endings.append(punctuation if words[last].endswith(punctuation) else "")
        words[last] = words[last].removesuffix(punctuation)

    def restore_endings(text: str) -> str:
        parts = zip(text.split(PAIR_SEPARATOR), endings, strict=True)
        return PAIR_SEPARATOR.join(part + ending if part else "" for part, ending in parts)

    def drop(chosen: Collection[int]) -> str:
        kept = [position for position in positions if position not in chosen]
        return restore_endings(join_words(words, sentence.spaces, kept))

    def shuffle(chosen: Collection[int]) -> str:
        order = []
        for side in sides:
            moved = iter(shuffled([position for position in side if position in chosen], rng))
            order += [next(moved) if position in chosen else position for position in side]
        spaces = _spaces_after_shuffle(sentence, order, sides)
        return restore_endings(join_words([words[position] for position in order], spaces))

    before_window = positions[: max(0, len(positions) - window_size)]
    at_random = set(shuffled(positions, rng)[: len(before_window)])
    return EditedTexts(drop(before_window), shuffle(before_window), drop(at_random), shuffle(at_random))


def _spaces_after_shuffle(sentence: Sentence, order: list[int], sides: Sequence[range]) -> list[str]:
    """Move the whitespace before each word with it, and add a space where new neighbours would merge.

    The whitespace at the ends of each text stays where it is.
    """
    if not sentence.spaces:
        return []
    spaces = list(sentence.spaces)
    for side in sides:
        for index in side[1:]:
            previous, position = order[index - 1], order[index]
            space = "" if position == side.start else sentence.spaces[position]
            if not space and previous != position - 1:
                concatenated = sentence.words[previous] + sentence.words[position]
                if len(list(find_words(concatenated))) < 2:
                    space = " "
            spaces[index] = space
    return spaces


def _smallest_sufficient_size(sizes: Sequence[int], effects: Sequence[Effect]) -> int:
    """Return the window size from which on an edit changes at most `MAX_CHANGED_FRACTION` of predictions."""
    too_small = [effect.changed.value > MAX_CHANGED_FRACTION for effect in effects]
    return sizes[_index_after_last_true(too_small)]


def _index_after_last_true(flags: Sequence[bool]) -> int:
    return max((index + 1 for index, flag in enumerate(flags) if flag), default=0)


def _added_word_weights(sentence: Sentence, sizes: Sequence[int], window_index: int) -> list[float]:
    """Divide a weight of 1 among the words that a window includes and the next narrower one does not."""
    length = len(sentence.words)
    added = range(max(0, length - sizes[window_index]), length - sizes[window_index - 1])
    return [1 / len(added) if position in added else 0.0 for position in range(length)]


def _chance_of_settling(sentences: Sequence[Sentence], sizes: Sequence[int]) -> Shares:
    """Return how often each feature's words would settle a prediction by chance, as `Context` defines it.

    This is the larger of two baselines. In one, every word is equally likely to settle it. In the other, the
    model guesses at random on every shortened text, which favours the words at the start.
    """
    uniform = uniform_shares(sentences)
    guessing = feature_shares(sentences, [_weights_under_guessing(sentence, sizes) for sentence in sentences])

    def larger_baseline(feature: str) -> float | None:
        baselines = [shares.for_feature(feature) for shares in (uniform, guessing)]
        return max((baseline for baseline in baselines if baseline is not None), default=None)

    return Shares(s=larger_baseline("s"), t=larger_baseline("t"))


def _weights_under_guessing(sentence: Sentence, sizes: Sequence[int]) -> list[float]:
    """Return each word's probability of settling the prediction, if a coin decides every shortened text."""
    window_indices = range(1, bisect_left(sizes, len(sentence.words)) + 1)
    added_words = [_added_word_weights(sentence, sizes, index) for index in window_indices]
    # Each window is twice as likely to settle the prediction as the next narrower one.
    odds = [2.0**index for index in window_indices]
    probabilities: list[float] = np.average(added_words, axis=0, weights=odds).tolist()
    return probabilities


def _mean_distance(sentences: Sequence[Sentence], feature: str) -> float | None:
    """Return the mean number of words from a feature's first word to the end of the text, inclusive."""
    distances = []
    for sentence in sentences:
        positions = sentence.feature_positions(feature)
        if positions:
            distances.append(len(sentence.words) - min(positions))
    return fmean(distances) if distances else None
