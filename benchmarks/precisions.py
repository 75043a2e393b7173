"""Does bfloat16 change a result? Set its distance from float32 beside that between two seeds in float32.

Each file comes from `pib-bench evaluate --model MODEL --precision bfloat16`, and may be unfinished. It is
compared with the first seed of that model's entry on the board, on the tasks that it has. The gap is the mean
absolute difference of the tasks' values, and the bias their mean difference, both in log2.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from headline_estimate import ladder_entries

from pib_bench import Entry, read_entry
from pib_bench.results.parts import TaskResult
from pib_bench.runs.ladder_figures import from_doublings, task_doublings
from pib_bench.runs.summary import finished_tasks
from pib_bench.runs.task_clusters import cluster_of
from pib_bench.stats.estimates import difference

Tasks = dict[str, TaskResult]
MEASURES: dict[str, Callable[[TaskResult], float | None]] = {
    "Count": task_doublings,
    "MDL(s)": lambda task: task.mdl_s_bits and math.log2(task.mdl_s_bits),
    "MDL(t)": lambda task: task.mdl_t_bits and math.log2(task.mdl_t_bits),
}


def each_seed(entry: Entry) -> list[Tasks]:
    tasks = finished_tasks(entry, entry.runs, each_seed=True)
    return [
        {name: task.seeds[place] for name, task in tasks.items()}
        for place in range(len(entry.protocol.seeds))
    ]


def print_row(label: str, tasks: Tasks, filed: Tasks) -> None:
    headlines = [
        from_doublings(fmean(task_doublings(side[name]) for name in tasks)) for side in (tasks, filed)
    ]
    cells = [label, str(len(tasks)), "{:.1f} against {:.1f}".format(*headlines)]
    for measure in MEASURES.values():
        own, theirs = ([measure(side[name]) for name in tasks] for side in (tasks, filed))
        if None in own:
            cells.append("-")
            continue
        gap = fmean(abs(one - other) for one, other in zip(own, theirs, strict=True))
        bias = difference(own, theirs, list(map(cluster_of, tasks)))
        cells.append(f"{gap:.2f}, {bias.brief('+.2f')}")
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", default=sorted(Path(__file__).parent.glob("*.bfloat16.json")))
    board = {entry.model.weights_hash: entry for entry in ladder_entries()}
    measures = " | ".join(f"{name}: gap, bias" for name in MEASURES)
    print(f"| Against the filed seed 1 | Tasks | Headline | {measures} |")
    for entry in map(read_entry, parser.parse_args().entries):
        filed = board[entry.model.weights_hash]
        first, *others = each_seed(filed)
        print_row(f"{entry.model.name}, {entry.model.precision}", each_seed(entry)[0], first)
        for seed, tasks in zip(filed.protocol.seeds[1:], others, strict=True):
            print_row(f"{filed.model.name}, {filed.model.precision}, seed {seed}", tasks, first)
        print(f"Learning rates: {entry.learning_rate:g}, and {filed.learning_rate:g} on the board")


if __name__ == "__main__":
    main()
