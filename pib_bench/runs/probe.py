"""Probes: runs that measure how easily a model extracts one feature, as a minimum description length (MDL).

A probe fine-tunes the model to tell apart two partitions that differ only in the shortcut s, or only in the
right feature t. The training rows are cut into *blocks*, and each block is scored before the model trains on
it. The total loss in bits is the *codelength*, and fewer bits mean an easier feature. There are two methods:

- The *online code* scores a batch and then takes a step on it. It stops early once the loss stays low, if
  the recipe sets `quiet_bits`.
- The *retrained code*, which the paper uses, scores each block with a fresh model that is trained on all
  earlier blocks. The first block has no such model, and costs 1 bit per row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

from pib_bench._util.formatting import percent_rounded_down
from pib_bench.results.partitions import CORE_PARTITIONS, Partition, SplitName
from pib_bench.results.protocol import Recipe, Settings
from pib_bench.results.records import RunId, RunRecord, count_predictions
from pib_bench.results.user_table import TableInfo
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.kind import (
    Conditions,
    KindSummary,
    RunKind,
    RunSize,
    Workload,
    draw_reference_texts,
    draw_test_texts,
    mean_if_complete,
)
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_contrast_set, unrelated_rows

if TYPE_CHECKING:
    from pib_bench.runs.execution import TokenizedJob

# A task is left out of the correlations unless its probes for s and t reach this test accuracy.
MIN_PROBE_ACCURACY = 0.9
# The value of `TaskResult.reason` for an estimator that cannot be probed. It is stored.
NO_PROBABILITIES = "the estimator has no predict_proba"
# A record stores each block's loss with this many decimals. The stopping rules round in the same way, so that
# validation reaches the same decision from the record.
_BITS_DECIMALS = 5
# The fewest training rows per partition with which a user's table is probed.
_MIN_TABLE_ROWS = 8
# About how many rows t5-small trains on until each feature's online code stops early. For time estimates.
_TYPICAL_TRAINED_ROWS = {"s": 300, "t": 900}


@dataclass
class Probe(RunKind):
    """A run that trains the model to tell two partitions apart, and records its codelength.

    Attributes:
        name: The kind's name. Its codelength fills the task's metric `<name>_bits`.
        feature: The feature in which the two partitions differ: `s`, the shortcut, or `t`, the right feature.
        tested: The partition that gets the label 1, and the one that gets the label 0.
    """

    name: str
    feature: str
    tested: tuple[Partition, Partition]

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        """List one run per seed, or none without probabilities or for a table that has too few rows."""
        if conditions.model_kind == "hard-estimator":
            return []
        if conditions.task.table and not can_probe(conditions.task.table):
            return []
        return [RunId(task=task, kind=self.name, seed=seed) for seed in conditions.protocol.seeds]

    def size(self, conditions: Conditions) -> RunSize:
        settings = conditions.settings
        if settings.mdl_code == "retrained":
            blocks = settings.block_rows()
        else:
            blocks = online_block_sizes(settings.mdl_rows, settings)
        return RunSize(
            train=settings.mdl_rows,
            tests=conditions.test_rows(self.tested),
            coded_blocks=blocks,
            validation_epochs=settings.passes if settings.validation_rows else 0,
        )

    def job(self, run: RunId, rows: TaskRows, conditions: Conditions) -> Job:
        settings = conditions.settings
        size = self.size(conditions)
        return Job(
            run,
            settings.recipe(),
            train=self.draw_rows(rows_to_encode(rows), "train", size.train, run.seed, settings),
            reference=draw_reference_texts(rows, "validation", settings),
            tests=draw_test_texts(rows, size),
            block_rows=size.coded_blocks if settings.mdl_code == "retrained" else [],
            validation=self.draw_rows(rows, "validation", 2 * settings.validation_rows, run.seed, settings),
        )

    def draw_rows(
        self, rows: TaskRows, split: SplitName, size: int, seed: int, settings: Settings
    ) -> Labelled:
        """Draw `size` rows, half from each of the two partitions, in the order in which they are scored."""
        if not size:
            return Labelled()
        table = draw_contrast_set(
            rows, split, self.tested, size, seed, alternate=settings.mdl_code == "retrained"
        )
        labels = [int(partition == self.tested[0]) for partition in table["partition"].to_pylist()]
        return Labelled(table["text"].to_pylist(), labels)

    def workload(self, job: Job) -> Workload:
        train_rows = len(job.train.texts)
        scored_rows = super().workload(job).scored_rows
        if not job.block_rows:
            # The online code trains on each row once, and replays as many once replay has begun.
            replayed_rows = max(0, train_rows - job.recipe.replay_after) if job.recipe.replay_after else 0
            return Workload(train_rows + replayed_rows, scored_rows)

        # The retrained code trains one model for each block after the first, and a last one on all rows.
        epochs = job.recipe.passes
        prefix_sizes = [sum(job.block_rows[:count]) for count in range(1, len(job.block_rows))]
        scored_rows += len(prefix_sizes) * len(job.reference)
        scored_rows += train_rows - job.block_rows[0]
        scored_rows += epochs * len(job.validation.texts)
        return Workload((sum(prefix_sizes) + train_rows) * epochs, scored_rows)

    def likely_workload(self, job: Job) -> Workload:
        maximum = self.workload(job)
        if not job.recipe.quiet_bits:
            return maximum
        return Workload(min(_TYPICAL_TRAINED_ROWS[self.feature], maximum.trained_rows), maximum.scored_rows)

    def size_at_stop(self, run: RunRecord, conditions: Conditions) -> RunSize:
        return truncate_at_stop(self.size(conditions), run, conditions.settings)

    def measure(self, tokenized: "TokenizedJob") -> dict[str, Any]:
        """Compute the loss on each block with the retrained or the online code, and test the final model."""
        from pib_bench.training.learner import DivergedError, Learner
        from pib_bench.training.loop import batches, fine_tune, new_learner
        from pib_bench.training.prequential import count_online_steps, online_code, retrained_code

        job = tokenized.job
        setup = tokenized.setup
        train_examples = tokenized.train
        validation_examples = tokenized.examples(job.validation)
        validation_losses: list[float] = []

        def record_validation_loss(learner: Learner) -> None:
            validation_losses.append(learner.bits(validation_examples) / len(validation_examples))

        if job.block_rows:
            block_rows = job.block_rows
            block_bits = retrained_code(partial(fine_tune, setup), train_examples, block_rows)
            after_epoch = record_validation_loss if validation_examples else None
            learner = fine_tune(setup, train_examples, after_epoch)
        else:
            blocks = batches(train_examples, job.recipe.batch_size)
            block_rows = [len(block) for block in blocks]
            learner = new_learner(setup, count_online_steps(block_rows, job.recipe.replay_after))
            may_stop_early = job.recipe.quiet_bits or job.bits_limit is not None
            stop = partial(_should_stop, block_rows, job.recipe, job.bits_limit) if may_stop_early else None
            block_bits = online_code(learner.step, blocks, stop, job.recipe.replay_after, job.seed)
        if not math.isfinite(sum(block_bits)):
            raise DivergedError
        return {
            "block_rows": block_rows[: len(block_bits)],
            "block_bits": [round(bits, _BITS_DECIMALS) for bits in block_bits],
            "validation_bits_per_row": validation_losses,
            "confusion": count_predictions(tokenized.predict(learner)),
        }

    def is_complete(self, run: RunRecord) -> bool:
        return has_loss_for_each_block(run) and super().is_complete(run)

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        """Average the metrics over seeds, and exclude the task if the mean test accuracy is under 90%.

        A user's table that had too few rows to be probed is excluded too.
        """
        accuracy = _mean_over_seeds(runs, self._test_accuracy)
        metrics = {
            f"{self.name}_bits": _mean_over_seeds(runs, codelength),
            f"auc_{self.feature}_bits": _mean_over_seeds(runs, _validation_loss_auc),
            f"probe_{self.feature}_accuracy": accuracy,
        }
        if conditions.model_kind == "hard-estimator":
            return KindSummary(metrics, NO_PROBABILITIES)
        if conditions.task.table and not runs:
            return KindSummary(metrics, f"too few rows for the {self.feature} probe")
        if accuracy is None or accuracy >= MIN_PROBE_ACCURACY:
            return KindSummary(metrics)
        return KindSummary(metrics, f"the {self.feature} probe reached {percent_rounded_down(accuracy)}")

    def _test_accuracy(self, run: RunRecord) -> float:
        positive_partition, negative_partition = self.tested
        false_negatives, true_positives = run.confusion[positive_partition]
        true_negatives, false_positives = run.confusion[negative_partition]
        correct = true_positives + true_negatives
        return correct / (correct + false_negatives + false_positives)


class DirectProbe(Probe):
    """A probe for the right feature on rows that lack the shortcut.

    Only some protocols ask for it, and its result never excludes a task from the correlations.
    """

    divergence_excludes_task = False

    def plan(self, task: str, conditions: Conditions) -> list[RunId]:
        if conditions.task.has_t_only and conditions.settings.direct_probe:
            return super().plan(task, conditions)
        return []

    def summarize(self, runs: Sequence[RunRecord], conditions: Conditions) -> KindSummary:
        return KindSummary({f"{self.name}_bits": _mean_over_seeds(runs, codelength)})


S_PROBE = Probe("mdl_s", "s", ("s_only", "neither"))
T_PROBE = Probe("mdl_t", "t", ("both", "s_only"))
DIRECT_PROBE = DirectProbe("mdl_t_direct", "t", ("t_only", "neither"))


def can_probe(table: TableInfo) -> bool:
    """Return whether a user's table has enough rows in `both`, `neither` and `s_only` to be probed."""
    return all(
        table.train[partition] >= _MIN_TABLE_ROWS and table.test[partition] for partition in CORE_PARTITIONS
    )


def rows_to_encode(rows: TaskRows) -> TaskRows:
    """Return the rows from which a probe's training set is drawn.

    Of a user's table, that is one row from each group of related rows, unless it leaves a partition under 8.
    """
    return unrelated_rows(rows, at_least=_MIN_TABLE_ROWS)


def codelength(run: RunRecord) -> float:
    """Return a probe's codelength: its total loss over all blocks, in bits."""
    return math.fsum(run.block_bits)


def has_loss_for_each_block(run: RunRecord) -> bool:
    """Return whether a probe's record has at least one block, and one loss per block."""
    return 0 < len(run.block_bits) == len(run.block_rows)


def online_block_sizes(rows: int, settings: Settings) -> list[int]:
    """Return the sizes of the blocks that an online code cuts so many rows into. Each block is one batch."""
    return [min(settings.batch_size, rows - start) for start in range(0, rows, settings.batch_size)]


def code_has_converged(block_rows: Sequence[int], recipe: Recipe, bits: Sequence[SupportsFloat]) -> bool:
    """Return whether an online code's loss has stayed low for long enough to stop early.

    The rows that remain then add nothing to the codelength.

    Args:
        block_rows: The number of rows in each block.
        recipe: The last `quiet_batches` blocks must each have a loss below `quiet_bits` per row.
        bits: The total loss on each block so far.
    """
    first_recent_block = len(bits) - recipe.quiet_batches
    if first_recent_block < 0:
        return False
    return all(
        _rounded_as_stored(bits[block]) < recipe.quiet_bits * block_rows[block]
        for block in range(first_recent_block, len(bits))
    )


def truncate_at_stop(size: RunSize, run: RunRecord, recipe: Recipe) -> RunSize:
    """Return the size that a probe's record should have, given that probes stop early. Validation uses this.

    A probe records one loss for each block of training rows. This replays the early-stopping rule on those
    losses, and drops the planned blocks in `size` that come after the stop.
    """
    blocks = size.coded_blocks
    for count in range(1, min(len(blocks), len(run.block_bits)) + 1):
        if _should_stop(blocks, recipe, run.bits_limit, run.block_bits[:count]):
            return replace(size, coded_blocks=blocks[:count])
    return size


def _should_stop(
    block_rows: Sequence[int], recipe: Recipe, bits_limit: float | None, bits: Sequence[SupportsFloat]
) -> bool:
    """Return whether an online code has converged, or its codelength has exceeded `bits_limit`."""
    if bits_limit is not None and math.fsum(_rounded_as_stored(loss) for loss in bits) > bits_limit:
        return True
    return code_has_converged(block_rows, recipe, bits)


def _rounded_as_stored(bits: SupportsFloat) -> float:
    return round(float(bits), _BITS_DECIMALS)


def _validation_loss_auc(run: RunRecord) -> float | None:
    """Return the area under the validation loss curve (its sum over epochs), or None if there is none."""
    return math.fsum(run.validation_bits_per_row) if run.validation_bits_per_row else None


def _mean_over_seeds(runs: Sequence[RunRecord], metric: Callable[[RunRecord], float | None]) -> float | None:
    """Return a metric's mean over the runs, or None if any of them diverged."""
    return mean_if_complete([None if run.diverged else metric(run) for run in runs])
