"""Train a linear classifier on a model's frozen features, as a cheap stand-in for fine-tuning on a table.

The *head* is a logistic regression on the standardised mean token states. A *sweep* trains it once for each
*rate*, which is the fraction of training rows that are counterexamples (`s_only` or `t_only` rows). A table's
*own rate* is the fraction that it has as it is.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest
from pib_bench.data.own_rows import OwnRows
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.results.protocol import ModelKind, load_protocol
from pib_bench.results.user_table import COUNTERPARTS, PartitionAccuracy
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.table_protocol import protocol_for_table, rows_with_groups
from pib_bench.runs.table_sweep import mixes_of, sweep_of
from pib_bench.session import Session
from pib_bench.stats.group_accuracy import count_effective_rows, estimate_accuracy, may_be_guessing
from pib_bench.training.frozen_probes import pooled_states

# Part of the cache key. Raise it with any change to `HeadErrors`. If the errors change, also rebuild the
# corpus with `benchmarks/studies/forecast_corpus.py`.
_METHOD_VERSION = 4
# scikit-learn's `C`: smaller means stronger L2 regularisation.
_INVERSE_REGULARIZATION = 0.03
_MAX_TRAIN_ROWS = 20_000


class HeadErrors(BaseModel):
    """The test errors of a linear classifier on frozen features, at each rate of counterexamples in a table.

    Attributes:
        errors: For each rate, the error on each kind of counterexample that has test rows.
        effective_rows: For each rate, the effective number of test rows behind each of those errors.
        guessing: For each rate, whether the classifier is not clearly better than chance on the rows that
            fit the shortcut.
        pool: For each unlabelled text, the log odds of the positive label. They come from a classifier that
            weights the training set's partitions equally. If it has all four, the shortcut does not help it.
    """

    errors: list[dict[Partition, float]]
    effective_rows: list[dict[Partition, float]]
    guessing: list[bool]
    pool: list[float] = []


def head_conditions(
    table: OwnRows, model_kind: ModelKind, max_train_rows: int = _MAX_TRAIN_ROWS
) -> Conditions:
    """Return the protocol and task that `evaluate` would use for a table, under the protocol `quick`.

    `max_train_rows` replaces that protocol's cap on training rows, except with `mix="paper"`.
    """
    quick = load_protocol("quick")
    overrides = quick.overrides | {"table": quick.overrides["table"] | {"train_rows": max_train_rows}}
    protocol = protocol_for_table(quick.model_copy(update={"overrides": overrides}), model_kind, table)[0]
    return Conditions(protocol, model_kind, table.rows.task)


def jobs_for_rates(table: OwnRows, conditions: Conditions) -> list[Job]:
    """Make the training job that `evaluate` would run on a table for each rate of counterexamples."""
    run_kind = sweep_of(conditions)
    return [
        run_kind.job(run, table.rows, conditions) for run in run_kind.plan(table.rows.task.name, conditions)
    ]


class TrainingRow(NamedTuple):
    """A row of a training set, with its partition."""

    text: str
    label: int
    partition: Partition


@dataclass(frozen=True)
class HeadSweep:
    """The work of training a linear classifier on frozen features at each rate, for a worker process to run.

    Attributes:
        jobs: The training and test rows for each rate of counterexamples.
        test_groups: For each partition, the group of related rows that each test row is in. The rows of a
            partition that is not listed are independent.
        own_rate_index: The index of the job that keeps the table's own rate. If it is None, `pool` is not
            scored.
        own_rate_rows: That job's training set.
        pool: Unlabelled texts to score.
    """

    jobs: list[Job]
    test_groups: dict[Partition, list[str]] = field(default_factory=dict)
    own_rate_index: int | None = None
    own_rate_rows: list[TrainingRow] = field(default_factory=list)
    pool: list[str] = field(default_factory=list)

    @classmethod
    def for_table(cls, table: OwnRows, conditions: Conditions, pool: list[str]) -> Self:
        """Plan the sweep over a table's rates, and the scoring of the unlabelled texts `pool`."""
        jobs = jobs_for_rates(table, conditions)
        rows = rows_with_groups(table)
        # A job is tested on the first rows of each partition.
        test_groups = {
            partition: rows.select("test", partition)["group"][: len(texts)].to_pylist()
            for partition, texts in jobs[0].tests.items()
        }
        # With `mix="paper"`, the table is resampled like a benchmark task, and has no own rate.
        if conditions.task.table is None:
            return cls(jobs, test_groups, pool=pool)
        mixes = mixes_of(conditions)
        own_rate_index = conditions.protocol.rates.index(mixes.own_rate)
        training_set = mixes.draw(rows, mixes.own_rate, jobs[own_rate_index].id.seed)
        own_rate_rows = [TrainingRow(**row) for row in training_set.select(TrainingRow._fields).to_pylist()]
        return cls(jobs, test_groups, own_rate_index, own_rate_rows, pool)

    def run(self, session: Session) -> HeadErrors:
        """Train and test the classifiers on a session's model, or take the result from the cache."""
        backbone = session.backbone
        inputs = (
            [job.input_hash(backbone) for job in self.jobs],
            self.pool,
            backbone.cache_key_settings(self.pool),
        )
        row_details = [self.test_groups, self.own_rate_index, self.own_rate_rows]
        key = digest([_METHOD_VERSION, backbone.info.weights_hash, inputs, row_details])
        return session.cached(json_store("heads", HeadErrors), {key: self}, HeadSweep.cost)[key]

    def texts(self) -> list[str]:
        """Return each distinct text that the model has to embed."""
        texts: list[str] = []
        for job in self.jobs:
            texts += job.train.texts
            for test_texts in job.tests.values():
                texts += test_texts
        return list(dict.fromkeys([*texts, *self.pool]))

    def cost(self) -> float:
        """Estimate the work, as the equivalent number of training tokens, taking a word as one token."""
        return SCORING_COST * sum(len(text.split()) for text in self.texts())

    def __call__(self, backbone: Backbone) -> HeadErrors:
        features = _FrozenFeatures(backbone, self.texts())
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            result = HeadErrors(errors=[], effective_rows=[], guessing=[])
            for job in self.jobs:
                head = features.fit_head(job.train.texts, job.train.labels)
                accuracies = {
                    partition: self._test_accuracy(features, head, job, partition) for partition in job.tests
                }
                tested = {kind: accuracies[kind] for kind in COUNTERPARTS if kind in accuracies}
                result.errors.append({kind: _error(accuracy) for kind, accuracy in tested.items()})
                result.effective_rows.append(
                    {kind: count_effective_rows(accuracy)[1] for kind, accuracy in tested.items()}
                )
                result.guessing.append(may_be_guessing(accuracies))
            if self.own_rate_index is not None:
                result.pool = self._score_pool(features, self.jobs[self.own_rate_index])
            return result

    def _test_accuracy(
        self, features: "_FrozenFeatures", head: Pipeline, job: Job, partition: Partition
    ) -> PartitionAccuracy:
        """Return a head's accuracy on one partition, with an interval that allows for related rows."""
        is_correct = head.predict(features.lookup(job.tests[partition])) == TRUTH[partition].t
        return estimate_accuracy(is_correct.tolist(), self.test_groups.get(partition))

    def _score_pool(self, features: "_FrozenFeatures", job: Job) -> list[float]:
        """Return each pool text's log odds of the positive label, from a head with group-balanced weights."""
        if not self.pool:
            return []
        row_partitions = [row.partition for row in self.own_rate_rows]
        _, partition_indices, sizes = np.unique(row_partitions, return_inverse=True, return_counts=True)
        sample_weights = len(row_partitions) / len(sizes) / sizes[partition_indices]
        head = features.fit_head(job.train.texts, job.train.labels, sample_weights)
        log_odds: list[float] = head.decision_function(features.lookup(self.pool)).tolist()
        return log_odds


def _error(accuracy: PartitionAccuracy) -> float:
    return (accuracy.rows - accuracy.correct) / accuracy.rows


class _FrozenFeatures:
    """The mean token states of some texts, computed once, on which any number of heads are trained."""

    def __init__(self, backbone: Backbone, texts: Sequence[str]) -> None:
        self._states: NDArray[np.float32] = pooled_states(backbone, texts).numpy()
        self._index_by_text = {text: index for index, text in enumerate(texts)}

    def lookup(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return the feature matrix of some of the texts."""
        return self._states[[self._index_by_text[text] for text in texts]]

    def fit_head(
        self, texts: Sequence[str], labels: Sequence[int], sample_weights: np.ndarray | None = None
    ) -> Pipeline:
        """Fit a logistic regression to the standardised features of some of the texts."""
        head = make_pipeline(StandardScaler(), LogisticRegression(C=_INVERSE_REGULARIZATION, tol=1e-3))
        return head.fit(self.lookup(texts), labels, logisticregression__sample_weight=sample_weights)
