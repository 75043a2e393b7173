"""Do one job on one backbone."""

import math
import time
from functools import partial
from importlib.metadata import version
from typing import Any

from pib_bench.measures.codes import online_code, retrained_code
from pib_bench.measures.job import Job, Labelled
from pib_bench.models.backbone import Backbone, Tokens
from pib_bench.results.entry import RunRecord
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Example, Learner, Setup, Usage
from pib_bench.training.loop import batches, fit

_BITS_DECIMALS = 5


def run_job(backbone: Backbone, job: Job, learning_rate: float, key: str) -> RunRecord:
    started = time.perf_counter()
    setup, tokens = prepare(backbone, job, learning_rate)
    try:
        outcome = within_memory(partial(_measure, job=job, tokens=tokens), setup)
    except DivergedError:
        outcome = {"diverged": True}
    return RunRecord(
        **job.id.model_dump(),
        **outcome,
        **vars(setup.usage),
        key=key,
        learning_rate=learning_rate,
        device=backbone.device.type,
        libraries=", ".join(f"{name} {version(name)}" for name in ("torch", "transformers")),
        seconds=round(time.perf_counter() - started, 3),
    )


def prepare(backbone: Backbone, job: Job, learning_rate: float) -> tuple[Setup, dict[str, Tokens]]:
    texts = job.texts()
    tokens = dict(zip(texts, backbone.tokenize(texts), strict=True))
    # Trained words come first, so that test rows have no say in the random embeddings that those get.
    trained = {token for text in job.train.texts for token in tokens[text]}
    vocabulary = sorted(trained) + sorted({token for row in tokens.values() for token in row} - trained)
    reference = [tokens[text] for text in job.reference]
    return Setup(backbone, job.recipe, learning_rate, job.id.seed, vocabulary, reference, Usage()), tokens


def examples(rows: Labelled, tokens: dict[str, Tokens]) -> list[Example]:
    return [Example(tokens[text], label) for text, label in zip(rows.texts, rows.labels, strict=True)]


def _measure(setup: Setup, job: Job, tokens: dict[str, Tokens]) -> dict[str, Any]:
    train, validation = examples(job.train, tokens), examples(job.validation, tokens)
    block_rows, block_bits = job.block_rows, []
    losses: list[float] = []

    def record_loss(learner: Learner) -> None:
        losses.append(learner.bits(validation) / len(validation))

    if job.id.kind == "sweep":
        learner = fit(setup, train)
    elif block_rows:
        block_bits = retrained_code(partial(fit, setup), train, block_rows)
        learner = fit(setup, train, record_loss if validation else None)
    else:
        blocks = batches(train, setup.recipe.batch_size)
        learner = Learner(setup, len(blocks))
        block_rows, block_bits = [len(block) for block in blocks], online_code(learner.step, blocks)
        if not math.isfinite(sum(block_bits)):
            raise DivergedError
    confusion = {}
    for partition, texts in job.tests.items():
        positive = sum(learner.predict([tokens[text] for text in texts]))
        confusion[partition] = (len(texts) - positive, positive)
    return {
        "block_rows": block_rows,
        "block_bits": [round(bits, _BITS_DECIMALS) for bits in block_bits],
        "validation_bits_per_row": losses,
        "confusion": confusion,
    }
