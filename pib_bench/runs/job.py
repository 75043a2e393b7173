"""`Job`: the complete input of one run, apart from the model and the learning rate.

A job holds its own rows, so it can be sent to any process, and its result can be cached under its hash.
The field names of `Labelled` and the order of the fields of `Rungs` are part of that hash, so changing them
would invalidate every cached run.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pib_bench._util.hashing import digest, seeded_random
from pib_bench.results.partitions import Partition
from pib_bench.results.protocol import Recipe
from pib_bench.results.records import RunId

if TYPE_CHECKING:
    from pib_bench.models.backbone import Backbone


@dataclass(frozen=True)
class Labelled:
    """A list of texts, and the label of each, which is 0 or 1."""

    texts: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


class Rungs(NamedTuple):
    """The extra input of a ladder, which searches for the smallest number of counterexamples that is enough.

    Attributes:
        counts: The numbers of counterexamples to search among, in increasing order.
        first: The number to try after 0, if the model gets most counterexamples wrong there.
        train_rows: The size of each training set.
        validation: The validation texts of each partition, whose errors decide the next number to try.
    """

    counts: list[int]
    first: int
    train_rows: int
    validation: dict[Partition, list[str]]

    @property
    def two_sided(self) -> bool:
        """Whether half of the counterexamples are `t_only` rows."""
        # This is not a field, because a new field would change the cache keys of stored runs.
        return "t_only" in self.validation


@dataclass(frozen=True)
class Job:
    """One run with its rows and hyperparameters. Each kind of run fills only the fields that it needs.

    Attributes:
        id: The run's task, kind, seed and rate.
        recipe: The training hyperparameters.
        train: The training rows. For a ladder, the pool that each of its training sets is taken from.
        reference: Unlabelled texts from which feature normalisation estimates its statistics.
        tests: The test texts of each partition.
        block_rows: For a probe that retrains a fresh model for each block of rows, the size of each block.
        validation: For such a probe, the rows on which it records a validation loss after each epoch.
        train_partitions: The partition of each training row, for a run that trains until it fits each one.
        rungs: For a ladder, the numbers of counterexamples to search among, and its validation rows.
        limit_settings: For a calibration run that may stop early, the settings that determine `bits_limit`:
            the protocol's `give_up` factor and the candidate learning rates. They are here to be hashed.
        bits_limit: For a calibration run, the codelength above which it stops early. It is not hashed.
        only_rung: For a ladder, train only with this number of counterexamples, instead of doing the whole
            search. It is not hashed, so the caller must add it to the cache key.
    """

    id: RunId
    recipe: Recipe
    train: Labelled
    reference: list[str] = field(default_factory=list)
    tests: dict[Partition, list[str]] = field(default_factory=dict)
    block_rows: list[int] = field(default_factory=list)
    validation: Labelled = field(default_factory=Labelled)
    train_partitions: list[Partition] = field(default_factory=list)
    rungs: Rungs | None = None
    limit_settings: list[float] = field(default_factory=list)
    bits_limit: float | None = None
    only_rung: int | None = None

    @property
    def seed(self) -> int:
        """The seed for the initial weights of the head, and for other randomness in training.

        The rows and their initial order are drawn with `id.seed` instead.
        """
        if self.recipe.seed_by_task:
            return seeded_random("run", self.id.task, self.id.seed).getrandbits(32)
        return self.id.seed

    def content_hash(self) -> str:
        """Hash the run's id, hyperparameters and rows."""
        rows = [vars(self.train), self.reference, self.tests, self.block_rows, vars(self.validation)]
        # Empty and default values are left out, so that a new optional one changes no existing cache key.
        for optional_input in (self.train_partitions, self.rungs, self.limit_settings):
            if optional_input:
                rows.append(list(optional_input))
        recipe = self.recipe
        schedule_has_length = recipe.schedule != "constant" or recipe.warmup_share
        if recipe.replay_after and schedule_has_length and self.id.kind.startswith("mdl_"):
            # A cache may hold such a probe from a release whose schedule left out the replay steps.
            rows.append(["replay steps are scheduled"])
        return digest([self.id.model_dump(), self.recipe.model_dump(exclude_defaults=True), rows])

    def input_hash(self, backbone: "Backbone") -> str:
        """Hash the job together with anything that changes how this model reads it, such as truncation.

        For most models and texts, this equals `content_hash`.
        """
        preprocessing = backbone.cache_key_settings(self.texts())
        if not preprocessing:
            return self.content_hash()
        return digest([self.content_hash(), preprocessing])

    def texts(self) -> list[str]:
        """Return every text in the job: training, reference, test and validation rows."""
        texts = [*self.train.texts, *self.reference]
        for test_texts in self.tests.values():
            texts += test_texts
        if self.rungs:
            for validation_texts in self.rungs.validation.values():
                texts += validation_texts
        return texts + self.validation.texts
