"""A kind of run without new settings or fields needs only its class and its place in the registry."""

import pytest

from helpers import TASK
from pib_bench import Evaluation, evaluate, read_entry
from pib_bench.leaderboard.breakdown import error_curve
from pib_bench.results.records import RunId
from pib_bench.runs.kind import KindSummary, RunKind
from pib_bench.runs.registry import KINDS
from pib_bench.runs.sweep import SWEEP

OPTIONS = {"protocol": "smoke", "tasks": TASK, "workers": 1, "quiet": True}


class PositiveRate(RunKind):
    """Fine-tunes at a rate that the protocol lacks, and reports how often the model predicts 1."""

    name = "positive_rate"

    def plan(self, task, conditions):
        return [RunId(task=task, kind=self.name, seed=1, rate=0.5)]

    def size(self, conditions):
        return SWEEP.size(conditions)

    def job(self, run, rows, conditions):
        return SWEEP.job(run, rows, conditions)

    def measure(self, tokenized):
        return SWEEP.measure(tokenized)

    def summarize(self, runs, conditions):
        counts = [pair for run in runs for pair in run.confusion.values()]
        if not counts:
            return KindSummary({})
        return KindSummary({self.name: sum(ones for _, ones in counts) / sum(map(sum, counts))})


def test_its_runs_are_cached_and_stored_and_change_no_other_metric(monkeypatch):
    before = evaluate("lstm", **OPTIONS, save=False)
    monkeypatch.setitem(KINDS, PositiveRate.name, PositiveRate())
    entry = evaluate("lstm", **OPTIONS, output="e.json")

    (run,) = (run for run in entry.runs if run.kind == PositiveRate.name)
    predicted_ones = sum(ones for _, ones in run.confusion.values())
    # The protocol tests on 16 rows of each of the four partitions.
    assert entry.to_pandas().positive_rate.tolist() == [pytest.approx(predicted_ones / 64)]
    assert read_entry("e.json") == entry
    assert not Evaluation("lstm", **OPTIONS, save=False).pending
    assert entry.tasks[TASK].rates == before.tasks[TASK].rates
    assert error_curve(entry) == error_curve(before)
