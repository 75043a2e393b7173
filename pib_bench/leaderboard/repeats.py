"""Set repeats of an entry's runs beside them, and judge whether they differ by more than seeds do."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.reporting.document import Column, Columns
from pib_bench.results.entry import Entry
from pib_bench.results.parts import RunRecord
from pib_bench.results.scoring import score
from pib_bench.runs.calibration import CALIBRATION
from pib_bench.runs.ladder_figures import doublings, ladder_count

# A mean of few gaps is noisy, and may lie so many standard errors above that of seeds.
_MARGIN = 3


class Measure(NamedTuple):
    """How runs of one kind are compared. `seeds` is the usual gap between two seeds, in the `unit`."""

    runs: str
    unit: str
    seeds: float
    figures: Callable[[RunRecord], list[float]]
    text: Callable[[RunRecord], str]


def _errors(run: RunRecord) -> list[float]:
    return [100 * error for _, error in sorted(score(run.confusion).errors.items())]


# The mean gaps between t5-small's two seeds: the ladders' under `quick@3`, and the others under `quick@2`.
CODES = Measure(
    "probes",
    "doublings of the codelength",
    0.32,
    lambda run: [math.log2(math.fsum(run.block_bits))],
    lambda run: f"{math.fsum(run.block_bits):.0f} bits",
)
SWEEPS = Measure(
    "sweep runs",
    "points of error",
    18,
    _errors,
    lambda run: ", ".join(f"{part} {error:.0%}" for part, error in score(run.confusion).errors.items()),
)
LADDERS = Measure(
    "ladders",
    "doublings of the count",
    0.54,
    lambda run: [doublings(ladder_count(run.rungs).fewest())],
    lambda run: f"needs {ladder_count(run.rungs).fewest()}",
)


def measure_of(run: RunRecord) -> Measure:
    return LADDERS if run.kind == "ladder" else CODES if run.rate is None else SWEEPS


class Repeat(NamedTuple):
    stated: RunRecord
    again: RunRecord

    @property
    def gap(self) -> float:
        """The most by which a figure differs. Diverging on one side is as far as a lone repeat may lie."""
        measure = measure_of(self.stated)
        if self.stated.diverged or self.again.diverged:
            return (self.stated.diverged != self.again.diverged) * measure.seeds * (1 + _MARGIN)
        stated, again = map(measure.figures, self)
        return max(abs(one - other) for one, other in zip(stated, again, strict=True))


def _side(heading: str, place: int) -> Column[Repeat]:
    return Column(
        heading,
        lambda both: "diverged" if both[place].diverged else measure_of(both[place]).text(both[place]),
    )


REPEAT_COLUMNS: Columns = (
    Column("Run", lambda both: both.stated.describe()),
    _side("In the entry", 0),
    _side("Repeated", 1),
)


def sample_runs(entry: Entry, number: int, rng: random.Random) -> list[RunRecord]:
    """Draw runs to repeat, as many probes as fine-tuning runs. Calibration tries rates that are unstable."""
    kinds = defaultdict(list)
    for run in rng.sample(entry.runs, len(entry.runs)):
        if run.kind != CALIBRATION.name:
            kinds[measure_of(run)].append(run)
    return [run for turn in zip_longest(*kinds.values()) for run in turn if run][:number]


def repeat_faults(repeats: Sequence[Repeat]) -> Iterator[str]:
    """Yield each kind of run whose repeats lie further off, on average, than another seed would."""
    gaps = defaultdict(list)
    for repeat in repeats:
        gaps[measure_of(repeat.stated)].append(repeat.gap)
    for measure, found in gaps.items():
        if fmean(found) > measure.seeds * (1 + _MARGIN / math.sqrt(len(found))):
            yield (
                f"In {pluralize(len(found), 'repeat')}, the {measure.runs} lie {fmean(found):.1f} {measure.unit} "
                f"from the entry's on average, where two seeds lie {measure.seeds:g} apart."
            )
