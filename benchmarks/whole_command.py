"""Time `pib-bench evaluate`, from start to exit, against a plain float32 loop that does as much work.

The loop is one process with a thread a core. It steps with AdamW on as many padded batches of each task as
the entry's runs did, and scores as many without gradients. It does a tenth of that work, and its time is
multiplied by ten. Its imports and loading are not counted.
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
from contenders import LEARNING_RATE, RECIPE, MeanPooled
from speed import processor_name
from transformers import AutoTokenizer

from pib_bench import Entry, read_entry
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.mixes import rate_mix
from pib_bench.tasks.rows import load_rows
from pib_bench.training.loop import batches

# The first two of evaluate's order.
TASKS = "gap-hard-lexical,sva-hard-plural"
SAMPLING = 10


def timed_command(model: str, tasks: str, precision: str) -> tuple[float, Entry]:
    """Run the command with an empty cache, so that it also generates its rows."""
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


def plain_loop_seconds(entry: Entry) -> float:
    tokenizer, model = AutoTokenizer.from_pretrained(entry.model.name), MeanPooled(entry.model.name).eval()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0)

    def loss_of(batch: list[dict]) -> torch.Tensor:
        texts, labels = [row["text"] for row in batch], torch.tensor([row["label"] for row in batch])
        inputs = tokenizer(texts, padding=True, return_token_type_ids=False, return_tensors="pt")
        return model(**inputs, labels=labels)["loss"]

    trained, scored, seconds = Counter(), Counter(), 0.0
    for run in entry.runs:
        trained[run.task] += run.trained_rows
        scored[run.task] += run.scored_rows
    rows_a_timed_batch = SAMPLING * RECIPE.batch_size
    for rows in load_rows([find_task(name) for name in trained]):
        stream = cycle(batches(rate_mix(rows, 0.05, 1280, seed=1).to_pylist(), RECIPE.batch_size))
        started = time.perf_counter()
        for batch in islice(stream, round(trained[rows.task.name] / rows_a_timed_batch)):
            loss_of(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), RECIPE.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            for batch in islice(stream, round(scored[rows.task.name] / rows_a_timed_batch)):
                loss_of(batch)
        seconds += time.perf_counter() - started
    return SAMPLING * seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tasks", default=TASKS)
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    ours, entry = timed_command(given.model, given.tasks, given.precision)
    plain = plain_loop_seconds(entry)
    print(f"{processor_name('cpu')}, torch {torch.__version__}, {entry.cost}")
    print(f"evaluate in {entry.model.precision}: {ours:.0f} s. Plain loop: {plain:.0f} s.")
    print(f"Our lead: {plain / ours:.2f}")


if __name__ == "__main__":
    main()
