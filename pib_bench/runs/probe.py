"""Probes: how many bits it costs to send a feature's labels while a model learns them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

from pib_bench._util.formatting import percent_rounded_down
from pib_bench.results.own_table import TableInfo
from pib_bench.results.partitions import CORE_PARTITIONS, Fold, Partition
from pib_bench.results.parts import RunId, RunRecord
from pib_bench.results.protocol import Recipe, Settings
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import (
    Conditions,
    RunKind,
    RunSize,
    Summary,
    Workload,
    reference_texts,
    tested_texts,
    whole_mean,
)
from pib_bench.tasks.mixes import contrast
from pib_bench.tasks.rows import TaskRows

if TYPE_CHECKING:
    from pib_bench.runs.tokenized import TokenizedJob

KEPT_ACCURACY = 0.9
_BITS_DECIMALS = 5
_LEAST_PROBED_ROWS = 8
# About what t5-small takes to go quiet.
_LIKELY_ROWS = {"s": 300, "t": 900}


@dataclass
class Probe(RunKind):
    """Tells the two `tested` partitions apart, of which the first has the label 1."""

    name: str
    feature: str
    tested: tuple[Partition, Partition]

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        if conditions.task.table and not can_probe(conditions.task.table):
            return []
        return [RunId(task=task, kind=self.name, seed=seed) for seed in conditions.protocol.seeds]

    def size(self, conditions: Conditions) -> RunSize:
        settings = conditions.settings
        retrained = settings.mdl_code == "retrained"
        return RunSize(
            train=settings.mdl_rows,
            tests=conditions.test_rows(self.tested),
            coded_blocks=settings.block_rows() if retrained else online_blocks(settings.mdl_rows, settings),
            validation_passes=settings.passes if settings.validation_rows else 0,
        )

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings, size = conditions.settings, self.size(conditions)
        return Job(
            run,
            settings.recipe(),
            self.labelled(rows, "train", size.train, run.seed, settings),
            reference_texts(rows, "validation", settings),
            tested_texts(rows, size),
            size.coded_blocks if settings.mdl_code == "retrained" else [],
            self.labelled(rows, "validation", 2 * settings.validation_rows, run.seed, settings),
        )

    def labelled(self, rows: TaskRows, fold: Fold, size: int, seed: int, settings: Settings) -> Labelled:
        """Draw equal numbers of the two partitions, in the order in which they are coded."""
        if not size:
            return Labelled()
        table = contrast(rows, fold, self.tested, size, seed, alternate=settings.mdl_code == "retrained")
        labels = [int(partition == self.tested[0]) for partition in table["partition"].to_pylist()]
        return Labelled(table["text"].to_pylist(), labels)

    def workload(self, job: Job) -> Workload:
        size, scored = len(job.train.texts), super().workload(job).scored_rows
        if not job.block_rows:
            replayed = max(0, size - job.recipe.replay_after) if job.recipe.replay_after else 0
            return Workload(size + replayed, scored)
        prefixes = [sum(job.block_rows[:count]) for count in range(1, len(job.block_rows))]
        scored += len(prefixes) * len(job.reference) + size - job.block_rows[0]
        passes = job.recipe.passes
        return Workload((sum(prefixes) + size) * passes, scored + passes * len(job.validation.texts))

    def likely_workload(self, job: Job) -> Workload:
        most = self.workload(job)
        likely = _LIKELY_ROWS[self.feature] if job.recipe.quiet_bits else most.trained_rows
        return most._replace(trained_rows=min(likely, most.trained_rows))

    def size_reached(self, run: RunRecord, conditions: Conditions) -> RunSize:
        return stopped_size(self.size(conditions), run, conditions.settings)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        from pib_bench.training.codes import online_code, retrained_code
        from pib_bench.training.learner import DivergedError, Learner
        from pib_bench.training.loop import batches, fine_tune, new_learner

        job, setup, train = tokenized.job, tokenized.setup, tokenized.train
        validation = tokenized.examples(job.validation)
        losses: list[float] = []

        def record_loss(learner: Learner) -> None:
            losses.append(learner.bits(validation) / len(validation))

        if block_rows := job.block_rows:
            block_bits = retrained_code(partial(fine_tune, setup), train, block_rows)
            learner = fine_tune(setup, train, record_loss if validation else None)
        else:
            blocks = batches(train, job.recipe.batch_size)
            learner = new_learner(setup, len(blocks))
            block_rows = list(map(len, blocks))
            may_stop = job.recipe.quiet_bits or job.bits_limit is not None
            stop = partial(has_ended, block_rows, job.recipe, job.bits_limit) if may_stop else None
            block_bits = online_code(learner.step, blocks, stop, job.recipe.replay_after, job.seed)
        if not math.isfinite(sum(block_bits)):
            raise DivergedError
        return {
            "block_rows": block_rows[: len(block_bits)],
            "block_bits": [round(bits, _BITS_DECIMALS) for bits in block_bits],
            "validation_bits_per_row": losses,
            "confusion": tokenized.confusion(learner),
        }

    def is_whole(self, run: RunRecord) -> bool:
        return 0 < len(run.block_bits) == len(run.block_rows) and super().is_whole(run)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        accuracy = _over_seeds(runs, self._accuracy)
        figures = {
            f"{self.name}_bits": _over_seeds(runs, codelength),
            f"auc_{self.feature}_bits": _over_seeds(runs, _loss_area),
            f"probe_{self.feature}_accuracy": accuracy,
        }
        if conditions.task.table and not runs:
            return Summary(figures, f"too few rows for the {self.feature} probe")
        if accuracy is None or accuracy >= KEPT_ACCURACY:
            return Summary(figures)
        return Summary(figures, f"the {self.feature} probe reached {percent_rounded_down(accuracy)}")

    def _accuracy(self, run: RunRecord) -> float:
        positive, negative = (run.confusion[partition] for partition in self.tested)
        return (positive[1] + negative[0]) / sum((*positive, *negative))


class DirectProbe(Probe):
    """Probes t where s never holds. Only some protocols ask for it, and no task is dropped for it."""

    essential = False

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        wanted = conditions.task.has_t_only and conditions.settings.direct_probe
        return super().plan(task, conditions) if wanted else []

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> Summary:
        return Summary({f"{self.name}_bits": _over_seeds(runs, codelength)})


S_PROBE = Probe("mdl_s", "s", ("s_only", "neither"))
T_PROBE = Probe("mdl_t", "t", ("both", "s_only"))
DIRECT_PROBE = DirectProbe("mdl_t_direct", "t", ("t_only", "neither"))


def can_probe(table: TableInfo) -> bool:
    """Does a table have the rows for probes? One with very few counterexamples gets its sweep alone."""
    return all(table.train[part] >= _LEAST_PROBED_ROWS and table.test[part] for part in CORE_PARTITIONS)


def is_quiet(block_rows: Sequence[int], recipe: Recipe, bits: Sequence[SupportsFloat]) -> bool:
    """Has an online code gone quiet with the last of these blocks? The rows after it are charged nothing."""
    last = range(len(bits) - recipe.quiet_batches, len(bits))
    # Rounded as the record is, so that validation comes to the same answer.
    return last.start >= 0 and all(
        round(float(bits[block]), _BITS_DECIMALS) < recipe.quiet_bits * block_rows[block] for block in last
    )


def has_ended(
    block_rows: Sequence[int], recipe: Recipe, limit: float | None, bits: Sequence[SupportsFloat]
) -> bool:
    """Has an online code gone quiet, or passed its limit?"""
    over = limit is not None and math.fsum(round(float(cost), _BITS_DECIMALS) for cost in bits) > limit
    return over or is_quiet(block_rows, recipe, bits)


def stopped_size(size: RunSize, run: RunRecord, recipe: Recipe) -> RunSize:
    """Cut a code's blocks off where the record's own bits first go quiet, or pass its limit."""
    blocks = size.coded_blocks
    sent = range(1, min(len(blocks), len(run.block_bits)) + 1)
    ends = (count for count in sent if has_ended(blocks, recipe, run.bits_limit, run.block_bits[:count]))
    end = next(ends, len(blocks))
    return replace(size, coded_blocks=blocks[:end])


def online_blocks(rows: int, settings: Settings) -> list[int]:
    return [min(settings.batch_size, rows - start) for start in range(0, rows, settings.batch_size)]


def codelength(run: RunRecord) -> float:
    return math.fsum(run.block_bits)


def _loss_area(run: RunRecord) -> float | None:
    return math.fsum(run.validation_bits_per_row) if run.validation_bits_per_row else None


def _over_seeds(runs: Sequence[RunRecord], figure: Callable[[RunRecord], float | None]) -> float | None:
    return whole_mean([None if run.diverged else figure(run) for run in runs])
