"""Describe the results of `predict` in sentences and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.forecast.grammar_forecast import GrammarFit
from pib_bench.forecast.results import (
    INTERVAL_COVERAGE,
    ErrorEstimate,
    RateForecast,
    ShortcutReliance,
    TableConclusion,
    TaskForecast,
    current_rate,
    error_estimate,
    mean_count_needed,
    mean_error_over_rates,
    shortcut_reliance,
    table_conclusion,
)
from pib_bench.forecast.table_forecast import TableFit, scenario_name
from pib_bench.reporting.document import Block, Column, Table
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, LabelNames
from pib_bench.runs.counts import MAX_SOLVED_ERROR
from pib_bench.stats.estimates import format_with_interval

_TASK_LEGEND = (
    "The error is on s_only rows, which have the shortcut without the right feature. Counterexamples are "
    f"such rows in training, and those needed bring the error to {MAX_SOLVED_ERROR:.0%}. MDL is what the "
    "shortcut (s) and the right feature (t) cost to learn: fewer bits is easier."
)
_RELIANCE_PHRASES: dict[ShortcutReliance, str] = {
    "full": "to take the shortcut",
    "partial": "to partly take the shortcut",
    "none": "not to accept the shortcut alone",
}


def describe_model_forecast(
    model: str, forecasts: Sequence[TaskForecast], labels: LabelNames | None = None
) -> list[Block]:
    """Describe one model's forecasts: the conclusion in words, the tables behind it, and any warnings.

    Args:
        model: The model's label.
        forecasts: The forecast for each benchmark task, or the single one for a user's table.
        labels: The names of the table's labels, or None for benchmark tasks.
    """
    first = forecasts[0]
    blocks: list[Block] = [f"{model}:"]
    if first.rates:
        if labels:
            blocks += _table_sentences(first, labels)
        elif len(forecasts) > 1:
            blocks.append(_mean_count_sentence(forecasts))
        else:
            blocks += _single_task_sentences(first)
        blocks.append("")
        if len(forecasts) == 1:
            blocks += [_errors_by_rate_table(first), ""]
    if labels is None:
        blocks += [_task_table(forecasts), "", _TASK_LEGEND, ""]
    return [*blocks, *_warning_lines(forecasts), ""]


def describe_forecast_summary(
    forecasts_by_model: Mapping[str, Sequence[TaskForecast]], fit: GrammarFit | TableFit
) -> list[Block]:
    """Compare the models' mean errors if there are several, and say how accurate the forecast has been.

    Args:
        forecasts_by_model: Each model's forecasts, by its label.
        fit: The forecasting model that was used, which has its own cross-validation results.
    """
    all_forecasts = [forecast for forecasts in forecasts_by_model.values() for forecast in forecasts]
    kinds: list[Partition]
    if isinstance(fit, TableFit):
        kinds = list(COUNTERPARTS)
        accuracy = _table_fit_accuracy(fit, anchored=any(forecast.anchored for forecast in all_forecasts))
    else:
        kinds = ["s_only"]
        accuracy = _grammar_fit_accuracy(fit)
    if len(forecasts_by_model) <= 1:
        return [accuracy]

    def mean_error_column(kind: Partition) -> Column[str]:
        heading = f"{kind} error, mean over rates"
        return Column(heading, lambda model: mean_error_over_rates(forecasts_by_model[model], kind), ".0%")

    blocks: list[Block] = [
        Table([Column("model", str), *map(mean_error_column, kinds)], forecasts_by_model),
        "",
    ]
    if any(rate.guessing for forecast in all_forecasts for rate in forecast.rates):
        blocks.append("A model that may be guessing at some rate has no mean.")
    return [*blocks, accuracy]


def describe_rows_to_label(row_count: int, path: Path) -> list[Block]:
    """Tell the user what to do with the unlabelled rows that were picked and written to `path`."""
    return ["", f"Label the {pluralize(row_count, 'row')} in {path} and add them all, whatever their labels."]


def _warning_lines(forecasts: Sequence[TaskForecast]) -> list[str]:
    """Give each distinct warning once. With several tasks, name those that it applies to."""
    tasks_by_warning: dict[str, list[str]] = {}
    for forecast in forecasts:
        for warning in forecast.warnings:
            tasks_by_warning.setdefault(warning, []).append(forecast.task)
    if len(forecasts) == 1:
        return [f"Warning: {warning}." for warning in tasks_by_warning]
    return [f"Warning for {', '.join(tasks)}: {warning}." for warning, tasks in tasks_by_warning.items()]


def _format_error(estimate: ErrorEstimate | None) -> str:
    return format_with_interval(estimate.error, estimate.interval, ".0%") if estimate else "-"


def _errors_by_rate_table(forecast: TaskForecast) -> Table:
    """Tabulate the errors by the number of counterexamples, or for a user's table by their fraction."""

    def format_rate(rate: RateForecast) -> str:
        if forecast.counterexamples_needed is not None:
            return str(round(rate.rate * (forecast.train_rows or 0)))
        text = f"{rate.rate:.1%}"
        if rate.rate == forecast.own_rate:
            text += ", as it is"
        if rate.guessing:
            text += ", may be guessing"
        return text

    def error_column(kind: Partition) -> Column[RateForecast]:
        heading = f"forecast {kind} error\n({INTERVAL_COVERAGE:.0%} interval)"
        return Column(heading, lambda rate: _format_error(error_estimate(rate, kind)), "s")

    kinds = [kind for kind in COUNTERPARTS if error_estimate(forecast.rates[0], kind)]
    return Table(
        [Column("counterexamples\nin training", format_rate), *map(error_column, kinds)], forecast.rates
    )


# Benchmark tasks.


def _task_table(forecasts: Sequence[TaskForecast]) -> Table:
    def error_without_counterexamples(forecast: TaskForecast) -> float | None:
        return forecast.rates[0].s_only_error if forecast.rates else None

    columns: list[Column[TaskForecast]] = [
        Column("task", "task"),
        Column(f"counterexamples needed\n({INTERVAL_COVERAGE:.0%} interval)", _format_count_needed, "s"),
        Column("error\nwith none", error_without_counterexamples, ".0%"),
        Column("MDL(s)\nbits", "tuned_mdl_s_bits", ".0f"),
        Column("MDL(t)\nbits", "tuned_mdl_t_bits", ".0f"),
    ]
    return Table(columns, forecasts)


def _format_count_needed(forecast: TaskForecast) -> str | None:
    """Format the number of counterexamples needed with its interval, as in `40 (12 to over 512)`."""
    if forecast.counterexamples_needed is None or forecast.counterexamples_interval is None:
        return None
    max_count = round(forecast.rates[-1].rate * (forecast.train_rows or 0))

    def count_text(count: int) -> str:
        return str(count) if count <= max_count else f"over {max_count}"

    needed = count_text(forecast.counterexamples_needed)
    low, high = map(count_text, forecast.counterexamples_interval)
    return needed if low == high else f"{needed} ({low} to {high})"


def _mean_count_sentence(forecasts: Sequence[TaskForecast]) -> str:
    mean = mean_count_needed(forecasts)
    or_more = " or more" if mean.is_lower_bound else ""
    return (
        f"Expect this model to need about {mean.counterexamples:.0f}{or_more} counterexamples before it "
        f"stops accepting the shortcut alone, as the geometric mean of {len(forecasts)} tasks. It may then "
        "still reject rows that lack the shortcut."
    )


def _single_task_sentences(forecast: TaskForecast) -> list[str]:
    estimate = error_estimate(forecast.rates[0], "s_only")
    assert estimate is not None
    reliance = _RELIANCE_PHRASES[shortcut_reliance(estimate.error)]
    sentences = [
        f"With no counterexamples, expect this model {reliance}, and to get "
        f"{_format_error(estimate)} of the rows wrong that have the shortcut alone."
    ]
    if forecast.counterexamples_needed:
        sentences.append(
            f"To bring that to {MAX_SOLVED_ERROR:.0%}, expect to need {_format_count_needed(forecast)} "
            "counterexamples. It may then still reject rows that lack the shortcut."
        )
    return sentences


def _grammar_fit_accuracy(fit: GrammarFit) -> str:
    """Say what the forecast for benchmark tasks was fitted on, and how it did in cross-validation."""
    errors = fit.errors_held_out
    text = (
        f"The forecast is for {fit.train_rows:,} training rows under the protocol {fit.protocol}, and was "
        f"fitted on {fit.tasks} grammar tasks and {pluralize(len(fit.models), 'model')}. On those tasks, for "
        f"held-out models, it missed the error by {100 * errors.forecast:.0f} points (a plain average by "
        f"{100 * errors.baseline:.0f}), and its intervals covered {errors.coverage:.0%} of the errors."
    )
    if fit.counts_held_out:
        text += (
            f" On {pluralize(len(fit.counts_by_model), 'such model')}, it missed the count by a factor of "
            f"{fit.counts_held_out.factor:.1f} at the median."
        )
    return f"{text} Other tasks are untested. `pib-bench evaluate` measures these numbers."


# A user's table.


def _table_sentences(forecast: TaskForecast, labels: LabelNames) -> list[str]:
    """Give the errors to expect on a user's table, the verdict, and what new rows would change."""
    conclusion = table_conclusion(forecast)
    highest = forecast.rates[-1]
    mix = "with no counterexamples" if forecast.own_rate is None else "as they are"
    sentences = [
        f"Trained on {forecast.train_rows or 0:,} of your rows {mix}, expect this model to get wrong:"
    ]
    for kind, change in conclusion.changes.items():
        sentence = f"  {_format_error(change.current)} of the rows that are {labels.meaning(kind)}"
        if kind in forecast.anchored:
            sentence += " (as `check` measured)"
        if highest is not current_rate(forecast) and not highest.guessing:
            sentence += f", or {change.rebalanced.error:.0%} with {highest.rate:.0%} counterexamples"
        sentences.append(f"{sentence}.")
    sentences.append(_verdict_sentence(conclusion, guesses_when_rebalanced=highest.guessing))
    return sentences


def _verdict_sentence(conclusion: TableConclusion, guesses_when_rebalanced: bool) -> str:
    if conclusion.verdict == "guessing":
        return (
            "But it might not learn the task: even on the rows whose label goes with the shortcut, it is not "
            "clearly better than guessing. So these errors cannot tell whether it takes the shortcut. "
            "`pib-bench evaluate` measures that."
        )
    if conclusion.verdict == "no_counterexamples":
        return (
            "But do not rely on that: none of your training rows is a counterexample, and a fine-tuned model "
            "may then take a shortcut that this forecast misses. `pib-bench evaluate` measures that."
        )
    if conclusion.verdict == "likely":
        caveat = ", though the intervals overlap" if conclusion.is_uncertain else ""
        if guesses_when_rebalanced:
            return (
                f"So it is likely to take the shortcut{caveat}. The forecast cannot tell whether more "
                "counterexamples help, since its lower error with them may come from guessing."
            )
        return f"So it is likely to take the shortcut, and more counterexamples should help{caveat}."
    if conclusion.verdict == "unlikely":
        caveat = ""
        if conclusion.is_uncertain:
            caveat = f", though an interval reaches {conclusion.highest_upper_bound:.0%}"
        return f"So it is unlikely to take the shortcut{caveat}."
    return (
        "The forecast shows no clear change from rebalancing your rows, though it can miss one, so it cannot "
        "tell a shortcut from a hard task. `pib-bench evaluate` compares these errors with the other rows'."
    )


def _table_fit_accuracy(fit: TableFit, anchored: bool) -> str:
    """Say what the forecast for tables was fitted on, and how it did in cross-validation."""
    with_more = fit.held_out[scenario_name(anchored, more=True)]
    with_fewer = fit.held_out[scenario_name(anchored, more=False)]
    text = (
        f"The forecast was tested on {fit.tables} tables of short English texts, at {fit.train_rows:,} "
        f"training rows, with {len(fit.models)} small models. On held-out datasets, it missed by "
        f"{100 * with_more.forecast:.0f} points with more counterexamples than a table has, and by "
        f"{100 * with_fewer.forecast:.0f} with fewer. Its intervals covered {with_more.coverage:.0%} and "
        f"{with_fewer.coverage:.0%} of the errors."
    )
    if not anchored:
        text += f" {option_name('anchor')} starts it from what `check` measured, which is more accurate."
    return f"{text} Other data can behave differently: `pib-bench evaluate` measures it."
