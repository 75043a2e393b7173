"""The charts of one entry: its test errors, its probes' codelengths, and mean F against extractability."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise

from pib_bench.leaderboard.entry_stats import reportable_rho
from pib_bench.reporting.charts import Axis, Chart, Point, Series, percent_axis, rounded_axis
from pib_bench.reporting.metric_text import format_rho_interval
from pib_bench.reporting.plotting import SERIES_STYLES
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import LadderResult, TaskResult
from pib_bench.results.partitions import PARTITIONS
from pib_bench.runs.aggregate import task_mdl_ratio
from pib_bench.runs.probe import NO_PROBABILITIES, S_PROBE, T_PROBE
from pib_bench.runs.summary import NOT_PROBED
from pib_bench.tasks.release.manifest import release_of

_GRAMMAR_STYLES = ("blue", "vermilion", "green")
_OTHER_TASK_STYLE = "pink"
_FEATURE_BY_RUN_KIND = {probe.name: probe.feature for probe in (S_PROBE, T_PROBE)}
# The number of digits that fit along the x axis of a small chart.
_AXIS_DIGITS = 20


def error_chart(title: str, task: TaskResult) -> Chart:
    """Chart each partition's test error by the number or rate of counterexamples in training.

    It follows the paper's Figure 2. The points are evenly spaced, so the x axis is not to scale.
    """
    if isinstance(task, LadderResult):
        axis_name = "Counterexamples"
        unit = ""
        labels = [str(result.counterexamples) for result in task.rates]
    else:
        axis_name = "Counterexamples, %"
        unit = "%"
        labels = [f"{100 * result.rate:.3g}" for result in task.rates]
    # Neighbouring labels need one digit's room between them.
    digits_per_tick = max(((len(left) + len(right)) / 2 + 1 for left, right in pairwise(labels)), default=1)
    tick_step = math.ceil(digits_per_tick * (len(labels) - 0.4) / _AXIS_DIGITS)
    # The first tick is chosen so that the last label has one too.
    first_tick = (len(labels) - 1) % tick_step
    ticks = list(enumerate(labels))[first_tick::tick_step]
    chart = Chart(title, Axis(-0.3, len(labels) - 0.7, ticks, axis_name), percent_axis("Test error"), title)

    seeds = len(task.rates[0].runs)
    partly_imputed = set()
    for x, result in enumerate(task.rates):
        if len(result.runs) < seeds:
            partly_imputed.add(x)
        if any(run.verdict == "unlearned" for run in result.runs):
            chart.bands.append(x)
    if partly_imputed:
        chart.note = (
            "A faint marker is partly filled in: a seed that did not run that rung counts with the one below."
        )

    for partition in PARTITIONS:
        points = [
            (x, result.errors[partition]) for x, result in enumerate(task.rates) if partition in result.errors
        ]
        if not points:
            continue
        measured = [(x, error) for x, error in points if x not in partly_imputed]
        imputed = [(x, error) for x, error in points if x in partly_imputed]
        chart.series.append(Series(partition, SERIES_STYLES[partition], points, measured, imputed))
        errors = ", ".join(f"{error:.0%} at {labels[x]}{unit}" for x, error in points)
        chart.description += f". Error on {partition}: {errors}"
    return chart


def error_charts(entry: Entry) -> list[Chart]:
    """Make a chart for each task of its test errors by the counterexamples in training."""
    return [error_chart(name, task) for name, task in entry.tasks.items()]


def codelength_charts(entry: Entry) -> list[Chart]:
    """Make a chart for each probed task of its probes' cumulative codelength by the number of rows coded."""
    probed = [name for name, task in entry.tasks.items() if task.reason not in (NOT_PROBED, NO_PROBABILITIES)]
    return [_codelength_chart(entry, name) for name in probed]


def _codelength_chart(entry: Entry, task_name: str) -> Chart:
    curves: list[tuple[str, list[Point]]] = []
    for run in entry.runs:
        if run.task == task_name and run.kind in _FEATURE_BY_RUN_KIND and run.block_bits:
            rows = accumulate(run.block_rows, initial=0)
            bits = accumulate(run.block_bits, initial=0.0)
            curves.append((_FEATURE_BY_RUN_KIND[run.kind], list(zip(rows, bits, strict=True))))
    last_points = [points[-1] for _, points in curves]
    x_axis = rounded_axis(0, max((x for x, _ in last_points), default=0), "Rows sent")
    y_axis = rounded_axis(0, max((y for _, y in last_points), default=0), "Bits so far")
    title = task_name if entry.tasks[task_name].kept else f"{task_name}, not kept"
    chart = Chart(title, x_axis, y_axis, description=task_name)

    # Guessing a binary label costs one bit a row.
    diagonal_end = min(x_axis.high, y_axis.high)
    chart.series.append(Series("guessing", "dotted", [(0, 0), (diagonal_end, diagonal_end)], []))
    for feature, points in curves:
        total_rows, total_bits = points[-1]
        chart.series.append(Series(feature, SERIES_STYLES[feature], points, marked=[points[-1]]))
        chart.description += f". {feature} costs {total_bits:.0f} bits over {total_rows:.0f} rows"
    return chart


def grammar_styles(entry: Entry) -> Mapping[str, str]:
    """Return the marker style of each grammar's tasks, by the grammar's title."""
    return dict(zip(release_of(entry.dataset.version).families.values(), _GRAMMAR_STYLES, strict=False))


def extractability_charts(entry: Entry) -> list[Chart]:
    """Chart each task's mean F against its MDL(s) / MDL(t) on a log scale, as in the paper's Figure 3.

    If the entry has results on grammar tasks, only those that its overall metrics cover are drawn. A hollow
    marker is a task that the correlations leave out.

    Returns:
        One scatter chart with numbered points, or no chart if no task has both values.
    """
    # Synthetic tasks are drawn only by themselves. Beside grammar tasks they would seem to count in rho.
    tasks = entry.dataset.grammar_tasks(entry.tasks) or entry.tasks
    point_by_task = {}
    for name, task in tasks.items():
        ratio = task_mdl_ratio(task)
        if ratio and task.mean_f is not None:
            point_by_task[name] = (math.log10(ratio), task.mean_f)
    if not point_by_task:
        return []

    points = list(point_by_task.values())
    x_axis = _log_ratio_axis(min(x for x, _ in points) - 0.15, max(x for x, _ in points) + 0.15)
    y_axis = rounded_axis(min(0.9, *(y for _, y in points)), 1, "Mean F", max_steps=5)
    margin = (y_axis.high - y_axis.low) / 12
    y_axis = y_axis._replace(low=y_axis.low - margin, high=y_axis.high + margin)
    chart = Chart(_scatter_title(entry), x_axis, y_axis, "Mean F against the ratio", width=394, height=316)

    release = release_of(entry.dataset.version)
    style_by_title = grammar_styles(entry)
    for name, point in point_by_task.items():
        grammar_title = release.families.get(release.family_of(name) or "", "")
        style = style_by_title.get(grammar_title, _OTHER_TASK_STYLE)
        if not entry.tasks[name].kept:
            style += " hollow"
        chart.series.append(Series(name, style, points=[], marked=[point]))
    chart.number_points(points)
    return [chart]


def _log_ratio_axis(low: float, high: float) -> Axis:
    """Make a log axis for the ratio of codelengths. `low` and `high` are in log10 of that ratio."""
    multiples = (1, 2, 5) if high - low < 2 else (1,)
    ticks = []
    for power in range(math.floor(low), math.ceil(high)):
        for multiple in multiples:
            ratio = multiple * 10.0**power
            if low <= math.log10(ratio) <= high:
                ticks.append((math.log10(ratio), f"{ratio:g}"))
    return Axis(low, high, ticks, "Relative extractability of t: MDL(s) / MDL(t)")


def _scatter_title(entry: Entry) -> str:
    correlation = entry.correlations.ratio
    if reportable_rho(correlation) is None:
        return entry.label
    interval = format_rho_interval(correlation)
    brackets = f" ({interval})" if interval else ""
    return f"{entry.label}\nSpearman's rho {correlation.rho:.2f}{brackets}, n = {correlation.n}"


# The plots that `report` writes for one entry, by the last part of their file names.
PAPER_CHARTS: dict[str, Callable[[Entry], list[Chart]]] = {
    "extractability": extractability_charts,
    "errors": error_charts,
    "codelengths": codelength_charts,
}
