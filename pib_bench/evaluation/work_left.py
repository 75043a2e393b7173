"""How much work the pending runs hold, going by what the finished ones took."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pib_bench.runs.plan import PlannedRun
from pib_bench.schema.parts import RunRecord

# Before any run of its sort has ended, in multiples of its likely work: a quick learner, and a slow one.
_QUICK, _SLOW = 0.5, 3.5
# Tasks come in order and differ by grammar, so the finished ones never fully stand for the rest.
_LEAST_DOUBT = 1.3


class Range(NamedTuple):
    low: float
    likely: float
    high: float


def work_left(pending: Iterable[PlannedRun], finished: Mapping[PlannedRun, RunRecord]) -> Range:
    """Return the pending runs' work in trained tokens. The range narrows as runs of each sort finish."""
    alike = defaultdict(list)
    for run in finished:
        alike[run.id.kind, run.id.rate].append(run)
    paces = {sort: _pace(runs, finished) for sort, runs in alike.items()}
    unknown = Range(_QUICK, 1, _SLOW)
    total = [0.0, 0.0, 0.0]
    for run in pending:
        most = run.work_of(run.trained_rows, run.scored_rows)
        # A run that cannot stop early takes just what was planned.
        pace = paces.get((run.id.kind, run.id.rate), unknown) if run.work < most else Range(1, 1, 1)
        total = [before + min(most, share * run.work) for before, share in zip(total, pace, strict=True)]
    return Range(*total)


def work_done(runs: Iterable[PlannedRun], finished: Mapping[PlannedRun, RunRecord]) -> float:
    return sum(run.work_of(finished[run].trained_rows, finished[run].scored_rows) for run in runs)


def _pace(runs: list[PlannedRun], finished: Mapping[PlannedRun, RunRecord]) -> Range:
    pace = work_done(runs, finished) / sum(run.work for run in runs)
    doubt = _LEAST_DOUBT + 1 / math.sqrt(len(runs))
    return Range(pace / doubt, pace, pace * doubt)
