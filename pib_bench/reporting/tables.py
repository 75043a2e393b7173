"""The MDL table, for a page, a spreadsheet or a paper."""

import csv
import io
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from pib_bench.results.entry import Entry, TaskResult
from pib_bench.results.summary import ratio_of
from pib_bench.terminal import figure

_LATEX_ESCAPES = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
)


class Column(NamedTuple):
    key: str
    heading: str
    style: str
    derive: Callable[[TaskResult], float | None] | None = None

    def value(self, task: TaskResult) -> float | None:
        return (self.derive or attrgetter(self.key))(task)

    def text(self, task: TaskResult) -> str:
        return figure(self.value(task), self.style)


COLUMNS = (
    Column("mdl_s_bits", "MDL(s), bits", ".0f"),
    Column("mdl_t_bits", "MDL(t), bits", ".0f"),
    Column("ratio", "Ratio", ".2f", ratio_of),
    Column("probe_s_accuracy", "s probe", ".1%"),
    Column("probe_t_accuracy", "t probe", ".1%"),
    Column("mean_f", "Mean F", ".3f"),
    Column("s_rate_star", "s-rate*", ".1%"),
)


def as_csv(entry: Entry) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["task", *(column.key for column in COLUMNS), "kept"])
    for name, task in entry.tasks.items():
        # A spreadsheet would run a name that begins like a formula.
        cell = f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
        writer.writerow([cell, *(column.value(task) for column in COLUMNS), str(task.kept).lower()])
    return text.getvalue()


def as_latex(entry: Entry) -> str:
    def line(*cells: str) -> str:
        return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * len(COLUMNS)}l}}",
        r"\toprule",
        line("Task", *(column.heading for column in COLUMNS), "Kept"),
        r"\midrule",
        *(
            line(name, *(column.text(task) for column in COLUMNS), "yes" if task.kept else "no")
            for name, task in entry.tasks.items()
        ),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
