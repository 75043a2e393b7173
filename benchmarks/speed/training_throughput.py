"""Measure rows per second for pib-bench, an earlier commit of it, and `transformers.Trainer`.

On a CPU, pib-bench runs one process per core, as `evaluate` does, and Trainer one thread per core, as it does
by default. On a GPU, pib-bench runs as many processes as `evaluate` would. These contenders take turns, so
that a change in the machine's load affects them alike. Each round has new batches, drawn from the grammar
tasks in turn, and the first round is only a warm-up.

docs/speed.md reports the results.
"""

import argparse
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from pib_bench._util.processes import WORKER_ENV, usable_cores
from pib_bench.executors.capacity import RUNS_PER_GPU
from pib_bench.models.bfloat16 import has_native_bfloat16
from pib_bench.models.fast_layers import arithmetic_name
from pib_bench.runs.early_estimate import stratified_order
from pib_bench.tasks.catalogue import find_task, list_tasks
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.sampling import draw_training_set
from pib_bench.training.loop import batches

ROOT = Path(__file__).parents[2]
WORKER_SCRIPT = Path(__file__).with_name("throughput_worker.py")
# The last release.
BASELINE_COMMIT = "88dd6ae"
MODELS = ["google-t5/t5-small", "google-bert/bert-base-uncased"]
BATCH_SIZE = 16
TIMED_ROUNDS = 4
BATCHES_PER_ROUND = {"cpu": 10, "cuda": 80}


class Contender:
    """One implementation under test: a group of worker processes that all process the same rows at once.

    Attributes:
        peak_bytes: The highest peak memory of any of the processes.
    """

    def __init__(
        self, settings: dict[str, Any], processes: int, source_folder: Path, stack: ExitStack
    ) -> None:
        """Start the workers on the `pib_bench` in `source_folder`. They end when `stack` closes."""
        environment = os.environ | {"PYTHONPATH": str(source_folder)}
        if not settings["trainer"]:
            environment |= WORKER_ENV
        command = [sys.executable, WORKER_SCRIPT]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._processes = [
            stack.enter_context(subprocess.Popen(command, env=environment, **pipes)) for _ in range(processes)
        ]
        self.peak_bytes = 0
        self._send(json.dumps(settings))

    def time_round(self, operation: str, round_index: int) -> float:
        """Return the seconds that one round's rows take at the combined throughput of all processes.

        It is infinite if a process has failed, as `torch.compile` does without a compiler.
        """
        self._send(f"{operation} {round_index}")
        replies = [process.stdout.readline() for process in self._processes]
        if not all(replies):
            return math.inf
        durations, peaks = zip(*map(json.loads, replies), strict=True)
        self.peak_bytes = max(peaks)
        return 1 / sum(1 / seconds for seconds in durations)

    def _send(self, line: str) -> None:
        for process in self._processes:
            if process.poll() is None:
                print(line, file=process.stdin)


def draw_rounds(batches_per_round: int) -> list[list[dict[str, Any]]]:
    """Draw each round's rows. A batch is from a single task, as in an evaluation, and no row comes twice."""
    task_names = stratified_order(sorted(task.name for task in list_tasks() if not task.synthetic))
    total_batches = (1 + TIMED_ROUNDS) * batches_per_round
    rows_per_task = BATCH_SIZE * math.ceil(total_batches / len(task_names))
    task_streams = [
        iter(draw_training_set(task_rows, 0.2, rows_per_task, seed=1).select(["text", "label"]).to_pylist())
        for task_rows in load_rows([find_task(name) for name in task_names])
    ]
    rows = []
    for stream in islice(cycle(task_streams), total_batches):
        rows += islice(stream, BATCH_SIZE)
    return batches(rows, BATCH_SIZE * batches_per_round)


def compare_contenders(model: str, arguments: argparse.Namespace, baseline_folder: Path) -> None:
    """Time every contender on one model, and print a table row for each."""
    device = torch.device(arguments.device)
    cores = usable_cores()
    rounds = draw_rounds(BATCHES_PER_ROUND[arguments.device])
    shared_settings = {"model": model, "device": arguments.device, "rounds": rounds}
    # Without hardware support, Trainer's bfloat16 is many times slower than its float32.
    use_bfloat16 = has_native_bfloat16(device) and not arguments.float32
    precisions = ["float32", "bfloat16"] if use_bfloat16 else ["float32"]
    fastest = precisions[-1]
    with ExitStack() as stack:

        def start_pib_bench(source_folder: Path) -> Contender:
            settings = shared_settings | {"precision": fastest, "threads": 1, "trainer": False}
            processes = cores if arguments.device == "cpu" else RUNS_PER_GPU
            return Contender(settings, processes, source_folder, stack)

        def start_trainer(precision: str, compiled: bool) -> Contender:
            settings = {"precision": precision, "threads": cores, "trainer": True, "compiled": compiled}
            return Contender(shared_settings | settings, 1, ROOT, stack)

        current_name = f"pib-bench, in {arithmetic_name(fastest, device)}"
        pib_bench_versions = {
            current_name: start_pib_bench(ROOT),
            f"pib-bench at {arguments.baseline}": start_pib_bench(baseline_folder),
        }
        trainers = {f"Trainer, {precision}": start_trainer(precision, False) for precision in precisions}
        if not arguments.no_compile:
            trainers[f"Trainer, {fastest}, compiled"] = start_trainer(fastest, True)
        contenders = pib_bench_versions | trainers

        turns = [(name, "train") for name in contenders] + [(name, "score") for name in pib_bench_versions]
        durations = {turn: [] for turn in turns}
        for round_index in range(1 + TIMED_ROUNDS):
            for name, operation in turns:
                durations[name, operation].append(contenders[name].time_round(operation, round_index))

    # Round 0 is the warm-up.
    timed_rows = sum(map(len, rounds[1:]))
    speeds = {turn: timed_rows / sum(durations[turn][1:]) for turn in turns}
    for name, contender in contenders.items():
        cells = [model.split("/")[-1], name]
        for operation in ("train", "score"):
            speed = speeds.get((name, operation))
            if speed:
                cells += [f"{speed:.1f}", f"{speeds[current_name, operation] / speed:.2f}"]
            else:
                cells += ["-", "-"]
        print(f"| {' | '.join(cells)} | {contender.peak_bytes / 1e9:.2f} |", flush=True)


def processor_name(device: str) -> str:
    """Return the name of the GPU, or that of the CPU with its instruction set."""
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpu_name = torch.cpu.get_capabilities().get("cpu_name") or platform.processor()
    return f"{cpu_name}, {torch.backends.cpu.get_cpu_capability()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--float32", action="store_true", help="run as on a device without bfloat16")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--baseline", default=BASELINE_COMMIT, help="the commit to compare with")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    arguments = parser.parse_args()
    print(f"{processor_name(arguments.device)}, {usable_cores()} cores, torch {torch.__version__}")
    print("| Model | Contender | Trained rows/s | Our speed-up | Scored rows/s | Our speed-up | Peak GB |")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(
            ["git", "archive", arguments.baseline, "pib_bench", "grammars"], cwd=ROOT
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for model in arguments.models:
            compare_contenders(model, arguments, Path(folder))


if __name__ == "__main__":
    main()
