"""A job as a model's tokens, ready to train on."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from pib_bench.models.backbone import Backbone, Tokens
from pib_bench.results.partitions import Partition
from pib_bench.runs.job import Job, Labelled
from pib_bench.training.learner import Example, Learner, Setup, Usage


@dataclass(frozen=True)
class TokenizedJob:
    job: Job
    setup: Setup
    tokens: dict[str, Tokens]

    @classmethod
    def of(cls, job: Job, backbone: Backbone, learning_rate: float) -> Self:
        texts = job.texts()
        tokens = dict(zip(texts, backbone.tokenize(texts), strict=True))
        # Trained words come first, so that test rows have no say in the random embeddings that those get.
        trained = {token for text in job.train.texts for token in tokens[text]}
        vocabulary = sorted(trained) + sorted({token for row in tokens.values() for token in row} - trained)
        reference = [tokens[text] for text in job.reference]
        setup = Setup(backbone, job.recipe, learning_rate, job.seed, vocabulary, reference, Usage())
        return cls(job, setup, tokens)

    @property
    def train(self) -> list[Example]:
        return self.examples(self.job.train)

    def examples(self, rows: Labelled) -> list[Example]:
        return [
            Example(self.tokens[text], label) for text, label in zip(rows.texts, rows.labels, strict=True)
        ]

    def confusion(
        self, learner: Learner, tests: Mapping[Partition, list[str]] | None = None
    ) -> dict[Partition, tuple[int, int]]:
        """Count the rows of each partition that a learner calls 0, and 1. By default, the job's test rows."""
        tests = self.job.tests if tests is None else tests
        rows = [self.tokens[text] for texts in tests.values() for text in texts]
        labels = iter(learner.predict(rows) if rows else ())
        return {
            partition: (len(texts) - positive, positive)
            for partition, texts in tests.items()
            for positive in [sum(islice(labels, len(texts)))]
        }
