"""How a run's time and memory grow with ten times the rows, and what its fixed parts cost."""

import time
from dataclasses import replace
from functools import cache

import torch
from contenders import LEARNING_RATE, peak_bytes

from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.parts import RunId
from pib_bench.results.protocol import ModelKind, load_protocol
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows
from pib_bench.training.learner import Example, Learner
from pib_bench.training.loop import batches

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@cache
def backbone_of(model: str) -> Backbone:
    return load_backbone(ModelSpec(model), torch.device("cpu"))


def sweep_job(task: str, kind: ModelKind = "encoder", **changes: int) -> Job:
    """A run under `quick@1`, with some settings changed."""
    quick = load_protocol("quick@1")
    protocol = quick.model_copy(update={"settings": quick.settings.model_copy(update=changes)})
    (rows,) = load_rows([find_task(task)])
    return make_job(RunId(task=task, kind="sweep", seed=1, rate=0.2), rows, protocol, kind)


def growth() -> None:
    seconds = []
    for scale in (1, 10):
        job = sweep_job("sva-base-lexical", train_rows=320 * scale, test_rows=50 * scale)
        seconds.append(run_job(backbone_of(MODEL), job, LEARNING_RATE, "0" * 64).seconds)
        print(f"{320 * scale:,} rows: {seconds[-1]:.1f} s, peak {peak_bytes() / 1e9:.2f} GB")
    print(f"Ten times the rows take {seconds[1] / seconds[0]:.1f} times as long.")


def set_up() -> None:
    job = sweep_job("sva-base-lexical")
    started = time.perf_counter()
    tokenized = TokenizedJob.of(job, backbone_of(MODEL), LEARNING_RATE)
    setup = tokenized.setup
    setup.backbone.start(setup.vocabulary)
    print(f"Tokenising a quick run's rows and restoring the weights: {time.perf_counter() - started:.2f} s.")


def dense_embedding() -> None:
    """The same steps of the synthetic LSTM, with its 50,000 symbols and with those folded into 100."""
    job = sweep_job("synthetic-first-last", "lstm")
    tokenized = TokenizedJob.of(job, backbone_of("lstm"), LEARNING_RATE)
    setup = tokenized.setup
    rows = tokenized.train[: 41 * job.recipe.batch_size]
    folded = [Example([token % 100 for token in row.tokens], row.label) for row in rows]
    for vocabulary, train in ((setup.vocabulary, rows), (range(100), folded)):
        learner = Learner(replace(setup, vocabulary=vocabulary), len(train))
        first, *rest = batches(train, job.recipe.batch_size)
        learner.step(first)
        started = time.perf_counter()
        for batch in rest:
            learner.step(batch)
        step = (time.perf_counter() - started) / len(rest)
        print(f"An LSTM step with {len(vocabulary):,} embeddings: {1000 * step:.0f} ms.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    growth()
    set_up()
    dense_embedding()
