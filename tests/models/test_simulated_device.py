"""The code for accelerators, run on a simulated one and compared with the CPU."""

import json
import os
import subprocess
import sys

import pytest

from helpers import ROOT

COMMANDS = [
    "evaluate bert",
    "evaluate lstm",
    "check bert",
    "check llama",
    "fix bert",
    "fix llama",
    "saliency bert",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory, session_cache):
    folder = tmp_path_factory.mktemp("simulated")
    script = ROOT / "tests" / "support" / "simulated_commands.py"
    environment = os.environ | {"PIB_BENCH_CACHE": str(session_cache)}
    process = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads((folder / "report.json").read_text())


def test_the_simulated_device_refuses_tensors_of_the_cpu(report):
    assert report["mixing is refused"]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_gives_what_it_gives_on_the_cpu(report, command):
    on_cpu, on_device = report[command]["cpu"], report[command]["auto"]
    assert on_device["events"]["host read"] > 0
    assert not on_cpu["events"]
    assert len(set(on_cpu["result"])) > 1
    assert on_device["result"] == pytest.approx(on_cpu["result"], rel=2e-3, abs=1e-5)


@pytest.mark.parametrize("command", [name for name in COMMANDS if "lstm" not in name])
def test_attention_never_runs_in_cudnn(report, command):
    events = report[command]["auto"]["events"]
    assert events["attention"] > events["cuDNN attention"] == 0


def test_the_lstm_never_runs_in_tf32_forwards_or_backwards(report):
    events = report["evaluate lstm"]["auto"]["events"]
    assert events["LSTM"] > events["TF32 LSTM"] == 0


def test_a_device_that_ignores_the_mask_of_packed_rows_is_refused(report):
    assert report["mask is checked"]


@pytest.mark.parametrize("command", ["fix bert", "fix llama"])
def test_fix_reads_from_the_device_once_an_epoch_and_not_at_each_step(report, command):
    one_epoch, three_epochs = (report[command][run]["events"] for run in ("auto", "longer"))
    # Each of two methods trains for two more epochs, which have four steps through two layers.
    assert three_epochs["attention"] - one_epoch["attention"] == 2 * 2 * 4 * 2
    assert three_epochs["host read"] - one_epoch["host read"] == 2 * 2


def test_fix_in_bfloat16_is_close_to_float32(report):
    mixed, exact = (report["fix bert"][run]["result"] for run in ("bfloat16", "cpu"))
    assert mixed != exact
    assert mixed == pytest.approx(exact, abs=0.1)
