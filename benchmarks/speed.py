"""Rows a second on all cores: the engine, an earlier commit's, and each setting of `transformers.Trainer`.

An engine takes a process a core, as `evaluate` does, and Trainer a thread a core, as it does by default.
On a GPU an engine takes the processes that `evaluate` puts on one. The contenders take turns. Every round has
batches that none of them has seen, from the ranked tasks in turn, and the first round only warms up.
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
from pib_bench.models.bfloat16 import has_fast_products
from pib_bench.models.tuning import arithmetic_name
from pib_bench.runs.task_order import spread_order
from pib_bench.tasks.catalogue import find_task, list_tasks
from pib_bench.tasks.mixes import rate_mix
from pib_bench.tasks.rows import load_rows
from pib_bench.training.loop import batches

ROOT = Path(__file__).parents[1]
# The last release.
BASELINE = "88dd6ae"
MODELS = ["google-t5/t5-small", "google-bert/bert-base-uncased"]
BATCH_SIZE, ROUNDS = 16, 4
BATCHES_A_ROUND = {"cpu": 10, "cuda": 80}


class Contender:
    """Some processes that hold one case, and work on it at the same time."""

    def __init__(self, case: dict[str, Any], processes: int, code: Path, stack: ExitStack) -> None:
        settings = os.environ | {"PYTHONPATH": str(code)} | ({} if case["trainer"] else WORKER_ENV)
        command = [sys.executable, Path(__file__).with_name("contenders.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._processes = [
            stack.enter_context(subprocess.Popen(command, env=settings, **pipes)) for _ in range(processes)
        ]
        self.peak_bytes = 0
        self._send(json.dumps(case))

    def seconds(self, work: str, number: int) -> float:
        """Time a round, as its share of all processes' work. Infinite if the contender has failed."""
        self._send(f"{work} {number}")
        replies = [process.stdout.readline() for process in self._processes]
        if not all(replies):
            # As `torch.compile` does without a compiler.
            return math.inf
        seconds, peaks = zip(*map(json.loads, replies), strict=True)
        self.peak_bytes = max(peaks)
        return 1 / sum(1 / each for each in seconds)

    def _send(self, line: str) -> None:
        for process in self._processes:
            if process.poll() is None:
                print(line, file=process.stdin)


def fresh_rounds(batches_a_round: int) -> list[list[dict[str, Any]]]:
    """Draw each round's rows. A batch is of one task, as in an evaluation, and no row comes twice."""
    names = spread_order(sorted(task.name for task in list_tasks() if not task.synthetic))
    wanted = (1 + ROUNDS) * batches_a_round
    size = BATCH_SIZE * math.ceil(wanted / len(names))
    pools = [
        iter(rate_mix(rows, 0.2, size, seed=1).select(["text", "label"]).to_pylist())
        for rows in load_rows([find_task(name) for name in names])
    ]
    drawn = [row for pool in islice(cycle(pools), wanted) for row in islice(pool, BATCH_SIZE)]
    return batches(drawn, BATCH_SIZE * batches_a_round)


def compare(model: str, given: argparse.Namespace, baseline: Path) -> None:
    on_cpu, cores = given.device == "cpu", usable_cores()
    case = {"model": model, "device": given.device, "rounds": fresh_rounds(BATCHES_A_ROUND[given.device])}
    # Without the instructions, Trainer's bfloat16 is many times slower than its float32.
    native = has_fast_products(torch.device(given.device)) and not given.float32
    precisions = ["float32", "bfloat16"] if native else ["float32"]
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
            f"pib-bench at {given.baseline}": engine(precisions[-1], baseline),
        }
        trainers = {f"Trainer, {precision}": trainer(precision, False) for precision in precisions}
        if not given.no_compile:
            trainers[f"Trainer, {precisions[-1]}, compiled"] = trainer(precisions[-1], True)
        contenders = engines | trainers
        turns = [*((name, "train") for name in contenders), *((name, "score") for name in engines)]
        _, *rounds = (
            {(name, work): contenders[name].seconds(work, number) for name, work in turns}
            for number in range(1 + ROUNDS)
        )
    rows = sum(map(len, case["rounds"][1:]))
    speeds = {turn: rows / sum(seconds[turn] for seconds in rounds) for turn in turns}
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
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--float32", action="store_true", help="as on a device without bfloat16")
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
