"""Measure how easily a model extracts a task's shortcut, s, and its right feature, t.

A *probe* is a classifier that is trained to detect one of the two. Its *codelength* (minimum description
length, MDL) is the number of bits that it costs to encode the labels while it learns them: fewer is easier.
*Early codelengths* come from the start of the fine-tuned probes that `evaluate` runs, and are the inputs of a
benchmark task's forecast. *Frozen codelengths* come from linear probes on frozen features, and are only
reported.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError, option_name
from pib_bench.forecast.results import FrozenCodelengths
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.results.protocol import ModelKind, Protocol, Recipe
from pib_bench.results.records import RunId, RunRecord
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import Conditions
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.probe import S_PROBE, T_PROBE, Probe, code_has_converged
from pib_bench.session import Session
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import texts_for_probing
from pib_bench.training.frozen_probes import (
    PARTITION_ROWS,
    FrozenCodelength,
    embed_and_whiten,
    frozen_probe_codelength,
)

# The most training rows that an early codelength counts.
EARLY_CODE_ROWS = 960
# An early probe stops once 4 batches in a row each cost under 0.05 bits per row.
_EARLY_STOPPING = {"quiet_bits": 0.05, "quiet_batches": 4}

# Part of the cache key. Raise it with any change that alters the frozen codelengths.
_METHOD_VERSION = 1
_FROZEN_SEEDS = (1, 2, 3, 4, 5)
_MIN_FROZEN_ROWS = 8


class EarlyCodelengths(NamedTuple):
    """The codelengths of a task's two features during a short fine-tuning with early stopping.

    Attributes:
        s_bits: The shortcut's codelength.
        t_bits: The right feature's codelength.
        rows: The number of training rows that each probe had. A small task has fewer than the usual 960.
    """

    s_bits: float
    t_bits: float
    rows: int = EARLY_CODE_ROWS


def count_early_batches(run: RunRecord, recipe: Recipe) -> int:
    """Count a probe run's batches until it converges, or until it has seen `EARLY_CODE_ROWS` rows.

    The count is the same for a short run of `predict` and for the longer run of `evaluate` that starts alike.
    """
    stopping_recipe = recipe.model_copy(update=_EARLY_STOPPING)
    max_batches = min(len(run.block_bits), math.ceil(EARLY_CODE_ROWS / recipe.batch_size))
    for batch_count in range(1, max_batches):
        if code_has_converged(run.block_rows, stopping_recipe, run.block_bits[:batch_count]):
            return batch_count
    return max_batches


def early_codelength(run: RunRecord, recipe: Recipe) -> float:
    """Sum the bits of a probe run until it converges, or until it has seen `EARLY_CODE_ROWS` rows."""
    return math.fsum(run.block_bits[: count_early_batches(run, recipe)])


def measure_early_codelengths(session: Session, protocol: Protocol) -> list[EarlyCodelengths]:
    """Fine-tune both probes briefly on each of a session's tasks, at the calibrated learning rate.

    Raises:
        PibBenchError: Training diverged on a task.
    """
    model_kind = session.backbone.info.kind
    jobs = []
    for task_rows in session.rows:
        jobs.append(_early_probe_job(S_PROBE, task_rows, protocol, model_kind))
        jobs.append(_early_probe_job(T_PROBE, task_rows, protocol, model_kind))
    runs = session.run_jobs(jobs, session.calibrate(protocol))
    for run in runs:
        if run.diverged:
            raise PibBenchError(f"Training diverged on {run.task}. Leave it out with {option_name('tasks')}.")
    bits = [early_codelength(run, job.recipe) for run, job in zip(runs, jobs, strict=True)]
    return [
        EarlyCodelengths(s_bits=bits[index], t_bits=bits[index + 1], rows=len(jobs[index].train.texts))
        for index in range(0, len(jobs), 2)
    ]


def _early_probe_job(probe: Probe, task_rows: TaskRows, protocol: Protocol, model_kind: ModelKind) -> Job:
    """Make a shortened probe job that has no test rows.

    It uses a grammar task's settings even for a synthetic task, because the forecast was fitted on those.
    """
    settings = protocol.settings_for(model_kind)
    # A probe takes equal numbers of rows from two partitions.
    available_rows = 2 * min(task_rows.select("train", partition).num_rows for partition in CORE_PARTITIONS)
    changes = _EARLY_STOPPING | {"mdl_rows": min(settings.mdl_rows, available_rows), "test_rows": 1}
    short_settings = settings.model_copy(update=changes)
    short_protocol = protocol.model_copy(update={"settings": short_settings, "overrides": {}})
    run_id = RunId(task=task_rows.task.name, kind=probe.name, seed=protocol.seeds[0])
    job = probe.job(run_id, task_rows, Conditions(short_protocol, model_kind, task_rows.task))
    first_rows = Labelled(job.train.texts[:EARLY_CODE_ROWS], job.train.labels[:EARLY_CODE_ROWS])
    return replace(job, tests={}, train=first_rows)


def measure_frozen_codelengths(session: Session, tasks: Sequence[TaskRows]) -> list[FrozenCodelengths]:
    """Fit linear probes on the model's frozen features for each of the tasks. Results are cached."""
    backbone = session.backbone
    work_by_key = {}
    for task_rows in tasks:
        task_name = task_rows.task.name
        texts = texts_for_probing(task_rows, PARTITION_ROWS)
        key = digest(
            [
                _METHOD_VERSION,
                backbone.info.weights_hash,
                task_name,
                texts,
                *backbone.cache_key_settings(texts),
            ]
        )
        work_by_key[key] = _FrozenProbing(task_name, texts)
    store = json_store(session.cache_name("probes"), FrozenCodelengths)
    return list(session.cached(store, work_by_key, _FrozenProbing.cost).values())


@dataclass(frozen=True)
class _FrozenProbing:
    """The work of measuring one task's frozen codelengths, in a form that a worker process can run.

    Attributes:
        task: The task's name.
        texts: Equally many texts of each of `CORE_PARTITIONS`, one partition after the other.
    """

    task: str
    texts: list[str]

    def cost(self) -> float:
        """Estimate the work, as the equivalent number of training tokens, taking a word as one token."""
        return SCORING_COST * sum(len(text.split()) for text in self.texts)

    def __call__(self, backbone: Backbone) -> FrozenCodelengths:
        rows_per_partition = len(self.texts) // len(CORE_PARTITIONS)
        if rows_per_partition < _MIN_FROZEN_ROWS:
            return FrozenCodelengths(task=self.task, rows_per_partition=rows_per_partition)
        feature_blocks = np.split(embed_and_whiten(backbone, self.texts), len(CORE_PARTITIONS))
        features = dict(zip(CORE_PARTITIONS, feature_blocks, strict=True))

        def code_for_each_seed(probe: Probe) -> list[FrozenCodelength]:
            positive, negative = probe.tested
            return [
                frozen_probe_codelength(features[positive], features[negative], seed)
                for seed in _FROZEN_SEEDS
            ]

        s_codes = code_for_each_seed(S_PROBE)
        t_codes = code_for_each_seed(T_PROBE)
        ratios = [s_code.bits / t_code.bits for s_code, t_code in zip(s_codes, t_codes, strict=True)]
        s_mean = _mean_code(s_codes)
        t_mean = _mean_code(t_codes)
        return FrozenCodelengths(
            task=self.task,
            rows_per_partition=rows_per_partition,
            mdl_s_bits=s_mean.bits,
            mdl_t_bits=t_mean.bits,
            ratio=s_mean.bits / t_mean.bits,
            ratio_interval=(min(ratios), max(ratios)),
            probe_s_accuracy=s_mean.accuracy,
            probe_t_accuracy=t_mean.accuracy,
        )


def _mean_code(codes: Sequence[FrozenCodelength]) -> FrozenCodelength:
    return FrozenCodelength(fmean(code.bits for code in codes), fmean(code.accuracy for code in codes))
