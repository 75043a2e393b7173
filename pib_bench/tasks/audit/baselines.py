"""Simple classifiers that look for unintended shortcuts in a task.

Each is a logistic regression on surface features, such as word counts or word positions. It is trained to
tell the partition `both` from `s_only`. The two share the intended shortcut and differ only in the label, so
an accuracy well above 50% means that some other surface feature predicts the label.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from pib_bench.results.partitions import PAIR_SEPARATOR, SplitName
from pib_bench.tasks.rows import TaskRows

MAX_POSITION_ACCURACY = 0.6


class LabelledWords(NamedTuple):
    """Examples for a baseline classifier: the words of each text, and its label."""

    words: list[list[str]]
    labels: list[int]


@dataclass(frozen=True)
class PositionCue:
    """How well a task's label can be predicted from which word stands at which position.

    Attributes:
        accuracy: The accuracy of a logistic regression on word positions, on the validation and test rows of
            `both` and `s_only`.
        strongest: The word and position whose count in the training rows differs most between the two labels.
        known: Whether the task's declaration lists this cue under `known_limits`.
    """

    accuracy: float
    strongest: str
    known: bool

    @property
    def found(self) -> bool:
        """Whether the accuracy is above the audit's limit of 60%."""
        return self.accuracy > MAX_POSITION_ACCURACY

    def describe(self) -> str:
        """Return the text of the audit's fault or warning about this cue."""
        return (
            f"a classifier on word positions predicts the label in {self.accuracy:.1%} of rows, "
            f"for example from {self.strongest}; the limit is {MAX_POSITION_ACCURACY:.0%}"
        )


def baseline_examples(rows: TaskRows, *splits: SplitName) -> LabelledWords:
    """Return the `both` and `s_only` rows of some splits, as lower-case words without final punctuation."""
    examples = LabelledWords(words=[], labels=[])
    for split in splits:
        for partition in ("both", "s_only"):
            table = rows.select(split, partition)
            for text in table["text"].to_pylist():
                examples.words.append(_split_into_words(text, rows.task.punctuation))
            examples.labels.extend(table["label"].to_pylist())
    return examples


def baseline_accuracy(
    features: Callable[[list[str]], list[str]], train: LabelledWords, test: LabelledWords
) -> float:
    """Fit a logistic regression on feature counts, and return its accuracy on the test examples.

    Args:
        features: Turns the words of a text into the features to count.
        train: The examples to fit on.
        test: The examples to score.
    """
    vectorizer = CountVectorizer(analyzer=features)
    model = LogisticRegression(max_iter=1000).fit(vectorizer.fit_transform(train.words), train.labels)
    return float(model.score(vectorizer.transform(test.words), test.labels))


def measure_position_cue(train: LabelledWords, test: LabelledWords, known: bool) -> PositionCue:
    """Measure how well word positions alone predict the label.

    The result also names the word and position whose count differs most between the two labels.

    Args:
        train: The examples to fit on.
        test: The examples to score.
        known: Whether the task declares this cue as a known limit. It is only stored in the result.
    """
    # Each feature's count under the label 1, minus its count under the label 0.
    count_differences: Counter[str] = Counter()
    for words, label in zip(train.words, train.labels, strict=True):
        if label:
            count_differences.update(_position_features(words))
        else:
            count_differences.subtract(_position_features(words))
    strongest = max(sorted(count_differences), key=lambda feature: abs(count_differences[feature]))
    return PositionCue(baseline_accuracy(_position_features, train, test), strongest, known)


def _split_into_words(text: str, punctuation: str) -> list[str]:
    sentences = [sentence.removesuffix(punctuation) for sentence in text.split(PAIR_SEPARATOR)]
    return " ".join(sentences).lower().split()


def _position_features(words: list[str]) -> list[str]:
    """Return two features for each word: its position from the start, and its position from the end.

    Both are needed, because a phrase of varying length shifts the position of every word beyond it.
    """
    from_start = [f'"{word}" as word {position}' for position, word in enumerate(words, start=1)]
    from_end = [
        f'"{word}" as word {position} from the end' for position, word in enumerate(reversed(words), start=1)
    ]
    return from_start + from_end
