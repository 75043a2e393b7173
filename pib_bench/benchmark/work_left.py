"""How much work the pending runs hold, going by what the finished ones took."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pib_bench.results.parts import RunRecord
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import PlannedRun

# Before any run of its sort has ended, in multiples of its likely work: a quick learner, and a slow one.
_QUICK, _SLOW = 0.5, 3.5
# Tasks differ, so the finished ones never fully stand for the rest.
_LEAST_DOUBT = 1.3
# A ladder that has taken longer than expected still has a rung to go, which is about this share of it.
_LEAST_LEFT = 0.25


class Range(NamedTuple):
    low: float
    likely: float
    high: float


def work_left(
    pending: Iterable[PlannedRun],
    finished: Mapping[PlannedRun, RunRecord],
    rungs: Mapping[PlannedRun, Sequence[RunRecord]],
) -> Range:
    """Return the pending runs' work in trained tokens. The range narrows as runs of each sort finish.

    `rungs` has those that the pending ladders have done already.
    """
    alike = defaultdict(list)
    for run in finished:
        alike[run.id.kind, run.id.rate].append(run)
    paces = {sort: _pace(runs, finished) for sort, runs in alike.items()}
    # A model that is slow on the ladders is slow on the probes too, which come after them.
    unknown = paces.get((LADDER.name, None), Range(_QUICK, 1, _SLOW))
    total = [0.0, 0.0, 0.0]
    for run in pending:
        most = run.work_of(run.trained_rows, run.scored_rows)
        # A run that cannot stop early takes just what was planned.
        pace = paces.get((run.id.kind, run.id.rate), unknown) if run.work < most else Range(1, 1, 1)
        begun = work_done((run, rung) for rung in rungs.get(run, ()))
        for place, share in enumerate(pace):
            whole = min(most, share * run.work)
            total[place] += max(whole - begun, _LEAST_LEFT * whole)
    return Range(*total)


def work_done(records: Iterable[tuple[PlannedRun, RunRecord]]) -> float:
    """Return the work in trained tokens that some runs, or rungs of them, took."""
    return sum(run.work_of(record.trained_rows, record.scored_rows) for run, record in records)


def _pace(runs: list[PlannedRun], finished: Mapping[PlannedRun, RunRecord]) -> Range:
    pace = work_done((run, finished[run]) for run in runs) / sum(run.work for run in runs)
    doubt = _LEAST_DOUBT + 1 / math.sqrt(len(runs))
    return Range(pace / doubt, pace, pace * doubt)
