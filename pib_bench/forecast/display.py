"""A forecast in tables and plain words."""

from statistics import fmean, geometric_mean

from rich.console import Group, RenderableType
from rich.table import Table

from pib_bench._util.terminal import count, percent, table
from pib_bench.forecast.curve import INTERVAL, Fit
from pib_bench.forecast.task_forecast import TaskForecast
from pib_bench.runs.verdicts import DROPPED_ERROR


def forecast_report(model: str, forecasts: list[TaskForecast], fit: Fit) -> Group:
    parts: list[RenderableType] = [model, "", _probe_table(forecasts, fit), ""]
    if len(forecasts) == 1 and forecasts[0].rates:
        parts += [_rate_table(forecasts[0]), "", _in_words(forecasts[0], fit)]
    for warning in dict.fromkeys(warning for forecast in forecasts for warning in forecast.warnings):
        tasks = ", ".join(forecast.task for forecast in forecasts if warning in forecast.warnings)
        parts.append(f"Warning for {tasks}: {warning}.")
    return Group(*parts, "")


def closing_report(models: dict[str, list[TaskForecast]], fit: Fit) -> Group:
    """Compare the models, and say what the forecast rests on."""
    rows = table("model", "ratio", "s_only error, mean over rates")
    for name, forecasts in models.items():
        errors = [rate.s_only_error for forecast in forecasts for rate in forecast.rates]
        # A mean over fewer tasks would not compare with the other models'.
        error = f"{fmean(errors):.0%}" if all(forecast.rates for forecast in forecasts) else "-"
        rows.add_row(name, f"{geometric_mean(forecast.ratio for forecast in forecasts):.2f}", error)
    fitted_models, fitted_tasks = ({getattr(point, key) for point in fit.points} for key in ("model", "task"))
    misses = ", and ".join(
        f"held-out {group} by {100 * miss.forecast:.0f} points "
        f"(each rate's average by {100 * miss.baseline:.0f})"
        for group, miss in (("tasks", fit.tasks_held_out), ("models", fit.models_held_out))
        if miss
    )
    basis = (
        f"The forecast is for one pass over {fit.train_rows:,} rows. It was fitted on "
        f"{len(fitted_tasks)} grammar tasks and {count(len(fitted_models), 'model')} under the protocol "
        f"{fit.protocol}. On average it missed {misses}. "
        f"Its intervals cover about {INTERVAL:.0%} of the held-out tasks' errors. "
        "Other data can behave otherwise: `pib-bench evaluate` measures it."
    )
    return Group(rows, "", basis) if len(models) > 1 else Group(basis)


def _probe_table(forecasts: list[TaskForecast], fit: Fit) -> Table:
    errors = f"s_only error at\n{' '.join(percent(rate).rjust(4) for rate in fit.rates)}"
    several = [errors] if len(forecasts) > 1 else []
    rows = table(
        "task", "MDL(s)\nbits", "MDL(t)\nbits", "ratio", "over seeds", *several, "rate needed", "interval"
    )
    for forecast in forecasts:
        rows.add_row(
            forecast.task,
            f"{forecast.mdl_s_bits:.0f}",
            f"{forecast.mdl_t_bits:.0f}",
            f"{forecast.ratio:.2f}",
            " to ".join(f"{ratio:.2f}" for ratio in forecast.ratio_interval),
            *(" ".join(f"{rate.s_only_error:4.0%}" for rate in forecast.rates) for _ in several),
            *((_rate(forecast.rate_needed, fit), _rate_span(forecast, fit)) if forecast.rates else "--"),
        )
    return rows


def _rate_table(forecast: TaskForecast) -> Table:
    rows = table("rate", "forecast s_only error", "interval", text_columns=0)
    for rate in forecast.rates:
        span = " to ".join(f"{error:.0%}" for error in rate.interval)
        rows.add_row(percent(rate.rate), f"{rate.s_only_error:.0%}", span)
    return rows


def _in_words(forecast: TaskForecast, fit: Fit) -> str:
    error = forecast.rates[0].s_only_error
    low, high = forecast.ratio_interval
    ease = "easier" if high < 1 else "harder" if low > 1 else "neither easier nor harder"
    fate = "take" if error > 0.5 else "partly take" if error > DROPPED_ERROR else "ignore"
    words = (
        f"The shortcut is {ease} for this model to extract than the label. With no counterexamples, "
        f"expect it to {fate} the shortcut, and to get {error:.0%} of the s_only rows wrong."
    )
    if forecast.rate_needed == 0:
        return words
    return (
        f"{words} To bring that under {DROPPED_ERROR:.0%}, expect to need {_rate(forecast.rate_needed, fit)} "
        f"counterexamples in the training data ({_rate_span(forecast, fit)})."
    )


def _rate(rate: float | None, fit: Fit) -> str:
    return f"over {max(fit.rates):.0%}" if rate is None else f"{rate:.1%}"


def _rate_span(forecast: TaskForecast, fit: Fit) -> str:
    return " to ".join(dict.fromkeys(_rate(rate, fit) for rate in forecast.rate_needed_interval))
