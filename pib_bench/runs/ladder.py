"""The ladder: fresh runs with 0, 2, 4, 8... counterexamples, chosen so as to find how many are enough."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pib_bench.results.partitions import CORE_PARTITIONS, PARTITIONS, Partition, counterexample_partitions
from pib_bench.results.parts import Precision, Rung, RunId, RunRecord
from pib_bench.results.scoring import Confusion, score
from pib_bench.runs.job import Job, Labelled, Rungs
from pib_bench.runs.kind import Conditions, RunKind, RunSize, Summary, Workload, reference_texts, tested_texts
from pib_bench.runs.ladder_figures import ladder_figures
from pib_bench.runs.verdicts import DROPPED_ERROR, verdict_of
from pib_bench.tasks.mixes import draw, mix_order, set_counts
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob

# The rungs with counterexamples that a task of t5-small takes.
_LIKELY_RUNGS = 3
Sizes = dict[Partition, int]


def validation_sizes(conditions: Conditions) -> Sizes:
    """Count the validation rows of a rung, which choose the next one."""
    test_rows = conditions.settings.test_rows
    few: Sizes = dict.fromkeys(("both", "neither"), math.ceil(test_rows / 8))
    counted = counterexample_partitions(conditions.protocol.two_sided)
    return few | dict.fromkeys(counted, math.ceil(test_rows / 2))


def next_rung(done: Sequence[Rung], counts: Sequence[int], first: int) -> int | None:
    """Choose the rung to run after these, or none once the crossing lies among them. Test rows have no say.

    After rung 0 the search starts at `first`, or at the bottom if half of the rows are right already. It goes
    up until the error is low enough, and then down until it is too high. An error within a factor of two of
    the bar takes one more rung, since the test rows may fall on the other side of it.
    """
    errors = {rung.counterexamples: _validation_error(rung) for rung in done}
    if 0 not in errors:
        return 0
    if errors[0] <= DROPPED_ERROR / 2 or len(counts) == 1:
        return None
    if len(errors) == 1:
        return first if first and errors[0] > 0.5 else counts[1]
    places = [place for place, count in enumerate(counts) if count and count in errors]
    low, high = places[0], places[-1]

    def at(place: int) -> float:
        """Read a rung's error. NaN, for one that was not run, is on neither side of the bar."""
        return errors.get(counts[place], math.nan) if place < len(counts) else math.nan

    gone = at(high) <= DROPPED_ERROR / 2 or (at(high) <= DROPPED_ERROR and at(high - 1) <= DROPPED_ERROR)
    if not gone and high + 1 < len(counts):
        return counts[high + 1]
    back = at(low) > 2 * DROPPED_ERROR or (at(low) > DROPPED_ERROR and at(low + 1) > DROPPED_ERROR)
    return None if back or low == 1 else counts[low - 1]


def _validation_error(rung: Rung) -> float:
    errors = score(rung.validation).errors
    if verdict_of(errors, rung.fitted) == "unlearned":
        return 1
    return max(errors[partition] for partition in rung.counted_partitions)


class Ladder(RunKind):
    name = "ladder"

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        seeds = conditions.protocol.seeds if conditions.settings.rungs else []
        return [RunId(task=task, kind=self.name, seed=seed) for seed in seeds]

    def size(self, conditions: Conditions) -> RunSize:
        """Give most test rows to the kinds of counterexample, which place the crossing."""
        settings, partitions = (
            conditions.settings,
            PARTITIONS if conditions.task.has_t_only else CORE_PARTITIONS,
        )
        tests: Sizes = dict.fromkeys(partitions, math.ceil(settings.test_rows / 4))
        counted = counterexample_partitions(conditions.protocol.two_sided)
        return RunSize(settings.train_rows, tests | dict.fromkeys(counted, settings.test_rows))

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings = conditions.settings
        lowest, highest = (
            set_counts(count, settings.train_rows, conditions.protocol.two_sided)
            for count in (0, settings.rungs[-1])
        )
        counts = {part: max(lowest[part], highest[part]) for part in lowest}
        pools = [draw(rows, "train", part, count, run.seed).to_pylist() for part, count in counts.items()]
        texts, labels, partitions = (
            [row[column] for pool in pools for row in pool] for column in ("text", "label", "partition")
        )
        validation = {
            part: draw(rows, "validation", part, count)["text"].to_pylist()
            for part, count in validation_sizes(conditions).items()
        }
        return Job(
            run,
            settings.recipe(),
            Labelled(texts, labels),
            reference_texts(rows, "validation", settings),
            tested_texts(rows, self.size(conditions)),
            train_partitions=partitions,
            rungs=Rungs(settings.rungs, settings.first_rung, settings.train_rows, validation),
        )

    def workload(self, job: Job) -> Workload:
        assert job.rungs
        rungs = len(job.rungs.counts)
        # A review may follow each pass but the last.
        return Workload(rungs * job.rungs.train_rows * (2 * job.recipe.passes - 1), rungs * _scored_rows(job))

    def likely_workload(self, job: Job) -> Workload:
        assert job.rungs
        size, above = job.rungs.train_rows, min(_LIKELY_RUNGS, len(job.rungs.counts) - 1)
        # As in a sweep, a rung steps on about a pass's worth of rows, and rung 0 on far fewer.
        return Workload(above * size + size // 4, (above + 1) * (_scored_rows(job) + 3 * size // 2))

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        ladder, rungs = tokenized.job.rungs, list[Rung]()
        assert ladder
        if tokenized.job.only_rung is not None:
            return {"rungs": [_run_rung(tokenized, tokenized.job.only_rung)]}
        while (count := next_rung(rungs, ladder.counts, ladder.first)) is not None:
            rungs.append(_run_rung(tokenized, count))
        return {"rungs": sorted(rungs, key=lambda rung: rung.counterexamples)}

    def is_whole(self, run: RunRecord) -> bool:
        counts = [rung.counterexamples for rung in run.rungs]
        return (
            counts[:1] == [0]
            and counts == sorted(set(counts))
            and all(
                sum(rung.confusion.get(part, ()))
                for rung in run.rungs
                if rung.confusion
                for part in (*CORE_PARTITIONS, *rung.counted_partitions)
            )
        )

    def has_size(self, run: RunRecord, conditions: Conditions) -> bool:
        """Has every rung its rows, and are they the rungs that their validation rows call for?"""
        if run.diverged:
            return not run.rungs
        settings = conditions.settings
        wanted = self.size(conditions).tests, validation_sizes(conditions)
        for rung in run.rungs:
            found = _sizes(rung.confusion), _sizes(rung.validation)
            if not rung.fresh or (found != wanted and (any(found) or rung.fitted)):
                return False
        left, done = {rung.counterexamples: rung for rung in run.rungs}, list[Rung]()
        while (count := next_rung(done, settings.rungs, settings.first_rung)) is not None:
            if count not in left:
                return False
            done.append(left.pop(count))
        return not left

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        return Summary(ladder_figures(runs, conditions.settings) if runs else {})


LADDER = Ladder()


def is_rung_record(record: RunRecord) -> bool:
    """Does a record hold one rung of a ladder, with all that the search and the results read?"""
    if record.kind != LADDER.name or len(record.rungs) != 1:
        return False
    (rung,) = record.rungs
    if not (rung.confusion or rung.validation):
        return not rung.fitted
    sides = (rung.confusion, rung.validation)
    needed = (*CORE_PARTITIONS, *rung.counted_partitions)
    return all(sum(side.get(partition, ())) for side in sides for partition in needed)


def join_rungs(records: Sequence[RunRecord], keys: Mapping[Precision, str]) -> RunRecord:
    """Make a ladder's record from those of its rungs. `keys` has the ladder's key in each precision."""
    # So that a request for float32 is never served a rung in bfloat16.
    in_bfloat16 = any(record.precision == "bfloat16" for record in records)
    precision: Precision = "bfloat16" if in_bfloat16 else "float32"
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


def _sizes(confusion: Confusion) -> Mapping[Partition, int]:
    return {part: sum(pair) for part, pair in confusion.items()}


def _scored_rows(job: Job) -> int:
    assert job.rungs
    return len(job.reference) + sum(map(len, [*job.tests.values(), *job.rungs.validation.values()]))


def _run_rung(tokenized: "TokenizedJob", count: int) -> Rung:
    """Fine-tune on the very rows of a sweep run with so many counterexamples, in their order."""
    from pib_bench.training.learner import DivergedError
    from pib_bench.training.until_fit import UntilFit

    job = tokenized.job
    assert job.rungs
    size, rows = job.rungs.train_rows, list(zip(tokenized.train, job.train_partitions, strict=True))
    taken = [
        pair
        for part, most in set_counts(count, size, job.rungs.two_sided).items()
        for pair in [pair for pair in rows if pair[1] == part][:most]
    ]
    examples, partitions = zip(
        *(taken[place] for place in mix_order(job.id.task, size, job.id.seed)), strict=True
    )
    try:
        training = UntilFit(tokenized.setup, examples, partitions)
        training.train()
        return Rung(
            counterexamples=count,
            fitted=training.fitted,
            validation=tokenized.confusion(training.learner, job.rungs.validation),
            confusion=tokenized.confusion(training.learner),
        )
    except DivergedError:
        return Rung(counterexamples=count, fitted=False)
