"""`explain reduce`: input reduction (Feng et al. 2018).

The least important word is removed from a text again and again, until one word is left or removing any
one more would change the prediction. The words that remain suggest what the model relies on. The search is
greedy, so other words, or fewer, may also keep the prediction.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from pib_bench.explain.classifier import MarginFunction
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.sentences import Sentence, join_words
from pib_bench.results.partitions import Partition

REDUCE_ROWS = 20
# Removing one word at a time takes n * n / 2 forward passes for n words. So a user's text that is longer than
# this first loses chunks of adjacent words, each at most an eighth of what remains.
_LONG_TEXT_WORDS = 40
_MIN_CHUNKS = 8


class ReducedSentence(Sentence):
    """A test row after input reduction.

    Attributes:
        left_positions: The indices of the words that remain.
    """

    left_positions: list[int]

    def is_reduced_to(self, feature: str) -> bool:
        """Return whether every remaining word is one that expresses this feature, `s` or `t`."""
        return set(self.left_positions) <= set(self.feature_positions(feature))


class WordsLeft(BaseModel):
    """A summary of the reduced rows of one partition.

    Attributes:
        partition: The group of rows.
        mean_words_left: The mean number of words that remain.
        only_s: Among the rows with words that express s, the fraction in which no other word remains. None
            if there are no such rows.
        only_t: The same for t.
    """

    partition: Partition
    mean_words_left: float
    only_s: float | None
    only_t: float | None


class Reduction(TunedExplanation):
    """The result of `reduce`: the few words that are enough to keep each prediction.

    Attributes:
        remains: A summary for each partition.
        sentences: Each test row, with the positions of the words that remain.
    """

    method: Literal["reduce"] = "reduce"
    remains: list[WordsLeft]
    sentences: list[ReducedSentence]


def measure_reduction(tuning: FineTuning) -> Reduction:
    """Reduce each test row, and summarise by partition how often only a feature's words remain."""
    sentences = tuning.sentences()
    reduced = []
    for sentence in sentences:
        remaining = reduce_input(
            tuning.classifier.margins, sentence.words, sentence.prediction, sentence.spaces
        )
        reduced.append(ReducedSentence(**sentence.model_dump(), left_positions=remaining))
    partitions = dict.fromkeys(sentence.partition for sentence in reduced)
    return Reduction(
        **tuning.result_fields(tuning.notes_on(sentences)),
        remains=[_summarize_partition(partition, reduced) for partition in partitions],
        sentences=reduced,
    )


def reduce_input(
    margins_of: MarginFunction, words: Sequence[str], prediction: int, spaces: Sequence[str] = ()
) -> list[int]:
    """Greedily remove words while the prediction stays the same, and return the indices of those that remain.

    Each step makes the removal that leaves the model most confident in its original prediction.

    Args:
        margins_of: Returns the model's margin, logit 1 minus logit 0, for each of some texts.
        words: The words of the text.
        prediction: The label that the model predicts for the whole text.
        spaces: The whitespace before each word. If these are given, a text loses chunks of adjacent words
            for as long as over 40 remain.
    """
    remaining = list(range(len(words)))
    max_chunk_size = len(words) if spaces else 1
    while len(remaining) > 1:
        chunk_size = 1
        if len(remaining) > _LONG_TEXT_WORDS:
            chunk_size = min(max_chunk_size, len(remaining) // _MIN_CHUNKS)
        candidates = [
            remaining[:start] + remaining[start + chunk_size :]
            for start in range(0, len(remaining), chunk_size)
        ]
        margins = margins_of([join_words(words, spaces, kept) for kept in candidates])
        best = int(margins.argmax() if prediction else margins.argmin())
        if bool(margins[best] > 0) == prediction:
            remaining = candidates[best]
            max_chunk_size = 2 * chunk_size if spaces else 1
        elif chunk_size > 1:
            max_chunk_size = chunk_size // 2
        else:
            break
    return remaining


def _summarize_partition(partition: Partition, reduced: Sequence[ReducedSentence]) -> WordsLeft:
    sentences = [sentence for sentence in reduced if sentence.partition == partition]

    def fraction_reduced_to(feature: str) -> float | None:
        outcomes = [
            sentence.is_reduced_to(feature) for sentence in sentences if sentence.feature_positions(feature)
        ]
        return fmean(outcomes) if outcomes else None

    return WordsLeft(
        partition=partition,
        mean_words_left=fmean(len(sentence.left_positions) for sentence in sentences),
        only_s=fraction_reduced_to("s"),
        only_t=fraction_reduced_to("t"),
    )
