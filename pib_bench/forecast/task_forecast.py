"""From a task's probes to its forecast."""

from pydantic import BaseModel, Field

from pib_bench.data.mixes import rate_counts
from pib_bench.data.task import Task
from pib_bench.forecast.curve import Fit
from pib_bench.forecast.probing import Probes
from pib_bench.training.frozen import PARTITION_ROWS

# A probe that saves less than this share of a bit a row has found nothing.
_LEAST_SAVING = 0.02


class RateForecast(BaseModel):
    """The expected error on counterexamples, after training with the share `rate` of them."""

    rate: float
    s_only_error: float
    interval: tuple[float, float]


class TaskForecast(Probes):
    """One task's frozen codelengths, and the errors that they lead us to expect."""

    rates: list[RateForecast] = Field(description="Empty where the probes found neither feature.")
    rate_needed: float | None = Field(
        description="Null where it lies above the highest rate that was fitted."
    )
    rate_needed_interval: tuple[float | None, float | None]
    warnings: list[str]


def forecast(probes: Probes, fit: Fit, task: Task) -> TaskForecast:
    """Read the error at each rate, and the rate needed, off the fitted curve."""

    def counterexamples(rate: float) -> int:
        return rate_counts(rate, fit.train_rows)["s_only"]

    if not can_forecast(probes):
        lost = "the frozen probes cannot find t at all, nor s, so there is no forecast"
        return TaskForecast(
            **probes.model_dump(),
            rates=[],
            rate_needed=None,
            rate_needed_interval=(None, None),
            warnings=[lost],
        )
    # The central case, then the best and the worst that the seeds and the held-out tasks allow.
    cases = [(probes.ratio, 0.0), *zip(reversed(probes.ratio_interval), fit.shifts, strict=True)]
    rates = []
    for rate in fit.rates:
        error, low, high = (fit.curve.error(ratio, counterexamples(rate), shift) for ratio, shift in cases)
        rates.append(RateForecast(rate=rate, s_only_error=error, interval=(low, high)))
    counts = (
        fit.curve.counterexamples_needed(ratio, counterexamples(max(fit.rates)), shift)
        for ratio, shift in cases
    )
    needed, least, most = (None if count is None else count / fit.train_rows for count in counts)
    return TaskForecast(
        **probes.model_dump(),
        rates=rates,
        rate_needed=needed,
        rate_needed_interval=(least, most),
        warnings=_warnings(probes, fit, task),
    )


def can_forecast(probes: Probes) -> bool:
    return _found(min(probes.mdl_s_bits, probes.mdl_t_bits), probes)


def _found(bits: float, probes: Probes) -> bool:
    return bits <= (1 - _LEAST_SAVING) * 2 * probes.rows_per_partition


def _warnings(probes: Probes, fit: Fit, task: Task) -> list[str]:
    low, high = fit.ratios
    found = {
        f"the ratio lies outside those that were fitted ({low:.2f} to {high:.2f})": not low
        <= probes.ratio
        <= high,
        "the frozen probe cannot find t at all, so the ratio reflects s alone and no rate may be enough": (
            not _found(probes.mdl_t_bits, probes)
        ),
        f"it has {probes.rows_per_partition} rows a partition where the fit had {PARTITION_ROWS}, "
        "which draws the ratio towards 1": probes.rows_per_partition < PARTITION_ROWS,
        "real labels are harder to learn than a grammar's, so the errors may be higher than these": (
            task.own_data
        ),
        f"the forecast is for {fit.train_rows:,} rows, and `evaluate` trains a synthetic task on far more": (
            task.synthetic
        ),
    }
    return [warning for warning, applies in found.items() if applies]
