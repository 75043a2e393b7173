"""Execute one run: tokenize its job, train and test a model as its kind says, and return the record.

A `Job` is a run's rows and hyperparameters, and a `Backbone` is a loaded model. This module imports torch.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import islice
from typing import Any, Self

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone, Tokens
from pib_bench.results.partitions import Partition
from pib_bench.results.records import UNKNOWN_DEVICE, RunRecord
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.registry import KINDS
from pib_bench.training.early_stopping import EarlyStoppingTrainer
from pib_bench.training.learner import (
    DeadlineError,
    DivergedError,
    Example,
    Learner,
    Setup,
    Usage,
    retry_on_out_of_memory,
)
from pib_bench.training.loop import fine_tune


@dataclass(frozen=True)
class TokenizedJob:
    """A job whose texts have been tokenized for one model, so that it is ready to train on.

    Attributes:
        job: The run's rows and hyperparameters.
        setup: What the training code needs to start a fresh classifier, including the model.
        tokens: The token ids of each of the job's texts.
    """

    job: Job
    setup: Setup
    tokens: dict[str, Tokens]

    @classmethod
    def of(cls, job: Job, backbone: Backbone, learning_rate: float) -> Self:
        """Tokenize a job for a model, and set up its training at this learning rate."""
        texts = job.texts()
        tokens = dict(zip(texts, backbone.tokenize(texts), strict=True))
        train_token_ids = {token for text in job.train.texts for token in tokens[text]}
        all_token_ids = {token for text_tokens in tokens.values() for token in text_tokens}
        # Training tokens come first, so that their random embeddings do not depend on the test rows.
        vocabulary = sorted(train_token_ids) + sorted(all_token_ids - train_token_ids)
        reference = [tokens[text] for text in job.reference]
        setup = Setup(backbone, job.recipe, learning_rate, job.seed, vocabulary, reference, Usage())
        return cls(job, setup, tokens)

    @property
    def train(self) -> list[Example]:
        """The job's training rows, tokenized."""
        return self.examples(self.job.train)

    def examples(self, rows: Labelled) -> list[Example]:
        """Pair the token ids of some of the job's texts with their labels."""
        return [
            Example(self.tokens[text], label) for text, label in zip(rows.texts, rows.labels, strict=True)
        ]

    def fit(
        self, examples: Sequence[Example], partitions: Sequence[Partition]
    ) -> tuple[Learner, bool | None]:
        """Fine-tune a fresh classifier on some of the job's examples, each of which has a partition.

        Returns:
            The classifier, and whether it fit the training set. The latter is None if the recipe does not
            stop early, which an estimator's never does.
        """
        if not self.job.recipe.fit_bits:
            return fine_tune(self.setup, examples), None
        training = EarlyStoppingTrainer(self.setup, examples, partitions)
        training.train()
        return training.learner, training.fitted

    def predict(
        self, learner: Learner, tests: Mapping[Partition, list[str]] | None = None
    ) -> dict[Partition, str]:
        """Return a trained classifier's labels for each partition, as one digit per text.

        Args:
            learner: The trained classifier.
            tests: Texts of this job, by partition. By default, its test rows.
        """
        if tests is None:
            tests = self.job.tests
        rows = [self.tokens[text] for texts in tests.values() for text in texts]
        digits = map(str, learner.predict(rows) if rows else ())
        return {partition: "".join(islice(digits, len(texts))) for partition, texts in tests.items()}


def run_job(backbone: Backbone, job: Job, learning_rate: float, key: str) -> RunRecord:
    """Execute a job on a model, and return its record, which carries the cache key `key`.

    If training diverges, that is noted in the record, and no error is raised.
    """
    return run_tokenized(TokenizedJob.of(job, backbone, learning_rate), key)


def run_job_until(
    backbone: Backbone, job: Job, learning_rate: float, key: str, deadline: float
) -> RunRecord | None:
    """Execute a job like `run_job`, but abandon it and return None once `time.time()` passes `deadline`."""
    tokenized = TokenizedJob.of(job, backbone, learning_rate)
    setup = replace(tokenized.setup, deadline=deadline)
    try:
        return run_tokenized(replace(tokenized, setup=setup), key)
    except DeadlineError:
        return None


def run_tokenized(tokenized: TokenizedJob, key: str) -> RunRecord:
    """Execute a job that is already tokenized, which lets the caller change its `setup` first."""
    start_time = time.perf_counter()
    job = tokenized.job
    setup = tokenized.setup

    def measure(attempt_setup: Setup) -> dict[str, Any]:
        return KINDS[job.id.kind].measure(replace(tokenized, setup=attempt_setup))

    try:
        measurements = retry_on_out_of_memory(measure, setup)
    except DivergedError:
        measurements = {"diverged": True}
    except PibBenchError as error:
        if not setup.backbone.info.is_estimator:
            raise
        message = f"{error} That was in {job.id.describe()}. Finished runs are kept."
        if job.block_rows:
            message += (
                f" That run is a probe, which fits on as few as {job.block_rows[0]} rows. For an entry "
                "without probes, wrap the estimator in a class that has no `predict_proba`."
            )
        raise PibBenchError(message) from error.__cause__
    return RunRecord(
        **job.id.model_dump(),
        **measurements,
        **vars(setup.usage),
        key=key,
        learning_rate=setup.learning_rate,
        device=UNKNOWN_DEVICE if setup.backbone.info.is_estimator else setup.backbone.device.type,
        precision=setup.backbone.info.precision,
        libraries=", ".join(f"{name} {version(name)}" for name in ("torch", "transformers")),
        seconds=round(time.perf_counter() - start_time, 3),
    )
