"""A logistic head on a model's frozen features, which stands in for fine-tuning on a table."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import starmap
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
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.results.protocol import ModelKind, load_protocol
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.shrink import shrink
from pib_bench.runs.table_sweep import sweep_of
from pib_bench.session import Session
from pib_bench.stats.gaps import accuracy_of, may_be_guessing
from pib_bench.training.frozen import pooled_states

# Raise this with any change to `HeadErrors`, and rebuild the corpus if the errors change.
_METHOD_VERSION = 3
_STRENGTH = 0.03
MOST_TRAIN_ROWS = 20_000
HALVINGS = 2
_DRAWS = 4


class HeadErrors(BaseModel):
    """What the head says of a table.

    Attributes:
        errors: For each job, its error on each kind of counterexample.
        guessing: For each job, whether the head may be guessing on the rows that fit the shortcut.
        halved: For each kind, its error with all of the table's own such rows, with half and with a quarter.
        pool: For each text of the pool, the log odds of the positive label when the shortcut is of no use.
    """

    errors: list[dict[Partition, float]]
    guessing: list[bool]
    halved: dict[Partition, list[float]] = {}
    pool: list[float] = []


def sweep_conditions(own: OwnRows, kind: ModelKind, most_rows: int = MOST_TRAIN_ROWS) -> Conditions:
    """Return what `evaluate` would measure a table under, if it trained on up to so many rows."""
    quick = load_protocol("quick")
    overrides = quick.overrides | {"table": quick.overrides["table"] | {"train_rows": most_rows}}
    return Conditions(
        shrink(quick.model_copy(update={"overrides": overrides}), kind, own)[0], kind, own.rows.task
    )


def sweep_jobs(own: OwnRows, conditions: Conditions) -> list[Job]:
    sweep = sweep_of(conditions)
    return [sweep.job(run, own.rows, conditions) for run in sweep.plan(own.rows.task.name, conditions)]


@dataclass(frozen=True)
class HeadSweep:
    """A table's jobs. `partitions` has that of each training text, and `own` the place of its own rate."""

    jobs: list[Job]
    partitions: dict[str, Partition] = field(default_factory=dict)
    own: int | None = None
    pool: list[str] = field(default_factory=list)

    def run(self, session: Session) -> HeadErrors:
        """Fit the heads, or take their result from the cache."""
        model = session.backbone
        inputs = [job.input_hash(model) for job in self.jobs], self.pool, model.reading(self.pool)
        key = digest([_METHOD_VERSION, model.info.weights_hash, inputs, self.partitions, self.own])
        return session.cached(json_store("heads", HeadErrors), {key: self}, HeadSweep.cost)[key]

    def texts(self) -> list[str]:
        parts = (part for job in self.jobs for part in (job.train.texts, *job.tests.values()))
        return list(dict.fromkeys([*(text for part in parts for text in part), *self.pool]))

    def cost(self) -> float:
        return SCORING_COST * sum(len(text.split()) for text in self.texts())

    def __call__(self, backbone: Backbone) -> HeadErrors:
        texts = self.texts()
        heads = _Heads(pooled_states(backbone, texts).numpy(), {text: row for row, text in enumerate(texts)})
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = [(heads.fit(job.train.texts, job.train.labels), job) for job in self.jobs]
            errors, guessing = list(starmap(heads.errors, fitted)), list(starmap(heads.guesses, fitted))
            if self.own is None:
                return HeadErrors(errors=errors, guessing=guessing)
            job = self.jobs[self.own]
            halved = {
                kind: [error, *self._halved(heads, job, kind)] for kind, error in errors[self.own].items()
            }
            return HeadErrors(
                errors=errors, guessing=guessing, halved=halved, pool=self._pool_odds(heads, job)
            )

    def _halved(self, heads: "_Heads", job: Job, kind: Partition) -> list[float]:
        """Keep all other rows, so that the curve is that of the table's real size."""
        rows = list(zip(job.train.texts, job.train.labels, strict=True))
        scarce = [row for row in rows if self.partitions[row[0]] == kind]
        rest = [row for row in rows if self.partitions[row[0]] != kind]

        def error(halvings: int, draw: int) -> float:
            some = shuffled(scarce, seeded_random("halved", draw))[: round(len(scarce) / 2**halvings)]
            texts, labels = zip(*rest, *some, strict=True)
            return heads.errors(heads.fit(texts, labels), job)[kind]

        return [fmean(error(halvings, draw) for draw in range(_DRAWS)) for halvings in range(1, HALVINGS + 1)]

    def _pool_odds(self, heads: "_Heads", job: Job) -> list[float]:
        if not self.pool:
            return []
        parts = [self.partitions[text] for text in job.train.texts]
        _, places, sizes = np.unique(parts, return_inverse=True, return_counts=True)
        head = heads.fit(job.train.texts, job.train.labels, len(parts) / len(sizes) / sizes[places])
        odds: list[float] = head.decision_function(heads.states_of(self.pool)).tolist()
        return odds


@dataclass(frozen=True)
class _Heads:
    states: NDArray[np.float32]
    row_of: dict[str, int]

    def states_of(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self.states[[self.row_of[text] for text in texts]]

    def fit(self, texts: Sequence[str], labels: Sequence[int], weights: np.ndarray | None = None) -> Pipeline:
        head = make_pipeline(StandardScaler(), LogisticRegression(C=_STRENGTH, tol=1e-3))
        return head.fit(self.states_of(texts), labels, logisticregression__sample_weight=weights)

    def errors(self, head: Pipeline, job: Job) -> dict[Partition, float]:
        kinds = (kind for kind in COUNTERPARTS if kind in job.tests)
        return {kind: float(np.mean(~self._right(head, job, kind))) for kind in kinds}

    def guesses(self, head: Pipeline, job: Job) -> bool:
        return may_be_guessing(
            {part: accuracy_of(self._right(head, job, part).tolist()) for part in COUNTERPARTS.values()}
        )

    def _right(self, head: Pipeline, job: Job, part: Partition) -> NDArray[np.bool_]:
        right: NDArray[np.bool_] = head.predict(self.states_of(job.tests[part])) == TRUTH[part].t
        return right
