"""Test whether the ratio MDL(s) / MDL(t) predicts a model's results better than either codelength alone.

MDL(s) and MDL(t) are the bits that it costs a model to learn a task's shortcut and its right feature. The
script compares their rank correlations with the fine-tuning results: on the paper's tasks, on the extended
suite, and on both together. Give it one model's entries, such as one from `evaluate` and one from `evaluate
--tasks extended`. `data/t5-small.extended.json` is the latter for t5-small. Nothing is trained.

docs/results.md reports the results.
"""

import argparse

from pib_bench import read_entry
from pib_bench.reporting.metric_text import MDL_FORMULAS, format_difference
from pib_bench.runs.aggregate import FinishedTask, task_mdl_ratio
from pib_bench.runs.differences import ratio_advantage
from pib_bench.runs.summary import finished_tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="+", help="JSON files that `evaluate` wrote for one model")
    arguments = parser.parse_args()
    tasks_by_suite: dict[str, list[FinishedTask]] = {"paper": [], "extended": []}
    for entry in map(read_entry, arguments.entries):
        for name, task in finished_tasks(entry, entry.runs).items():
            task_info = entry.dataset.tasks[name]
            if not task_info.synthetic:
                tasks_by_suite["extended" if task_info.extended else "paper"].append(task)
    tasks_by_suite["both"] = tasks_by_suite["paper"] + tasks_by_suite["extended"]

    for suite, tasks in tasks_by_suite.items():
        ratios = [task_mdl_ratio(task.result) or 0 for task in tasks if task.result.kept]
        harder_shortcuts = sum(ratio > 1 for ratio in ratios)
        print(f"{suite}: {len(ratios)} of {len(tasks)} tasks kept, and s is the harder in {harder_shortcuts}")
        for name, advantage in ratio_advantage(tasks).items():
            print(
                f"  ratio {advantage.a:.2f}, {MDL_FORMULAS[name]} alone {advantage.b:.2f}: "
                f"{format_difference(advantage, '.2f')}"
            )


if __name__ == "__main__":
    main()
