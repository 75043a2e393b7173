"""The ladder: a search for the smallest number of counterexamples that brings a model's error down to 10%.

A *rung* fine-tunes a fresh model on a training set that has a given number of counterexamples: 0, 2, 4, 8 and
so on. A *ladder* is the set of rungs for one task and seed. The error that matters is that on `s_only`
rows or, if the ladder is two-sided, the higher of that and the `t_only` error. A ladder trains rung 0, and
then steps from a starting rung toward the point at which the error falls to 10%. Test rows play no part in
that search. Their errors then give the task's *count*: the number of counterexamples at that point.

A rung has *failed* if its model did not learn the task at all. Failing never lowers a count.

This module has the search, then the kind of run, and then the metrics.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from scipy.optimize import isotonic_regression

from pib_bench.results.metrics import CounterexamplesNeeded, RateResult
from pib_bench.results.partitions import (
    CORE_PARTITIONS,
    PARTITIONS,
    Confusion,
    Partition,
    counterexample_partitions,
    score_confusion,
)
from pib_bench.results.protocol import Settings
from pib_bench.results.records import Precision, Rung, RunId, RunRecord, count_predictions
from pib_bench.runs.counts import (
    MAX_SOLVED_ERROR,
    count_from_curve,
    count_to_log2,
    highest_upper_end,
    log2_to_count,
    mark_if_unstable,
)
from pib_bench.runs.job import Job, Labelled, Rungs
from pib_bench.runs.kind import (
    Conditions,
    KindSummary,
    RunKind,
    RunSize,
    Workload,
    draw_reference_texts,
    draw_test_texts,
    has_consistent_predictions,
    mean_if_complete,
)
from pib_bench.runs.verdicts import (
    SHORTCUT_F,
    RunOutcome,
    average_over_seeds,
    never_learned,
    verdict_of,
    worst_accuracy_counting_failures,
)
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_rows, partition_sizes_for_count, training_row_order

if TYPE_CHECKING:
    from pib_bench.runs.execution import TokenizedJob

# The key in `TaskResult.other_figures` of the `s_only` error, averaged over all of the protocol's rungs.
MEAN_S_ONLY_ERROR = "mean_s_only_error"
# A validation error between these two is so near to 10% that the test error may be on the other side of 10%.
_CLEARLY_ENOUGH_ERROR = MAX_SOLVED_ERROR / 2
_CLEARLY_TOO_FEW_ERROR = 2 * MAX_SOLVED_ERROR
# How many rungs above 0 a task typically takes with t5-small. For time estimates.
_TYPICAL_RUNGS = 3


def next_rung(done: Sequence[Rung], counts: Sequence[int], first: int) -> int | None:
    """Choose the number of counterexamples to train with next, from the validation errors so far.

    The search starts at 0, and ends there if the error is at most 5%. It then jumps to `first`, or goes to
    the lowest rung above 0 if the error at 0 is at most 50%. From there it moves up until the highest rung's
    error is at most 5%, or the highest two are at most 10%. Then it moves down until the lowest one's error
    is above 20%, or the lowest two are above 10%. It also stops at either end of `counts`. A rung that did
    not learn the task has an error of 100%.

    Args:
        done: The rungs that have been run.
        counts: The numbers of counterexamples to search among, increasing from 0.
        first: The number to jump to after 0. With 0, the search goes to the lowest rung.

    Returns:
        The number of counterexamples, or None if the search is over.
    """
    errors = {rung.counterexamples: _validation_error(rung) for rung in done}
    if 0 not in errors:
        return 0
    if errors[0] <= _CLEARLY_ENOUGH_ERROR or len(counts) == 1:
        return None
    if len(errors) == 1:
        return first if first and errors[0] > 0.5 else counts[1]

    def error_at(index: int) -> float:
        """Return a rung's error, or NaN if it was not run. Every comparison with NaN is false."""
        return errors.get(counts[index], math.nan) if index < len(counts) else math.nan

    done_indices = [index for index, count in enumerate(counts) if count > 0 and count in errors]
    lowest = done_indices[0]
    highest = done_indices[-1]

    top_two_are_enough = error_at(highest) <= MAX_SOLVED_ERROR and error_at(highest - 1) <= MAX_SOLVED_ERROR
    found_enough = error_at(highest) <= _CLEARLY_ENOUGH_ERROR or top_two_are_enough
    if not found_enough and highest + 1 < len(counts):
        return counts[highest + 1]

    bottom_two_are_too_few = error_at(lowest) > MAX_SOLVED_ERROR and error_at(lowest + 1) > MAX_SOLVED_ERROR
    found_too_few = error_at(lowest) > _CLEARLY_TOO_FEW_ERROR or bottom_two_are_too_few
    if not found_too_few and lowest > 1:
        return counts[lowest - 1]
    return None


def _validation_error(rung: Rung) -> float:
    """Return a rung's validation error on counterexample rows, or 100% if it did not learn the task."""
    errors = score_confusion(rung.validation).errors
    if verdict_of(errors, rung.fitted) == "unlearned":
        return 1
    return max(errors[partition] for partition in rung.counted_partitions)


def _validation_sizes(conditions: Conditions) -> dict[Partition, int]:
    """Return the number of validation rows in each partition."""
    test_rows = conditions.settings.test_rows
    sizes: dict[Partition, int] = dict.fromkeys(("both", "neither"), math.ceil(test_rows / 8))
    for partition in counterexample_partitions(conditions.protocol.two_sided):
        sizes[partition] = math.ceil(test_rows / 2)
    return sizes


class Ladder(RunKind):
    """A run that searches for the counterexamples needed on one task with one seed, by training rungs."""

    name = "ladder"

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        """List one ladder per seed, or none if the settings have no rungs."""
        if not conditions.settings.rungs:
            return []
        return [RunId(task=task, kind=self.name, seed=seed) for seed in conditions.protocol.seeds]

    def size(self, conditions: Conditions) -> RunSize:
        """Return one rung's size. Most test rows are counterexamples, because their error gives the count."""
        settings = conditions.settings
        partitions = PARTITIONS if conditions.task.has_t_only else CORE_PARTITIONS
        tests = dict.fromkeys(partitions, math.ceil(settings.test_rows / 4))
        for partition in counterexample_partitions(conditions.protocol.two_sided):
            tests[partition] = settings.test_rows
        return RunSize(settings.train_rows, tests)

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        """Draw a pool of training rows large enough for any rung, and the validation and test rows."""
        settings = conditions.settings
        two_sided = conditions.protocol.two_sided
        lowest_rung_sizes = partition_sizes_for_count(0, settings.train_rows, two_sided)
        highest_rung_sizes = partition_sizes_for_count(settings.rungs[-1], settings.train_rows, two_sided)
        pool = []
        for partition in lowest_rung_sizes:
            size = max(lowest_rung_sizes[partition], highest_rung_sizes[partition])
            pool += draw_rows(rows, "train", partition, size, run.seed).to_pylist()
        validation = {
            partition: draw_rows(rows, "validation", partition, size)["text"].to_pylist()
            for partition, size in _validation_sizes(conditions).items()
        }
        return Job(
            run,
            settings.recipe(),
            train=Labelled([row["text"] for row in pool], [row["label"] for row in pool]),
            reference=draw_reference_texts(rows, "validation", settings),
            tests=draw_test_texts(rows, self.size(conditions)),
            train_partitions=[row["partition"] for row in pool],
            rungs=Rungs(settings.rungs, settings.first_rung, settings.train_rows, validation),
        )

    def workload(self, job: Job) -> Workload:
        assert job.rungs
        rung_count = len(job.rungs.counts)
        # Each epoch but the last may be followed by up to an epoch's worth of steps on rows that are not fit.
        trained_rows_per_rung = job.rungs.train_rows * (2 * job.recipe.passes - 1)
        return Workload(rung_count * trained_rows_per_rung, rung_count * _scored_rows_per_rung(job))

    def likely_workload(self, job: Job) -> Workload:
        assert job.rungs
        train_rows = job.rungs.train_rows
        rungs_above_zero = min(_TYPICAL_RUNGS, len(job.rungs.counts) - 1)
        # A rung takes steps on about one epoch's worth of rows, and rung 0 on far fewer. Batches that are
        # already fit get no step, and count as scored.
        trained_rows = rungs_above_zero * train_rows + train_rows // 4
        scored_rows = (rungs_above_zero + 1) * (_scored_rows_per_rung(job) + 3 * train_rows // 2)
        return Workload(trained_rows, scored_rows)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        """Train the job's `only_rung` if it has one, and otherwise every rung that the search asks for."""
        job = tokenized.job
        assert job.rungs
        if job.only_rung is not None:
            return {"rungs": [_run_rung(tokenized, job.only_rung)]}
        done: list[Rung] = []
        while (count := next_rung(done, job.rungs.counts, job.rungs.first)) is not None:
            done.append(_run_rung(tokenized, count))
        return {"rungs": sorted(done, key=lambda rung: rung.counterexamples)}

    def is_complete(self, run: RunRecord) -> bool:
        """Return whether the rungs increase from 0, and each has its test predictions or diverged."""
        counts = [rung.counterexamples for rung in run.rungs]
        if counts[:1] != [0] or counts != sorted(set(counts)):
            return False
        return all(
            _covers_partitions(rung.confusion, rung) and has_consistent_predictions(rung)
            for rung in run.rungs
            if rung.confusion
        )

    def has_expected_size(self, run: RunRecord, conditions: Conditions) -> bool:
        """Return whether each rung has the protocol's numbers of rows, and the rungs match the search."""
        if run.diverged:
            return not run.rungs
        test_sizes = self.size(conditions).tests
        validation_sizes = _validation_sizes(conditions)
        for rung in run.rungs:
            has_all_rows = (
                _partition_sizes(rung.confusion) == test_sizes
                and _partition_sizes(rung.validation) == validation_sizes
            )
            if not rung.fresh or not (has_all_rows or _has_diverged(rung)):
                return False
        return _follows_search(run.rungs, conditions.settings)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        return KindSummary(ladder_metrics(runs, conditions.settings) if runs else {})


LADDER = Ladder()


def _run_rung(tokenized: "TokenizedJob", count: int) -> Rung:
    """Fine-tune a fresh model with `count` counterexamples, and evaluate it.

    The training set has the same rows, in the same order, as a sweep run with as many counterexamples.
    """
    from pib_bench.training.learner import DivergedError

    job = tokenized.job
    assert job.rungs
    train_rows = job.rungs.train_rows
    pool_indices = []
    for partition, size in partition_sizes_for_count(count, train_rows, job.rungs.two_sided).items():
        partition_indices = [index for index, name in enumerate(job.train_partitions) if name == partition]
        pool_indices += partition_indices[:size]
    shuffled_indices = [
        pool_indices[position] for position in training_row_order(job.id.task, train_rows, job.id.seed)
    ]
    pool = tokenized.train
    examples = [pool[index] for index in shuffled_indices]
    partitions = [job.train_partitions[index] for index in shuffled_indices]
    try:
        learner, fitted = tokenized.fit(examples, partitions)
        validation = tokenized.predict(learner, job.rungs.validation)
        predictions = tokenized.predict(learner)
    except DivergedError:
        return Rung(counterexamples=count, fitted=False)
    return Rung(
        counterexamples=count,
        fitted=fitted,
        confusion=count_predictions(predictions),
        predictions=predictions,
        validation=count_predictions(validation),
    )


def _scored_rows_per_rung(job: Job) -> int:
    assert job.rungs
    test_rows = sum(len(texts) for texts in job.tests.values())
    validation_rows = sum(len(texts) for texts in job.rungs.validation.values())
    return len(job.reference) + test_rows + validation_rows


def _follows_search(rungs: Sequence[Rung], settings: Settings) -> bool:
    """Replay the search on recorded rungs, and return whether it asks for exactly those."""
    unvisited = {rung.counterexamples: rung for rung in rungs}
    visited: list[Rung] = []
    while (count := next_rung(visited, settings.rungs, settings.first_rung)) is not None:
        if count not in unvisited:
            return False
        visited.append(unvisited.pop(count))
    return not unvisited


def _partition_sizes(confusion: Confusion) -> dict[Partition, int]:
    return {partition: sum(counts) for partition, counts in confusion.items()}


def _covers_partitions(confusion: Confusion, rung: Rung) -> bool:
    """Return whether a confusion matrix has rows in every partition that this rung's metrics need."""
    required = (*CORE_PARTITIONS, *rung.counted_partitions)
    return all(sum(confusion.get(partition, ())) for partition in required)


def _has_diverged(rung: Rung) -> bool:
    return not (rung.confusion or rung.validation or rung.fitted)


def is_rung_record(record: RunRecord) -> bool:
    """Return whether a record holds exactly one rung, with all that the search and the metrics read."""
    if record.kind != LADDER.name or len(record.rungs) != 1:
        return False
    (rung,) = record.rungs
    if _has_diverged(rung):
        return True
    return _covers_partitions(rung.confusion, rung) and _covers_partitions(rung.validation, rung)


def join_rungs(records: Sequence[RunRecord], keys: Mapping[Precision, str]) -> RunRecord:
    """Combine the records of rungs that were run separately into the record of their ladder.

    Args:
        records: One record per rung, which may differ in precision.
        keys: The ladder's cache key in each precision.
    """
    # One rung in bfloat16 makes the ladder bfloat16, so that a request for float32 never gets such a rung.
    any_bfloat16 = any(record.precision == "bfloat16" for record in records)
    precision: Precision = "bfloat16" if any_bfloat16 else "float32"
    rungs = []
    for record in records:
        (rung,) = record.rungs
        if record.precision != precision:
            rung = rung.model_copy(update={"precision": record.precision})
        rungs.append(rung)
    return records[-1].model_copy(
        update={
            "key": keys[precision],
            "precision": precision,
            "rungs": sorted(rungs, key=lambda rung: rung.counterexamples),
            "trained_rows": sum(record.trained_rows for record in records),
            "scored_rows": sum(record.scored_rows for record in records),
            "seconds": round(math.fsum(record.seconds for record in records), 3),
        }
    )


def ladder_metrics(runs: Sequence[RunRecord], settings: Settings) -> dict[str, Any]:
    """Compute a task's fine-tuning metrics from its ladders, one per seed, as fields of `LadderResult`.

    Where a mean needs a rung that a ladder skipped, the nearest rung below that one stands in for it.
    """
    ladders = {run.seed: rungs_of(run, settings) for run in runs}
    trained_counts: set[int] = set()
    rungs_with_stand_ins: list[Rung] = []
    for rungs in ladders.values():
        trained_counts.update(rung.counterexamples for rung in rungs)
        rungs_with_stand_ins += [rung_at(rungs, count) for count in settings.rungs]
    rates = [_result_at_count(ladders, count, settings) for count in sorted(trained_counts)]

    # The verdict is about the model at its count, although the search may have run higher rungs too.
    verdict_rungs = {seed: _verdict_rung(rungs) for seed, rungs in ladders.items()}
    # The seeds may have different counts, so this mean has no rate of its own, and 0 is a placeholder.
    verdict_result = _average_rungs(verdict_rungs, 0, settings)
    s_only_errors = [_highest_test_error(rung, ["s_only"]) for rung in rungs_with_stand_ins]
    metrics = {
        "climbed": True,
        "rates": rates,
        "mean_f": mean_if_complete([_floored_f(rung) for rung in rungs_with_stand_ins]),
        MEAN_S_ONLY_ERROR: mean_if_complete(s_only_errors),
        "worst_accuracy": worst_accuracy_counting_failures(verdict_result),
        "verdict": verdict_result.verdict,
        "verdict_rungs": [rung.counterexamples for rung in verdict_rungs.values()],
        "verdict_errors": verdict_result.errors,
    }

    needed = _mean_count_over_seeds([ladder_count(rungs, settings.rungs[-1]) for rungs in ladders.values()])
    if never_learned(rates):
        return metrics | {"counterexamples_needed": None, "imputed_count": needed.fewest()}
    t_only_error = None if needed.most is None else verdict_result.errors.get("t_only")
    return metrics | {"counterexamples_needed": needed, "t_only_error": t_only_error}


def rungs_of(run: RunRecord, settings: Settings) -> list[Rung]:
    """Return a ladder's rungs. If it diverged before it had any, return every rung as failed."""
    if run.rungs:
        return run.rungs[: len(settings.rungs)]
    return [Rung(counterexamples=count, fitted=False) for count in settings.rungs]


def rung_at(rungs: Sequence[Rung], count: int) -> Rung:
    """Return the highest of a ladder's rungs that has at most `count` counterexamples."""
    for rung in reversed(rungs):
        if rung.counterexamples <= count:
            return rung
    return rungs[0]


def ladder_count(rungs: Sequence[Rung], highest: int = 0) -> CounterexamplesNeeded:
    """Estimate the counterexamples needed from one ladder's test errors.

    The count is where a non-increasing (isotonic) fit to the errors crosses 10%. It is marked as unstable if
    one rung's measured error was at most 10% and a higher rung's was not.

    Args:
        rungs: The rungs that were run, in increasing order.
        highest: The protocol's highest rung. If the last rung that was run did not learn the task, the count
            is put above this, even if the search ended lower. Failing must not lower a count.
    """
    measured_curve = [(rung.counterexamples, counterexample_error(rung)) for rung in rungs]
    return mark_if_unstable(_isotonic_count(rungs, highest), measured_curve)


def _isotonic_count(rungs: Sequence[Rung], highest: int = 0) -> CounterexamplesNeeded:
    """Fit a non-increasing curve to the test errors, and find where it crosses 10%.

    A failed rung, and every rung below it, is given an error of 100%. `highest` is as in `ladder_count`.
    """
    if _has_failed(rungs[-1]):
        return CounterexamplesNeeded(count=None, least=max(highest, rungs[-1].counterexamples) + 1, most=None)
    last_failure = max((index for index, rung in enumerate(rungs) if _has_failed(rung)), default=-1)
    later_rungs = rungs[last_failure + 1 :]
    fit = isotonic_regression(
        [counterexample_error(rung) for rung in later_rungs],
        weights=[sum(rung.confusion["s_only"]) for rung in later_rungs],
        increasing=False,
    )
    errors = [1.0] * (last_failure + 1) + [float(error) for error in fit.x]
    counts = [rung.counterexamples for rung in rungs]
    return count_from_curve(list(zip(counts, errors, strict=True)))


def _mean_count_over_seeds(seed_counts: Sequence[CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Return the geometric mean of the seeds' counts, with a range that covers every seed's range.

    A seed without a count enters with its lower bound. If no seed has one, the mean becomes `least`.
    """
    count = round(log2_to_count(fmean(count_to_log2(needed.fewest()) for needed in seed_counts)))
    unstable = any(needed.unstable for needed in seed_counts)
    if all(needed.count is None for needed in seed_counts):
        return CounterexamplesNeeded(count=None, least=count, most=None, unstable=unstable)
    return CounterexamplesNeeded(
        count=count,
        least=min(needed.least for needed in seed_counts),
        most=highest_upper_end(seed_counts),
        unstable=unstable,
    )


def _verdict_rung(rungs: Sequence[Rung]) -> Rung:
    """Return the rung at or just above a ladder's count, or its highest rung if none was enough."""
    enough = _isotonic_count(rungs).most
    return rungs[-1] if enough is None else rung_at(rungs, enough)


def _result_at_count(ladders: Mapping[int, Sequence[Rung]], count: int, settings: Settings) -> RateResult:
    """Average all seeds at one number of counterexamples, but list only the runs that really had that number.

    A seed that skipped this rung contributes its nearest one below, because the seeds whose search led here
    would be a biased sample.
    """
    nearest_rungs = {seed: rung_at(rungs, count) for seed, rungs in ladders.items()}
    result = _average_rungs(nearest_rungs, count, settings)
    real_runs = [run for run in result.runs if nearest_rungs[run.seed].counterexamples == count]
    return result.model_copy(update={"runs": real_runs})


def _average_rungs(rung_by_seed: Mapping[int, Rung], count: int, settings: Settings) -> RateResult:
    outcomes = [
        RunOutcome(seed, rung.confusion, fitted=not _has_failed(rung)) for seed, rung in rung_by_seed.items()
    ]
    return average_over_seeds(count / settings.train_rows, count, outcomes)


def counterexample_error(rung: Rung) -> float:
    """Return the test error that decides whether a rung has enough counterexamples.

    That is the `s_only` error or, in a two-sided ladder, the higher of the `s_only` and `t_only` errors.
    It is 100% if the model did not learn the task.
    """
    return _highest_test_error(rung, rung.counted_partitions)


def _highest_test_error(rung: Rung, partitions: Iterable[Partition]) -> float:
    """Return the highest test error among these partitions, or 100% if the model did not learn the task."""
    if _has_failed(rung):
        return 1
    errors = score_confusion(rung.confusion).errors
    return max(errors[partition] for partition in partitions)


def _floored_f(rung: Rung) -> float:
    """Return a rung's macro F1, floored at that of following the shortcut. A failed rung gets the floor."""
    if _has_failed(rung):
        return SHORTCUT_F
    return max(SHORTCUT_F, score_confusion(rung.confusion).f or 0)


def _has_failed(rung: Rung) -> bool:
    """Return whether a rung's model did not learn the task, judged on either its test or validation rows."""
    confusions = [rung.confusion]
    if "both" in rung.validation:
        confusions.append(rung.validation)
    return any(
        verdict_of(score_confusion(confusion).errors, rung.fitted) == "unlearned" for confusion in confusions
    )
