"""The parts of an entry: what was evaluated, the raw runs, and the figures that follow from them."""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Literal, Self, TypeVar, get_args

from pydantic import Discriminator, Field, Tag

from pib_bench._util.hashing import digest
from pib_bench.results.base import CounterexamplesNeeded, Strict, Tally, is_absent
from pib_bench.results.own_table import TableFinding, TableInfo
from pib_bench.results.partitions import Partition, counterexample_partitions
from pib_bench.results.protocol import Listed, ModelKind, Named, Share

Precision = Literal["float32", "bfloat16"]
Verdict = Literal["target", "spurious", "conjunction", "unlearned"]
Amount = Annotated[float, Field(ge=0)]
_Result = TypeVar("_Result")

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
LORA_RANK = 8
LSTM_NAME = "lstm"
EXTENDED_SUITE = "extended"
# Raise this with any change that alters a run's result, so that old runs never mix with new ones.
ENGINE_VERSION = 1


class ModelInfo(Strict):
    """The model that was evaluated."""

    name: str
    revision: str | None = Field(description="The Hub commit. Null for a local folder.")
    weights_hash: str = Field(description="SHA-256 of the trained weights, configuration and tokenizer.")
    parameters: Tally = Field(description="Weights behind the token states, so no decoder and no head.")
    architecture: str
    kind: ModelKind
    random_init: bool
    lora_rank: Tally | None = Field(default=None, description="Null where every weight is trained.")
    precision: Precision = Field(
        default="float32",
        description="Of the arithmetic: in an entry, that of most runs. Trained weights stay in float32.",
    )

    def training_mode(self, precision: Precision | None = None) -> list[object]:
        """List what sets this model apart from training every weight, and any `precision` from float32."""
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
        """Whether the training rows went into its context, with no weight trained."""
        return self.kind == "prompt"

    @property
    def label(self) -> str:
        """Its name in tables and figures, with what sets it apart from other runs of that name."""
        marks = {
            "random weights": self.random_init and self.name != LSTM_NAME,
            "LoRA": self.lora_rank,
            "prompted": self.prompted,
        }
        return self.name + "".join(f" ({mark})" for mark, holds in marks.items() if holds)


class TaskInfo(Strict):
    content_hash: str
    synthetic: bool
    built_in: bool = Field(description="The rows are exactly those of the dataset's version.")
    has_t_only: bool
    own_data: bool = Field(default=False, description="From a user's table. Such an entry is never ranked.")
    table: TableInfo | None = Field(
        default=None, exclude_if=is_absent, description="Where such a table is measured as it is."
    )
    extended: bool = Field(
        default=False, exclude_if=not_, description="Of the extended suite, which is never ranked."
    )


class DatasetInfo(Strict):
    version: str
    content_hash: str = Field(description="SHA-256 over the content hashes of the tasks below.")
    tasks: Named[TaskInfo] = Field(description="Every task that was asked for, finished or not.")

    @classmethod
    def of(cls, version: str, tasks: dict[str, TaskInfo]) -> Self:
        content_hash = digest({name: info.content_hash for name, info in tasks.items()})
        return cls(version=version, content_hash=content_hash, tasks=tasks)

    def grammar_tasks(self, results: Mapping[str, _Result]) -> dict[str, _Result]:
        """Keep the results that correlations may cover: none that is synthetic, own data or set aside."""
        aside = self.set_aside()
        return {
            name: result
            for name, result in results.items()
            if not (self.tasks[name].synthetic or self.tasks[name].own_data or name in aside)
        }

    def set_aside(self) -> list[str]:
        """Name the extended tasks, unless none of the paper's is there to take the figures from."""
        has_ranked = any(
            info.built_in and not (info.synthetic or info.extended) for info in self.tasks.values()
        )
        return [name for name, info in self.tasks.items() if info.extended and has_ranked]


class Environment(Strict):
    """Where the entry was last written. A reused run names its own device and libraries."""

    python: str
    platform: str
    libraries: Named[str]
    device: str
    workers: int


class RunId(Strict):
    task: str
    kind: str = Field(description="The kind of run, such as calibration, mdl_s, mdl_t, ladder or sweep.")
    seed: int
    rate: Share | None = Field(default=None, description="The share of counterexamples in the training set.")

    def describe(self) -> str:
        rate = "" if self.rate is None else f" at rate {self.rate:g}"
        return f"the {self.kind} run on {self.task}{rate} with seed {self.seed}"


class Rung(Strict):
    """A ladder's model at one number of counterexamples. Its counts are empty if training diverged."""

    counterexamples: Tally
    fitted: bool
    fresh: bool = Field(
        default=True,
        exclude_if=bool,
        description="False for a rung of a stored entry that went on from the one below.",
    )
    confusion: dict[Partition, tuple[Tally, Tally]] = Field(
        default={}, description="Test rows called 0, and 1."
    )
    validation: dict[Partition, tuple[Tally, Tally]] = Field(
        default={}, description="The same for validation rows, which choose the next rung."
    )
    precision: Precision | None = Field(
        default=None, exclude_if=is_absent, description="Only where it differs from that of its run."
    )

    @property
    def counted_partitions(self) -> tuple[Partition, ...]:
        """The partitions whose errors must fall. Only a two-sided ladder validates on `t_only`."""
        return counterexample_partitions(two_sided="t_only" in self.validation)


class RunRecord(RunId):
    """One finished run: the raw result from which every figure follows."""

    key: str = Field(pattern=r"^[0-9a-f]{64}$", description="SHA-256 of all that decides this run.")
    learning_rate: float
    diverged: bool = False
    block_rows: Listed[Tally] = Field(default=[])
    block_bits: Listed[Amount] = Field(default=[])
    validation_bits_per_row: Listed[Amount] = Field(
        default=[], description="After each pass of the last probe."
    )
    confusion: dict[Partition, tuple[Tally, Tally]] = Field(
        default={}, description="Rows predicted 0, and 1."
    )
    fitted: bool | None = Field(
        default=None,
        exclude_if=is_absent,
        description="Did a sweep run fit its training set? Absent where the protocol does not check.",
    )
    predictions: dict[Partition, Annotated[str, Field(pattern=r"^[01]*$")]] = Field(
        default={}, exclude_if=is_absent, description="On a user's table, a digit for each test row."
    )
    rungs: Listed[Rung] = Field(default=[], exclude_if=not_, description="Of a ladder, each that was run.")
    bits_limit: Amount | None = Field(
        default=None, exclude_if=is_absent, description="A calibration run ends once its code is longer."
    )
    trained_rows: Tally
    scored_rows: Tally
    device: str
    precision: Precision = Field(
        default="float32", description="Of the arithmetic. A ladder is in bfloat16 if any of its rungs is."
    )
    libraries: str
    seconds: Amount

    @property
    def id(self) -> RunId:
        return RunId(task=self.task, kind=self.kind, seed=self.seed, rate=self.rate)


class RunResult(Strict):
    """What one fine-tuning run shows."""

    seed: int
    worst_accuracy: Share | None = Field(description="On the worst partition, `t_only` included.")
    verdict: Verdict


class RateResult(Strict):
    """A task's test errors and F at one rung or rate of counterexamples, as means over seeds."""

    rate: Share
    errors: dict[Partition, Share]
    f: Share | None
    counterexamples: Tally | None = None
    worst_accuracy: Share | None = None
    verdict: Verdict | None = Field(default=None, description="From the runs that learned, if half did.")
    runs: Listed[RunResult] = Field(default=[])
    train_rows: dict[Partition, Tally] = Field(
        default={}, exclude_if=is_absent, description="On a user's table, with any repeated rows."
    )
    intervals: dict[Partition, tuple[Share, Share]] = Field(
        default={}, exclude_if=is_absent, description="There, the errors' 95% intervals over test rows."
    )


class TaskResult(Strict):
    """One task's results, as means over seeds. Null where a run diverged or the protocol omits it.

    It is a `LadderResult` or a `SweepResult`, by how the task was fine-tuned.
    """

    mdl_s_bits: Amount | None
    mdl_t_bits: Amount | None
    mdl_t_direct_bits: Amount | None
    auc_s_bits: Amount | None
    auc_t_bits: Amount | None
    probe_s_accuracy: Share | None
    probe_t_accuracy: Share | None
    kept: bool
    reason: str | None = Field(description="Why the task is not kept.")
    rates: Listed[RateResult] = Field(description="Each number of counterexamples that was run.")
    mean_f: Share | None
    worst_accuracy: Share | None = Field(
        default=None,
        description="On a ladder's `verdict_rungs` or at a sweep's highest rate, with 0 for a run that did "
        "not learn. A table's is as measured, at its own rate.",
    )
    verdict: Verdict | None = Field(default=None, description="From the same runs.")
    counterexamples_needed: CounterexamplesNeeded | None = Field(
        default=None,
        description="A run that did not learn is never enough. Null if no run learned, or if such runs leave "
        "a table's count unknown.",
    )
    imputed_count: Tally | None = Field(
        default=None,
        exclude_if=is_absent,
        description="If no run learned, what stands in for the count in means and tests, so that failing "
        "never helps: one more than the most that the protocol tries.",
    )
    t_only_error: Share | None = Field(
        default=None,
        exclude_if=is_absent,
        description="On the rung or rate at or just above the count. Absent without a count or such rows.",
    )
    other_figures: Named[float | None] = Field(
        default={}, exclude_if=is_absent, description="From any further kinds of run."
    )

    def needed_or_imputed(self) -> CounterexamplesNeeded | None:
        """Return the count that means and tests take, which is a lower bound if no run learned."""
        if self.imputed_count is None:
            return self.counterexamples_needed
        return CounterexamplesNeeded(count=None, least=self.imputed_count, most=None)

    def fewest_needed(self) -> int | None:
        """Return the counterexamples needed, their lower bound or the imputed count, if there is any."""
        needed = self.needed_or_imputed()
        return needed.fewest() if needed else None

    def is_unsolved(self) -> bool:
        """Say whether, for some seed, no number of counterexamples that was tried was enough."""
        needed = self.needed_or_imputed()
        return needed is not None and needed.most is None

    def ends_unlearned(self) -> bool:
        """Say whether some seed did not learn with the most counterexamples that it was given."""
        last_verdicts = {run.seed: run.verdict for rate in self.rates for run in rate.runs}
        return "unlearned" in last_verdicts.values()


class LadderResult(TaskResult):
    """A task that was fine-tuned at counts that double, searching for the lowest that is enough."""

    climbed: Literal[True] = Field(description="Tells a ladder from a sweep in JSON.")
    s_rate_star: None = Field(default=None, description="A ladder ends before F is above 0.99.")
    verdict_rungs: Listed[Tally] = Field(
        default=[], description="Each seed's rung at or just above its count, or its last if none was enough."
    )
    verdict_errors: dict[Partition, Share] = Field(
        default={}, exclude_if=not_, description="The mean errors of those rungs."
    )


class SweepResult(TaskResult):
    """A task that was fine-tuned at each of some fixed rates of counterexamples."""

    s_rate_star: Share | None = Field(description="The lowest rate whose F is above 0.99, if there is one.")
    finding: TableFinding | None = Field(
        default=None, exclude_if=is_absent, description="On a user's table, measured as it is."
    )


def _result_tag(result: object) -> str:
    is_ladder = "climbed" in result if isinstance(result, dict) else isinstance(result, LadderResult)
    return "ladder" if is_ladder else "sweep"


AnyTaskResult = LadderResult | SweepResult
StoredTaskResult = Annotated[
    Annotated[LadderResult, Tag("ladder")] | Annotated[SweepResult, Tag("sweep")], Discriminator(_result_tag)
]


class Correlation(Strict):
    """Spearman's rho over `n` tasks, with its p-value and interval."""

    rho: float | None
    p: Share | None = Field(default=None, description="Each cluster of related tasks counts once.")
    ci: tuple[float, float] | None = Field(
        default=None,
        description="95% cluster bootstrap interval, or null if too few differ. A single point says nothing.",
    )
    n: Tally
    reason: str | None = Field(default=None, description="Why rho is null.")


class Correlations(Strict):
    """One outcome against MDL(s) / MDL(t), MDL(s) - MDL(t), MDL(t) and MDL(s)."""

    ratio: Correlation
    difference: Correlation
    target: Correlation
    spurious: Correlation


class OtherCorrelations(Strict):
    unfiltered: Correlations = Field(description="With mean F, over all grammar tasks, kept or not.")
    s_rate_star: Correlations | None = Field(description="With s-rate* in place of mean F. Null for ladders.")
    counterexamples_needed: Correlations | None = Field(
        default=None, exclude_if=is_absent, description="With a ladder's count in place of mean F."
    )
    auc: Correlations | None = Field(description="With the validation-loss AUC in place of MDL.")
    learned: Correlations | None = Field(
        default=None, description="Over the kept tasks with no unlearned run."
    )


class HeadlineEstimate(Strict):
    """The counterexamples needed over all of an unfinished entry's grammar tasks, from the first few."""

    count: Tally
    interval: tuple[float, float] = Field(description="95% interval for the count of the finished entry.")
    tasks: Tally = Field(description="The number of tasks that it rests on.")
    lower_bound: bool = Field(description="In one of those, no rung was enough.")
    imputed: bool = Field(
        default=False,
        exclude_if=not_,
        description="No run of those learned, so this is not shown as a count.",
    )
    adjusted: bool = Field(description="It allows for how hard those tasks were for other models.")


class Overall(Strict):
    """Which feature won, over all grammar tasks in `tasks`, kept or not."""

    worst_accuracy: Share | None = Field(description="The tasks' mean.")
    worst_accuracy_ci: tuple[Share, Share] | None = Field(default=None, description="95% bootstrap interval.")
    verdict: Verdict = Field(description="The tasks' commonest. A tie goes to the worse one.")
    verdicts: dict[Verdict, Tally]
    counterexamples_needed: CounterexamplesNeeded | None = Field(
        description="Under a ladder the tasks' geometric mean, and otherwise their medians. Null if no task "
        "has a run that learned or, for the medians, if half of the tasks did not learn at the highest rate."
    )
    t_only_error: Share | None = Field(default=None, description="The mean of the tasks that have one.")
    t_only_error_ci: tuple[Share, Share] | None = Field(default=None, description="95% bootstrap interval.")
    t_only_tasks: Tally = Field(default=0, description="The number of those tasks.")
    unlearned_runs: Tally
    estimate: HeadlineEstimate | None = Field(
        default=None, exclude_if=is_absent, description="In an unfinished entry, from its fourth ladder on."
    )


class Cost(Strict):
    trained_rows: Tally
    scored_rows: Tally
    seconds: Amount = Field(description="Summed over runs, so parallel workers each count.")
