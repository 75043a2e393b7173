"""From raw runs to an entry. Pure functions, so anyone can recompute an entry's figures."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, mean

from pib_bench.data.partitions import PARTITIONS
from pib_bench.protocol import ModelKind, Protocol
from pib_bench.results.correlation import spearman
from pib_bench.results.entry import (
    PROBE_PARTITIONS,
    Correlations,
    Cost,
    Entry,
    Heading,
    OtherCorrelations,
    RateResult,
    RunKind,
    RunRecord,
    TaskResult,
)
from pib_bench.results.expected import calibration_runs, task_runs
from pib_bench.scoring import score
from pib_bench.terminal import percent_down

KEPT_ACCURACY = 0.9
SOLVED_F = 0.99
DIVERGED = "a run diverged"
# Keeps a figure that lies exactly on a threshold from crossing it by a rounding error.
_DECIMALS = 12
# Stands in for a codelength of 0 under the ratio.
_LEAST_BITS = 1e-9


def make_entry(heading: Heading, runs: Iterable[RunRecord]) -> Entry:
    protocol, kind = heading.protocol, heading.model.kind
    runs = sorted(runs, key=lambda run: (run.task, run.kind, run.rate or 0, run.seed, run.learning_rate))
    by_id = {run.id: run for run in runs}
    tasks = {}
    for name, info in heading.dataset.tasks.items():
        expected = task_runs(protocol, kind, name, info)
        if all(run in by_id for run in expected):
            tasks[name] = summarize_task([by_id[run] for run in expected])
    grammar = heading.dataset.grammar_tasks(tasks).values()
    kept = [result for result in grammar if result.kept]
    with_auc = protocol.settings_for(kind).validation_rows > 0
    return Entry(
        **{field: getattr(heading, field) for field in Heading.model_fields},
        partial=len(tasks) < len(heading.dataset.tasks),
        learning_rate=chosen_learning_rate(protocol, kind, runs),
        tasks=tasks,
        correlations=_correlate((task.mdl_s_bits, task.mdl_t_bits, task.mean_f) for task in kept),
        other_correlations=OtherCorrelations(
            unfiltered=_correlate((task.mdl_s_bits, task.mdl_t_bits, task.mean_f) for task in grammar),
            s_rate_star=_correlate(
                (task.mdl_s_bits, task.mdl_t_bits, math.inf if task.s_rate_star is None else task.s_rate_star)
                for task in kept
            ),
            auc=_correlate((task.auc_s_bits, task.auc_t_bits, task.mean_f) for task in kept)
            if with_auc
            else None,
        ),
        cost=Cost(
            trained_rows=sum(run.trained_rows for run in runs),
            scored_rows=sum(run.scored_rows for run in runs),
            seconds=round(math.fsum(run.seconds for run in runs), 3),
        ),
        runs=runs,
    )


def chosen_learning_rate(protocol: Protocol, kind: ModelKind, runs: Iterable[RunRecord]) -> float | None:
    """The rate with the shortest calibration code. None until calibration ends, or if every rate diverged."""
    expected = calibration_runs(protocol, kind)
    if not expected:
        return protocol.settings_for(kind).learning_rates[0]
    done = {(run.task, run.learning_rate): run for run in runs if run.kind == "calibration"}
    totals: dict[float, float] = {}
    for run, rate in expected:
        if (record := done.get((run.task, rate))) is None:
            return None
        totals[rate] = totals.get(rate, 0) + (math.inf if record.diverged else math.fsum(record.block_bits))
    bits, rate = min((bits, rate) for rate, bits in totals.items())
    return rate if math.isfinite(bits) else None


def summarize_task(runs: Sequence[RunRecord]) -> TaskResult:
    def over_seeds(kind: RunKind, figure: Callable[[RunRecord], float | None]) -> float | None:
        return whole_mean([None if run.diverged else figure(run) for run in runs if run.kind == kind])

    rates = [
        _rate_result(rate, [run for run in runs if run.rate == rate])
        for rate in sorted({run.rate for run in runs if run.rate is not None})
    ]
    accuracies = {"s": over_seeds("mdl_s", _accuracy), "t": over_seeds("mdl_t", _accuracy)}
    reason = "; ".join(
        f"the {feature} probe reached {percent_down(accuracy)}"
        for feature, accuracy in accuracies.items()
        if accuracy is not None and accuracy < KEPT_ACCURACY
    )
    if any(run.diverged and run.kind != "mdl_t_direct" for run in runs):
        reason = DIVERGED
    return TaskResult(
        mdl_s_bits=over_seeds("mdl_s", _codelength),
        mdl_t_bits=over_seeds("mdl_t", _codelength),
        mdl_t_direct_bits=over_seeds("mdl_t_direct", _codelength),
        auc_s_bits=over_seeds("mdl_s", _loss_area),
        auc_t_bits=over_seeds("mdl_t", _loss_area),
        probe_s_accuracy=accuracies["s"],
        probe_t_accuracy=accuracies["t"],
        kept=not reason,
        reason=reason or None,
        rates=rates,
        mean_f=whole_mean([result.f for result in rates]),
        s_rate_star=_lowest_solved_rate(rates),
    )


def extractability_ratio(s_bits: float, t_bits: float) -> float:
    return s_bits / max(t_bits, _LEAST_BITS)


def ratio_of(task: TaskResult) -> float | None:
    s, t = task.mdl_s_bits, task.mdl_t_bits
    return None if s is None or t is None else extractability_ratio(s, t)


def _lowest_solved_rate(rates: Sequence[RateResult]) -> float | None:
    for result in rates:
        if result.f is None:
            return None
        if result.f > SOLVED_F:
            return result.rate
    return None


def _rate_result(rate: float, runs: Sequence[RunRecord]) -> RateResult:
    if any(run.diverged for run in runs):
        return RateResult(rate=rate, errors={}, f=None)
    scores = [score(run.confusion) for run in runs]
    tested = [partition for partition in PARTITIONS if partition in scores[0].errors]
    errors = {partition: mean(seed.errors[partition] for seed in scores) for partition in tested}
    return RateResult(rate=rate, errors=errors, f=whole_mean([seed.f for seed in scores]))


def _codelength(run: RunRecord) -> float:
    return math.fsum(run.block_bits)


def _loss_area(run: RunRecord) -> float | None:
    return math.fsum(run.validation_bits_per_row) if run.validation_bits_per_row else None


def _accuracy(run: RunRecord) -> float:
    positive, negative = (run.confusion[partition] for partition in PROBE_PARTITIONS[run.kind])
    return (positive[1] + negative[0]) / sum((*positive, *negative))


def whole_mean(values: Sequence[float | None]) -> float | None:
    """None if any value is missing, since a mean of the rest would not compare with others."""
    known = [value for value in values if value is not None]
    return round(fmean(known), _DECIMALS) if known and len(known) == len(values) else None


def _correlate(tasks: Iterable[tuple[float | None, float | None, float | None]]) -> Correlations:
    """Each task gives its cost of s, its cost of t, and an outcome."""
    known = [
        (s, t, outcome) for s, t, outcome in tasks if s is not None and t is not None and outcome is not None
    ]
    outcomes = [outcome for _, _, outcome in known]
    return Correlations(
        ratio=spearman([extractability_ratio(s, t) for s, t, _ in known], outcomes),
        difference=spearman([s - t for s, t, _ in known], outcomes),
        target=spearman([t for _, t, _ in known], outcomes),
        spurious=spearman([s for s, _, _ in known], outcomes),
    )
