"""`RunKind`, the interface that each kind of run implements, and the helpers that the kinds share.

A *run* is one measurement of a model on one task with one seed. Its *kind*, such as a probe or a sweep,
decides which rows it gets, how it trains and which metrics follow from it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from pib_bench.results.entry import TaskInfo
from pib_bench.results.partitions import Partition, SplitName
from pib_bench.results.protocol import ModelKind, Protocol, Settings
from pib_bench.results.records import Rung, RunId, RunRecord, count_predictions
from pib_bench.runs.job import Job
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_rows
from pib_bench.tasks.task import Task

if TYPE_CHECKING:
    from pib_bench.runs.execution import TokenizedJob

# The number of unlabelled rows from which feature normalisation estimates its statistics.
REFERENCE_ROWS = 128
# Means are rounded, so that a floating-point error cannot push one across a threshold that it lies on.
_MEAN_DECIMALS = 12


class Conditions(NamedTuple):
    """Everything that decides which runs a task gets, and how large they are.

    Attributes:
        protocol: The evaluation's protocol.
        model_kind: The kind of model, which selects the protocol's overrides.
        task: The task or, when metrics are recomputed, what the entry records about the task.
    """

    protocol: Protocol
    model_kind: ModelKind
    task: Task | TaskInfo

    @property
    def settings(self) -> Settings:
        """The protocol's settings for this kind of model and task."""
        return self.protocol.settings_for(self.model_kind, self.task.synthetic)

    def test_rows(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Return the number of rows to test on in each of these partitions.

        A user's table may have fewer than the protocol asks for. A partition with none is left out.
        """
        requested_rows = self.settings.test_rows
        table = self.task.table
        if table is None:
            return dict.fromkeys(partitions, requested_rows)
        return {
            partition: min(requested_rows, table.test[partition])
            for partition in partitions
            if table.test[partition]
        }


@dataclass(frozen=True)
class RunSize:
    """The size of a run. Its rows are drawn to this size, and validation checks its record against it.

    Attributes:
        train: The number of training rows.
        tests: The number of test rows in each partition.
        coded_blocks: For a probe, the number of rows in each block whose loss it records.
        validation_epochs: The number of epochs after which it records a validation loss.
        checks_fit: Whether it records if the model fit the training set.
    """

    train: int
    tests: dict[Partition, int] = field(default_factory=dict)
    coded_blocks: list[int] = field(default_factory=list)
    validation_epochs: int = 0
    checks_fit: bool = False


class Workload(NamedTuple):
    """The cost of a run: the rows that it trains on, and the rows that only get a forward pass."""

    trained_rows: int
    scored_rows: int


class KindSummary(NamedTuple):
    """What one kind of run contributes to a task's result.

    Attributes:
        metrics: Values by the name of the `TaskResult` field that they fill. A name that is not a field goes
            into `TaskResult.other_figures`, and its value must be a number or None.
        exclusion_reason: Why the task must be left out of the correlations, if it must.
    """

    metrics: dict[str, Any]
    exclusion_reason: str | None = None


class RunKind(ABC):
    """One kind of run, such as a probe or a sweep: how its runs are planned, executed and summarised.

    The docstring of `pib_bench.runs` lists the files that a new kind touches.

    A subclass sets `name` and implements five methods, which follow the life of a run:

    1. `plan` lists the runs that a task gets. A new kind must plan none under a released protocol.
    2. `size` says how many rows each run has.
    3. `job` draws those rows.
    4. `measure` trains the model and returns the raw result. Only this step may import torch.
    5. `summarize` computes a task's metrics from the records.

    The other methods have defaults that suit plain fine-tuning. Two of them estimate the cost of a run, and
    three check a stored record.

    Attributes:
        name: The value of `kind` in the ids and records of its runs.
        tested: The partitions that every record must have test predictions for, unless the run diverged.
        divergence_excludes_task: Whether a diverged run leaves its task out of the correlations.
    """

    name: str
    tested: tuple[Partition, ...] = ()
    divergence_excludes_task = True

    @abstractmethod
    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        """List the runs of this kind that the named task gets, which may be none."""

    @abstractmethod
    def size(self, conditions: Conditions) -> RunSize:
        """Return the number of rows that each run of this kind gets."""

    @abstractmethod
    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        """Draw one run's training and test rows from the task's rows."""

    @abstractmethod
    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        """Train and test a model, and return the raw result as values for the fields of `RunRecord`."""

    @abstractmethod
    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        """Compute one task's metrics from its records of this kind. It is also called if there are none."""

    def workload(self, job: Job) -> Workload:
        """Count the rows that a job will train on and score if it does not stop early."""
        scored_rows = len(job.reference) + sum(len(texts) for texts in job.tests.values())
        return Workload(len(job.train.texts) * job.recipe.passes, scored_rows)

    def likely_workload(self, job: Job) -> Workload:
        """Guess the workload with early stopping, for a model that learns easily. Time estimates use this."""
        return self.workload(job)

    def is_complete(self, run: RunRecord) -> bool:
        """Return whether the record of a run that did not diverge has everything that `summarize` reads."""
        is_tested = all(sum(run.confusion.get(partition, ())) for partition in self.tested)
        return is_tested and has_consistent_predictions(run)

    def has_expected_size(self, run: RunRecord, conditions: Conditions) -> bool:
        """Return whether a record has the numbers of rows that its protocol asks for."""
        expected = RunSize(0) if run.diverged else self.size_at_stop(run, conditions)
        tested_rows = {partition: sum(counts) for partition, counts in run.confusion.items()}
        return (
            tested_rows == expected.tests
            and run.block_rows == expected.coded_blocks
            and len(run.block_bits) == len(expected.coded_blocks)
            and len(run.validation_bits_per_row) == expected.validation_epochs
            and (run.fitted is not None) == expected.checks_fit
        )

    def size_at_stop(self, run: RunRecord, conditions: Conditions) -> RunSize:
        """Return the size at which early stopping should have ended a run, given its recorded losses."""
        return self.size(conditions)


def draw_reference_texts(rows: TaskRows, split: SplitName, settings: Settings) -> list[str]:
    """Return the unlabelled texts from which feature normalisation estimates its statistics, if it needs any.

    `split` must be a split that the run neither trains nor tests on.
    """
    if not settings.needs_reference:
        return []
    texts: list[str] = rows.select(split)["text"][:REFERENCE_ROWS].to_pylist()
    return texts


def draw_test_texts(rows: TaskRows, size: RunSize) -> dict[Partition, list[str]]:
    """Return the first texts of each partition's test split, as many as `size` asks for.

    `t_only` may get fewer, if the split has no more. A partition that gets none is left out.
    """
    counts = dict(size.tests)
    if "t_only" in counts:
        # A user's table may have few `t_only` rows, and no metric needs as many of them as of the others.
        counts["t_only"] = min(counts["t_only"], rows.select("test", "t_only").num_rows)
    return {
        partition: draw_rows(rows, "test", partition, count)["text"].to_pylist()
        for partition, count in counts.items()
        if count
    }


def has_consistent_predictions(tested: RunRecord | Rung) -> bool:
    """Return whether any stored predictions add up to the counts from which the metrics are computed."""
    return not tested.predictions or count_predictions(tested.predictions) == tested.confusion


def mean_if_complete(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if there are no values or any is None.

    A mean of only the remaining values would not be comparable with the means of other models.
    """
    present = [value for value in values if value is not None]
    if not present or len(present) < len(values):
        return None
    return round(fmean(present), _MEAN_DECIMALS)
