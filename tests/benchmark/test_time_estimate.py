"""The time estimate, against the work that real entries took."""

from types import SimpleNamespace

import pytest

from helpers import filed_entries
from pib_bench import PlannedRun
from pib_bench.benchmark.time_estimate import TimeEstimator, remaining_work
from pib_bench.reporting.progress import format_time_estimate
from pib_bench.results.records import RunId
from pib_bench.runs.registry import KINDS, make_job


def planned(run, most, likely, key=""):
    return PlannedRun(run, key, *most, likely[0] + likely[1] / 3, (1, 1 / 3))


def test_the_range_holds_the_work_left_in_the_filed_entries_and_narrows(all_rows):
    sizes, held = {}, []
    for entry in filed_entries(version=2).values():
        records = {}
        for run in sorted(entry.runs, key=lambda run: run.kind != "calibration"):
            if (sort := (run.kind, run.rate)) not in sizes:
                job = make_job(run.id, all_rows[run.task], entry.protocol, "encoder")
                sizes[sort] = KINDS[run.kind].workload(job), KINDS[run.kind].likely_workload(job)
            records[planned(run.id, *sizes[sort], run.key)] = run
        runs, widths = list(records), []
        for done in range(len(runs) - 10):
            low, _, high = remaining_work(runs[done:], {run: records[run] for run in runs[:done]}, {})
            real = sum(records[run].trained_rows + records[run].scored_rows / 3 for run in runs[done:])
            held.append(low <= real <= high)
            widths.append(high / low)
        assert held[-len(widths)], f"the first estimate misses for {entry.model.name}"
        assert widths[len(runs) // 2] < 0.6 * widths[0]
    assert len(held) > 500
    assert sum(held) > 0.9 * len(held)


def test_the_speed_comes_from_the_runs_that_ended_here():
    runs = [planned(RunId(task=f"{n}", kind="sweep", seed=1), (100, 0), (100, 0)) for n in range(6)]
    records = {runs[0]: SimpleNamespace(trained_rows=100, scored_rows=0, seconds=9999)}
    plan = SimpleNamespace(records=records, rungs={}, measured=[])
    plan.pending = lambda: [run for run in runs if run not in records]
    estimator = TimeEstimator(plan, workers=2, seconds_per_token=0.1)
    assert estimator.estimate().likely == pytest.approx(5 * 100 * 0.1 / 2)
    records[runs[1]] = SimpleNamespace(trained_rows=100, scored_rows=0, seconds=30)
    plan.measured.append((runs[1], records[runs[1]]))
    assert estimator.estimate()[:3] == pytest.approx((50, 60, 72))
    assert format_time_estimate(estimator.estimate()) == "50 s to 72 s"


def test_three_ladders_set_the_pace_of_the_probes_and_begun_rungs_are_taken_off():
    ladders = [planned(RunId(task=f"{n}", kind="ladder", seed=1), (9000, 0), (1000, 0)) for n in range(4)]
    probe = planned(RunId(task="0", kind="mdl_t", seed=1), (9000, 0), (100, 0))
    records = {run: SimpleNamespace(trained_rows=2000, scored_rows=0) for run in ladders[:3]}
    rungs = {ladders[3]: [SimpleNamespace(trained_rows=400, scored_rows=0)]}
    plan = SimpleNamespace(records=records, rungs=rungs, measured=[], pending=lambda: [ladders[3], probe])
    # At twice the likely work, 2,000 less 400 tokens and 200 more are left.
    estimate = TimeEstimator(plan, workers=1, seconds_per_token=1).estimate()
    assert (estimate.likely, estimate.is_settled) == (pytest.approx(1800), True)
    assert format_time_estimate(estimate) == "about 30 min"
