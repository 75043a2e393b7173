"""Chart several models' mean test error by the number of counterexamples in training."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from pib_bench.leaderboard.breakdown import ErrorCurve
from pib_bench.reporting.charts import Axis, Chart, Series, percent_axis
from pib_bench.runs.counts import MAX_SOLVED_ERROR, count_to_log2

_COLOURS = ("blue", "vermilion", "green", "pink", "grey")
_CURVE_NOTE = "Each curve is a mean over the tasks, in which a run that did not learn counts as 100%."
_LADDER_NOTE = (
    "A solid marker was measured in every task. A faint one is partly filled in: tasks that did not run that "
    "rung count with their nearest one below. A dotted line is the model's count, the geometric mean of "
    f"where each task's own error falls to {MAX_SOLVED_ERROR:.0%}. The mean curve may do so elsewhere."
)


def curves_chart(curves: Mapping[str, ErrorCurve], two_sided: bool, labels: Sequence[str] = ()) -> Chart:
    """Chart each model's error curve and the counterexamples that it needs, on a log x axis.

    Args:
        curves: Each model's curve, by its label.
        two_sided: Whether the error is the worse of `s_only` and `t_only`, instead of that on `s_only`.
        labels: Models that get their colours first, so that each keeps its colour in several charts.
    """
    counts: set[int] = set()
    for curve in curves.values():
        counts.update(count for count, _ in curve.points)
    ticks = [(count_to_log2(count), str(count)) for count in sorted(counts)]
    x_axis = Axis(-0.2, count_to_log2(max(counts, default=0)) + 0.2, ticks, "Counterexamples in training")
    error_name = "Mean of the worse error" if two_sided else "Mean s_only error"
    chart = Chart(
        title="",
        x_axis=x_axis,
        y_axis=percent_axis(error_name),
        description=f"{error_name}, by the counterexamples in training",
        width=434,
        height=216,
        note=_CURVE_NOTE,
        solid_markers=True,
    )
    if any(curve.needed for curve in curves.values()):
        chart.note += f" {_LADDER_NOTE}"

    styles = cycle([*_COLOURS, *(f"{colour} dashed" for colour in _COLOURS)])
    style_by_label = {label: next(styles) for label in dict.fromkeys([*labels, *curves])}
    for label, curve in curves.items():
        chart.series.append(_curve_series(label, style_by_label[label], curve))
        errors = [f"{error:.0%} at {count}" for count, error, _ in _trained_points(curve)]
        chart.description += f". {label}: {', '.join(errors)}"
    return chart


def _trained_points(curve: ErrorCurve) -> list[tuple[int, float, float]]:
    """List each number of counterexamples that some task ran, with the error and the fraction that ran it."""
    return [
        (count, error, measured_fraction)
        for (count, error), measured_fraction in zip(curve.points, curve.measured, strict=True)
        if measured_fraction > 0
    ]


def _curve_series(label: str, style: str, curve: ErrorCurve) -> Series:
    points, measured, partly_imputed = [], [], []
    for count, error, measured_fraction in _trained_points(curve):
        point = (count_to_log2(count), error)
        points.append(point)
        if measured_fraction == 1:
            measured.append(point)
        else:
            partly_imputed.append(point)
    needed = curve.needed
    if needed is None:
        return Series(label, style, points, measured, partly_imputed)
    is_lower_bound = needed.most is None and (needed.interval is not None or needed.least > 0)
    or_more = " or more" if is_lower_bound else ""
    label = f"{label} (count {needed.fewest():,}{or_more})"
    return Series(label, style, points, measured, partly_imputed, guide=count_to_log2(needed.fewest()))
