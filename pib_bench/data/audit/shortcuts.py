"""Simple classifiers that must fail to tell `both` from `s_only`."""

from collections.abc import Callable
from typing import NamedTuple

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from pib_bench.data.partitions import Fold
from pib_bench.data.rows import TaskRows
from pib_bench.data.synthetic import SPURIOUS_SYMBOL
from pib_bench.data.tasks import GrammarTask


class Baseline(NamedTuple):
    features: Callable[[list[str]], list[str]]
    limit: float


def _with_pairs(words: list[str]) -> list[str]:
    return words + [f"{left} {right}" for left, right in zip(["^", *words], [*words, "$"], strict=True)]


def _places_of_s(words: list[str]) -> list[str]:
    return [str([place for place, word in enumerate(words) if word == str(SPURIOUS_SYMBOL)])]


GRAMMAR_BASELINES = {
    "words": Baseline(lambda words: words, 0.55),
    "length": Baseline(lambda words: [str(len(words))], 0.55),
    "1-2-grams": Baseline(_with_pairs, 0.60),
}
SYNTHETIC_BASELINES = {"place of 2": Baseline(_places_of_s, 0.55)}
BASELINES = GRAMMAR_BASELINES | SYNTHETIC_BASELINES


def shortcut_accuracies(rows: TaskRows) -> dict[str, float]:
    """Logistic regressions, fitted on the train fold and tested on the other two."""
    task = rows.task
    punctuation = task.declaration.punctuation if isinstance(task, GrammarTask) else ""

    def labelled(*folds: Fold) -> tuple[list[list[str]], list[int]]:
        tables = [rows.select(fold, partition) for fold in folds for partition in ("both", "s_only")]
        texts = [text for table in tables for text in table["text"].to_pylist()]
        labels = [label for table in tables for label in table["label"].to_pylist()]
        return [text.removesuffix(punctuation).lower().split() for text in texts], labels

    (train, train_labels), (test, test_labels) = labelled("train"), labelled("validation", "test")
    accuracies = {}
    for name, baseline in (SYNTHETIC_BASELINES if task.synthetic else GRAMMAR_BASELINES).items():
        counter = CountVectorizer(analyzer=baseline.features)
        model = LogisticRegression(max_iter=1000).fit(counter.fit_transform(train), train_labels)
        accuracies[name] = float(model.score(counter.transform(test), test_labels))
    return accuracies
