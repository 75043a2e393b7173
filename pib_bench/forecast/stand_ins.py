"""Run a table's sweep with cheap stand-ins for fine-tuning, and once with a short fine-tuning."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pib_bench._util.stable import digest
from pib_bench._util.store import json_store
from pib_bench.models.backbone import Backbone
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.shrink import shrink
from pib_bench.runs.table_sweep import sweep_of
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.partitions import TRUTH, Partition
from pib_bench.schema.protocol import ModelKind, load_protocol
from pib_bench.session import Session
from pib_bench.tables.own_rows import OwnRows
from pib_bench.training.frozen import pooled_states

# Raise this with any change that alters the signals, and rebuild the corpus.
_METHOD_VERSION = 1
# The frozen heads' C: one as cautious as a model that learns slowly, and one that fits its rows.
_STRENGTHS = (0.001, 0.03)
_TOKEN = re.compile(r"\w+|[^\w\s]")
_DISAGREEMENT = 0.1
SHORT_SPEED_UP = 2


class StandIns(BaseModel):
    """For each job, and each kind of counterexample, the error of each stand-in."""

    errors: list[dict[Partition, list[float]]]

    @property
    def disagree(self) -> bool:
        """Do they lie so far apart, on average, that a short fine-tuning is worth its cost?"""
        return fmean(max(row) - min(row) for job in self.errors for row in job.values()) > _DISAGREEMENT


def sweep_conditions(own: OwnRows, kind: ModelKind) -> Conditions:
    """Return what `evaluate` would measure a table under, by default."""
    return Conditions(shrink(load_protocol("quick"), kind, own)[0], kind, own.rows.task)


def sweep_jobs(own: OwnRows, conditions: Conditions) -> list[Job]:
    sweep = sweep_of(conditions)
    return [sweep.job(run, own.rows, conditions) for run in sweep.plan(own.rows.task.name, conditions)]


def shortened(job: Job) -> Job:
    """Cut a job to one pass, to be trained at `SHORT_SPEED_UP` times the learning rate."""
    return replace(job, recipe=job.recipe.model_copy(update={"passes": 1}), tests=_counterexamples(job))


def stand_ins(session: Session, sweeps: Sequence[Sequence[Job]]) -> list[StandIns]:
    """Run the stand-ins on the jobs of each sweep. The results are kept in the cache."""
    model = session.backbone
    keys = [
        digest([_METHOD_VERSION, model.info.weights_hash, [job.input_hash(model) for job in jobs]])
        for jobs in sweeps
    ]
    works = {key: _Sweep(list(jobs)) for key, jobs in zip(keys, sweeps, strict=True)}
    found = session.cached(json_store("stand-ins", StandIns), works, _Sweep.cost)
    return [found[key] for key in keys]


@dataclass(frozen=True)
class _Sweep:
    jobs: list[Job]

    def texts(self) -> list[str]:
        parts = (part for job in self.jobs for part in (job.train.texts, *_counterexamples(job).values()))
        return list(dict.fromkeys(text for part in parts for text in part))

    def cost(self) -> float:
        return SCORING_COST * sum(len(text.split()) for text in self.texts())

    def __call__(self, backbone: Backbone) -> StandIns:
        texts = self.texts()
        row_of = {text: row for row, text in enumerate(texts)}
        states = pooled_states(backbone, texts).numpy()
        words = CountVectorizer(analyzer=_words_and_pairs, binary=True).fit_transform(texts)
        errors = []
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for job in self.jobs:
                train = [row_of[text] for text in job.train.texts]
                scaled = StandardScaler().fit(states[train]).transform(states)
                heads = [*((scaled, strength) for strength in _STRENGTHS), (words, 1.0)]
                said = [_predicted(*head, train, job.train.labels) for head in heads]
                errors.append(
                    {
                        kind: [
                            float(np.mean(one[[row_of[text] for text in tests]] != TRUTH[kind].t))
                            for one in said
                        ]
                        for kind, tests in _counterexamples(job).items()
                    }
                )
        return StandIns(errors=errors)


def _counterexamples(job: Job) -> dict[Partition, list[str]]:
    return {kind: texts for kind, texts in job.tests.items() if kind in COUNTERPARTS}


def _words_and_pairs(text: str) -> list[str]:
    words = _TOKEN.findall(text.casefold())
    return [*words, *map(" ".join, pairwise(words))]


def _predicted(features: Any, strength: float, train: list[int], labels: list[int]) -> Any:
    return LogisticRegression(C=strength, tol=1e-3).fit(features[train], labels).predict(features)
