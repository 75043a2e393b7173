"""Compare entries on the tasks that they share, with a paired test for each pair of entries and each metric.

A task's *count* is the number of counterexamples that the model needs until it stops accepting the shortcut
alone or, under a two-sided protocol, until it also accepts the right feature alone.
It comes from a *ladder* (fine-tuning runs with 0, 2, 4, 8... counterexamples) or from a *sweep* (runs at a
few fixed rates). Related tasks, such as a base task and its hard variant, form one *cluster* in every test.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, model_validator

from pib_bench.errors import PibBenchError
from pib_bench.leaderboard.breakdown import needed_by_group
from pib_bench.results.base import is_absent
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import CounterexamplesNeeded, LadderResult, TaskResult, Verdict
from pib_bench.runs.aggregate import FinishedTask, TaskMetric
from pib_bench.runs.calibration import LearningRate, learning_rate_of
from pib_bench.runs.differences import (
    Difference,
    apply_holm_correction,
    count_difference,
    mean_difference,
    mean_f_zero_if_diverged,
    penalized_mean_f,
    penalized_s_only_error,
    ratio_rho_difference,
)
from pib_bench.runs.summary import finished_tasks
from pib_bench.runs.verdicts import count_unlearned_runs

# Keys of `EntryPair.differences`.
WORST_GROUP_METRIC = "worst_accuracy"
COUNT_METRIC = "counterexamples_needed"
T_ONLY_METRIC = "t_only_error"
PREDICTABILITY_METRIC = "ratio_rho"

# With five clusters, even five differences of the same sign have a two-sided p-value of 0.06.
_MIN_TESTABLE_CLUSTERS = 6
# The fields of a protocol that change when the user sets the learning rate.
_LEARNING_RATE_FIELDS: dict[str, Any] = {
    "learning_rate": True,
    "settings": {"learning_rates"},
}


class ComparedMetric(NamedTuple):
    """A metric in which entries are compared.

    Attributes:
        better: 1 if higher is better, and -1 if lower is better.
        of_task: Returns the metric for one task. None for predictability, a correlation over all tasks.
    """

    better: int
    of_task: TaskMetric | None


COMPARED_METRICS = {
    WORST_GROUP_METRIC: ComparedMetric(1, attrgetter("worst_accuracy")),
    COUNT_METRIC: ComparedMetric(-1, TaskResult.fewest_needed),
    T_ONLY_METRIC: ComparedMetric(-1, attrgetter("t_only_error")),
    "mean_f": ComparedMetric(1, penalized_mean_f),
    "s_only_error": ComparedMetric(-1, penalized_s_only_error),
    PREDICTABILITY_METRIC: ComparedMetric(1, None),
}
# On a user's table, noisy labels can make a sound run count as unlearned, so such a run is not penalised.
# Its task gets no `s_only` error instead. A run that diverged still gives its rate an F of 0.
_USER_TABLE_METRICS: dict[str, TaskMetric] = {
    "mean_f": mean_f_zero_if_diverged,
    "s_only_error": lambda task: None if count_unlearned_runs(task) else penalized_s_only_error(task),
}


class TaskFigures(BaseModel):
    """One entry's metrics on one task, as a comparison lists them.

    Attributes:
        mean_f: The paper's F-score, averaged over the numbers of counterexamples. In a ladder, each score is
            floored at 2/3, and a rung that was skipped takes that of the nearest one below.
        worst_accuracy: The worst-group accuracy, where the groups are the partitions of test rows. On
            benchmark tasks, a run that did not learn scores 0.
        verdict: The feature that the model relies on: `target`, `spurious`, `conjunction` (it needs both),
            or `unlearned` if it learned neither.
        counterexamples_needed: How many counterexamples it needs until it stops accepting the shortcut alone
            or, if two-sided, until both kinds of error fall to 10%. None if no run learned, or if runs that
            did not learn leave the number unknown.
        unlearned_runs: The number of fine-tuning runs that did not learn.
        imputed_count: If no run learned, the number that tests use in place of `counterexamples_needed`:
            one more than the most that the protocol tries.
        t_only_error: The error on `t_only` rows once the model has the counterexamples that it needs.
    """

    mean_f: float | None
    worst_accuracy: float | None
    verdict: Verdict | None
    counterexamples_needed: CounterexamplesNeeded | None
    unlearned_runs: int
    imputed_count: int | None = Field(default=None, exclude_if=is_absent)
    t_only_error: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_count(cls, stored: Any) -> Any:
        """Read an earlier release's file, which held the count that it tested in `needed_with_failures`."""
        if isinstance(stored, dict) and stored.get("needed_with_failures"):
            return stored | {"counterexamples_needed": stored["needed_with_failures"]}
        return stored


class EntryPair(BaseModel):
    """The paired comparison of two entries.

    Attributes:
        a: The first entry's label.
        b: The second entry's label.
        differences: `a` minus `b` for each metric that both have, with a confidence interval and a p-value
            where a test is possible. Ladders' counts are subtracted as log2(1 + count). The keys are among
            `counterexamples_needed`, `t_only_error`, `worst_accuracy`, `mean_f`, `s_only_error` and
            `ratio_rho` (predictability).
    """

    a: str
    b: str
    differences: dict[str, Difference]

    @property
    def ladders(self) -> Difference | None:
        """The difference in counterexamples needed, on a log2 scale, if both entries have ladders."""
        difference = self.differences.get(COUNT_METRIC)
        if difference is None or not difference.in_doublings:
            return None
        return difference


class Comparison(BaseModel):
    """The result of `compare`: entries side by side, on the grammar tasks that all of them have finished.

    Synthetic tasks and users' tables are compared only if the entries share no grammar task.

    Attributes:
        schema_version: The version of this file format.
        protocol: The name of the protocol that the entries share.
        protocol_version: That protocol's version.
        two_sided: Whether half of the counterexamples were `t_only` rows.
        learning_rates: Each fine-tuned entry's learning rate, by its label.
        seeds: Each entry's number of seeds, by its label.
        differences: The first entry minus the second, by metric. The same as `pairs[0].differences`.
        pairs: Every pair of entries, in the order given.
        tasks: Each entry's metrics, by task and then by label.
        needed_by_group: With ladders, the counterexamples needed by type of shortcut or by grammar, and then
            by label. A value is None if no run in that group of tasks learned.
        notes: A sentence for each entry that has finished tasks which were not compared.
    """

    schema_version: Literal[1] = 1
    protocol: str
    protocol_version: int
    two_sided: bool = False
    learning_rates: dict[str, LearningRate] = {}
    seeds: dict[str, int]
    differences: dict[str, Difference]
    pairs: list[EntryPair]
    tasks: dict[str, dict[str, TaskFigures]]
    needed_by_group: dict[str, dict[str, CounterexamplesNeeded | None]] = {}
    notes: list[str] = []

    def of_two(self, pair: EntryPair) -> "Comparison":
        """Return a copy that is narrowed to one of `pairs`, except in `needed_by_group` and `notes`.

        Its adjusted p-values stay corrected for all the pairs.
        """
        labels = (pair.a, pair.b)
        tasks = {}
        for name, metrics_by_label in self.tasks.items():
            tasks[name] = {label: metrics_by_label[label] for label in labels}
        learning_rates = {label: rate for label, rate in self.learning_rates.items() if label in labels}
        return self.model_copy(
            update={
                "seeds": {label: self.seeds[label] for label in labels},
                "learning_rates": learning_rates,
                "differences": pair.differences,
                "pairs": [pair],
                "tasks": tasks,
            }
        )


def better_side(metric: str, difference: Difference) -> int:
    """Return 1 if the first entry of a pair is significantly better, -1 if the second is, and otherwise 0.

    The test is not corrected for the number of pairs that were compared.
    """
    return difference.unadjusted_sign * COMPARED_METRICS[metric].better


def is_lost_to_correction(difference: Difference) -> bool:
    """Return whether a difference is significant by itself, but not after Holm's correction."""
    return difference.unadjusted_sign != 0 and difference.sign == 0


def is_testable(difference: Difference) -> bool:
    """Return whether a difference covers enough independent tasks that it could be significant at all."""
    return difference.p is not None and (difference.clusters or difference.tasks) >= _MIN_TESTABLE_CLUSTERS


def interval_excludes_zero(difference: Difference) -> bool:
    """Return whether a difference has a confidence interval that lies wholly above or below 0."""
    if difference.interval is None:
        return False
    low, high = difference.interval
    return not low <= 0 <= high


def label_entries(entries: Sequence[Entry]) -> dict[str, Entry]:
    """Key the entries by their models' labels. Equal labels get the entry's position, as in `lstm #2`."""
    label_counts = Counter(entry.label for entry in entries)
    entries_by_label = {}
    for position, entry in enumerate(entries, start=1):
        label = entry.label if label_counts[entry.label] == 1 else f"{entry.label} #{position}"
        entries_by_label[label] = entry
    return entries_by_label


def make_comparison(entries: Mapping[str, Entry]) -> Comparison:
    """Compare two or more entries, given by their labels. Every metric is recomputed from their runs.

    Raises:
        PibBenchError: The entries were made under different conditions, or share no finished task.
    """
    finished = {label: _recompute_tasks(entry) for label, entry in entries.items()}
    shared = _shared_tasks(entries, finished)
    pairs = _compare_pairs(entries, finished, shared)

    tasks = {}
    for name in shared:
        tasks[name] = {label: _task_metrics(finished[label][name].result) for label in entries}

    learning_rates = {}
    counts_by_label = {}
    notes = []
    for label, entry in entries.items():
        learning_rate = learning_rate_of(entry)
        if learning_rate:
            learning_rates[label] = learning_rate
        results = {name: finished[label][name].result for name in shared}
        counts_by_label[label] = needed_by_group(results, entry.dataset.version)
        if len(finished[label]) > len(shared):
            notes.append(
                f"{label} has {len(finished[label])} finished tasks, of which {len(shared)} are compared."
            )

    first_label = next(iter(entries))
    counts_by_group = {}
    for title in counts_by_label[first_label]:
        counts_by_group[title] = {label: counts[title] for label, counts in counts_by_label.items()}

    protocol = entries[first_label].protocol
    return Comparison(
        protocol=protocol.name,
        protocol_version=protocol.version,
        two_sided=protocol.two_sided,
        learning_rates=learning_rates,
        seeds={label: len(entry.protocol.seeds) for label, entry in entries.items()},
        differences=pairs[0].differences,
        pairs=pairs,
        tasks=tasks,
        needed_by_group=counts_by_group,
        notes=notes,
    )


def _recompute_tasks(entry: Entry) -> dict[str, FinishedTask]:
    """Recompute an entry's finished tasks, so that the bootstrap pairs its seeds only with the same seeds.

    Entries whose seeds are 1, 2, 3... are resampled with the same random draws. Any other set of seeds gets
    draws of its own.
    """
    seeds = sorted(entry.protocol.seeds)
    sorted_entry = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"seeds": seeds})})
    counts_from_one = seeds == list(range(1, len(seeds) + 1))
    draw = () if counts_from_one else tuple(seeds)
    return {name: task._replace(draw=draw) for name, task in finished_tasks(sorted_entry, entry.runs).items()}


def _task_metrics(task: TaskResult) -> TaskFigures:
    return TaskFigures(
        **task.model_dump(include=set(TaskFigures.model_fields)),
        unlearned_runs=count_unlearned_runs(task),
    )


def _compare_pairs(
    entries: Mapping[str, Entry],
    finished: Mapping[str, Mapping[str, FinishedTask]],
    task_names: Sequence[str],
) -> list[EntryPair]:
    """Test every pair of entries, and apply Holm's correction over the pairs, separately for each metric."""
    on_user_table = False
    for entry in entries.values():
        if any(entry.dataset.tasks[name].own_data for name in task_names):
            on_user_table = True
    pairs = []
    for a, b in combinations(entries, 2):
        paired_tasks = [(finished[a][name], finished[b][name]) for name in task_names]
        pairs.append(EntryPair(a=a, b=b, differences=_metric_differences(paired_tasks, on_user_table)))
    for metric in COMPARED_METRICS:
        apply_holm_correction([pair.differences[metric] for pair in pairs if metric in pair.differences])
    return pairs


def _metric_differences(
    paired_tasks: Sequence[tuple[FinishedTask, FinishedTask]], on_user_table: bool
) -> dict[str, Difference]:
    """Compute two entries' difference in each metric that both have. The ranking metric is listed first."""
    metrics = {name: metric.of_task for name, metric in COMPARED_METRICS.items()}
    if on_user_table:
        metrics |= _USER_TABLE_METRICS
    if all(
        isinstance(a.result, LadderResult) and isinstance(b.result, LadderResult) for a, b in paired_tasks
    ):
        metrics = {name: metrics[name] for name in (COUNT_METRIC, T_ONLY_METRIC)} | metrics

    differences = {}
    for name, of_task in metrics.items():
        if name == COUNT_METRIC:
            difference = count_difference(paired_tasks)
        elif of_task is None:
            difference = ratio_rho_difference(paired_tasks)
        else:
            difference = mean_difference(paired_tasks, of_task)
        if difference is not None:
            differences[name] = difference
    return differences


def _shared_tasks(
    entries: Mapping[str, Entry], finished: Mapping[str, Mapping[str, FinishedTask]]
) -> list[str]:
    """Name the grammar tasks that every entry has finished or, without any, the other tasks that all have.

    Raises:
        PibBenchError: The entries were made under different conditions, or share no finished task.
    """
    (first_label, first), *others = entries.items()
    shared = sorted(name for name in first.dataset.tasks if all(name in tasks for tasks in finished.values()))
    for label, entry in others:
        mismatch = _find_mismatch(first, entry, shared)
        if mismatch:
            raise PibBenchError(f"{first_label} and {label} do not compare: they were made {mismatch}.")
    if not shared:
        raise PibBenchError("These entries have no finished task in common.")
    # Entries can differ in which tasks they summarise. With the union, their order does not matter.
    grammar_tasks: set[str] = set()
    for entry in entries.values():
        grammar_tasks.update(entry.dataset.grammar_tasks(dict.fromkeys(shared)))
    return [name for name in shared if name in grammar_tasks] or shared


def _find_mismatch(first: Entry, second: Entry, task_names: Sequence[str]) -> str | None:
    """Return why two entries are not comparable, as words that follow "they were made". None if they are."""
    protocols = [f"{entry.protocol.name}@{entry.protocol.version}" for entry in (first, second)]
    if protocols[0] != protocols[1]:
        return f"under different protocols, {' and '.join(protocols)}"
    for name in task_names:
        if first.dataset.tasks[name].content_hash != second.dataset.tasks[name].content_hash:
            return f"on different rows of {name}"
    only_synthetic = all(first.dataset.tasks[name].synthetic for name in task_names)
    if first.uses_ladder != second.uses_ladder and not only_synthetic:
        return "one with a ladder, and one with a sweep"
    ignored: dict[str, Any] = {"seeds": True, "ranked": True}
    if first.protocol.learning_rate or second.protocol.learning_rate:
        ignored |= _LEARNING_RATE_FIELDS
    if first.protocol.model_dump(exclude=ignored) != second.protocol.model_dump(exclude=ignored):
        return f"with different settings of {protocols[0]}"
    if first.engine_version != second.engine_version:
        return "by different versions of the training engine"
    return None
