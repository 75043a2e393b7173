"""By what factor does the estimate of the time left miss, as the board's entries are replayed?

This compares the work that the estimate expects with the work that the remaining runs took, in tokens.
It leaves out the machine's speed, which `evaluate` measures as it goes.
"""

from headline_estimate import ladder_entries
from transformers import AutoTokenizer

from pib_bench import Entry
from pib_bench._util.cache import json_store
from pib_bench.benchmark.estimate import SETTLING_LADDERS
from pib_bench.benchmark.work_left import work_done, work_left
from pib_bench.results.parts import RunRecord
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan
from pib_bench.runs.shard import Shard
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows


class TokenizerOnly:
    """As much of an entry's model as planning needs."""

    def __init__(self, entry: Entry) -> None:
        self.info = entry.model
        is_lstm = entry.model.kind == "lstm"
        self._split = str.split if is_lstm else AutoTokenizer.from_pretrained(entry.model.name).encode

    def tokenize(self, texts: list[str]) -> list[list]:
        return list(map(self._split, texts))

    def reading(self, texts: list[str]) -> list[object]:
        return []


def misses(entry: Entry) -> list[float]:
    """Return the expected work over the real work after each ladder, from the third on."""
    tasks, protocol = entry.dataset.tasks, entry.protocol.model_copy(update={"seeds": [1]})
    rows = load_rows([find_task(name) for name in tasks])
    plan = Plan(TokenizerOnly(entry), protocol, tasks, rows, Shard(), json_store("runs", RunRecord), [])
    filed = {(run.id, run.learning_rate): run for run in entry.runs}
    records = [(run, filed[run.id, run.trial_learning_rate or entry.learning_rate]) for run in plan.runs]
    ends = [place + 1 for place, run in enumerate(plan.runs) if run.id.kind == LADDER.name]
    return [
        work_left(plan.runs[end:], dict(records[:end]), {}).likely / work_done(records[end:])
        for end in ends[SETTLING_LADDERS - 1 :]
    ]


def main() -> None:
    print("| Model | Expected over real, after three ladders | Least and most, after any later one |")
    for entry in ladder_entries():
        first, *later = misses(entry)
        print(f"| {entry.model.name} | {first:.2f} | {min(later):.2f} to {max(later):.2f} |")


if __name__ == "__main__":
    main()
