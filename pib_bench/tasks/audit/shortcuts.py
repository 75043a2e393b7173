"""Simple classifiers that must fail to tell `both` from `s_only`."""

from collections.abc import Callable
from typing import NamedTuple

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from pib_bench.results.partitions import Fold
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.rows import TaskRows


class Labelled(NamedTuple):
    words: list[list[str]]
    labels: list[int]


def labelled(rows: TaskRows, *folds: Fold) -> Labelled:
    """Take the `both` and `s_only` rows of some folds, as words without case or punctuation."""

    def words(text: str) -> list[str]:
        sentences = (sentence.removesuffix(rows.task.punctuation) for sentence in text.split(PAIR_SEPARATOR))
        return " ".join(sentences).lower().split()

    tables = [rows.select(fold, partition) for fold in folds for partition in ("both", "s_only")]
    return Labelled(
        [words(text) for table in tables for text in table["text"].to_pylist()],
        [label for table in tables for label in table["label"].to_pylist()],
    )


def accuracy_on(features: Callable[[list[str]], list[str]], train: Labelled, test: Labelled) -> float:
    """Fit a logistic regression on the counts of some features, and return its accuracy on the test rows."""
    counter = CountVectorizer(analyzer=features)
    model = LogisticRegression(max_iter=1000).fit(counter.fit_transform(train.words), train.labels)
    return float(model.score(counter.transform(test.words), test.labels))
