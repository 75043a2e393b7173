"""From raw runs to an entry. Pure functions, so anyone can recompute an entry's figures."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.parts import (
    AnyTaskResult,
    Correlations,
    Cost,
    HeadlineEstimate,
    LadderResult,
    ModelInfo,
    OtherCorrelations,
    Overall,
    RunRecord,
    SweepResult,
    TaskResult,
    Verdict,
)
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.headline_estimate import estimate_headline
from pib_bench.runs.kind import Conditions, whole_mean
from pib_bench.runs.kinds import KINDS, task_runs
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import ladders_needed, task_doublings
from pib_bench.runs.sweep import SOLVED_F
from pib_bench.runs.task_clusters import cluster_of
from pib_bench.runs.verdicts import median_needed
from pib_bench.stats.bootstrap import Array, cluster_weights, percentiles, seed_means, weighted_means
from pib_bench.stats.correlation import MIN_TASKS, spearman
from pib_bench.stats.estimates import Interval

DIVERGED = "a run diverged"
NOT_PROBED = "its probes have not run yet"
# Stands in for a codelength of 0 under the ratio.
_LEAST_BITS = 1e-9
_BEST_TO_WORST: tuple[Verdict, ...] = ("target", "conjunction", "spurious", "unlearned")
Figure = Callable[[TaskResult], float | None]


class Finished(NamedTuple):
    """A task's result, with what the intervals resample.

    Attributes:
        result: The means over its seeds.
        seeds: Each seed's own result.
        cluster: The cluster of related tasks that it is in.
        draw: Which draw of seeds it gets, as in `seed_means`.
    """

    result: AnyTaskResult
    seeds: list[AnyTaskResult]
    cluster: str
    draw: tuple[int, ...] = ()


def finished_tasks(
    header: EntryHeader, runs: Iterable[RunRecord], each_seed: bool = False
) -> dict[str, Finished]:
    """Compute the figures of each task that has all of its runs, and if asked, of `each_seed` in any case.

    A task that has its ladders but not all of its probes gets the ladders' figures, and is not kept.
    """
    protocol, kind = header.protocol, header.model.kind
    by_id = {run.id: run for run in runs}
    finished: dict[str, Finished] = {}
    for name, info in header.dataset.tasks.items():
        expected = task_runs(protocol, kind, name, info)
        is_whole = all(run in by_id for run in expected)
        needed = expected if is_whole else [run for run in expected if run.kind == LADDER.name]
        if not (needed and all(run in by_id for run in needed)):
            continue
        own, conditions = [by_id[run] for run in needed], Conditions(protocol, kind, info)
        # Where each task has its own seed, the variance between tasks already includes seed variance.
        apart = each_seed or not conditions.settings.seed_by_task
        seeds = protocol.seeds if apart and len(protocol.seeds) > 1 else []
        by_seed = [summarize_task([run for run in own if run.seed == seed], conditions) for seed in seeds]
        result = summarize_task(own, conditions)
        if not is_whole:
            result = result.model_copy(update={"kept": False, "reason": NOT_PROBED})
        finished[name] = Finished(result, by_seed or [result], cluster_of(name))
    return finished


def make_entry(
    header: EntryHeader, runs: Iterable[RunRecord], unfinished_rungs: Iterable[RunRecord] = ()
) -> Entry:
    """Compute every figure of an entry from its runs. `unfinished_rungs` are only kept, for resuming."""
    protocol, kind = header.protocol, header.model.kind
    runs = sorted(runs, key=lambda run: (run.task, run.kind, run.rate or 0, run.seed, run.learning_rate))
    finished = finished_tasks(header, runs)
    grammar = header.dataset.grammar_tasks(finished)
    results = {name: task.result for name, task in finished.items()}
    partial = whole_tasks(results.values()) < len(header.dataset.tasks)
    done = {run.id for run in runs}
    header = header.model_copy(update={"model": _model_as_run(header.model, runs)})
    return Entry(
        **{field: getattr(header, field) for field in EntryHeader.model_fields},
        partial=partial,
        learning_rate=chosen_learning_rate(protocol, kind, runs),
        tasks=results,
        correlations=_correlate([task for task in grammar.values() if task.result.kept]),
        other_correlations=_other_correlations(list(grammar.values()), header),
        overall=_overall(grammar, estimate_headline(header, results) if partial else None)
        if grammar
        else None,
        cost=Cost(
            trained_rows=sum(run.trained_rows for run in runs),
            scored_rows=sum(run.scored_rows for run in runs),
            seconds=round(math.fsum(run.seconds for run in runs), 3),
        ),
        unfinished_rungs=[rung for rung in unfinished_rungs if rung.id not in done],
        runs=runs,
    )


def _model_as_run(model: ModelInfo, runs: Sequence[RunRecord]) -> ModelInfo:
    """State the precision of most runs, which may not be that of the machine that writes the entry."""
    if not runs:
        return model
    ((precision, _),) = Counter(run.precision for run in runs).most_common(1)
    return model.model_copy(update={"precision": precision})


def summarize_task(runs: Sequence[RunRecord], conditions: Conditions) -> AnyTaskResult:
    """Join what each kind of run says of one task. Each sees its own runs alone."""
    summaries = [
        kind.summarize([run for run in runs if run.kind == name], conditions) for name, kind in KINDS.items()
    ]
    figures = {name: value for summary in summaries for name, value in summary.figures.items()}
    result_type = LadderResult if any(run.kind == LADDER.name for run in runs) else SweepResult
    known = {name: figures.pop(name) for name in list(figures) if name in result_type.model_fields}
    reason = "; ".join(summary.objection for summary in summaries if summary.objection)
    if any(run.diverged and KINDS[run.kind].essential for run in runs):
        reason = DIVERGED
    return result_type(**known, kept=not reason, reason=reason or None, other_figures=figures)


def whole_tasks(tasks: Iterable[TaskResult]) -> int:
    """Count the tasks that have all of their runs."""
    return sum(task.reason != NOT_PROBED for task in tasks)


def ratio_of(task: TaskResult) -> float | None:
    s, t = task.mdl_s_bits, task.mdl_t_bits
    return None if s is None or t is None else s / max(t, _LEAST_BITS)


def unlearned_runs(task: TaskResult) -> int:
    return sum(run.verdict == "unlearned" for result in task.rates for run in result.runs)


def overall_needed(tasks: Mapping[str, TaskResult]) -> CounterexamplesNeeded | None:
    """Sum up the tasks' counts: ladders by their geometric mean, and sweeps by their median."""
    if all(isinstance(task, LadderResult) for task in tasks.values()):
        return ladders_needed(tasks)
    # Such a median would be a bound that comes from failing to learn.
    if 2 * sum(task.is_unsolved() and task.ends_unlearned() for task in tasks.values()) >= len(tasks):
        return None
    return median_needed(task.needed_or_imputed() for task in tasks.values())


def _overall(tasks: Mapping[str, Finished], estimate: HeadlineEstimate | None) -> Overall:
    results = [task.result for task in tasks.values()]
    verdicts = {verdict: sum(result.verdict == verdict for result in results) for verdict in _BEST_TO_WORST}
    with_t_only = [task for task in tasks.values() if task.result.t_only_error is not None]
    worst, worst_interval = _mean_with_interval(list(tasks.values()), attrgetter("worst_accuracy"))
    t_only, t_only_interval = _mean_with_interval(with_t_only, attrgetter("t_only_error"))
    return Overall(
        worst_accuracy=worst,
        worst_accuracy_ci=worst_interval,
        verdict=max(reversed(_BEST_TO_WORST), key=verdicts.__getitem__),
        verdicts=verdicts,
        counterexamples_needed=overall_needed({name: task.result for name, task in tasks.items()}),
        t_only_error=t_only,
        t_only_error_ci=t_only_interval,
        t_only_tasks=len(with_t_only),
        unlearned_runs=sum(map(unlearned_runs, results)),
        estimate=estimate,
    )


def _mean_with_interval(tasks: Sequence[Finished], figure: Figure) -> tuple[float | None, Interval | None]:
    mean, clusters = whole_mean([figure(task.result) for task in tasks]), clusters_of(tasks)
    if mean is None or len(set(clusters)) < MIN_TASKS:
        return mean, None
    drawn = drawn_figures([with_every_seed(task, figure) for task in tasks], figure)
    return mean, percentiles(weighted_means(drawn, cluster_weights(clusters)))


def clusters_of(tasks: Iterable[Finished]) -> list[str]:
    return [task.cluster for task in tasks]


def with_every_seed(task: Finished, figure: Figure) -> Finished:
    """Give the task's own result to a seed that lacks a figure, as one whose runs did not learn may."""
    return task._replace(seeds=[task.result if figure(seed) is None else seed for seed in task.seeds])


def drawn_figures(tasks: Sequence[Finished], figure: Callable[[TaskResult], object]) -> Array:
    """Return a figure for each resample of the seeds, and each task."""
    return seed_means([[figure(seed) for seed in task.seeds] for task in tasks], tasks[0].draw)


class _Outcome(NamedTuple):
    """What is correlated with extractability: its value in a task, and in each resample of the seeds."""

    of_task: Callable[[AnyTaskResult], float | None]
    drawn: Callable[[Sequence[Finished]], Array]


def _drawn_s_rate_star(tasks: Sequence[Finished]) -> Array:
    solved = drawn_figures(tasks, lambda task: [result.f for result in task.rates]) > SOLVED_F
    return np.where(solved.any(axis=-1), solved.argmax(axis=-1), math.inf)


_MEAN_F = _Outcome(attrgetter("mean_f"), lambda tasks: drawn_figures(tasks, attrgetter("mean_f")))
_COUNT = _Outcome(task_doublings, lambda tasks: drawn_figures(tasks, task_doublings))
_S_RATE_STAR = _Outcome(attrgetter("s_rate_star"), _drawn_s_rate_star)


def _other_correlations(tasks: Sequence[Finished], header: EntryHeader) -> OtherCorrelations:
    kept = [task for task in tasks if task.result.kept]
    has_auc = header.protocol.settings_for(header.model.kind).validation_rows > 0
    unfiltered = _correlate(tasks)
    auc = _correlate(kept, costs=("auc_s_bits", "auc_t_bits")) if has_auc else None
    if header.climbs:
        return OtherCorrelations(
            unfiltered=unfiltered, auc=auc, s_rate_star=None, counterexamples_needed=_correlate(kept, _COUNT)
        )
    learned = _correlate([task for task in kept if not unlearned_runs(task.result)])
    return OtherCorrelations(
        unfiltered=unfiltered, auc=auc, s_rate_star=_correlate(kept, _S_RATE_STAR), learned=learned
    )


def _correlate(
    tasks: Sequence[Finished],
    outcome: _Outcome = _MEAN_F,
    costs: tuple[str, str] = ("mdl_s_bits", "mdl_t_bits"),
) -> Correlations:
    """Correlate four measures of the `costs` of s and t with an outcome. A task without one ranks last."""
    costs_of = attrgetter(*costs)
    known = [task for task in tasks if None not in (*costs_of(task.result), task.result.mean_f)]
    s, t = np.array([costs_of(task.result) for task in known]).reshape(-1, 2).T
    outcomes = [outcome.of_task(task.result) for task in known]
    ranked_outcomes = [math.inf if value is None else value for value in outcomes]
    resamples: dict[str, tuple[Array, Array]] = {}
    if known and len(known[0].seeds) > 1:
        drawn_s, drawn_t = np.moveaxis(drawn_figures(known, costs_of), -1, 0)
        drawn_outcome = outcome.drawn(known)
        resamples = {name: (drawn, drawn_outcome) for name, drawn in measures(drawn_s, drawn_t).items()}
    return Correlations(
        **{
            name: spearman(measure.tolist(), ranked_outcomes, resamples.get(name), clusters_of(known))
            for name, measure in measures(s, t).items()
        }
    )


def measures(s: Array, t: Array) -> dict[str, Array]:
    """Return the four measures of extractability, from the costs of s and of t."""
    return {"ratio": s / np.maximum(t, _LEAST_BITS), "difference": s - t, "target": t, "spurious": s}
