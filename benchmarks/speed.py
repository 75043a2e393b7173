"""Rows a second on all cores: our engine, a plain padded loop and `transformers.Trainer`.

The engine takes a process a core, as `evaluate` does. The others take a thread a core, as they do by default.
On a GPU the engine takes the processes that `evaluate` puts on one, and the others one process.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import contenders
from contenders import Case, sweep_job

from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.executors.capacity import RUNS_PER_GPU

# Each with the rows that it is timed on.
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": 384,
    "google-t5/t5-small": 256,
    "google-bert/bert-base-uncased": 128,
}
GPU_ROWS = 1280
SENTENCES = {"short": "sva-base-lexical", "long": "gap-hard-length"}
# As under quick, and as under paper.
BATCH_SIZES_AND_DROPOUT = {16: False, 128: True}


def compare(model: str, rows: int, device: str) -> None:
    cores, spawn = usable_cores(), multiprocessing.get_context("spawn")
    processes = cores if device == "cpu" else RUNS_PER_GPU
    with ExitStack() as stack:
        ours = [stack.enter_context(process_pool(1, apart=True)) for _ in range(processes)]
        others = {
            contender: stack.enter_context(ProcessPoolExecutor(1, spawn))
            for contender in (contenders.plain_loop, contenders.trainer)
        }
        for batch_size, dropout in BATCH_SIZES_AND_DROPOUT.items():
            for length, task in SENTENCES.items():
                job = sweep_job(task, train_rows=rows, batch_size=batch_size, dropout=dropout)
                case = Case(model, job, threads=1, device=device)
                flops = [
                    call.result() for call in [pool.submit(contenders.useful_flops, case) for pool in ours]
                ]
                limited = ours if device == "cpu" else ours[:1]
                limits = [pool.submit(contenders.matrix_product_flops, device) for pool in limited]
                limit = sum(call.result() for call in limits)
                engines = [call.result() for call in [pool.submit(contenders.engine, case) for pool in ours]]
                plain, trainer = (
                    pool.submit(contender, replace(case, threads=cores)).result()
                    for contender, pool in others.items()
                )
                passes = sum(1 / timing.seconds for timing in engines)
                peaks = (max(timing.peak_bytes for timing in engines), plain.peak_bytes, trainer.peak_bytes)
                print(
                    f"| {model.split('/')[-1]} | {length} | {batch_size} | {rows * passes:.1f} "
                    f"| {passes * plain.seconds:.2f} | {passes * trainer.seconds:.2f} "
                    f"| {flops[0] * passes / limit:.0%} of {limit / 1e9:.0f} "
                    f"| {', '.join(f'{peak / 1e9:.1f}' for peak in peaks)} |",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    given = parser.parse_args()
    print(
        "| Model | Sentences | Batch | Rows a second | Times the plain loop | Times Trainer "
        "| Share of the limit in GFLOPS | Peak GB so far: a worker, plain, Trainer |"
    )
    for model in given.models:
        compare(model, MODELS.get(model, 128) if given.device == "cpu" else GPU_ROWS, given.device)


if __name__ == "__main__":
    main()
