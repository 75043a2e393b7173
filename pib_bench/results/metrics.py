"""The metrics of an entry: for each run, for each task, and over all tasks.

In a task, *t* is the right feature and *s* is the shortcut. The main metric is the *count*: the number of
counterexamples that fine-tuning needs until the error on `s_only` rows falls to 10%, so that the model stops
accepting the shortcut alone. It may still reject `t_only` rows, unless the protocol is two-sided.

The count is measured in one of two ways. A *ladder* searches among 0, 2, 4, 8... counterexamples, and each
step of it is a *rung*. A *sweep* tries each of a fixed list of *rates*, which are fractions of the training
set.

A *probe* trains the model to detect s or t alone. Its minimum description length (MDL), or *codelength*, is
its total loss in bits while it learns, so fewer bits mean a feature that is easier to extract.
"""

from operator import not_
from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from pib_bench.results.base import (
    FailFastDict,
    FailFastList,
    NonNegativeCount,
    NonNegativeNumber,
    Proportion,
    StrictModel,
    is_absent,
)
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import AccuracyGap

# The rule that a fine-tuned model follows. `RunResult` defines the values.
Verdict = Literal["target", "spurious", "conjunction", "unlearned"]
# Whether a model relies on the shortcut in a user's table. `TableFinding` defines the values.
TableVerdict = Literal["shortcut", "hard_rows", "no_shortcut", "unclear"]


class CounterexamplesNeeded(StrictModel):
    """The number of counterexamples at which the `s_only` error falls to 10%, and the range that it lies in.

    Under a two-sided protocol, the `t_only` error must fall to 10% too. A number is *enough* if the error is
    at most 10% from there on, among the numbers tried. A ladder first smooths its errors by isotonic
    regression.

    Attributes:
        count: The estimate, interpolated on a log scale between the numbers that were tried. None if none was
            enough. A ladder's is the geometric mean over seeds, and only a lower bound if `most` is None.
        least: The lower end of the range: one more than the largest number that was too few, in the seed that
            needed the fewest, or 0. If `count` is None, it is based on the average over seeds.
        most: The upper end of the range: the smallest number that was enough in every seed, or None. It is
            also None for a geometric mean over fewer than three clusters of related tasks.
        interval: For a geometric mean over tasks, the 95% confidence interval. `least` and `most` are then
            its rounded ends. If `most` is None, no number was enough for some task and seed, and all values
            are lower bounds.
        unstable: Whether, in some seed, the error fell to 10% and then rose again with more counterexamples.
            If there is a count, `least` and `most` then span every point at which the error crossed 10%.
            It is never set for a mean or median over tasks.
    """

    count: NonNegativeCount | None
    least: NonNegativeCount
    most: NonNegativeCount | None
    interval: tuple[float, float] | None = Field(default=None, exclude_if=is_absent)
    unstable: bool = Field(default=False, exclude_if=not_)

    def fewest(self) -> int:
        """Return `count`, or its lower bound `least` if no number of counterexamples was enough."""
        return self.least if self.count is None else self.count


class RunResult(StrictModel):
    """The outcome of one fine-tuning run.

    Attributes:
        seed: The run's random seed.
        worst_accuracy: The worst-group accuracy, over all partitions including `t_only`. None if the run
            diverged.
        verdict: The rule that the model follows, which is the first of these that applies. `unlearned`: the
            run diverged, did not fit its training set, or has over 15% error on `both` or `neither`.
            `spurious` (the shortcut): at least 50% error on `s_only`. `conjunction` (it needs both features):
            at least 50% error on `t_only`, if the task has such rows. Otherwise `target` (the right feature).
    """

    seed: int
    worst_accuracy: Proportion | None
    verdict: Verdict


class RateResult(StrictModel):
    """A task's test metrics at one number of counterexamples, averaged over seeds.

    If one seed's ladder skipped this number, its nearest rung below stands in for it in the averages.

    Attributes:
        rate: The fraction of training rows that are counterexamples.
        errors: The error rate on each partition. Empty if a run diverged.
        f: Macro F1, with `both`, `neither` and `s_only` weighted equally. None if a run diverged.
        counterexamples: The number of counterexamples in the training set.
        worst_accuracy: The worst-group accuracy. None if a run diverged.
        verdict: The verdict on the mean errors of the runs that learned the task, or `unlearned` if fewer
            than half did.
        runs: The outcome for each seed that was run with this number of counterexamples.
        train_rows: On a user's table, the training rows in each partition, counting repeated rows.
        intervals: On a user's table, the 95% confidence interval of each error rate, over the test rows.
    """

    rate: Proportion
    errors: dict[Partition, Proportion]
    f: Proportion | None
    counterexamples: NonNegativeCount | None = None
    worst_accuracy: Proportion | None = None
    verdict: Verdict | None = None
    runs: FailFastList[RunResult] = Field(default=[])
    train_rows: dict[Partition, NonNegativeCount] = Field(default={}, exclude_if=is_absent)
    intervals: dict[Partition, tuple[Proportion, Proportion]] = Field(default={}, exclude_if=is_absent)


class TableFinding(StrictModel):
    """Whether a model relies on the shortcut when it is trained on a user's table in its own proportions.

    Attributes:
        rate: The fraction of counterexamples, counting `s_only` and `t_only`, in a training set with the
            table's proportions.
        verdict: `shortcut` if one of the `gaps` is significant, and positive in every seed. `hard_rows`
            instead if the rows seem just harder: the gap persists after balanced training, or the other gap
            is significantly negative and offsets it. `no_shortcut` if the model beats chance, and both gaps'
            confidence intervals lie below a margin of 2 to 10 percentage points. `unclear` otherwise, which
            includes a significant gap that is offset by a negative one that is not significant.
        hard_task: Whether the mean error exceeds 20% even where relying on the shortcut cannot explain it.
        gaps: For `s_only` and `t_only`, how much lower the accuracy is than on the rows that have the same
            label and agree with the shortcut.
        rows_to_add: For each partition with a significant gap of over 10 percentage points, an estimate of
            how many such rows to add to the whole table to bring it down to 10. Empty if a training set was
            less than half of the table's training split.
    """

    rate: float
    verdict: TableVerdict
    hard_task: bool
    gaps: dict[Partition, AccuracyGap]
    rows_to_add: dict[Partition, CounterexamplesNeeded]


class TaskResult(StrictModel):
    """One task's metrics, averaged over seeds. Each instance is a `LadderResult` or a `SweepResult`.

    A metric is None if it was not measured. A probe's metrics and a sweep's `mean_f` are also None if one of
    their runs diverged. Elsewhere, a diverged run counts as one that did not learn.

    Attributes:
        mdl_s_bits: The codelength of the probe for the shortcut, in bits. Fewer bits mean an easier feature.
        mdl_t_bits: The codelength of the probe for the right feature, on rows that have the shortcut.
        mdl_t_direct_bits: The codelength of the probe for the right feature, on rows without the shortcut.
        auc_s_bits: The area under the shortcut probe's validation loss curve, which is its sum over epochs.
        auc_t_bits: The same area for the right feature's probe.
        probe_s_accuracy: The test accuracy of the shortcut's probe.
        probe_t_accuracy: The test accuracy of the right feature's probe.
        kept: Whether the task qualifies for the correlations, which use only grammar tasks. Both probes must
            have run and reached 90% mean accuracy, and neither they nor a sweep run may diverge.
        reason: Why the task is not kept.
        rates: The metrics at each number of counterexamples that was run.
        mean_f: The paper's score: macro F1, averaged over the protocol's rungs or rates. In a ladder, a rung
            scores at least the shortcut's 2/3, and exactly that if it did not learn. A rung that was not run
            takes the score of the nearest one below.
        worst_accuracy: The worst-group accuracy on a ladder's `verdict_rungs` or at a sweep's highest rate,
            where a run that did not learn scores 0. On a user's table it is as measured (None if a run
            diverged), and at the table's own rate if the training sets keep the table's proportions.
        verdict: The rule that the model follows in those same runs, as defined in `RunResult`.
        counterexamples_needed: How many counterexamples bring the `s_only` error (if two-sided, also the
            `t_only` error) down to 10%. A run that did not learn counts as having had too few. None if no run
            learned. On a user's table, only `s_only` rows are counted, a low error from such a run is
            ignored instead, and it is None if that leaves the count unknown.
        imputed_count: If no run learned, the value that replaces the count in means and tests, so that
            failing never helps. It is one more than the largest number that the protocol tries. A user's
            table has none.
        t_only_error: The error on `t_only` rows, on the rung or rate at or just above each seed's count. None
            if any seed has no count, if the task has no such rows, and on a user's table.
        other_figures: Further metrics by name, from kinds of run that have no field of their own here.
    """

    mdl_s_bits: NonNegativeNumber | None
    mdl_t_bits: NonNegativeNumber | None
    mdl_t_direct_bits: NonNegativeNumber | None
    auc_s_bits: NonNegativeNumber | None
    auc_t_bits: NonNegativeNumber | None
    probe_s_accuracy: Proportion | None
    probe_t_accuracy: Proportion | None
    kept: bool
    reason: str | None
    rates: FailFastList[RateResult]
    mean_f: Proportion | None
    worst_accuracy: Proportion | None = None
    verdict: Verdict | None = None
    counterexamples_needed: CounterexamplesNeeded | None = None
    imputed_count: NonNegativeCount | None = Field(default=None, exclude_if=is_absent)
    t_only_error: Proportion | None = Field(default=None, exclude_if=is_absent)
    other_figures: FailFastDict[float | None] = Field(default={}, exclude_if=is_absent)

    def needed_or_imputed(self) -> CounterexamplesNeeded | None:
        """Return `counterexamples_needed`, or `imputed_count` as a lower bound if no run learned."""
        if self.imputed_count is None:
            return self.counterexamples_needed
        return CounterexamplesNeeded(count=None, least=self.imputed_count, most=None)

    def fewest_needed(self) -> int | None:
        """Return the count as a single number: the estimate, else its lower bound or the imputed count."""
        needed = self.needed_or_imputed()
        return needed.fewest() if needed else None

    def is_unsolved(self) -> bool:
        """Return whether, in at least one seed, the error did not fall to 10% and stay there.

        It is False if the count is unknown, as it can be on a user's table.
        """
        needed = self.needed_or_imputed()
        return needed is not None and needed.most is None

    def ends_unlearned(self) -> bool:
        """Return whether some seed failed to learn the task in its run with the most counterexamples."""
        last_verdict_by_seed = {}
        for rate in self.rates:
            for run in rate.runs:
                last_verdict_by_seed[run.seed] = run.verdict
        return "unlearned" in last_verdict_by_seed.values()


class LadderResult(TaskResult):
    """The result of a ladder: a search among 0, 2, 4, 8... counterexamples for the fewest that are enough.

    Attributes:
        climbed: Always true. This key distinguishes a ladder's result from a sweep's in JSON.
        s_rate_star: Always None, because a ladder may stop searching before F exceeds 0.99.
        verdict_rungs: For each seed, the number of counterexamples in the run that the verdict is based on:
            the rung at or just above the seed's count, or the highest that it ran if none was enough.
        verdict_errors: The error on each partition, averaged over those runs.
    """

    climbed: Literal[True]
    s_rate_star: None = None
    verdict_rungs: FailFastList[NonNegativeCount] = Field(default=[])
    verdict_errors: dict[Partition, Proportion] = Field(default={}, exclude_if=not_)


class SweepResult(TaskResult):
    """The result of a sweep: fine-tuning with each of a fixed list of rates of counterexamples.

    Attributes:
        s_rate_star: The paper's s-rate*: the lowest rate at which F exceeds 0.99. None if there is none, or
            if a run at a lower rate diverged.
        finding: On a user's table that keeps its own proportions, whether the model relies on the shortcut.
    """

    s_rate_star: Proportion | None
    finding: TableFinding | None = Field(default=None, exclude_if=is_absent)


def _result_tag(result: object) -> str:
    """Tell pydantic which class a task's result has, given either its JSON value or an instance."""
    is_ladder = "climbed" in result if isinstance(result, dict) else isinstance(result, LadderResult)
    return "ladder" if is_ladder else "sweep"


AnyTaskResult = LadderResult | SweepResult
StoredTaskResult = Annotated[
    Annotated[LadderResult, Tag("ladder")] | Annotated[SweepResult, Tag("sweep")], Discriminator(_result_tag)
]


class Correlation(StrictModel):
    """A Spearman rank correlation over tasks, with its p-value and confidence interval.

    Attributes:
        rho: The correlation, or None if it is undefined.
        p: The two-sided p-value, from the mean ranks of each cluster of related tasks, so that a cluster
            counts once. None if those have no correlation, as with fewer than three clusters.
        ci: The 95% confidence interval, from a bootstrap over those clusters. None if the correlation is
            undefined in over 2.5% of the resamples. An interval that is a single point carries no
            information.
        n: The number of tasks.
        reason: Why `rho` is None.
    """

    rho: float | None
    p: Proportion | None = None
    ci: tuple[float, float] | None = None
    n: NonNegativeCount
    reason: str | None = None


class Correlations(StrictModel):
    """The correlations of one fine-tuning outcome with four measures of how easy the features are to extract.

    MDL(s) and MDL(t) are the codelengths of the probes for the shortcut and for the right feature.

    Attributes:
        ratio: The correlation with MDL(s) / MDL(t).
        difference: The correlation with MDL(s) - MDL(t).
        target: The correlation with MDL(t).
        spurious: The correlation with MDL(s).
    """

    ratio: Correlation
    difference: Correlation
    target: Correlation
    spurious: Correlation


class OtherCorrelations(StrictModel):
    """Variants of the main correlations, which relate codelengths to mean F over the kept tasks.

    Attributes:
        unfiltered: Over the grammar tasks that have both codelengths and a mean F, even if they are not kept.
        s_rate_star: With s-rate* in place of mean F. A task without one ranks highest. None for ladders.
        counterexamples_needed: With the count, or else its lower bound or imputed value, in place of mean F.
            None for sweeps.
        auc: With the area under the validation loss curve in place of the codelength. None if the protocol's
            probes have no validation rows.
        learned: Over the kept tasks in which every run learned. None for ladders.
    """

    unfiltered: Correlations
    s_rate_star: Correlations | None
    counterexamples_needed: Correlations | None = Field(default=None, exclude_if=is_absent)
    auc: Correlations | None
    learned: Correlations | None = None


class OverallCountEstimate(StrictModel):
    """An early estimate of the counterexamples needed over all grammar tasks, from the first few tasks.

    Attributes:
        count: The estimate.
        interval: The 95% prediction interval for the count that the finished evaluation will have.
        tasks: The number of tasks that the estimate is based on.
        lower_bound: Whether, in one of those tasks and seeds, the error did not fall to 10% and stay there.
        imputed: Whether no run in those tasks learned. The estimate is then not shown as a count.
        adjusted: Whether the estimate corrects for how hard those tasks were for other models.
    """

    count: NonNegativeCount
    interval: tuple[float, float]
    tasks: NonNegativeCount
    lower_bound: bool
    imputed: bool = Field(default=False, exclude_if=not_)
    adjusted: bool


class Overall(StrictModel):
    """The fine-tuning metrics over all of an entry's finished grammar tasks, whether or not they are kept.

    Attributes:
        worst_accuracy: The mean of the tasks' worst-group accuracies, in which a run that did not learn
            scores 0.
        worst_accuracy_ci: The 95% bootstrap confidence interval of that mean. None with fewer than three
            clusters of related tasks.
        verdict: The most common verdict among the tasks. A tie goes to the worse verdict.
        verdicts: The number of tasks that have each verdict.
        counterexamples_needed: The overall count. For ladders, it is the geometric mean of 1 + each task's
            count, minus 1, where a task without a count enters with its lower bound or imputed count. For
            sweeps, it is the median. None if no run learned or, for sweeps, if in at least half of the tasks
            a seed did not learn at the highest rate.
        t_only_error: The mean `t_only_error` of the tasks that have one.
        t_only_error_ci: The 95% bootstrap confidence interval of that mean.
        t_only_tasks: The number of tasks that have a `t_only_error`.
        unlearned_runs: The number of fine-tuning runs that did not learn their task.
        estimate: In an unfinished entry, an estimate of the final count. It needs the ladders of the first
            four tasks, in the order in which they start.
    """

    worst_accuracy: Proportion | None
    worst_accuracy_ci: tuple[Proportion, Proportion] | None = None
    verdict: Verdict
    verdicts: dict[Verdict, NonNegativeCount]
    counterexamples_needed: CounterexamplesNeeded | None
    t_only_error: Proportion | None = None
    t_only_error_ci: tuple[Proportion, Proportion] | None = None
    t_only_tasks: NonNegativeCount = 0
    unlearned_runs: NonNegativeCount
    estimate: OverallCountEstimate | None = Field(default=None, exclude_if=is_absent)
