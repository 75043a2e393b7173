"""The forecast for a user's table."""

from collections.abc import Iterator
from statistics import median

from pib_bench._util.terminal import count
from pib_bench.forecast.curve import Estimate
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.stand_ins import SHORT_SPEED_UP, shortened, stand_ins, sweep_conditions, sweep_jobs
from pib_bench.forecast.table_fit import Signals, TableFit
from pib_bench.forecast.task_forecast import NO_BETTER, RateForecast, TaskForecast, rates_needed
from pib_bench.runs.kind import Conditions
from pib_bench.runs.table_sweep import mixes_of
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.partitions import Partition
from pib_bench.schema.scoring import score
from pib_bench.session import Session
from pib_bench.tables.own_rows import OwnRows

_FEW_TEST_ROWS = 50
# Hardly a text of the corpus has more.
_LONG_WORDS = 50


def forecast_table(session: Session, own: OwnRows, probes: Probes, fit: TableFit) -> TaskForecast:
    """Run the sweep of `evaluate` with the stand-ins and, if they disagree, fine-tune once and briefly."""
    conditions = sweep_conditions(own, session.backbone.info.kind)
    jobs, rates = sweep_jobs(own, conditions), conditions.protocol.rates
    own_rate = mixes_of(conditions).own_rate if conditions.task.table else None
    (cheap,) = stand_ins(session, [jobs])
    place = 0 if own_rate is None else rates.index(own_rate)
    short: dict[Partition, float] = {}
    if own_rate is not None and cheap.disagree and not session.spec.frozen:
        learning_rate = SHORT_SPEED_UP * conditions.settings.learning_rates[0]
        (run,) = session.run_jobs([shortened(jobs[place])], learning_rate)
        short = score(run.confusion).errors

    def curve(kind: Partition) -> list[Estimate]:
        found = (
            Signals(stand_ins=errors[kind], own_stand_ins=cheap.errors[place][kind], short=short.get(kind))
            for errors in cheap.errors
            if kind in errors
        )
        return [fit.curves.estimate(signals.inputs()) for signals in found]

    s_only, t_only = curve("s_only"), curve("t_only")
    needed, least, most = rates_needed(rates, s_only)
    return TaskForecast(
        **probes.model_dump(),
        rates=[
            RateForecast(
                rate=rate,
                s_only_error=s_only[n].error if s_only else None,
                interval=s_only[n].interval if s_only else None,
                t_only_error=t_only[n].error if t_only else None,
                t_only_interval=t_only[n].interval if t_only else None,
            )
            for n, rate in enumerate(rates)
        ],
        rate_needed=needed,
        rate_needed_interval=(least, most),
        warnings=[*_untried(session, own, conditions.settings.train_rows, fit), *_limits(own, conditions)],
        own_rate=own_rate,
        train_rows=conditions.settings.train_rows,
    )


def _untried(session: Session, own: OwnRows, train_rows: int, fit: TableFit) -> list[str]:
    """Say where this table or model is unlike those of the corpus."""
    words = median(len(row.text.split()) for row in own.placed)
    unlike = {
        "the paper's mix": own.source.mix == "paper",
        "a model without pretraining": session.backbone.info.random_init,
        "a model that is too large to train here": session.spec.frozen,
        "an encoder-decoder model": session.backbone.info.kind == "encoder-decoder",
        f"texts of about {words:,.0f} words": words > _LONG_WORDS,
        "a table with one kind of counterexample, or none, to train on": not all(
            own.sizes["train", kind] for kind in COUNTERPARTS
        ),
        "pairs of texts": own.source.options["pair_column"] is not None,
        f"as few as {train_rows:,} training rows": 2 * train_rows < fit.train_rows,
    }
    warnings = [f"the forecast was never tried on {case}" for case, applies in unlike.items() if applies]
    if warnings or not all(miss.beats_average for miss in fit.both_held_out.values()):
        warnings.append(NO_BETTER)
    return warnings


def _limits(own: OwnRows, conditions: Conditions) -> Iterator[str]:
    """Say where the table's own rows limit what the figures show."""
    mixes = mixes_of(conditions) if conditions.task.table else None
    for kind in COUNTERPARTS:
        rows, train, test = own.labels.meaning(kind), own.sizes["train", kind], own.sizes["test", kind]
        if not test:
            yield f"no test row is {rows}, so that side of the shortcut has no forecast"
        elif test < _FEW_TEST_ROWS:
            yield f"with only {count(test, 'test row')} of {rows}, the intervals for those are too narrow"
        # A row or two over comes from rounding.
        if mixes and mixes.counts(mixes.balanced_rate)[kind] > train + 2:
            repeated = count(train, "training row")
            yield f"the highest rate repeats your {repeated} of {rows}. New ones would teach more"
    if mixes and (total := sum(mixes.table.rows.values())) > 2 * mixes.size:
        yield f"trained on all {total:,} of your rows, the model is likely to err less than this"
