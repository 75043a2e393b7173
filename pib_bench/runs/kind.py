"""What a kind of run must say about itself. Each kind is one module, listed in `kinds.py`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from pib_bench.results.partitions import Fold, Partition
from pib_bench.results.parts import RunId, RunRecord, TaskInfo
from pib_bench.results.protocol import ModelKind, Protocol, Settings
from pib_bench.runs.job import Job
from pib_bench.tasks.mixes import draw
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.task import Task

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob

REFERENCE_ROWS = 128
# Keeps a figure that lies exactly on a threshold from crossing it by a rounding error.
_DECIMALS = 12


class Conditions(NamedTuple):
    """All that decides which runs a task gets, and how large they are."""

    protocol: Protocol
    model_kind: ModelKind
    task: Task | TaskInfo

    @property
    def settings(self) -> Settings:
        return self.protocol.settings_for(self.model_kind, self.task.synthetic)

    def test_rows(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Count the rows that a run is tested on. A table that is measured as it is gives what it has."""
        most, table = self.settings.test_rows, self.task.table
        return {part: rows for part in partitions if (rows := min(most, table.test[part]) if table else most)}


@dataclass(frozen=True)
class RunSize:
    """The rows that a run is given. Its job is drawn to this size, and its record is checked against it."""

    train: int
    tests: dict[Partition, int] = field(default_factory=dict)
    coded_blocks: list[int] = field(default_factory=list)
    validation_passes: int = 0
    checks_fit: bool = False


class Workload(NamedTuple):
    trained_rows: int
    scored_rows: int


class Summary(NamedTuple):
    """What a kind adds to a task's result, and why it would leave the task out of the correlations.

    A figure that is no field of the task's result goes into its `other_figures`.
    """

    figures: dict[str, Any]
    objection: str | None = None


class RunKind(ABC):
    """One kind of run: its planning, rows, measuring, checking and summary."""

    name: str
    # The partitions that every finished record has predictions for.
    tested: tuple[Partition, ...] = ()
    # Does a diverged run of this kind leave its task out of the correlations?
    essential = True

    @abstractmethod
    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        """List the runs of this kind that a task gets."""

    @abstractmethod
    def size(self, conditions: Conditions) -> RunSize:
        """Say how many rows each of those runs gets."""

    @abstractmethod
    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        """Draw one run's rows."""

    @abstractmethod
    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        """Train, and return the fields of the `RunRecord` that hold the result."""

    @abstractmethod
    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        """Turn one task's runs of this kind, of which there may be none, into figures."""

    def workload(self, job: Job) -> Workload:
        """Count the rows that a job will train on and score: the most, if it may stop early."""
        scored = len(job.reference) + sum(map(len, job.tests.values()))
        return Workload(len(job.train.texts) * job.recipe.passes, scored)

    def likely_workload(self, job: Job) -> Workload:
        """Guess what a job that may stop early takes of a model that learns readily, for time estimates."""
        return self.workload(job)

    def is_whole(self, run: RunRecord) -> bool:
        """Does a finished record hold all that `summarize` reads?"""
        return all(sum(run.confusion.get(partition, ())) for partition in self.tested)

    def has_size(self, run: RunRecord, conditions: Conditions) -> bool:
        """Does a record have the numbers of rows that its protocol asks for?"""
        size = RunSize(0) if run.diverged else self.size_reached(run, conditions)
        return (
            {partition: sum(counts) for partition, counts in run.confusion.items()} == size.tests
            and run.block_rows == size.coded_blocks
            and len(run.block_bits) == len(size.coded_blocks)
            and len(run.validation_bits_per_row) == size.validation_passes
            and (run.fitted is not None) == size.checks_fit
        )

    def size_reached(self, run: RunRecord, conditions: Conditions) -> RunSize:
        """Return the size at which the protocol's stopping rule ends a run, going by its own record."""
        return self.size(conditions)


def reference_texts(rows: TaskRows, fold: Fold, settings: Settings) -> list[str]:
    """Take unlabelled rows for the normaliser, from a fold that the run neither codes nor is tested on."""
    return rows.select(fold)["text"][:REFERENCE_ROWS].to_pylist() if settings.needs_reference else []


def tested_texts(rows: TaskRows, size: RunSize) -> dict[Partition, list[str]]:
    """Take the first test rows of each partition."""
    counts = dict(size.tests)
    if "t_only" in counts:
        # A user's data may have few of these, and no figure needs as many as of the others.
        counts["t_only"] = min(counts["t_only"], rows.select("test", "t_only").num_rows)
    return {
        part: draw(rows, "test", part, count)["text"].to_pylist() for part, count in counts.items() if count
    }


def whole_mean(values: Sequence[float | None]) -> float | None:
    """Average the values. None if any is missing, since a mean of the rest would not compare with others."""
    known = [value for value in values if value is not None]
    return round(fmean(known), _DECIMALS) if known and len(known) == len(values) else None
