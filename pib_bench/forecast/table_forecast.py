"""The forecast for a user's table."""

from collections.abc import Iterator, Mapping
from statistics import median

from pib_bench._util.formatting import pluralize
from pib_bench.data.own_rows import OwnRows
from pib_bench.forecast.curve import Estimate, log_odds
from pib_bench.forecast.frozen_head import HALVINGS, HeadErrors, HeadSweep, sweep_conditions, sweep_jobs
from pib_bench.forecast.probing import Probes
from pib_bench.forecast.table_fit import Anchor, Line, TableFit
from pib_bench.forecast.task_forecast import NO_BETTER, RateForecast, RowsForecast, TaskForecast, rates_needed
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.partitions import Partition
from pib_bench.runs.kind import Conditions
from pib_bench.runs.table_sweep import mixes_of
from pib_bench.session import Session

_FEW_TEST_ROWS = 50
# Hardly a text of the corpus has more.
_LONG_WORDS = 50


def forecast_table(
    session: Session,
    own: OwnRows,
    probes: Probes,
    fit: TableFit,
    anchors: Mapping[Partition, Anchor],
    pool: list[str],
) -> tuple[TaskForecast, list[float]]:
    """Sweep with the frozen head, and move its curve to the anchors. Also return the pool's log odds."""
    conditions = sweep_conditions(own, session.backbone.info.kind)
    rates = conditions.protocol.rates
    own_rate = mixes_of(conditions).own_rate if conditions.task.table else None
    place = None if own_rate is None else rates.index(own_rate)
    partitions = {placed.text: placed.partition for placed in own.placed if placed.fold == "train"}
    head = HeadSweep(sweep_jobs(own, conditions), partitions, place, pool).run(session)

    def estimate(kind: Partition, number: int) -> Estimate:
        error, anchor = head.errors[number][kind], anchors.get(kind)
        if place is None:
            return fit.estimate(0, error, None, more=False)
        if anchor and number == place:
            return Line(slope=0).estimate(0, anchor)
        start = head.errors[place][kind]
        return fit.estimate(log_odds(error) - log_odds(start), start, anchor, more=number >= place)

    def curve(kind: Partition) -> list[Estimate]:
        return [estimate(kind, number) for number in range(len(rates)) if kind in head.errors[number]]

    s_only, t_only = curve("s_only"), curve("t_only")
    guessing = _guessing(head, place, anchors)
    # Saying no to all gets every s_only row right.
    learned = [Estimate(1, (one.interval[0], 1)) if guessing[n] else one for n, one in enumerate(s_only)]
    needed, least, most = rates_needed(rates, learned)
    learns = place is not None and not (guessing[place] or head.guessing[place])
    found = TaskForecast(
        **probes.model_dump(),
        rates=[
            RateForecast(
                rate=rate,
                s_only_error=s_only[n].error if s_only else None,
                interval=s_only[n].interval if s_only else None,
                t_only_error=t_only[n].error if t_only else None,
                t_only_interval=t_only[n].interval if t_only else None,
                guessing=guessing[n],
            )
            for n, rate in enumerate(rates)
        ],
        rate_needed=needed,
        rate_needed_interval=(least, most),
        warnings=[*_untried(session, own, conditions.settings.train_rows, fit), *_limits(own, conditions)],
        own_rate=own_rate,
        train_rows=conditions.settings.train_rows,
        anchored=list(anchors),
        rows_to_add=list(_rows_to_add(head, conditions, fit, anchors)) if learns else [],
    )
    return found, head.pool


def _guessing(head: HeadErrors, own: int | None, anchors: Mapping[Partition, Anchor]) -> list[bool]:
    """Say at which rates the forecast rests on guessing. A sound anchor vouches for its own rate alone."""
    measured = next((anchor.guessing for anchor in anchors.values()), None)
    return [
        measured if number == own and measured is not None else guess or bool(measured)
        for number, guess in enumerate(head.guessing)
    ]


def _rows_to_add(
    head: HeadErrors, conditions: Conditions, fit: TableFit, anchors: Mapping[Partition, Anchor]
) -> Iterator[RowsForecast]:
    """Carry on the line from a quarter of a kind's rows to all of them, for one doubling and for two."""
    for kind, errors in head.halved.items():
        table = mixes_of(conditions).table
        if table.train[kind] >= 2**HALVINGS:
            slope = min(0.0, (log_odds(errors[0]) - log_odds(errors[-1])) / HALVINGS)
            anchor = anchors.get(kind)
            for doublings in (1, 2):
                then = fit.with_new_rows(slope * doublings, errors[0], anchor)
                yield RowsForecast(
                    kind=kind,
                    rows_now=table.rows[kind],
                    error_now=anchor.error if anchor else errors[0],
                    rows=table.rows[kind] * (2**doublings - 1),
                    error=then.error,
                    interval=then.interval,
                )


def _untried(session: Session, own: OwnRows, train_rows: int, fit: TableFit) -> list[str]:
    """Say where this table or model is unlike those of the corpus."""
    words = median(len(row.text.split()) for row in own.placed)
    unlike = {
        "the paper's mix": own.source.mix == "paper",
        "a model without pretraining": session.backbone.info.random_init,
        "an encoder-decoder model": session.backbone.info.kind == "encoder-decoder",
        f"texts of about {words:,.0f} words": words > _LONG_WORDS,
        "a table with one kind of counterexample, or none, to train on": not all(
            own.sizes["train", kind] for kind in COUNTERPARTS
        ),
        "pairs of texts": own.source.options["pair_column"] is not None,
        f"as few as {train_rows:,} training rows": 2 * train_rows < fit.train_rows,
    }
    warnings = [f"the forecast was never tried on {case}" for case, applies in unlike.items() if applies]
    return [*warnings, NO_BETTER] if warnings else []


def _limits(own: OwnRows, conditions: Conditions) -> Iterator[str]:
    """Say where the table's own rows limit what the figures show."""
    mixes = mixes_of(conditions) if conditions.task.table else None
    for kind in COUNTERPARTS:
        rows, train, test = own.labels.meaning(kind), own.sizes["train", kind], own.sizes["test", kind]
        if not test:
            yield f"no test row is {rows}, so that side of the shortcut has no forecast"
        elif test < _FEW_TEST_ROWS:
            yield f"with only {pluralize(test, 'test row')} of {rows}, the intervals for those are too narrow"
        # A row or two over comes from rounding.
        if mixes and mixes.counts(mixes.balanced_rate)[kind] > train + 2:
            repeated = pluralize(train, "training row")
            yield f"the highest rate repeats your {repeated} of {rows}. New ones would teach more"
    if mixes and (total := sum(mixes.table.rows.values())) > 2 * mixes.size:
        yield f"trained on all {total:,} of your rows, the model is likely to err less than this"
