"""Simple classifiers that must fail to tell `both` from `s_only`."""

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from pib_bench.data.rows import TaskRows
from pib_bench.data.task import GeneratedTask
from pib_bench.schema.partitions import Fold


def shortcut_accuracies(task: GeneratedTask, rows: TaskRows) -> dict[str, float]:
    """Return each baseline's accuracy: a logistic regression, fitted on `train` and tested on the rest."""

    def labelled(*folds: Fold) -> tuple[list[list[str]], list[int]]:
        tables = [rows.select(fold, partition) for fold in folds for partition in ("both", "s_only")]
        texts = [text for table in tables for text in table["text"].to_pylist()]
        labels = [label for table in tables for label in table["label"].to_pylist()]
        return [text.removesuffix(task.punctuation).lower().split() for text in texts], labels

    (train, train_labels), (test, test_labels) = labelled("train"), labelled("validation", "test")
    accuracies = {}
    for name, baseline in task.baselines.items():
        counter = CountVectorizer(analyzer=baseline.features)
        model = LogisticRegression(max_iter=1000).fit(counter.fit_transform(train), train_labels)
        accuracies[name] = float(model.score(counter.transform(test), test_labels))
    return accuracies
