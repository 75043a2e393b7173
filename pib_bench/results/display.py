"""An entry's results in words and tables."""

import math
from collections.abc import Collection

from rich.console import Group

from pib_bench.results.correlation import MIN_TASKS
from pib_bench.results.entry import LSTM_NAME, Correlation, Entry, ModelInfo, TaskResult
from pib_bench.results.summary import DIVERGED, KEPT_ACCURACY, ratio_of
from pib_bench.terminal import count, figure, percent, table

_SIGNIFICANT = 0.05
MEASURES = {
    "ratio": "MDL(s) / MDL(t)",
    "difference": "MDL(s) - MDL(t)",
    "target": "MDL(t)",
    "spurious": "MDL(s)",
}


def model_label(model: ModelInfo) -> str:
    marks = {
        "random weights": model.random_init and model.name != LSTM_NAME,
        "LoRA": model.lora_rank,
        model.precision: model.precision != "float32",
    }
    return model.name + "".join(f" ({mark})" for mark, holds in marks.items() if holds)


def interval_of(correlation: Correlation) -> str | None:
    """None for a single point: tasks that are all in order stay so in every resample, however few."""
    low, high = correlation.ci or (0, 0)
    return None if math.isclose(low, high) else f"{low:.2f} to {high:.2f}"


def task_line(name: str, task: TaskResult, name_width: int = 0) -> str:
    s, t, ratio = task.mdl_s_bits, task.mdl_t_bits, ratio_of(task)
    errors = " ".join(f"{figure(rate.errors.get('s_only'), '.0%'):>4}" for rate in task.rates)
    return (
        f"{name:<{name_width}} {figure(s, '.0f'):>7} {figure(t, '.0f'):>7} {figure(ratio, '.2f'):>6} "
        f"{figure(task.mean_f, '.3f'):>7}  {errors}" + ("" if task.kept else f"  not kept: {task.reason}")
    )


def task_heading(rates: list[float], name_width: int) -> str:
    columns = " ".join(percent(rate).rjust(4) for rate in sorted(rates))
    return (
        f"{'':<{name_width}} {'bits':>7} {'bits':>7} {'':>14}  s_only error at rate\n"
        f"{'task':<{name_width}} {'MDL(s)':>7} {'MDL(t)':>7} {'ratio':>6} {'mean F':>7}  {columns}"
    )


def verdict_of(entry: Entry) -> Group:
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
    rows = table("mean F against", "", "Spearman rho", "95% interval", "p", "n", text_columns=2)
    for name, formula in MEASURES.items():
        found: Correlation = getattr(entry.correlations, name)
        interval = interval_of(found) or "-"
        rows.add_row(name, formula, figure(found.rho, ".2f"), interval, figure(found.p, ".2g"), str(found.n))
    return Group(
        f"Kept {kept} of {count(len(grammar), 'grammar task')}: "
        f"those where both probes reach {KEPT_ACCURACY:.0%}.\n",
        rows,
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
