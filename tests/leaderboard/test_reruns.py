"""What `validate --rerun` makes of repeats."""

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


def scaled(run, factor):
    return run.model_copy(update={"block_bits": [bits * factor for bits in run.block_bits]})


def test_a_rerun_shows_both_sides_and_tells_real_runs_from_invented_ones(cli, monkeypatch, all_rows):
    entry = lstm_entry()
    place = next(
        n for n, run in enumerate(entry.runs) if (run.task, run.kind) == ("sva-base-lexical", "mdl_s")
    )
    monkeypatch.setattr("pib_bench.leaderboard.spot_check.sample_runs", lambda it, *_: [it.runs[place]])
    code, printed = cli("leaderboard", "validate", saved_entry(entry), "--rerun", 1)
    assert code == 0 and printed.count(f"{sum(entry.runs[place].block_bits):.0f} bits") == 2
    runs = list(entry.runs)
    runs[place] = scaled(runs[place], 0.25)
    invented = saved_entry(make_entry(entry, runs))
    assert cli("leaderboard", "validate", invented)[0] == 0
    code, printed = cli("leaderboard", "validate", invented, "--rerun", 1)
    assert code == 1 and "the probes lie 2.0 doublings" in printed


@pytest.mark.parametrize(("measure", "version"), [(PROBE_METRIC, 2), (SWEEP_METRIC, 2), (LADDER_METRIC, 3)])
def test_the_limits_are_the_gaps_between_two_real_seeds(measure, version):
    runs = [run for run in filed_entry("t5-small", version).runs if run.kind != "calibration"]
    second = {run.id.model_copy(update={"seed": 1}): run for run in runs if run.seed == 2}
    pairs = [Rerun(run, second[run.id]) for run in runs if run.seed == 1 and rerun_metric(run) == measure]
    assert fmean(pair.gap for pair in pairs) == pytest.approx(measure.seeds, rel=0.05)
    assert not any(rerun_problems(pairs))


def test_real_repeats_on_another_processor_pass_in_any_draw():
    stated = {run.key: run for run in filed_entry("t5-small", 2).runs if run.kind != "calibration"}
    again = map(
        RunRecord.model_validate_json, Path(__file__).with_name("repeats.jsonl").read_text().splitlines()
    )
    repeats, rng = [Rerun(stated[run.key], run) for run in again if run.key in stated], random.Random(0)
    assert len(repeats) > 20 and not any(any(rerun_problems(rng.sample(repeats, 12))) for _ in range(50))


def test_a_gap_that_one_repeat_may_have_fails_in_many():
    probes = [run for run in lstm_entry().runs if run.kind == "mdl_t"][:9]
    doubled = [Rerun(scaled(run, 2), run) for run in probes]
    lost = Rerun(probes[0], probes[0].model_copy(update={"diverged": True}))
    assert not any(rerun_problems(doubled[:1])) and not any(rerun_problems([lost]))
    assert any(rerun_problems(doubled)) and any(rerun_problems([lost] * 2))


def test_half_of_a_draw_is_probes():
    drawn = sample_runs(filed_entry("t5-small", 2), 24, random.Random(0))
    assert sum(run.kind == "sweep" for run in drawn) == sum(run.kind.startswith("mdl") for run in drawn) == 12
