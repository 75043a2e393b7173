"""How well an entry's seeds agree, task by task."""

from itertools import combinations
from operator import itemgetter
from statistics import fmean

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.tables import VERDICTS, task_needed_text
from pib_bench.results.entry import Entry
from pib_bench.results.parts import AnyTaskResult, LadderResult
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.runs.summary import finished_tasks, ratio_of

_Line = tuple[str, list[AnyTaskResult]]


def by_seed(entry: Entry) -> dict[str, list[AnyTaskResult]]:
    """Return each seed's own figures for each task. Empty with one seed."""
    tasks = finished_tasks(entry, entry.runs, each_seed=True)
    return {name: task.seeds for name, task in tasks.items() if len(task.seeds) > 1}


def seed_columns(entry: Entry) -> Columns:
    def column(place: int, seed: int) -> Column[_Line]:
        def text(line: _Line) -> str:
            task = line[1][place]
            lead = (
                task_needed_text(task)
                if isinstance(task, LadderResult)
                else format_optional(task.worst_accuracy, ".0%")
            )
            return f"{lead}, {VERDICTS[task.verdict or 'unlearned']}"

        def detail(line: _Line) -> str:
            task = line[1][place]
            return f"mean F {format_optional(task.mean_f, '.3f')}, ratio {format_optional(ratio_of(task), '.2f')}"

        return Column(f"Seed {seed}", text, detail=detail)

    return [Column("Task", itemgetter(0)), *(column(*seed) for seed in enumerate(entry.protocol.seeds))]


def agreement_of(tasks: dict[str, list[AnyTaskResult]]) -> str:
    same = sum(len({seed.verdict for seed in seeds}) == 1 for seeds in tasks.values())
    words = f"The seeds give the same verdict in {same} of {pluralize(len(tasks), 'task')}."
    if gaps := [
        abs((task_doublings(a) or 0) - (task_doublings(b) or 0))
        for seeds in tasks.values()
        for a, b in combinations(seeds, 2)
        if isinstance(a, LadderResult)
    ]:
        return (
            f"{words} On average, two seeds' counts for a task differ by a factor of {2 ** fmean(gaps):.1f}."
        )
    pairs = [
        (abs(a.mean_f - b.mean_f), abs(a.worst_accuracy - b.worst_accuracy))
        for seeds in tasks.values()
        for a, b in combinations(seeds, 2)
        if a.mean_f is not None and b.mean_f is not None
        if a.worst_accuracy is not None and b.worst_accuracy is not None
    ]
    if not pairs:
        return words
    f, worst = map(fmean, zip(*pairs, strict=True))
    return (
        f"{words} On average, two seeds differ by {f:.3f} in a task's mean F, "
        f"and by {100 * worst:.0f} points in its worst partition."
    )
