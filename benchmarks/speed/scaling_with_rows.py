"""Measure how a training run's time and memory grow with the number of rows, and what its fixed costs are.

On one thread, it trains MiniLM on 320 rows and on 3,200, and times a run's set-up. It also times the LSTM's
steps with a large and a small embedding table.

docs/speed.md reports the growth.
"""

import argparse
import time
from dataclasses import replace
from functools import cache

import torch
from throughput_worker import LEARNING_RATE, peak_memory_bytes

from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.protocol import ModelKind, load_protocol
from pib_bench.results.records import RunId
from pib_bench.runs.execution import TokenizedJob, run_job
from pib_bench.runs.job import Job
from pib_bench.runs.registry import make_job
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows
from pib_bench.training.learner import Example, Learner
from pib_bench.training.loop import batches

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TIMED_LSTM_STEPS = 40


@cache
def cached_backbone(model: str) -> Backbone:
    return load_backbone(ModelSpec(model), torch.device("cpu"))


def training_job(task: str, model_kind: ModelKind = "encoder", **changed_settings: int) -> Job:
    """Make a fine-tuning job with 20% counterexamples under `quick@1`, with some settings changed."""
    quick = load_protocol("quick@1")
    protocol = quick.model_copy(update={"settings": quick.settings.model_copy(update=changed_settings)})
    (task_rows,) = load_rows([find_task(task)])
    return make_job(RunId(task=task, kind="sweep", seed=1, rate=0.2), task_rows, protocol, model_kind)


def time_ten_times_the_rows() -> None:
    seconds = []
    for scale in (1, 10):
        job = training_job("sva-base-lexical", train_rows=320 * scale, test_rows=50 * scale)
        seconds.append(run_job(cached_backbone(MODEL), job, LEARNING_RATE, "0" * 64).seconds)
        print(f"{320 * scale:,} rows: {seconds[-1]:.1f} s, peak {peak_memory_bytes() / 1e9:.2f} GB")
    print(f"Ten times the rows take {seconds[1] / seconds[0]:.1f} times as long.")


def time_run_set_up() -> None:
    job = training_job("sva-base-lexical")
    started = time.perf_counter()
    setup = TokenizedJob.of(job, cached_backbone(MODEL), LEARNING_RATE).setup
    setup.backbone.start(setup.vocabulary)
    print(f"Tokenising a quick run's rows and restoring the weights: {time.perf_counter() - started:.2f} s.")


def time_lstm_embedding_sizes() -> None:
    """Time the LSTM's steps on a synthetic task with its 50,000 symbols, and with those mapped onto 100."""
    job = training_job("synthetic-first-last", "lstm")
    tokenized = TokenizedJob.of(job, cached_backbone("lstm"), LEARNING_RATE)
    setup = tokenized.setup
    rows = tokenized.train[: (1 + TIMED_LSTM_STEPS) * job.recipe.batch_size]
    small_vocabulary_rows = [Example([token % 100 for token in row.tokens], row.label) for row in rows]
    for vocabulary, train_rows in ((setup.vocabulary, rows), (range(100), small_vocabulary_rows)):
        learner = Learner(replace(setup, vocabulary=vocabulary), len(train_rows))
        warm_up_batch, *timed_batches = batches(train_rows, job.recipe.batch_size)
        learner.step(warm_up_batch)
        started = time.perf_counter()
        for batch in timed_batches:
            learner.step(batch)
        seconds_per_step = (time.perf_counter() - started) / len(timed_batches)
        print(f"An LSTM step with {len(vocabulary):,} embeddings: {1000 * seconds_per_step:.0f} ms.")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    time_ten_times_the_rows()
    time_run_set_up()
    time_lstm_embedding_sizes()


if __name__ == "__main__":
    main()
