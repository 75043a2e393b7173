"""The entry: the result of evaluating one model under one protocol, which is stored as one JSON file.

An entry has a *header*, which says what was evaluated and how, the raw records of its runs, and the metrics
that are computed from those records. `pib_bench.runs.entry_file` reads and writes the file.
"""

from collections.abc import Mapping
from operator import not_
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import Field

from pib_bench._util.hashing import digest
from pib_bench.results.base import (
    FailFastDict,
    FailFastList,
    NonNegativeCount,
    NonNegativeNumber,
    StrictModel,
    is_absent,
)
from pib_bench.results.metrics import Correlations, OtherCorrelations, Overall, StoredTaskResult
from pib_bench.results.notes import TableWarning
from pib_bench.results.protocol import ESTIMATOR_KINDS, ModelKind, Protocol
from pib_bench.results.records import Precision, RunRecord
from pib_bench.results.user_table import TableInfo

if TYPE_CHECKING:
    import pandas

SCHEMA_VERSION = 6
LORA_RANK = 8
LSTM_NAME = "lstm"
EXTENDED_SUITE = "extended"

_Value = TypeVar("_Value")


class ModelInfo(StrictModel):
    """The model that was evaluated, and how it was trained.

    Attributes:
        name: The model's Hub id or other name.
        revision: The Hub commit, or None for a model that is not from the Hub. For an estimator, any name
            that was given to this version of it.
        weights_hash: A SHA-256 hash of the weights, the configuration and the tokenizer, or of an estimator's
            code and parameters.
        parameters: The number of parameters that compute the token states. It excludes any head, the decoder
            of an encoder-decoder, and the LSTM's embeddings. For a prompted model, it counts all parameters.
            For an estimator, it is 0.
        architecture: The type of model, such as `bert`.
        kind: `encoder`, `decoder`, `encoder-decoder`, `lstm`, `prompt` for in-context learning, `estimator`,
            or `hard-estimator` for one without `predict_proba`.
        random_init: Whether the model has random weights in place of pretrained ones.
        lora_rank: The rank of the LoRA adapters, or None without LoRA.
        precision: The floating-point precision of the computation. An entry states that of most of its runs.
            Trainable parameters always stay in float32. For an estimator, it is an unused placeholder.
    """

    name: str
    revision: str | None
    weights_hash: str
    parameters: NonNegativeCount
    architecture: str
    kind: ModelKind
    random_init: bool
    lora_rank: NonNegativeCount | None = None
    precision: Precision = "float32"

    def training_mode(self, precision: Precision | None = None) -> list[object]:
        """List how training differs from full fine-tuning in float32, for use in cache keys and file names.

        Args:
            precision: The precision to include, unless it is float32. The model's own is not used.

        Returns:
            One item each for LoRA, a lower precision and prompting, where they apply.
        """
        mode: list[object] = []
        if self.lora_rank is not None:
            mode.append(("lora_rank", self.lora_rank))
        if precision not in (None, "float32"):
            mode.append(("precision", precision))
        if self.prompted:
            mode.append("prompt")
        return mode

    @property
    def prompted(self) -> bool:
        """Whether the model learned in context, from training rows in its prompt, without fine-tuning."""
        return self.kind == "prompt"

    @property
    def is_estimator(self) -> bool:
        """Whether this is the user's own learner, which trains itself in its method `fit`."""
        return self.kind in ESTIMATOR_KINDS

    @property
    def has_learning_rate(self) -> bool:
        """Whether the model was trained at the entry's learning rate, which is otherwise a placeholder."""
        return not (self.prompted or self.is_estimator)

    @property
    def label(self) -> str:
        """The name to show in tables and charts, with suffixes such as `(LoRA)` or `(random weights)`."""
        label = self.name
        if self.random_init and self.name != LSTM_NAME:
            label += " (random weights)"
        if self.lora_rank:
            label += " (LoRA)"
        if self.prompted:
            label += " (prompted)"
        return label


class TaskInfo(StrictModel):
    """What an entry records about one task's data.

    Attributes:
        content_hash: A hash of the task's rows.
        synthetic: Whether this is one of the synthetic tasks, whose rows are not English sentences.
        built_in: Whether the rows are exactly those of the stated dataset version.
        has_t_only: Whether the task has rows with the right feature but without the shortcut.
        own_data: Whether the rows come from a user's table. Such an entry is never ranked.
        table: The labels and sizes of a user's table, if its training sets keep the table's proportions.
        extended: Whether the task belongs to the extended suite, which is never ranked.
    """

    content_hash: str
    synthetic: bool
    built_in: bool
    has_t_only: bool
    own_data: bool = False
    table: TableInfo | None = Field(default=None, exclude_if=is_absent)
    extended: bool = Field(default=False, exclude_if=not_)


class DatasetInfo(StrictModel):
    """The data that an evaluation covers.

    Attributes:
        version: The version of the benchmark's dataset.
        content_hash: A SHA-256 hash of the tasks' content hashes.
        tasks: Every task that was requested, by name, whether or not it has finished.
    """

    version: str
    content_hash: str
    tasks: FailFastDict[TaskInfo]

    @classmethod
    def of(cls, version: str, tasks: dict[str, TaskInfo]) -> Self:
        """Create an instance for these tasks, computing its content hash."""
        content_hash = digest({name: info.content_hash for name, info in tasks.items()})
        return cls(version=version, content_hash=content_hash, tasks=tasks)

    def grammar_tasks(self, results: Mapping[str, _Value]) -> dict[str, _Value]:
        """Filter a mapping by task name down to the tasks that overall metrics and correlations cover.

        That drops synthetic tasks, users' tables and the `excluded_extended_tasks`.
        """
        excluded = self.excluded_extended_tasks()
        return {
            name: result
            for name, result in results.items()
            if not (self.tasks[name].synthetic or self.tasks[name].own_data or name in excluded)
        }

    def excluded_extended_tasks(self) -> list[str]:
        """Return the names of the extended suite's tasks that are left out of the overall metrics.

        All of them are left out, unless the entry has none of the paper's grammar tasks to use instead.
        """
        has_paper_task = any(
            info.built_in and not (info.synthetic or info.extended) for info in self.tasks.values()
        )
        if not has_paper_task:
            return []
        return [name for name, info in self.tasks.items() if info.extended]


class Environment(StrictModel):
    """The machine that last wrote the entry. Each run's record also states its own device and libraries.

    Attributes:
        python: The Python version.
        platform: The operating system and hardware platform.
        libraries: The version of each library, by name.
        device: The device that was used for training.
        workers: The number of parallel runs.
    """

    python: str
    platform: str
    libraries: FailFastDict[str]
    device: str
    workers: int


class Cost(StrictModel):
    """The computation that an entry's finished runs took in total, including those reused from the cache.

    Attributes:
        trained_rows: The number of rows that were trained on, counting repeats.
        scored_rows: The number of rows that were scored without training on them.
        seconds: The sum of the runs' durations. With parallel workers, it can exceed the wall-clock time.
    """

    trained_rows: NonNegativeCount
    scored_rows: NonNegativeCount
    seconds: NonNegativeNumber


class EntryHeader(StrictModel):
    """The part of an entry that says what was evaluated, and how.

    Attributes:
        schema_version: The version of the file format.
        engine_version: The version of the training code. It rises with any change that alters a run's result.
        model: The model that was evaluated.
        dataset: The tasks that it was evaluated on.
        protocol: The settings of the evaluation.
        environment: The machine that last wrote the entry.
        warnings: Any warnings about a user's table.
    """

    schema_version: Literal[6] = 6
    engine_version: NonNegativeCount = 1
    model: ModelInfo
    dataset: DatasetInfo
    protocol: Protocol
    environment: Environment
    warnings: FailFastList[TableWarning] = Field(default=[], exclude_if=not_)

    @property
    def label(self) -> str:
        """The name to show in tables and charts: the model's label, and any learning rate set by the user."""
        learning_rate = self.protocol.learning_rate
        if learning_rate is None:
            return self.model.label
        return f"{self.model.label} (learning rate {learning_rate:g})"

    @property
    def uses_ladder(self) -> bool:
        """Whether any task is measured with a ladder (a search over counts) instead of a sweep over rates."""
        all_synthetic = all(task.synthetic for task in self.dataset.tasks.values())
        return self.protocol.uses_ladder(self.model.kind) and not all_synthetic


class Entry(EntryHeader):
    """One model's results under one protocol. Every metric is computed from the raw records in `runs`.

    An entry also has the fields that say what was evaluated: `model`, `dataset`, `protocol`, `environment`,
    `warnings`, `schema_version` and `engine_version`.

    Attributes:
        partial: True until every task in `dataset` has finished.
        learning_rate: The learning rate of all runs other than calibration. None until calibration has chosen
            one. For a prompted model or an estimator, it is an unused placeholder.
        tasks: The metrics of each task that has finished all of its runs, or at least its ladders, by name.
        correlations: How well the probes' codelengths predict mean F, over the kept grammar tasks. The one
            called `ratio` is the predictability.
        other_correlations: The same correlations with other outcomes, and over other sets of tasks.
        overall: The metrics over all grammar tasks, including the overall count. None until one has finished.
        cost: The rows and seconds that the runs took.
        unfinished_rungs: A record for each finished rung of the ladders that are still in progress, from
            which they resume.
        runs: The raw record of every finished run.
    """

    partial: bool
    learning_rate: float | None
    tasks: FailFastDict[StoredTaskResult]
    correlations: Correlations
    other_correlations: OtherCorrelations
    overall: Overall | None = None
    cost: Cost
    unfinished_rungs: FailFastList[RunRecord] = Field(default=[], exclude_if=not_)
    runs: FailFastList[RunRecord]

    def to_pandas(self, table: Literal["tasks", "rates", "runs"] = "tasks") -> "pandas.DataFrame":
        """Return the results as a tidy table. Each row names the model, so tables can be concatenated.

        Args:
            table: `tasks` for one row per task, `rates` for one per task and number of counterexamples, or
                `runs` for one per raw run, where the ladder of a task in `tasks` has one row per rung.

        Returns:
            The table.

        Raises:
            PibBenchError: If `table` is none of those.
        """
        # Imported here, so that reading an entry does not import pandas.
        from pib_bench.results.dataframes import entry_dataframe

        return entry_dataframe(self, table)


def entry_schema() -> dict[str, Any]:
    """Return the JSON Schema of an entry."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Entry.model_json_schema()
