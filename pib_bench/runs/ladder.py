"""The ladder: one run that takes 0, 2, 4, 8... counterexamples, until the shortcut is gone."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pib_bench.runs.job import Job, Labelled, Rungs
from pib_bench.runs.kind import Conditions, RunKind, RunSize, Summary, Workload, reference_texts, tested_texts
from pib_bench.runs.ladder_figures import ladder_figures
from pib_bench.runs.verdicts import DROPPED_ERROR, verdict_of
from pib_bench.schema.partitions import CORE_PARTITIONS, PARTITIONS, Partition
from pib_bench.schema.parts import Rung, RunId, RunRecord
from pib_bench.schema.scoring import Confusion, score
from pib_bench.tasks.mixes import draw, mix_order, set_counts
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob
    from pib_bench.training.climbing import Climb
    from pib_bench.training.learner import Example, Learner

# About what t5-small takes.
_LIKELY = Workload(2000, 2800)
Sizes = dict[Partition, int]


def validation_sizes(test_rows: int, near: bool) -> Sizes:
    """Count the validation rows of a rung: a glance at `s_only`, and more once the shortcut is going."""
    glance = math.ceil(test_rows / 8)
    return (
        {"both": glance, "neither": glance, "s_only": math.ceil(test_rows / 2)}
        if near
        else {"s_only": glance}
    )


def tested_sizes(test_rows: int, partitions: Sequence[Partition], near: bool) -> Sizes:
    """Count the test rows of a rung. Most go to `s_only` near the crossing, where they place it."""
    sizes = dict.fromkeys(partitions, math.ceil(test_rows / (4 if near else 8)))
    return sizes | {"s_only": test_rows} if near else sizes


def is_near(validation: Confusion) -> bool:
    return "both" in validation


def ends_ladder(rungs: Sequence[Rung]) -> bool:
    """Is the shortcut gone at the last of these rungs? Test rows have no say.

    It takes half of the error that counts as dropped, or that error twice running, so that the test rows
    seldom put the crossing above the last rung.
    """

    def error(rung: Rung) -> float:
        errors = score(rung.validation).errors if is_near(rung.validation) else {}
        return 1 if verdict_of(errors, rung.fitted) == "unlearned" else errors["s_only"]

    last = [error(rung) for rung in rungs[-2:]]
    return last[-1] <= DROPPED_ERROR / 2 or (len(last) == 2 and max(last) <= DROPPED_ERROR)


class Ladder(RunKind):
    name = "ladder"

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        seeds = conditions.protocol.seeds if conditions.settings.rungs else []
        return [RunId(task=task, kind=self.name, seed=seed) for seed in seeds]

    def size(self, conditions: Conditions) -> RunSize:
        settings = conditions.settings
        return RunSize(settings.train_rows, tested_sizes(settings.test_rows, _partitions(conditions), True))

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings = conditions.settings
        counts: Sizes = {**set_counts(0, settings.train_rows), "s_only": settings.rungs[-1]}
        pools = [draw(rows, "train", part, count, run.seed).to_pylist() for part, count in counts.items()]
        texts, labels, partitions = (
            [row[column] for pool in pools for row in pool] for column in ("text", "label", "partition")
        )
        validation = {
            part: draw(rows, "validation", part, count)["text"].to_pylist()
            for part, count in validation_sizes(settings.test_rows, True).items()
        }
        return Job(
            run,
            settings.recipe(),
            Labelled(texts, labels),
            reference_texts(rows, "validation", settings),
            tested_texts(rows, self.size(conditions)),
            train_partitions=partitions,
            rungs=Rungs(settings.rungs, settings.train_rows, validation),
        )

    def workload(self, job: Job) -> Workload:
        assert job.rungs
        counts, size, validation = job.rungs
        scored = len(job.reference) + sum(map(len, [*job.tests.values(), *validation.values()]))
        # Each may be a fresh run with its reviews, and the first two may have tried to go on before that.
        return Workload(size * (len(counts) * (2 * job.recipe.passes - 1) + 2), len(counts) * scored)

    def likely_workload(self, job: Job) -> Workload:
        return Workload(*map(min, self.workload(job), _LIKELY))

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        from pib_bench.training.learner import DivergedError

        assert tokenized.job.rungs
        climb, rungs = _start(tokenized), list[Rung]()
        for count in tokenized.job.rungs.counts:
            found: dict[str, Any] = {"fitted": False}
            with suppress(DivergedError):
                found = {"fitted": climb.fit(count), **_scores(tokenized, climb.learner)}
            rungs.append(Rung(counterexamples=count, fresh=climb.fresh, **found))
            if ends_ladder(rungs):
                break
        return {"rungs": rungs}

    def train(self, tokenized: "TokenizedJob") -> tuple["Learner", bool]:
        """Return the model of the job's last rung, even above where the ladder ends, and whether it fit."""
        assert tokenized.job.rungs
        climb, (*below, last) = _start(tokenized), tokenized.job.rungs.counts
        for count in below:
            # A fresh run owes nothing to the rungs below it, but the second rung goes on from the first.
            climb.goes_on_to(count) if count else climb.fit(count)
        fitted = climb.fit(last)
        return climb.learner, fitted

    def is_whole(self, run: RunRecord) -> bool:
        def scored(confusion: Confusion) -> bool:
            return all(sum(confusion.get(part, ())) for part in CORE_PARTITIONS)

        counts = [rung.counterexamples for rung in run.rungs]
        return (
            counts[:1] == [0]
            and counts == sorted(set(counts))
            and all(
                (scored(rung.confusion) or not rung.confusion)
                and (scored(rung.validation) or not is_near(rung.validation))
                for rung in run.rungs
            )
        )

    def has_size(self, run: RunRecord, conditions: Conditions) -> bool:
        settings, rungs = conditions.settings, run.rungs

        def sized(rung: Rung) -> bool:
            near, most = is_near(rung.validation), settings.test_rows
            wanted = tested_sizes(most, _partitions(conditions), near), validation_sizes(most, near)
            found = tuple(
                {part: sum(pair) for part, pair in side.items()} for side in (rung.confusion, rung.validation)
            )
            return found == wanted or (found == ({}, {}) and not rung.fitted)

        if run.diverged:
            return not rungs
        stops = (end for end in range(1, len(rungs) + 1) if ends_ladder(rungs[:end]))
        climbed = settings.rungs[: next(stops, None)]
        return [rung.counterexamples for rung in rungs] == climbed and all(map(sized, rungs))

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        return Summary(ladder_figures(runs, conditions.settings) if runs else {})


LADDER = Ladder()


def _partitions(conditions: Conditions) -> Sequence[Partition]:
    return PARTITIONS if conditions.task.has_t_only else CORE_PARTITIONS


def _start(tokenized: "TokenizedJob") -> "Climb":
    from pib_bench.training.climbing import Climb

    job, rows = tokenized.job, tokenized.train
    assert job.rungs
    size = job.rungs.train_rows
    pools = {
        part: [row for row, of in zip(rows, job.train_partitions, strict=True) if of == part]
        for part in CORE_PARTITIONS
    }

    def training_set(count: int) -> tuple[list["Example"], list[Partition]]:
        """Return the very rows of a sweep run with so many counterexamples."""
        taken = [(row, part) for part, most in set_counts(count, size).items() for row in pools[part][:most]]
        mixed = [taken[place] for place in mix_order(job.id.task, size, job.id.seed)]
        return [row for row, _ in mixed], [part for _, part in mixed]

    return Climb(tokenized.setup, pools, size, training_set)


def _scores(tokenized: "TokenizedJob", learner: "Learner") -> dict[str, Confusion]:
    job = tokenized.job
    assert job.rungs
    test_rows = len(job.tests["s_only"])

    def first(texts: Mapping[Partition, list[str]], sizes: Sizes) -> Confusion:
        return tokenized.confusion(learner, {part: texts[part][:size] for part, size in sizes.items()})

    validation = first(job.rungs.validation, validation_sizes(test_rows, False))
    if near := score(validation).errors["s_only"] <= 0.5:
        validation = first(job.rungs.validation, validation_sizes(test_rows, True))
    return {
        "validation": validation,
        "confusion": first(job.tests, tested_sizes(test_rows, list(job.tests), near)),
    }
