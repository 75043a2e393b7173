"""A forecast in tables and plain words."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from rich.console import Group, RenderableType

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.forecast.curve import INTERVAL, Estimate
from pib_bench.forecast.grammar_fit import GrammarFit
from pib_bench.forecast.table_fit import TableFit, case_of
from pib_bench.forecast.task_forecast import RateForecast, TaskForecast
from pib_bench.reporting.document import Column
from pib_bench.reporting.legacy import as_terminal
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.own_table import LabelNames
from pib_bench.results.partitions import Partition
from pib_bench.runs.ladder_figures import doublings, from_doublings
from pib_bench.runs.verdicts import DROPPED_ERROR
from pib_bench.stats.estimates import with_span

_TASK_LEGEND = (
    "The error is on s_only rows, which have the shortcut without the right feature. Counterexamples are "
    f"such rows in training, and those needed bring the error to {DROPPED_ERROR:.0%}. MDL is what the "
    "shortcut (s) and the right feature (t) cost to learn: fewer bits is easier."
)
_GUESSING = (
    "But it might not learn the task: even on the rows whose label goes with the shortcut, it is not clearly "
    "better than guessing. So these errors cannot tell whether it takes the shortcut. `pib-bench evaluate` "
    "measures that."
)


def forecast_report(model: str, forecasts: Sequence[TaskForecast], labels: LabelNames | None = None) -> Group:
    """Show one model's forecasts. `labels` are those of a user's table."""
    first = forecasts[0]
    parts: list[RenderableType] = [f"{model}:"]
    if first.rates:
        parts += [*(_table_words(first, labels) if labels else _task_words(forecasts)), ""]
    if len(forecasts) == 1 and first.rates:
        parts += [as_terminal(_rate_columns(first), first.rates), ""]
    if labels is None:
        parts += [as_terminal(_TASK_COLUMNS, forecasts), "", _TASK_LEGEND, ""]
    for warning in dict.fromkeys(warning for forecast in forecasts for warning in forecast.warnings):
        tasks = ", ".join(forecast.task for forecast in forecasts if warning in forecast.warnings)
        parts.append(f"Warning{f' for {tasks}' * (len(forecasts) > 1)}: {warning}.")
    return Group(*parts, "")


def closing_report(models: Mapping[str, Sequence[TaskForecast]], fit: GrammarFit | TableFit) -> Group:
    """Compare the models, and say what the forecast rests on."""

    def mean_error(kind: Partition) -> Column[str]:
        def mean(model: str) -> float | None:
            rates = [rate for forecast in models[model] for rate in forecast.rates]
            found = [None if rate.guessing else _estimate(rate, kind) for rate in rates]
            return fmean(one.error for one in found if one) if found and all(found) else None

        return Column(f"{kind} error, mean over rates", mean, ".0%")

    kinds: list[Partition] = list(COUNTERPARTS) if isinstance(fit, TableFit) else ["s_only"]
    rows = as_terminal([Column("model", str), *map(mean_error, kinds)], models)
    anchored = any(one.anchored for forecasts in models.values() for one in forecasts)
    closing = _table_basis(fit, anchored) if isinstance(fit, TableFit) else _grammar_basis(fit)
    guessed = any(rate.guessing for found in models.values() for one in found for rate in one.rates)
    no_mean = ["A model that may be guessing at some rate has no mean."] * guessed
    return Group(rows, "", *no_mean, closing) if len(models) > 1 else Group(closing)


def _grammar_basis(fit: GrammarFit) -> str:
    errors, counts = fit.errors_held_out, fit.counts_held_out
    count_miss = (
        f" On {pluralize(len(fit.counts_by_model), 'such model')}, it missed the count by a factor of "
        f"{counts.factor:.1f} at the median."
        if counts
        else ""
    )
    return (
        f"The forecast is for {fit.train_rows:,} training rows under the protocol {fit.protocol}, and was "
        f"fitted on {fit.tasks} grammar tasks and {pluralize(len(fit.models), 'model')}. On those tasks, for "
        f"models that it had not seen, it missed the error by {100 * errors.forecast:.0f} points (a plain "
        f"average by {100 * errors.baseline:.0f}), and its intervals held {errors.coverage:.0%} of the "
        f"errors.{count_miss} Other tasks are untried. `pib-bench evaluate` measures these figures."
    )


def _table_basis(fit: TableFit, anchored: bool) -> str:
    more, fewer = (fit.held_out[case_of(anchored, side)] for side in (True, False))
    closer = (
        "" if anchored else f" {option_name('anchor')} starts it from what `check` measured, which is closer."
    )
    return (
        f"The forecast was tried on {fit.tables} tables of short English texts, at {fit.train_rows:,} "
        f"training rows, with {len(fit.models)} small models. On sources that it had not seen, it missed by "
        f"{100 * more.forecast:.0f} points with more counterexamples than a table has, and by "
        f"{100 * fewer.forecast:.0f} with fewer. Its intervals held {more.coverage:.0%} and "
        f"{fewer.coverage:.0%} of the errors.{closer} Other data can behave otherwise: `pib-bench evaluate` "
        "measures it."
    )


def _estimate(rate: RateForecast, kind: Partition) -> Estimate | None:
    error, interval = (
        (rate.s_only_error, rate.interval) if kind == "s_only" else (rate.t_only_error, rate.t_only_interval)
    )
    return None if error is None or interval is None else Estimate(error, interval)


def _shown(found: Estimate | None) -> str:
    return with_span(found.error, found.interval, ".0%") if found else "-"


def _needed(forecast: TaskForecast) -> str | None:
    if forecast.counterexamples_needed is None or forecast.counterexamples_interval is None:
        return None
    most = round(forecast.rates[-1].rate * (forecast.train_rows or 0))
    needed, low, high = (
        str(rows) if rows <= most else f"over {most}"
        for rows in (forecast.counterexamples_needed, *forecast.counterexamples_interval)
    )
    return needed if low == high else f"{needed} ({low} to {high})"


_TASK_COLUMNS: list[Column[TaskForecast]] = [
    Column("task", "task"),
    Column(f"counterexamples needed\n({INTERVAL:.0%} interval)", _needed, "s"),
    Column("error\nwith none", lambda one: one.rates[0].s_only_error if one.rates else None, ".0%"),
    Column("MDL(s)\nbits", "tuned_mdl_s_bits", ".0f"),
    Column("MDL(t)\nbits", "tuned_mdl_t_bits", ".0f"),
]


def _rate_columns(forecast: TaskForecast) -> list[Column[RateForecast]]:
    def error(kind: Partition) -> Column[RateForecast]:
        heading = f"forecast {kind} error\n({INTERVAL:.0%} interval)"
        return Column(heading, lambda rate: _shown(_estimate(rate, kind)), "s")

    def name(rate: RateForecast) -> str:
        if forecast.counterexamples_needed is not None:
            return str(round(rate.rate * (forecast.train_rows or 0)))
        marks = ", as it is" * (rate.rate == forecast.own_rate) + ", may be guessing" * rate.guessing
        return f"{rate.rate:.1%}{marks}"

    kinds = [kind for kind in COUNTERPARTS if _estimate(forecast.rates[0], kind)]
    return [Column("counterexamples\nin training", name), *map(error, kinds)]


def _task_words(forecasts: Sequence[TaskForecast]) -> Iterator[str]:
    first, *others = forecasts
    if others:
        counts = [one.counterexamples_needed or 0 for one in forecasts]
        more = " or more" if any(one.rate_needed is None for one in forecasts) else ""
        yield (
            f"Expect this model to need about {from_doublings(fmean(map(doublings, counts))):.0f}{more} "
            "counterexamples before it stops accepting the shortcut alone, as the geometric mean of "
            f"{len(forecasts)} tasks. It may then still reject rows that lack the shortcut."
        )
        return
    found = _estimate(first.rates[0], "s_only")
    assert found is not None
    fate = "take" if found.error > 0.5 else "partly take" if found.error > DROPPED_ERROR else "ignore"
    yield (
        f"With no counterexamples, expect this model to {fate} the shortcut, and to get {_shown(found)} "
        "of the rows wrong that have the shortcut alone."
    )
    if first.counterexamples_needed:
        yield (
            f"To bring that to {DROPPED_ERROR:.0%}, expect to need {_needed(first)} counterexamples. "
            "It may then still reject rows that lack the shortcut."
        )


def _table_words(forecast: TaskForecast, labels: LabelNames) -> Iterator[str]:
    own = next((rate for rate in forecast.rates if rate.rate == forecast.own_rate), forecast.rates[0])
    most = forecast.rates[-1]
    how = "with no counterexamples" if forecast.own_rate is None else "as they are"
    yield f"Trained on {forecast.train_rows or 0:,} of your rows {how}, expect this model to get wrong:"
    pairs = []
    for kind in COUNTERPARTS:
        if (now := _estimate(own, kind)) and (then := _estimate(most, kind)):
            after = f", or {then.error:.0%} with {most.rate:.0%} counterexamples"
            after *= most is not own and not most.guessing
            measured = " (as `check` measured)" if kind in forecast.anchored else ""
            yield f"  {_shown(now)} of the rows that are {labels.meaning(kind)}{measured}{after}."
            pairs.append((now, then))
    yield _GUESSING if own.guessing else _table_verdict(pairs, most.guessing)
    for kind in dict.fromkeys(
        one.kind for one in sorted(forecast.rows_to_add, key=lambda one: -one.error_now)
    ):
        steps = [one for one in forecast.rows_to_add if one.kind == kind]
        if steps[0].error_now > DROPPED_ERROR:
            errors = (f"{_shown(Estimate(one.error, one.interval))} with {one.rows:,} more" for one in steps)
            rows = f"{pluralize(steps[0].rows_now, 'row')} that are {labels.meaning(kind)}"
            yield f"You have {rows}. Expect an error on those of {', and '.join(errors)}."


def _table_verdict(pairs: Sequence[tuple[Estimate, Estimate]], ends_guessing: bool) -> str:
    """Judge by each kind's error as the table is, and with the most counterexamples."""
    if falling := [(now, then) for now, then in pairs if now.error - then.error > DROPPED_ERROR]:
        sure = any(now.interval[0] > then.interval[1] for now, then in falling)
        doubt = "" if sure else ", though the intervals overlap"
        if ends_guessing:
            return (
                f"So it is likely to take the shortcut{doubt}. The forecast cannot tell whether more "
                "counterexamples help, since its lower error with them may come from guessing."
            )
        return f"So it is likely to take the shortcut, and more counterexamples should help{doubt}."
    if max(now.error for now, _ in pairs) <= DROPPED_ERROR:
        high = max(now.interval[1] for now, _ in pairs)
        doubt = f", though an interval reaches {high:.0%}" * (high > DROPPED_ERROR)
        return f"So it is unlikely to take the shortcut{doubt}."
    # The table may have too few counterexamples to teach it, and the rows that fit are not forecast.
    return (
        "The forecast shows no clear change from rebalancing your rows, though it can miss one, so it cannot "
        "tell a shortcut from a hard task. `pib-bench evaluate` sets these errors beside the other rows'."
    )
