"""How `validate --rerun` samples runs, and judges their reruns."""

import random
from pathlib import Path
from statistics import fmean

import pytest

from helpers import filed_entry, lstm_entry, saved_entry
from pib_bench import RunRecord
from pib_bench.leaderboard.reruns import (
    LADDER_METRIC,
    PROBE_METRIC,
    SWEEP_METRIC,
    Rerun,
    rerun_metric,
    rerun_problems,
    sample_runs,
)
from pib_bench.runs.summary import make_entry


def with_scaled_codelength(run, factor):
    return run.model_copy(update={"block_bits": [bits * factor for bits in run.block_bits]})


def test_a_rerun_shows_both_sides_and_tells_real_runs_from_invented_ones(cli, monkeypatch, all_rows):
    entry = lstm_entry()
    index = next(
        n for n, run in enumerate(entry.runs) if (run.task, run.kind) == ("sva-base-lexical", "mdl_s")
    )
    monkeypatch.setattr("pib_bench.leaderboard.reruns.sample_runs", lambda checked, *_: [checked.runs[index]])
    code, printed = cli("leaderboard", "validate", saved_entry(entry), "--rerun", 1)
    assert code == 0
    assert printed.count(f"{sum(entry.runs[index].block_bits):.0f} bits") == 2
    runs = list(entry.runs)
    runs[index] = with_scaled_codelength(runs[index], 0.25)
    invented = saved_entry(make_entry(entry, runs))
    assert cli("leaderboard", "validate", invented)[0] == 0
    code, printed = cli("leaderboard", "validate", invented, "--rerun", 1)
    assert code == 1
    assert "the probes differ from the entry's by 2.0 in log2" in printed


@pytest.mark.parametrize(("metric", "version"), [(PROBE_METRIC, 2), (SWEEP_METRIC, 2), (LADDER_METRIC, 3)])
def test_the_limits_are_the_gaps_between_two_real_seeds(metric, version):
    runs = [run for run in filed_entry("t5-small", version).runs if run.kind != "calibration"]
    second_seed = {run.id.model_copy(update={"seed": 1}): run for run in runs if run.seed == 2}
    pairs = [Rerun(run, second_seed[run.id]) for run in runs if run.seed == 1 and rerun_metric(run) == metric]
    assert fmean(pair.gap for pair in pairs) == pytest.approx(metric.seed_gap, rel=0.05)
    assert not any(rerun_problems(pairs))


def test_real_reruns_on_another_processor_pass_in_any_sample():
    stated = {run.key: run for run in filed_entry("t5-small", 2).runs if run.kind != "calibration"}
    lines = Path(__file__).with_name("repeats.jsonl").read_text().splitlines()
    repeated = [RunRecord.model_validate_json(line) for line in lines]
    repeats = [Rerun(stated[run.key], run) for run in repeated if run.key in stated]
    rng = random.Random(0)
    assert len(repeats) > 20
    assert not any(any(rerun_problems(rng.sample(repeats, 12))) for _ in range(50))


def test_a_gap_that_passes_in_one_rerun_fails_in_many():
    probes = [run for run in lstm_entry().runs if run.kind == "mdl_t"][:9]
    doubled = [Rerun(with_scaled_codelength(run, 2), run) for run in probes]
    diverged = Rerun(probes[0], probes[0].model_copy(update={"diverged": True}))
    assert not any(rerun_problems(doubled[:1]))
    assert not any(rerun_problems([diverged]))
    assert any(rerun_problems(doubled))
    assert any(rerun_problems([diverged] * 2))


def test_half_of_a_sample_is_probes():
    sample = sample_runs(filed_entry("t5-small", 2), 24, random.Random(0))
    assert (
        sum(run.kind == "sweep" for run in sample) == sum(run.kind.startswith("mdl") for run in sample) == 12
    )
