"""Does the ratio order an entry's tasks better than each codelength alone: in either suite, and in both?

Give it one model's entries, such as one from `evaluate` and one from `evaluate --tasks extended`.
"""

import sys

from pib_bench import read_entry
from pib_bench.reporting.tables import MEASURES, difference_text
from pib_bench.runs.paired import ratio_advantage
from pib_bench.runs.summary import Finished, finished_tasks, ratio_of


def main() -> None:
    suites: dict[str, list[Finished]] = {"paper": [], "extended": []}
    for entry in map(read_entry, sys.argv[1:]):
        for name, task in finished_tasks(entry, entry.runs).items():
            if not (info := entry.dataset.tasks[name]).synthetic:
                suites["extended" if info.extended else "paper"].append(task)
    for suite, tasks in (*suites.items(), ("both", suites["paper"] + suites["extended"])):
        ratios = [ratio_of(task.result) or 0 for task in tasks if task.result.kept]
        harder = sum(ratio > 1 for ratio in ratios)
        print(f"{suite}: {len(ratios)} of {len(tasks)} tasks kept, and s is the harder in {harder}")
        for name, found in ratio_advantage(tasks).items():
            gap = difference_text(found, ".2f")
            print(f"  ratio {found.a:.2f}, {MEASURES[name]} alone {found.b:.2f}: {gap}")


if __name__ == "__main__":
    main()
