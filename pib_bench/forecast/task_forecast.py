"""A task's forecast, and how one is made for a generated task."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from pib_bench.forecast.curve import Estimate, places_needed
from pib_bench.forecast.grammar_fit import GrammarFit, error_curve
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.tuned_probes import CODED_ROWS, TunedCodes
from pib_bench.results.partitions import Partition
from pib_bench.tasks.task import Task

NO_BETTER = "the forecast is not known to beat a plain average here, so measure with `pib-bench evaluate`"
_Interval = tuple[float, float]


class RateForecast(BaseModel):
    """The errors on counterexamples, with 80% intervals, after training with the share `rate` of them.

    On a table the rate counts both kinds, and an error is None where no test row is of its kind.
    With `guessing`, the model might not learn the task at this rate, so a low error shows nothing.
    """

    rate: float
    s_only_error: float | None
    interval: _Interval | None
    t_only_error: float | None = None
    t_only_interval: _Interval | None = None
    guessing: bool = False


class RowsForecast(BaseModel):
    """The error on one `kind` of counterexample if your table's `rows_now` of them got `rows` more."""

    kind: Partition
    rows_now: int
    error_now: float
    rows: int
    error: float
    interval: _Interval


class TaskForecast(Probes):
    """One task's codelengths, and the errors to expect after fine-tuning."""

    rates: list[RateForecast] = Field(description="Empty where there is no forecast.")
    rate_needed: float | None = Field(
        description="From which the s_only error stays at 10% or less, without guessing. "
        "Null if that is above all of `rates`, or if that error has no forecast."
    )
    rate_needed_interval: tuple[float | None, float | None]
    warnings: list[str]
    counterexamples_needed: int | None = Field(
        default=None,
        description="On a generated task, `rate_needed` in rows. If none is enough, one more than the most.",
    )
    counterexamples_interval: tuple[int, int] | None = None
    tuned_mdl_s_bits: float | None = Field(default=None, description="On a generated task, by fine-tuning.")
    tuned_mdl_t_bits: float | None = None
    own_rate: float | None = Field(default=None, description="A table's own share of counterexamples.")
    train_rows: int | None = Field(default=None, description="The size of the training set that is meant.")
    anchored: list[Partition] = Field(
        default=[], description="The kinds whose error at the own rate was measured."
    )
    rows_to_add: list[RowsForecast] = Field(default=[], description="On a table, what new rows would do.")

    def own_errors(self) -> dict[Partition, float]:
        """Return the error on each kind of counterexample at a table's own rate."""
        own = next(rate for rate in self.rates if rate.rate == self.own_rate)
        errors: dict[Partition, float | None] = {"s_only": own.s_only_error, "t_only": own.t_only_error}
        return {kind: error for kind, error in errors.items() if error is not None}


def forecast(
    probes: Probes, codes: TunedCodes, fit: GrammarFit, task: Task, lstm: bool = False
) -> TaskForecast:
    """Read the error at each rung, and the counterexamples needed, off the fitted curves."""
    curve = error_curve(fit.curves, codes.s_bits, codes.t_bits, fit.counterexamples[-1])
    rates = [count / fit.train_rows for count in range(len(curve))]
    (needed, least, most), (count, low, high) = rates_needed(rates, curve), places_needed(curve)
    return TaskForecast(
        **probes.model_dump(),
        rates=[
            RateForecast(rate=rates[n], s_only_error=curve[n].error, interval=curve[n].interval)
            for n in fit.counterexamples
        ],
        rate_needed=needed,
        rate_needed_interval=(least, most),
        counterexamples_needed=count,
        counterexamples_interval=(low, high),
        warnings=_warnings(codes, fit, task, lstm),
        tuned_mdl_s_bits=codes.s_bits,
        tuned_mdl_t_bits=codes.t_bits,
        train_rows=fit.train_rows,
    )


def without_forecast(probes: Probes) -> TaskForecast:
    """Give the frozen codelengths alone, for a model that is too large to train here."""
    warning = "the model is too large to train here, and frozen features alone give no forecast"
    return TaskForecast(
        **probes.model_dump(),
        rates=[],
        rate_needed=None,
        rate_needed_interval=(None, None),
        warnings=[warning],
    )


def rates_needed(rates: Sequence[float], curve: Sequence[Estimate]) -> list[float | None]:
    """Give the rates at a curve's `places_needed`, or None for one that lies past the last."""
    return [rates[place] if place < len(curve) else None for place in places_needed(curve)]


def _warnings(codes: TunedCodes, fit: GrammarFit, task: Task, lstm: bool) -> list[str]:
    low, high = fit.bits
    found = {
        f"a codelength lies outside those that were fitted ({low:.0f} to {high:.0f} bits)": not all(
            low <= bits <= high for bits in (codes.s_bits, codes.t_bits)
        ),
        f"its probes had {codes.rows} rows in place of {CODED_ROWS}, so a hard feature looks easier": (
            codes.rows < CODED_ROWS
        ),
        f"the forecast is for {fit.train_rows:,} rows, and `evaluate` trains a synthetic task on far more": (
            task.synthetic
        ),
        NO_BETTER: lstm or task.synthetic or not fit.errors_held_out.beats_average,
    }
    return [warning for warning, applies in found.items() if applies]
