"""Train a linear classifier on a model's frozen features, as a cheap stand-in for fine-tuning on a table.

The *head* is a logistic regression on the standardised mean token states. A *sweep* trains it once for each
*rate*, which is the fraction of training rows that are counterexamples (`s_only` or `t_only` rows). A table's
*own rate* is the fraction that it has as it is.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest, seeded_random, shuffled
from pib_bench.data.own_rows import OwnRows
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.results.protocol import ModelKind, load_protocol
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.table_protocol import protocol_for_table
from pib_bench.runs.table_sweep import sweep_of
from pib_bench.session import Session
from pib_bench.stats.group_accuracy import estimate_accuracy, may_be_guessing
from pib_bench.training.frozen_probes import pooled_states

# Part of the cache key. Raise it with any change to `HeadErrors`. If the errors change, also rebuild the
# corpus with `benchmarks/studies/forecast_corpus.py`.
_METHOD_VERSION = 3
# scikit-learn's `C`: smaller means stronger L2 regularisation.
_INVERSE_REGULARIZATION = 0.03
_MAX_TRAIN_ROWS = 20_000
# The learning curve halves the number of counterexamples of one kind this many times.
HALVINGS = 2
# The number of random subsets that each point of the learning curve is averaged over.
_SUBSETS = 4


class HeadErrors(BaseModel):
    """The test errors of a linear classifier on frozen features, at each rate of counterexamples in a table.

    Attributes:
        errors: For each rate, the error on each kind of counterexample that has test rows.
        guessing: For each rate, whether the classifier is not clearly better than chance on the rows that
            fit the shortcut.
        halved: A learning curve for each kind of counterexample: the error on it after training with all of
            that kind's training rows at the table's own rate, with half of them, and with a quarter. The last
            two are means over four random subsets.
        pool: For each unlabelled text, the log odds of the positive label. They come from a classifier that
            weights the training set's partitions equally. If it has all four, the shortcut does not help it.
    """

    errors: list[dict[Partition, float]]
    guessing: list[bool]
    halved: dict[Partition, list[float]] = {}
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


@dataclass(frozen=True)
class HeadSweep:
    """The work of training a linear classifier on frozen features at each rate, for a worker process to run.

    Attributes:
        jobs: The training and test rows for each rate of counterexamples.
        partitions: The partition of each training text.
        own_rate_index: The index of the job that keeps the table's own rate. If it is None, no learning
            curve is measured and `pool` is not scored.
        pool: Unlabelled texts to score.
    """

    jobs: list[Job]
    partitions: dict[str, Partition] = field(default_factory=dict)
    own_rate_index: int | None = None
    pool: list[str] = field(default_factory=list)

    def run(self, session: Session) -> HeadErrors:
        """Train and test the classifiers on a session's model, or take the result from the cache."""
        backbone = session.backbone
        inputs = (
            [job.input_hash(backbone) for job in self.jobs],
            self.pool,
            backbone.cache_key_settings(self.pool),
        )
        key = digest(
            [_METHOD_VERSION, backbone.info.weights_hash, inputs, self.partitions, self.own_rate_index]
        )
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
            errors = []
            guessing = []
            for job in self.jobs:
                head = features.fit_head(job.train.texts, job.train.labels)
                errors.append(features.counterexample_errors(head, job))
                guessing.append(features.is_near_chance(head, job))
            if self.own_rate_index is None:
                return HeadErrors(errors=errors, guessing=guessing)

            own_rate_job = self.jobs[self.own_rate_index]
            learning_curves = {
                kind: [error, *self._errors_with_fewer_rows(features, own_rate_job, kind)]
                for kind, error in errors[self.own_rate_index].items()
            }
            pool_log_odds = self._score_pool(features, own_rate_job)
            return HeadErrors(errors=errors, guessing=guessing, halved=learning_curves, pool=pool_log_odds)

    def _errors_with_fewer_rows(self, features: "_FrozenFeatures", job: Job, kind: Partition) -> list[float]:
        """Return the error on one kind of counterexample after training with half of them, and a quarter.

        Each error is a mean over four random subsets. All other rows are kept, so that the learning curve is
        that of a table of this size.
        """
        train_rows = list(zip(job.train.texts, job.train.labels, strict=True))
        rows_of_kind = [(text, label) for text, label in train_rows if self.partitions[text] == kind]
        other_rows = [(text, label) for text, label in train_rows if self.partitions[text] != kind]
        mean_errors = []
        for halvings in range(1, HALVINGS + 1):
            subset_size = round(len(rows_of_kind) / 2**halvings)
            errors = []
            for draw in range(_SUBSETS):
                subset = shuffled(rows_of_kind, seeded_random("halved", draw))[:subset_size]
                texts, labels = zip(*other_rows, *subset, strict=True)
                errors.append(features.counterexample_errors(features.fit_head(texts, labels), job)[kind])
            mean_errors.append(fmean(errors))
        return mean_errors

    def _score_pool(self, features: "_FrozenFeatures", job: Job) -> list[float]:
        """Return each pool text's log odds of the positive label, from a head with group-balanced weights."""
        if not self.pool:
            return []
        row_partitions = [self.partitions[text] for text in job.train.texts]
        _, partition_indices, sizes = np.unique(row_partitions, return_inverse=True, return_counts=True)
        sample_weights = len(row_partitions) / len(sizes) / sizes[partition_indices]
        head = features.fit_head(job.train.texts, job.train.labels, sample_weights)
        log_odds: list[float] = head.decision_function(features.lookup(self.pool)).tolist()
        return log_odds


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

    def counterexample_errors(self, head: Pipeline, job: Job) -> dict[Partition, float]:
        """Return a head's error on each kind of counterexample for which the job has test rows."""
        kinds = [kind for kind in COUNTERPARTS if kind in job.tests]
        return {kind: float(np.mean(~self._correct_mask(head, job, kind))) for kind in kinds}

    def is_near_chance(self, head: Pipeline, job: Job) -> bool:
        """Return whether a head is not clearly better than chance on the test rows that fit the shortcut."""
        accuracy_by_partition = {
            partition: estimate_accuracy(self._correct_mask(head, job, partition).tolist())
            for partition in COUNTERPARTS.values()
        }
        return may_be_guessing(accuracy_by_partition)

    def _correct_mask(self, head: Pipeline, job: Job, partition: Partition) -> NDArray[np.bool_]:
        correct: NDArray[np.bool_] = head.predict(self.lookup(job.tests[partition])) == TRUTH[partition].t
        return correct
