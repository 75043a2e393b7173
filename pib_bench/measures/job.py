"""One run's whole input, so that any process can do it and its result can be kept under a hash."""

from dataclasses import dataclass, field

from pib_bench.data.partitions import Partition
from pib_bench.protocol import Recipe
from pib_bench.results.entry import RunId
from pib_bench.stable import digest


@dataclass(frozen=True)
class Labelled:
    texts: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """A probe uses the retrained code if it has `block_rows`, and else the online one."""

    id: RunId
    recipe: Recipe
    train: Labelled
    reference: list[str] = field(default_factory=list)
    tests: dict[Partition, list[str]] = field(default_factory=dict)
    block_rows: list[int] = field(default_factory=list)
    validation: Labelled = field(default_factory=Labelled)

    def content_hash(self) -> str:
        rows = [vars(self.train), self.reference, self.tests, self.block_rows, vars(self.validation)]
        # Without defaults, so that a new optional setting leaves the keys of stored runs as they are.
        return digest([self.id.model_dump(), self.recipe.model_dump(exclude_defaults=True), rows])

    def texts(self) -> list[str]:
        tests = [text for texts in self.tests.values() for text in texts]
        return [*self.train.texts, *self.reference, *tests, *self.validation.texts]

    def workload(self) -> tuple[int, int]:
        """How many rows it will train on, and how many it will score."""
        size, passes = len(self.train.texts), self.recipe.passes
        scored = len(self.reference) + sum(map(len, self.tests.values()))
        if self.id.kind == "sweep":
            return size * passes, scored
        if not self.block_rows:
            return size, scored
        prefixes = [sum(self.block_rows[:count]) for count in range(1, len(self.block_rows))]
        scored += (
            len(prefixes) * len(self.reference)
            + size
            - self.block_rows[0]
            + passes * len(self.validation.texts)
        )
        return (sum(prefixes) + size) * passes, scored
