"""Spot-check an entry by training a random sample of its runs again.

Rounding on other hardware can change a run as much as another seed does. So an entry fails the check only if
its reruns differ from its stated runs by clearly more than two seeds usually differ.
"""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.entry import Entry, ModelInfo
from pib_bench.results.partitions import score_confusion
from pib_bench.results.protocol import Protocol
from pib_bench.results.records import ENGINE_VERSION, RunRecord
from pib_bench.runs.counts import count_to_log2
from pib_bench.runs.ladder import LADDER, ladder_count
from pib_bench.runs.probe import DIRECT_PROBE, S_PROBE, T_PROBE
from pib_bench.runs.registry import make_job
from pib_bench.runs.sweep import SWEEP
from pib_bench.tasks.release.manifest import is_contained_in_current_version

_log = logging.getLogger(__name__)
# A mean of few gaps is noisy, so it may exceed the usual gap between seeds by this many standard errors.
# The standard error of n gaps is taken to be that usual gap divided by the square root of n.
_MARGIN_STANDARD_ERRORS = 3


class RerunMetric(NamedTuple):
    """How a run of one kind is compared with its rerun.

    Attributes:
        run_noun: What such runs are called in a message, in the plural.
        unit: The unit of the values, for a message.
        seed_gap: The mean absolute difference between two seeds' runs, in that unit.
        values_of: Returns the values of a run that are compared.
    """

    run_noun: str
    unit: str
    seed_gap: float
    values_of: Callable[[RunRecord], list[float]]


def _log2_codelength(run: RunRecord) -> list[float]:
    return [math.log2(math.fsum(run.block_bits))]


def _errors_in_percent(run: RunRecord) -> list[float]:
    return [100 * error for _, error in sorted(score_confusion(run.confusion).errors.items())]


def _log2_counterexamples_needed(run: RunRecord) -> list[float]:
    return [count_to_log2(ladder_count(run.rungs).fewest())]


# The gaps are those between t5-small's two seeds: under `quick@3` for ladders, and `quick@2` for the rest.
PROBE_METRIC = RerunMetric("probes", "in log2 of the codelength", 0.32, _log2_codelength)
SWEEP_METRIC = RerunMetric("sweep runs", "percentage points of error", 18, _errors_in_percent)
LADDER_METRIC = RerunMetric("ladders", "in log2 of the count", 0.54, _log2_counterexamples_needed)
# Only these kinds of run are repeated. Calibration is not, because it tries unstable learning rates.
_METRIC_BY_KIND = {
    S_PROBE.name: PROBE_METRIC,
    T_PROBE.name: PROBE_METRIC,
    DIRECT_PROBE.name: PROBE_METRIC,
    SWEEP.name: SWEEP_METRIC,
    LADDER.name: LADDER_METRIC,
}


def rerun_metric(run: RunRecord) -> RerunMetric:
    """Return how a run that `sample_runs` drew is compared with its rerun."""
    return _METRIC_BY_KIND[run.kind]


class Rerun(NamedTuple):
    """A run as an entry states it, and the same run as it came out when it was trained again."""

    stated: RunRecord
    repeated: RunRecord

    @property
    def gap(self) -> float:
        """The largest absolute difference between the two runs' values.

        It is 0 if both diverged. If only one did, it is the largest gap that passes in a sample of one rerun.
        """
        metric = rerun_metric(self.stated)
        if self.stated.diverged and self.repeated.diverged:
            return 0
        if self.stated.diverged or self.repeated.diverged:
            return metric.seed_gap * (1 + _MARGIN_STANDARD_ERRORS)
        values = zip(metric.values_of(self.stated), metric.values_of(self.repeated), strict=True)
        return max(abs(stated - repeated) for stated, repeated in values)


def sample_runs(entry: Entry, number: int, rng: random.Random) -> list[RunRecord]:
    """Draw up to `number` random runs to repeat. Calibration runs are never drawn.

    Probes, ladders and sweep runs are taken in turn, so each gets an equal share until it runs out.
    """
    runs_by_metric = defaultdict(list)
    for run in rng.sample(entry.runs, len(entry.runs)):
        if run.kind in _METRIC_BY_KIND:
            runs_by_metric[rerun_metric(run)].append(run)
    interleaved = []
    for turn in zip_longest(*runs_by_metric.values()):
        interleaved += [run for run in turn if run is not None]
    return interleaved[:number]


def rerun_sample(entry: Entry, number: int, device: str, trust_remote_code: bool) -> list[Rerun]:
    """Load an entry's model, and train a random sample of its runs again, each in its original precision.

    Raises:
        PibBenchError: This release lacks the entry's version of the dataset or of the training engine.
    """
    if not is_contained_in_current_version(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        raise PibBenchError(
            f"{option_name('rerun')} needs a release with dataset {entry.dataset.version} "
            f"and engine {entry.engine_version}."
        )
    # Unseeded, so that a submitter cannot know which runs will be checked.
    sample = sample_runs(entry, number, random.SystemRandom())
    reruns = []
    for precision in sorted({run.precision for run in sample}):
        model = entry.model.model_copy(update={"precision": precision})
        runs = [run for run in sample if run.precision == precision]
        reruns += _train_again(runs, model, entry.protocol, device, trust_remote_code)
    return reruns


def _train_again(
    runs: Sequence[RunRecord], model: ModelInfo, protocol: Protocol, device: str, trust_remote_code: bool
) -> list[Rerun]:
    # Imported here, since they load torch.
    from pib_bench.runs.execution import run_job
    from pib_bench.session import Session

    session = Session.reopen(model, {run.task for run in runs}, device, trust_remote_code)
    rows_by_task = {rows.task.name: rows for rows in session.rows}
    reruns = []
    for stated in runs:
        _log.info("Repeating %s...", stated.describe())
        job = make_job(stated.id, rows_by_task[stated.task], protocol, model.kind)
        # The cache is bypassed, since it may hold the stated run itself.
        reruns.append(Rerun(stated, run_job(session.backbone, job, stated.learning_rate, stated.key)))
    return reruns


def rerun_problems(reruns: Sequence[Rerun]) -> Iterator[str]:
    """Yield a sentence for each kind of run whose reruns differ, on average, by more than seeds explain.

    The limit on the mean of n gaps is 1 + 3 / sqrt(n) times the usual gap between two seeds. That gap was
    measured on t5-small, not on the entry's model.
    """
    gaps_by_metric = defaultdict(list)
    for rerun in reruns:
        gaps_by_metric[rerun_metric(rerun.stated)].append(rerun.gap)
    for metric, gaps in gaps_by_metric.items():
        limit = metric.seed_gap * (1 + _MARGIN_STANDARD_ERRORS / math.sqrt(len(gaps)))
        if fmean(gaps) > limit:
            yield (
                f"In {pluralize(len(gaps), 'repeat')}, the {metric.run_noun} differ from the entry's by "
                f"{fmean(gaps):.1f} {metric.unit} on average, where two seeds differ by {metric.seed_gap:g}."
            )


def require_reruns_agree(reruns: Sequence[Rerun]) -> None:
    """Raise `PibBenchError` if reruns differ from an entry's stated runs by more than seeds explain."""
    problem = next(rerun_problems(reruns), None)
    if problem:
        raise PibBenchError(f"{problem} An honest entry rarely fails this: repeat other runs to be sure.")
