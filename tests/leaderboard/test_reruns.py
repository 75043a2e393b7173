"""What `validate --rerun` makes of repeats."""

import random

import pytest
import torch

from helpers import ROOT, filed_entry, lstm_entry, saved_entry, variant
from pib_bench import PibBenchError, RunRecord, leaderboard, load_protocol
from pib_bench.leaderboard.repeats import SAME, Repeat, repeat_faults, sample_runs
from pib_bench.models.threads import on_threads
from pib_bench.runs.summary import make_entry


def scaled(run, factor, spared=0):
    bits = [bits * (1 if place < spared else factor) for place, bits in enumerate(run.block_bits)]
    return run.model_copy(update={"block_bits": bits})


def with_model(entry, **changes):
    return entry.model_copy(update={"model": entry.model.model_copy(update=changes)})


def with_more_right(run, rows, partition="s_only"):
    zeros, ones = run.confusion[partition]
    return run.model_copy(update={"confusion": run.confusion | {partition: (zeros + rows, ones - rows)}})


def faults(entry, honest, edited):
    """Judge an entry in which `edited` runs stand for `honest` ones, which the repeats give again."""
    swaps = {run.key: run for run in edited}
    claimed = make_entry(entry, [swaps.get(run.key, run) for run in entry.runs])
    return " ".join(repeat_faults(claimed, list(map(Repeat, edited, honest))))


@pytest.fixture(scope="module")
def entry():
    return filed_entry("t5-small")


@pytest.fixture(scope="module")
def sweeps(entry):
    return [run for run in entry.runs if run.kind == "sweep" and 20 < run.confusion["s_only"][1] < 180][:12]


def test_a_rerun_tells_real_runs_from_invented_ones(cli, monkeypatch, all_rows):
    entry = lstm_entry()
    place = next(
        n for n, run in enumerate(entry.runs) if (run.task, run.kind) == ("sva-base-lexical", "mdl_s")
    )
    monkeypatch.setattr("pib_bench.leaderboard.spot_check.sample_runs", lambda it, *_: [it.runs[place]])
    code, printed = cli("leaderboard", "validate", saved_entry(entry), "--rerun", 1)
    assert code == 0 and "1 of 1 repeat gave much the same" in printed and "cannot prove" in printed
    runs = list(entry.runs)
    runs[place] = scaled(runs[place], 0.5)
    invented = saved_entry(make_entry(entry, runs))
    assert cli("leaderboard", "validate", invented)[0] == 0
    code, printed = cli("leaderboard", "validate", invented, "--rerun", 1)
    assert code == 1 and "Repeating the mdl_s run on sva-base-lexical" in printed


@pytest.mark.parametrize("made_on", [1, 3])
def test_a_rerun_accepts_the_rounding_of_a_worker_and_of_a_lone_process(monkeypatch, all_rows, made_on):
    entry = lstm_entry()
    stated = next(run for run in entry.runs if run.kind == "mdl_t")
    monkeypatch.setattr("pib_bench.leaderboard.spot_check.sample_runs", lambda *_: [stated])
    monkeypatch.setattr(
        "pib_bench.leaderboard.spot_check.run_job",
        lambda *_: stated if torch.get_num_threads() == made_on else scaled(stated, 2),
    )
    with on_threads(3):
        assert leaderboard.validate(saved_entry(entry), rerun=1) == entry
        assert torch.get_num_threads() == 3


def test_a_rerun_also_starts_codes_outside_its_draw(monkeypatch, all_rows):
    entry = lstm_entry()
    monkeypatch.setattr("pib_bench.leaderboard.spot_check.sample_runs", lambda *_: [])
    assert leaderboard.validate(saved_entry(entry), rerun=3) == entry
    invented = make_entry(entry, [scaled(run, 0.98) for run in entry.runs])
    with pytest.raises(PibBenchError, match=r"gave a code that starts 0\.02"):
        leaderboard.validate(saved_entry(invented), rerun=1)


def test_one_repeat_that_diverges_or_one_unstable_calibration_run_fails_nothing(entry):
    probe, trial = (next(run for run in entry.runs if run.kind == kind) for kind in ("mdl_t", "calibration"))
    lost = probe.model_copy(update={"diverged": True, "block_bits": [], "block_rows": [], "confusion": {}})
    for repeat in (Repeat(probe, lost), Repeat(trial, scaled(trial, 5, spared=2))):
        assert repeat.move() and not any(repeat_faults(entry, [repeat]))


def test_a_run_that_is_only_said_to_fit_counts_as_moved(sweeps):
    unfit, claimed = (sweeps[0].model_copy(update={"fitted": fitted}) for fitted in (False, True))
    assert Repeat(claimed, unfit).move() == "a run that did not fit its training set"


def test_one_tipped_run_among_honest_ones_passes(entry):
    runs = [run for run in entry.runs if "t_only" in run.confusion][:4]
    tipped = runs[0].model_copy(update={"confusion": runs[0].confusion | {"t_only": (100, 100)}})
    assert Repeat(tipped, runs[0]).move() and not faults(entry, runs, [tipped, *runs[1:]])


def test_too_many_far_moves_fail_whichever_way_they_go_and_near_ones_do_not(entry, sweeps):
    far = [with_more_right(run, 45 if run.confusion["s_only"][1] > 100 else -45) for run in sweeps]
    assert faults(entry, sweeps, far).startswith("12 of 12 repeats lie far off")
    assert "far off" not in faults(with_model(entry, precision="bfloat16"), sweeps, far)
    assert not faults(entry, sweeps, [with_more_right(run, 10 * (-1) ** n) for n, run in enumerate(sweeps)])


@pytest.mark.parametrize("version", [1, 2])
def test_one_code_that_starts_elsewhere_fails(version):
    entry = filed_entry("t5-small", version)
    probe = next(run for run in entry.runs if run.kind == "mdl_t")
    edited = Repeat(scaled(probe, 1.01), probe)
    assert edited.start_gap == pytest.approx(0.01 * max(probe.block_bits[:2]) / 16)
    assert "gave a code that starts 0.01" in next(repeat_faults(entry, [edited]))
    assert not any(repeat_faults(entry, [Repeat(scaled(probe, 1.01, spared=2), probe)]))
    others = [
        entry.model_copy(update={"protocol": it})
        for it in (load_protocol("paper"), variant("quick@2", {"dropout": True}))
    ]
    for looser in (with_model(entry, precision="bfloat16"), with_model(entry, lora_rank=8), *others):
        assert not any(repeat_faults(looser, [edited]))
    assert "bits, where the entry has" in next(repeat_faults(entry, [Repeat(scaled(probe, 5, 2), probe)]))


def test_no_probe_of_another_seed_passes_for_the_entrys():
    entry = filed_entry("t5-small", 2)
    first, second = ([run for run in entry.runs if run.kind == "mdl_t" and run.seed == n] for n in (1, 2))
    assert len(first) == 20
    assert all("starts" in next(repeat_faults(entry, [pair])) for pair in map(Repeat, first, second))


def test_the_measured_repeats_of_an_honest_entry_pass():
    entry = filed_entry("t5-small", 2)
    stated = {run.key: run for run in entry.runs}
    lines = (ROOT / "benchmarks/repeats.jsonl").read_text(encoding="utf-8").splitlines()
    again = map(RunRecord.model_validate_json, lines)
    repeats = [Repeat(stated[run.key], run) for run in again if run.key in stated]
    # Most of them move, which is why only far moves are counted.
    assert sum(bool(repeat.move(SAME)) for repeat in repeats) > len(repeats) / 2
    assert not any(repeat_faults(entry, repeats))


def test_a_third_of_the_draw_is_probes_and_their_moves_are_not_diluted_by_honest_runs(entry):
    drawn = sample_runs(entry, 24, random.Random(0))
    assert sum(run.rate == 0.2 for run in drawn) == sum(run.kind.startswith("mdl") for run in drawn) == 8
    assert sorted(run.key for run in sample_runs(entry, 999, random.Random(0))) == sorted(
        run.key for run in entry.runs
    )
    edited = [scaled(run, 2, spared=2) if run.kind.startswith("mdl") else run for run in drawn]
    assert faults(entry, drawn, edited).startswith("8 of 8 repeats of probes lie far off")


def test_a_drift_within_the_tolerance_shows(entry, sweeps):
    edited = [with_more_right(run, 1) for run in sweeps]
    assert not any(Repeat(*pair).move(SAME) for pair in zip(edited, sweeps, strict=True))
    # All of 7 go one way once in 128 times, and all of 6 once in 64.
    assert "Of 7 runs whose repeats change its mean F, 7 raise it" in faults(entry, sweeps[:7], edited[:7])
    assert not faults(entry, sweeps[:6], edited[:6])
    assert "mean F" not in faults(entry, sweeps, [with_more_right(run, -1) for run in sweeps])


def test_a_drift_towards_a_higher_correlation_shows_and_noise_of_its_size_does_not(entry):
    probes = [run for run in entry.runs if run.kind == "mdl_s"]

    def place(figure, name):
        return sorted(entry.tasks, key=lambda other: figure(entry.tasks[other])).index(name)

    def wanted(run):
        gap = place(lambda task: task.mean_f, run.task) - place(
            lambda t: t.mdl_s_bits / t.mdl_t_bits, run.task
        )
        return (gap > 0) - (gap < 0)

    assert "predictability" in faults(
        entry, probes, [scaled(run, 1 + 0.0005 * wanted(run)) for run in probes]
    )
    rng = random.Random(0)
    assert not faults(entry, probes, [scaled(run, 1 + rng.uniform(-0.0005, 0.0005)) for run in probes])


def test_a_draw_covers_whole_tasks():
    entry = filed_entry("t5-small", 2)
    drawn = sample_runs(entry, 24, random.Random(0))
    first = {run.task for run in drawn[:3]}
    assert len(first) == 1
    whole = {run.key for run in entry.runs if run.task in first and run.kind != "calibration"}
    assert len(whole) == 10 and whole <= {run.key for run in drawn}


def test_probes_that_were_pushed_past_a_perfect_correlation_show(entry):
    """Each ratio overshoots the one that its mean F asks for, so undoing one run alone shows nothing."""
    ratios = {name: task.mdl_s_bits / task.mdl_t_bits for name, task in entry.tasks.items()}
    by_f = sorted(ratios, key=lambda name: entry.tasks[name].mean_f)
    wanted = dict(zip(by_f, sorted(ratios.values()), strict=True))
    probes = [run for run in entry.runs if run.kind in ("mdl_s", "mdl_t")]
    powers = {"mdl_s": 0.6, "mdl_t": -0.6}
    edited = [scaled(run, (wanted[run.task] / ratios[run.task]) ** powers[run.kind], 2) for run in probes]
    assert "change its predictability" in faults(entry, probes, edited)
