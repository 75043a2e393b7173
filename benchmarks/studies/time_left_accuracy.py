"""Measure the accuracy of `evaluate`'s estimate of the time left, by replaying the leaderboard's entries.

After each task, it compares the work that the estimate expects with the work that the remaining runs really
took, in tokens. This leaves out the machine's speed, which `evaluate` measures as it goes. Nothing is
trained, but each model's tokenizer is loaded.

docs/speed.md reports the results.
"""

import argparse

from early_estimate_accuracy import quick_entries
from transformers import AutoTokenizer

from pib_bench import Entry
from pib_bench._util.cache import json_store
from pib_bench.benchmark.time_estimate import SETTLING_LADDERS, completed_work, remaining_work
from pib_bench.results.records import RunRecord
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan
from pib_bench.runs.shard import Shard
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows


class TokenizerOnlyBackbone:
    """A stand-in for an entry's model that has only what `Plan` needs, so that no weights are loaded."""

    def __init__(self, entry: Entry) -> None:
        self.info = entry.model
        if entry.model.kind == "lstm":
            self._tokenize_text = str.split
        else:
            self._tokenize_text = AutoTokenizer.from_pretrained(entry.model.name).encode

    def tokenize(self, texts: list[str]) -> list[list]:
        return list(map(self._tokenize_text, texts))

    def cache_key_settings(self, texts: list[str]) -> list[object]:
        return []


def estimated_over_real_work(entry: Entry) -> list[float]:
    """Return the estimated work left divided by the real work left, after each task from the third on."""
    tasks = entry.dataset.tasks
    protocol = entry.protocol.model_copy(update={"seeds": [1]})
    task_rows = load_rows([find_task(name) for name in tasks])
    backbone = TokenizerOnlyBackbone(entry)
    plan = Plan(backbone, protocol, tasks, task_rows, Shard(), json_store("runs", RunRecord), [])
    recorded = {(run.id, run.learning_rate): run for run in entry.runs}
    replay = [(run, recorded[run.id, run.trial_learning_rate or entry.learning_rate]) for run in plan.runs]
    # A task's ladder, which is its search for the number of counterexamples needed, marks its progress.
    ladder_ends = [index + 1 for index, run in enumerate(plan.runs) if run.id.kind == LADDER.name]
    return [
        remaining_work(plan.runs[end:], dict(replay[:end]), {}).likely / completed_work(replay[end:])
        for end in ladder_ends[SETTLING_LADDERS - 1 :]
    ]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Model | Estimated over real work, after three tasks | Lowest and highest, after any later one |")
    for entry in quick_entries():
        first, *later = estimated_over_real_work(entry)
        print(f"| {entry.model.name} | {first:.2f} | {min(later):.2f} to {max(later):.2f} |")


if __name__ == "__main__":
    main()
