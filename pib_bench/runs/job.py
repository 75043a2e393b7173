"""One run's whole input, so that any process can do it and its result can be kept under a hash."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pib_bench._util.hashing import digest, seeded_random
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import RunId
from pib_bench.results.protocol import Recipe

if TYPE_CHECKING:
    from pib_bench.models.backbone import Backbone


@dataclass(frozen=True)
class Labelled:
    texts: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


class Rungs(NamedTuple):
    """A ladder's numbers of counterexamples and where to start, a rung's size, and the rows that steer it."""

    counts: list[int]
    first: int
    train_rows: int
    validation: dict[Partition, list[str]]

    @property
    def two_sided(self) -> bool:
        # Not a field, since the fields are hashed into the keys of stored runs.
        return "t_only" in self.validation


@dataclass(frozen=True)
class Job:
    """A run with its rows. `reference` rows have no labels, and `block_rows` are a retrained code's."""

    id: RunId
    recipe: Recipe
    train: Labelled
    reference: list[str] = field(default_factory=list)
    tests: dict[Partition, list[str]] = field(default_factory=dict)
    block_rows: list[int] = field(default_factory=list)
    validation: Labelled = field(default_factory=Labelled)
    # Each training row's partition, for a run that must fit all of them.
    train_partitions: list[Partition] = field(default_factory=list)
    rungs: Rungs | None = None
    # Of a calibration run that may give up: the settings that decide when, and the limit that follows from
    # them.
    race: list[float] = field(default_factory=list)
    bits_limit: float | None = None
    # Of a ladder: run only the rung with this many counterexamples.
    only_rung: int | None = None

    @property
    def seed(self) -> int:
        """What draws the head, and all else in training that is left to chance."""
        run = self.id
        return (
            seeded_random("run", run.task, run.seed).getrandbits(32) if self.recipe.seed_by_task else run.seed
        )

    def content_hash(self) -> str:
        rows = [vars(self.train), self.reference, self.tests, self.block_rows, vars(self.validation)]
        rows += [list(part) for part in (self.train_partitions, self.rungs, self.race) if part]
        # Without defaults, so that a new optional setting leaves the keys of stored runs as they are.
        return digest([self.id.model_dump(), self.recipe.model_dump(exclude_defaults=True), rows])

    def input_hash(self, backbone: "Backbone") -> str:
        """Hash the job as this model reads it. That is `content_hash`, unless it cuts texts or the like."""
        reading = backbone.reading(self.texts())
        return digest([self.content_hash(), reading]) if reading else self.content_hash()

    def texts(self) -> list[str]:
        scored = [*self.tests.values(), *(self.rungs.validation.values() if self.rungs else ())]
        tests = [text for texts in scored for text in texts]
        return [*self.train.texts, *self.reference, *tests, *self.validation.texts]
