"""An entry's results in words and tables."""

from collections.abc import Collection

from rich.console import Group

from pib_bench._util.terminal import count, figure, percent, table
from pib_bench.reporting.columns import as_terminal
from pib_bench.reporting.tables import (
    CORRELATION_COLUMNS,
    MDL_S,
    MDL_T,
    MEAN_F,
    RATIO,
    TaskRow,
    correlation_rows,
)
from pib_bench.runs.correlation import MIN_TASKS
from pib_bench.runs.probe import KEPT_ACCURACY
from pib_bench.runs.summary import DIVERGED
from pib_bench.schema.entry import LSTM_NAME, Correlation, Entry, ModelInfo, TaskResult

_SIGNIFICANT = 0.05
_LINE_COLUMNS = (MDL_S, MDL_T, RATIO, MEAN_F)


def model_label(model: ModelInfo) -> str:
    marks = {
        "random weights": model.random_init and model.name != LSTM_NAME,
        "LoRA": model.lora_rank,
        model.precision: model.precision != "float32",
    }
    return model.name + "".join(f" ({mark})" for mark, holds in marks.items() if holds)


def task_heading(rates: list[float], name_width: int) -> str:
    """Write the heading over `task_line`s, which are printed one at a time and so have fixed widths."""
    start = " ".join(["Task".ljust(name_width), *(column.heading for column in _LINE_COLUMNS)])
    columns = " ".join(percent(rate).rjust(4) for rate in sorted(rates))
    return f"{'':<{len(start)}}  s_only error at rate\n{start}  {columns}"


def task_line(row: TaskRow, name_width: int) -> str:
    cells = " ".join(column.cell(row).rjust(len(column.heading)) for column in _LINE_COLUMNS)
    errors = " ".join(f"{figure(result.errors.get('s_only'), '.0%'):>4}" for result in row.result.rates)
    dropped = "" if row.result.kept else f"  not kept: {row.result.reason}"
    return f"{row.task:<{name_width}} {cells}  {errors}{dropped}"


def closing_report(entry: Entry) -> Group:
    own = [task for name, task in entry.tasks.items() if entry.dataset.tasks[name].own_data]
    return _own_data_report(own[0]) if own else correlation_report(entry)


def _own_data_report(task: TaskResult) -> Group:
    finished = [result for result in task.rates if result.errors]
    if not finished:
        return Group("Every fine-tuning run diverged. Try a protocol file with a lower learning rate.")
    rows = table("rate", *(f"{partition} error" for partition in finished[0].errors), "F", text_columns=0)
    for result in finished:
        errors = (f"{error:.0%}" for error in result.errors.values())
        rows.add_row(percent(result.rate), *errors, figure(result.f, ".3f"))
    first, last = (
        f"At a rate of {percent(result.rate)}, the model gets {result.errors['s_only']:.0%} "
        f"of the s_only rows wrong and {result.errors['neither']:.0%} of the neither rows."
        for result in (finished[0], finished[-1])
    )
    meaning = "Both have the negative label, so the gap between the two shows the pull of the shortcut."
    return Group(
        rows,
        "",
        " ".join(dict.fromkeys([first, last, meaning])),
        "Results on your own data are never ranked.",
    )


def correlation_report(entry: Entry) -> Group:
    grammar = entry.dataset.grammar_tasks(entry.tasks).values()
    if not grammar:
        return Group("Synthetic tasks stay out of the correlations.")
    kept = sum(task.kept for task in grammar)
    return Group(
        f"Kept {kept} of {count(len(grammar), 'grammar task')}: "
        f"those where both probes reach {KEPT_ACCURACY:.0%}.\n",
        as_terminal(CORRELATION_COLUMNS, correlation_rows(entry.correlations)),
        "\n" + meaning_of(entry.correlations.ratio, grammar),
    )


def diverged_in(tasks: Collection[TaskResult]) -> int:
    return sum(task.reason == DIVERGED for task in tasks)


def meaning_of(ratio: Correlation, tasks: Collection[TaskResult]) -> str:
    lost = diverged_in(tasks)
    note = f" Training diverged in {count(lost, 'task')}, which the correlations leave out." if lost else ""
    return _trend(ratio, len(tasks) - lost) + note


def _trend(ratio: Correlation, evaluated: int) -> str:
    if ratio.rho is None or ratio.p is None:
        advice = ""
        if evaluated < MIN_TASKS:
            advice = " Evaluate more tasks."
        elif ratio.n < MIN_TASKS:
            advice = " The probes did not learn from so few rows: try a protocol with more rows or passes."
        return f"There is no correlation to report: {ratio.reason}.{advice}"
    if ratio.p >= _SIGNIFICANT:
        return (
            f"These {ratio.n} tasks show no clear link between how easily this model extracts a feature "
            f"and whether it uses it (ratio: rho = {ratio.rho:.2f}, p = {ratio.p:.2g})."
        )
    trend = (
        "the more readily it learns"
        if ratio.rho > 0
        else "against the paper's finding, the less readily it learns"
    )
    return (
        f"The easier the right feature (t) is for this model to extract, compared with the shortcut (s), "
        f"{trend} the right feature in fine-tuning (ratio: rho = {ratio.rho:.2f})."
    )
