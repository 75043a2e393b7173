"""Rows a second on all cores: the engine, an earlier commit's, and each setting of `transformers.Trainer`.

An engine takes a process a core, as `evaluate` does, and Trainer a thread a core, as it does by default.
On a GPU an engine takes the processes that `evaluate` puts on one. The contenders take turns, and each figure
is the median of its rounds, after one that warms up.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import torch

from pib_bench._util.processes import WORKER_ENV, usable_cores
from pib_bench.executors.capacity import RUNS_PER_GPU
from pib_bench.models.bfloat16 import has_fast_products
from pib_bench.models.tuning import arithmetic_name
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.mixes import rate_mix
from pib_bench.tasks.rows import load_rows

ROOT = Path(__file__).parents[1]
# The last commit whose default on a CPU was float32 by MKL.
BASELINE = "2d157c1"
# Each with the rows that a round trains on. It scores three times as many.
MODELS = {"google-t5/t5-small": 160, "google-bert/bert-base-uncased": 64}
GPU_ROWS = 1280
ROUNDS = 3


class Contender:
    """Some processes that hold one case, and work on it at the same time."""

    def __init__(self, case: dict[str, Any], processes: int, code: Path, stack: ExitStack) -> None:
        settings = os.environ | {"PYTHONPATH": str(code)} | ({} if case["trainer"] else WORKER_ENV)
        command = [sys.executable, Path(__file__).with_name("contenders.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._processes = [
            stack.enter_context(subprocess.Popen(command, env=settings, **pipes)) for _ in range(processes)
        ]
        self._rows = {"train": len(case["texts"]), "score": len(case["scored"])}
        self.peak_bytes = 0
        self._send(json.dumps(case))

    def rows_a_second(self, work: str) -> float:
        """Return 0 if the contender has failed, as `torch.compile` does without a compiler."""
        self._send(work)
        replies = [process.stdout.readline() for process in self._processes]
        if not all(replies):
            return 0
        seconds, peaks = zip(*map(json.loads, replies), strict=True)
        self.peak_bytes = max(peaks)
        return sum(self._rows[work] / each for each in seconds)

    def _send(self, line: str) -> None:
        for process in self._processes:
            if process.poll() is None:
                print(line, file=process.stdin)


def compare(model: str, given: argparse.Namespace, baseline: Path) -> None:
    on_cpu, cores = given.device == "cpu", usable_cores()
    size = MODELS.get(model, 64) if on_cpu else GPU_ROWS
    mix = rate_mix(*load_rows([find_task(given.task)]), 0.2, 3 * size, seed=1)
    texts, labels = mix["text"].to_pylist(), mix["label"].to_pylist()
    case = {
        "model": model,
        "device": given.device,
        "texts": texts[:size],
        "labels": labels[:size],
        "scored": texts,
    }
    # Without the instructions, Trainer's bfloat16 is many times slower than its float32.
    precisions = ["float32", "bfloat16"] if has_fast_products(torch.device(given.device)) else ["float32"]
    with ExitStack() as stack:

        def engine(precision: str, code: Path) -> Contender:
            own = case | {"precision": precision, "threads": 1, "trainer": False}
            return Contender(own, cores if on_cpu else RUNS_PER_GPU, code, stack)

        def trainer(precision: str, compiled: bool) -> Contender:
            own = case | {"precision": precision, "threads": cores, "trainer": True, "compiled": compiled}
            return Contender(own, 1, ROOT, stack)

        ours = arithmetic_name(precisions[-1], torch.device(given.device))
        engines = {
            f"pib-bench, in {ours}": engine(precisions[-1], ROOT),
            f"pib-bench at {given.baseline}": engine("float32" if on_cpu else precisions[-1], baseline),
        }
        trainers = {
            f"Trainer, {precision}{', compiled' if compiled else ''}": trainer(precision, compiled)
            for precision in precisions
            for compiled in ([False] if given.no_compile else [False, True])
        }
        contenders = engines | trainers
        turns = [*((name, "train") for name in contenders), *((name, "score") for name in engines)]
        _, *rounds = (
            {turn: contenders[turn[0]].rows_a_second(turn[1]) for turn in turns} for _ in range(1 + ROUNDS)
        )
    speeds = {turn: median(found[turn] for found in rounds) for turn in turns}
    lead = next(iter(engines))
    for name, contender in contenders.items():
        cells = [
            f"{speed:.1f} | {speeds[lead, work] / speed:.2f}"
            if (speed := speeds.get((name, work)))
            else "- | -"
            for work in ("train", "score")
        ]
        print(
            f"| {model.split('/')[-1]} | {name} | {' | '.join(cells)} | {contender.peak_bytes / 1e9:.2f} |",
            flush=True,
        )


def processor_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    found = torch.cpu.get_capabilities()
    return f"{found.get('cpu_name') or platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--task", default="sva-base-lexical")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--baseline", default=BASELINE, help="the commit to compare with")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    given = parser.parse_args()
    print(f"{processor_name(given.device)}, {usable_cores()} cores, torch {torch.__version__}")
    print(
        "| Model | Contender | Rows trained a second | Our lead | Rows scored a second | Our lead | Peak GB |"
    )
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(
            ["git", "archive", given.baseline, "pib_bench", "grammars"], cwd=ROOT
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for model in given.models:
            compare(model, given, Path(folder))


if __name__ == "__main__":
    main()
