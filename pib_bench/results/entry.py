"""The schema of a leaderboard entry."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from pib_bench.data.partitions import Partition
from pib_bench.protocol import Listed, ModelKind, Named, Protocol, Share
from pib_bench.stable import digest

RunKind = Literal["calibration", "mdl_s", "mdl_t", "mdl_t_direct", "sweep"]
Precision = Literal["float32", "bfloat16"]
Tally = Annotated[int, Field(ge=0, lt=10**15)]
Amount = Annotated[float, Field(ge=0)]
_Result = TypeVar("_Result")

LORA_RANK = 8
LSTM_NAME = "lstm"
# Raise this with any change that alters a run's result, so that old runs never mix with new ones.
ENGINE_VERSION = 1

# Each probe tells two partitions apart. The first has the label 1.
PROBE_PARTITIONS: dict[RunKind, tuple[Partition, Partition]] = {
    "mdl_s": ("s_only", "neither"),
    "mdl_t": ("both", "s_only"),
    "mdl_t_direct": ("t_only", "neither"),
}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelInfo(_Strict):
    name: str
    revision: str | None = Field(description="The Hub commit. Null for a local folder.")
    weights_hash: str = Field(description="SHA-256 of the trained weights, configuration and tokenizer.")
    parameters: Tally = Field(description="Weights behind the token states, so no decoder and no head.")
    architecture: str
    kind: ModelKind
    random_init: bool
    lora_rank: Tally | None = Field(default=None, description="Null where every weight is trained.")
    precision: Precision = Field(default="float32", description="Of the arithmetic. Weights stay float32.")

    def training_mode(self) -> list[object]:
        """What sets a run apart from training every weight in float32. Empty for that."""
        return list(self.model_dump(include={"lora_rank", "precision"}, exclude_defaults=True).items())


class TaskInfo(_Strict):
    content_hash: str
    synthetic: bool
    built_in: bool = Field(description="The rows are exactly those of the dataset's version.")
    has_t_only: bool
    own_data: bool = Field(default=False, description="From a user's table. Such an entry is never ranked.")


class DatasetInfo(_Strict):
    version: str
    content_hash: str = Field(description="SHA-256 over the content hashes of the tasks below.")
    tasks: Named[TaskInfo] = Field(description="Every task that was asked for, finished or not.")

    @classmethod
    def of(cls, version: str, tasks: dict[str, TaskInfo]) -> Self:
        content_hash = digest({name: info.content_hash for name, info in tasks.items()})
        return cls(version=version, content_hash=content_hash, tasks=tasks)

    def grammar_tasks(self, results: Mapping[str, _Result]) -> dict[str, _Result]:
        """Those of the results that correlations may cover."""
        return {
            name: result
            for name, result in results.items()
            if not (self.tasks[name].synthetic or self.tasks[name].own_data)
        }


class Environment(_Strict):
    """Where the entry was last written. A reused run names its own device and libraries."""

    python: str
    platform: str
    libraries: Named[str]
    device: str
    workers: int


class RunId(_Strict):
    task: str
    kind: RunKind
    seed: int
    rate: Share | None = None


class RunRecord(RunId):
    key: str = Field(pattern=r"^[0-9a-f]{64}$", description="SHA-256 of all that decides this run.")
    learning_rate: float
    diverged: bool = False
    block_rows: Listed[Tally] = []
    block_bits: Listed[Amount] = []
    validation_bits_per_row: Listed[Amount] = Field(
        default=[], description="After each pass of the last probe."
    )
    confusion: dict[Partition, tuple[Tally, Tally]] = Field(
        default={}, description="Rows predicted 0, and 1."
    )
    trained_rows: Tally
    scored_rows: Tally
    device: str
    libraries: str
    seconds: Amount

    @property
    def id(self) -> RunId:
        return RunId(task=self.task, kind=self.kind, seed=self.seed, rate=self.rate)


class RateResult(_Strict):
    rate: Share
    errors: dict[Partition, Share]
    f: Share | None


class TaskResult(_Strict):
    """Means over seeds. A figure is null if a run behind it diverged or the protocol omits it."""

    mdl_s_bits: Amount | None
    mdl_t_bits: Amount | None
    mdl_t_direct_bits: Amount | None
    auc_s_bits: Amount | None
    auc_t_bits: Amount | None
    probe_s_accuracy: Share | None
    probe_t_accuracy: Share | None
    kept: bool
    reason: str | None = Field(description="Why the task is not kept.")
    rates: Listed[RateResult]
    mean_f: Share | None
    s_rate_star: Share | None = Field(description="Null also where no rate reaches an F above 0.99.")


class Correlation(_Strict):
    rho: float | None
    p: Share | None
    ci: tuple[float, float] | None = Field(
        description="95% bootstrap over tasks, or null if too few differ. A single point says nothing."
    )
    n: Tally
    reason: str | None = Field(default=None, description="Why rho is null.")


class Correlations(_Strict):
    ratio: Correlation
    difference: Correlation
    target: Correlation
    spurious: Correlation


class OtherCorrelations(_Strict):
    unfiltered: Correlations = Field(description="With mean F, over all grammar tasks, kept or not.")
    s_rate_star: Correlations = Field(description="With s-rate* in place of mean F.")
    auc: Correlations | None = Field(description="With the validation-loss AUC in place of MDL.")


class Cost(_Strict):
    trained_rows: Tally
    scored_rows: Tally
    seconds: Amount = Field(description="Summed over runs, so parallel workers each count.")


class Heading(_Strict):
    """What was evaluated, and how."""

    schema_version: Literal[1] = 1
    engine_version: Tally = Field(default=1, description="Rises with any change that alters a run's result.")
    model: ModelInfo
    dataset: DatasetInfo
    protocol: Protocol
    environment: Environment


class Entry(Heading):
    """One model's results under one protocol. Every figure is a function of `runs`."""

    partial: bool = Field(description="True until every task in `dataset` has finished.")
    learning_rate: float | None
    tasks: Named[TaskResult]
    correlations: Correlations
    other_correlations: OtherCorrelations
    cost: Cost
    runs: Listed[RunRecord]
