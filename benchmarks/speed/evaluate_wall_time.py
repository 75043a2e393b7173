"""Time `pib-bench evaluate` from start to exit, against a plain float32 PyTorch loop over as many rows.

The loop is one process with one thread per core. For each task, it trains with AdamW on as many padded
batches as the evaluation did, and scores as many without gradients. It does a tenth of that work, and its
time is multiplied by ten. Its imports and model loading are not counted.

docs/speed.md reports the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import torch
from throughput_worker import LEARNING_RATE, RECIPE, MeanPooledClassifier
from training_throughput import processor_name
from transformers import AutoTokenizer

from pib_bench import Entry, read_entry
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.sampling import draw_training_set
from pib_bench.training.loop import batches

# The first two tasks that `evaluate` runs.
TASKS = "gap-hard-lexical,sva-hard-plural"
# The plain loop runs one batch in this many.
SUBSAMPLING = 10


def time_evaluate_command(model: str, tasks: str, precision: str) -> tuple[float, Entry]:
    """Return the command's seconds and its entry. The cache is empty, so it also has to generate its data."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "entry.json"
        options = ["--model", model, "--tasks", tasks, "--precision", precision, "--output", output]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "pib_bench", "evaluate", *options],
            env=os.environ | {"PIB_BENCH_CACHE": folder},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - started, read_entry(output)


def time_plain_loop(entry: Entry) -> float:
    """Estimate the seconds that a plain loop takes to train on and score as many rows as an entry's runs."""
    tokenizer = AutoTokenizer.from_pretrained(entry.model.name)
    model = MeanPooledClassifier(entry.model.name).eval()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0)

    def batch_loss(batch: list[dict]) -> torch.Tensor:
        texts = [row["text"] for row in batch]
        labels = torch.tensor([row["label"] for row in batch])
        inputs = tokenizer(texts, padding=True, return_token_type_ids=False, return_tensors="pt")
        return model(**inputs, labels=labels)["loss"]

    trained_by_task = Counter()
    scored_by_task = Counter()
    for run in entry.runs:
        trained_by_task[run.task] += run.trained_rows
        scored_by_task[run.task] += run.scored_rows
    rows_per_timed_batch = SUBSAMPLING * RECIPE.batch_size
    seconds = 0.0
    for task_rows in load_rows([find_task(name) for name in trained_by_task]):
        task_name = task_rows.task.name
        stream = cycle(
            batches(draw_training_set(task_rows, 0.05, 1280, seed=1).to_pylist(), RECIPE.batch_size)
        )
        started = time.perf_counter()
        for batch in islice(stream, round(trained_by_task[task_name] / rows_per_timed_batch)):
            batch_loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            for batch in islice(stream, round(scored_by_task[task_name] / rows_per_timed_batch)):
                batch_loss(batch)
        seconds += time.perf_counter() - started
    return SUBSAMPLING * seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tasks", default=TASKS)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    command_seconds, entry = time_evaluate_command(arguments.model, arguments.tasks, arguments.precision)
    loop_seconds = time_plain_loop(entry)
    print(f"{processor_name('cpu')}, torch {torch.__version__}, {entry.cost}")
    print(f"evaluate in {entry.model.precision}: {command_seconds:.0f} s. Plain loop: {loop_seconds:.0f} s.")
    print(f"Our speed-up: {loop_seconds / command_seconds:.2f}")


if __name__ == "__main__":
    main()
