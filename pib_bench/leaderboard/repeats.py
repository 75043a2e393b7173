"""Judge repeats of an entry's runs together. docs/leaderboard.md has the measurements behind the limits."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy import stats

from pib_bench._util.terminal import count
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import doublings, ladder_count, task_doublings
from pib_bench.runs.summary import finished_tasks, ratio_of
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import Precision, RunRecord, TaskResult
from pib_bench.stats.correlation import MIN_SHOWN_TASKS

# Rounding takes some steps to grow, so this many batches of an online code agree on any hardware.
START_BATCHES = 2
# In bits a row.
_START_GAP = 0.001
# The most of an honest entry's runs that move far. At worst, rounding acts like another seed.
_HONEST_SHARE: dict[Precision, float] = {"float32": 0.5, "bfloat16": 1}
# More than lies between the codelengths of t5-small's two seeds.
_MOST_FACTOR = 3
# For each test: how rarely an honest entry may fail it.
_CHANCE = 0.01
# In standard deviations.
_SMOOTHING = 0.5
_NO_EFFECT = 1e-9


class Tolerance(NamedTuple):
    """Shares of the longer codelength and of each partition's rows, and doublings of a ladder's count."""

    bits: float
    rows: float
    doublings: float


SAME, NEAR = Tolerance(0.001, 0.005, 0.05), Tolerance(0.2, 0.2, 1)


class Repeat(NamedTuple):
    stated: RunRecord
    again: RunRecord

    @property
    def bits(self) -> tuple[float, float]:
        return math.fsum(self.stated.block_bits), math.fsum(self.again.block_bits)

    @property
    def factor(self) -> float:
        """The longer codelength over the shorter, or 1 where either run has none."""
        return max(self.bits) / min(self.bits) if min(self.bits) else 1

    @property
    def start_gap(self) -> float:
        """The most by which one of the code's first batches differs, in bits a row."""
        stated, again = self
        batches = zip(stated.block_bits[:START_BATCHES], again.block_bits, stated.block_rows, strict=False)
        return max((abs(first - second) / rows for first, second, rows in batches), default=0)

    def move(self, within: Tolerance = NEAR) -> str | None:
        """Say what the repeat gave, unless that is within the tolerance."""
        stated, again = self
        if stated.diverged != again.diverged:
            return "a run that diverged" if again.diverged else "a run that did not diverge"
        if stated.fitted != again.fitted:
            return f"a run that {'fit' if again.fitted else 'did not fit'} its training set"
        if stated.rungs:
            before, now = (ladder_count(run.rungs).fewest() for run in self)
            if abs(doublings(before) - doublings(now)) > within.doublings:
                return f"a count of {now}, where the entry has {before}"
        if not math.isclose(*self.bits, rel_tol=within.bits):
            return f"{self.bits[1]:.1f} bits, where the entry has {self.bits[0]:.1f}"
        for partition, (zeros, ones) in stated.confusion.items():
            if abs((found := again.confusion[partition][1]) - ones) > within.rows * (zeros + ones):
                return f"the label 1 for {found} {partition} rows, where the entry has {ones}"
        return None

    def told(self) -> str:
        return f"Repeating {self.stated.describe()} gave {self.move()}."


def _stratum(entry: Entry, run: RunRecord) -> str:
    """Name the runs among which this one is drawn and judged. The first two make the leading figures."""
    if run.kind == LADDER.name:
        return "ladders"
    if run.rate == max(entry.protocol.rates):
        return "runs at the highest rate"
    return "probes" if run.kind in ("mdl_s", "mdl_t") else "other runs"


def sample_runs(entry: Entry, number: int, rng: random.Random) -> list[RunRecord]:
    """Draw runs to repeat, as many from each stratum as from the others while it lasts.

    The strata take the tasks in one random order, since a nudge shows best in a whole task.
    """
    tasks = sorted({run.task for run in entry.runs})
    rng.shuffle(tasks)
    strata = defaultdict(list)
    for run in sorted(rng.sample(entry.runs, len(entry.runs)), key=lambda run: tasks.index(run.task)):
        strata[_stratum(entry, run)].append(run)
    return [run for turn in zip_longest(*strata.values()) for run in turn if run][:number]


def steady_codes(entry: Entry) -> list[RunRecord]:
    """Return the runs whose codes start alike on any hardware."""
    settings, model = entry.protocol.settings_for(entry.model.kind), entry.model
    # Dropout and adapters are drawn on the device, a retrained code's second block follows many steps,
    # and bfloat16 rounds too coarsely to tell one run from another.
    if settings.dropout or model.lora_rank or settings.mdl_code != "online" or model.precision != "float32":
        return []
    return [run for run in entry.runs if run.block_bits]


def start_faults(entry: Entry, repeats: Iterable[Repeat]) -> Iterator[str]:
    """Yield the codes that start elsewhere. A repeat need not go past the start."""
    steady = {run.key for run in steady_codes(entry)}
    for repeat in repeats:
        if repeat.stated.key in steady and repeat.start_gap > _START_GAP:
            yield (
                f"Repeating {repeat.stated.describe()} gave a code that starts {repeat.start_gap:.3f} bits "
                "a row away from the entry's, before rounding has had time to grow."
            )


def repeat_faults(entry: Entry, repeats: Sequence[Repeat]) -> Iterator[str]:
    """Yield what rounding cannot explain: one run that is not the entry's, too many far off, or a drift."""
    yield from start_faults(entry, repeats)
    # Calibration tries learning rates at which training is unstable.
    yield from (
        one.told() for one in repeats if one.factor > _MOST_FACTOR and one.stated.kind != CALIBRATION.name
    )
    judged = defaultdict(list, repeats=list(repeats))
    for repeat in repeats:
        judged[f"repeats of {_stratum(entry, repeat.stated)}"].append(repeat)
    for name, some in judged.items():
        differ = [repeat for repeat in some if repeat.move()]
        if stats.binom.sf(len(differ) - 1, len(some), _HONEST_SHARE[entry.model.precision]) < _CHANCE:
            share = f"{len(differ)} of {len(some)} {name}"
            yield f"{share} lie far off, more than rounding explains. {differ[0].told()}"
    for name, effects in _effects(entry, repeats).items():
        raised = sum(effect > 0 for effect in effects)
        # Signed ranks, since a few slight effects the other way should not outvote large ones.
        if raised and stats.wilcoxon(effects, alternative="greater").pvalue < _CHANCE:
            yield (
                f"Of {count(len(effects), 'run')} whose repeats change its {name}, {raised} raise it as the "
                "entry has them. Rounding goes both ways."
            )


def _smooth_predictability(tasks: Sequence[TaskResult]) -> float | None:
    """Return Spearman's rho with ranks that pass each other gradually, so that every run moves it."""
    points = [(math.log(ratio), task.mean_f) for task in tasks if task.kept and (ratio := ratio_of(task))]
    sides = np.array(points, dtype=float).T
    if len(points) < MIN_SHOWN_TASKS or not sides.std(axis=1).all():
        return None
    ranks = [np.tanh((side[:, None] - side) / (_SMOOTHING * side.std())).sum(axis=1) for side in sides]
    return float(np.corrcoef(ranks)[0, 1])


_FIGURES: dict[str, Callable[[Sequence[TaskResult]], float | None]] = {
    "worst partition": lambda tasks: whole_mean([task.worst_accuracy for task in tasks]),
    "lead in counterexamples": lambda tasks: whole_mean(
        [-(task_doublings(task) or 0) if task.climbed else None for task in tasks]
    ),
    "mean F": lambda tasks: whole_mean([task.mean_f for task in tasks]),
    "predictability": _smooth_predictability,
}


def _effects(entry: Entry, repeats: Sequence[Repeat]) -> dict[str, list[float]]:
    """Return how much higher each figure is with a run as stated than with its repeat, where they differ.

    That is taken once among the stated runs and once among the repeats, so that neither side is favoured.
    Among the stated alone, no run would raise a correlation that has been pushed to its peak.
    """

    def results(runs: Sequence[RunRecord]) -> dict[str, TaskResult]:
        tasks = entry.dataset.grammar_tasks(finished_tasks(entry, runs))
        return {name: task.result for name, task in tasks.items()}

    def gains(runs: Sequence[RunRecord]) -> Iterator[list[float]]:
        whole = results(runs)
        for repeat in repeats:
            others = [run for run in runs if run.task == repeat.stated.task and run.key != repeat.stated.key]
            changes = ({} if run in runs else results([*others, run]) for run in repeat)
            sides = [list((whole | change).values()) for change in changes]
            pairs = (map(figure, sides) for figure in _FIGURES.values())
            yield [0 if a is None or b is None else a - b for a, b in pairs]

    again = {repeat.stated.key: repeat.again for repeat in repeats}
    repeated = [again.get(run.key, run) for run in entry.runs]
    effects = np.add(list(gains(entry.runs)), list(gains(repeated))).reshape(len(repeats), len(_FIGURES))
    return {
        name: [effect for effect in column.tolist() if abs(effect) > _NO_EFFECT]
        for name, column in zip(_FIGURES, effects.T, strict=True)
    }
