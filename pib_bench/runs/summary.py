"""From raw runs to an entry. Pure functions, so anyone can recompute an entry's figures."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.headline_estimate import estimate_headline
from pib_bench.runs.kind import Conditions, whole_mean
from pib_bench.runs.kinds import KINDS, task_runs
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import task_doublings, typical_needed
from pib_bench.runs.sweep import SOLVED_F
from pib_bench.runs.verdicts import median_needed
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.entry import Entry, EntryHeader
from pib_bench.schema.parts import (
    Correlations,
    Cost,
    HeadlineEstimate,
    ModelInfo,
    OtherCorrelations,
    Overall,
    RunRecord,
    TaskResult,
    Verdict,
)
from pib_bench.stats.bootstrap import Array, percentiles, resampled
from pib_bench.stats.correlation import MIN_TASKS, spearman

DIVERGED = "a run diverged"
NOT_PROBED = "its probes have not run yet"
# Stands in for a codelength of 0 under the ratio.
_LEAST_BITS = 1e-9
_BEST_TO_WORST: tuple[Verdict, ...] = ("target", "conjunction", "spurious", "unlearned")


class Finished(NamedTuple):
    """A task's figures, and those of each seed that the intervals resample. `draw` is as in `resampled`."""

    result: TaskResult
    seeds: list[TaskResult]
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
        # Where tasks share no seed's luck, the spread of their means holds the noise between seeds.
        apart = each_seed or not conditions.settings.seed_by_task
        seeds = protocol.seeds if apart and len(protocol.seeds) > 1 else []
        by_seed = [summarize_task([run for run in own if run.seed == seed], conditions) for seed in seeds]
        result = summarize_task(own, conditions)
        if not is_whole:
            result = result.model_copy(update={"kept": False, "reason": NOT_PROBED})
        finished[name] = Finished(result, by_seed or [result])
    return finished


def make_entry(
    header: EntryHeader, runs: Iterable[RunRecord], unfinished_rungs: Iterable[RunRecord] = ()
) -> Entry:
    """Compute every figure of an entry from its runs. `unfinished_rungs` are only kept, for resuming."""
    protocol, kind = header.protocol, header.model.kind
    runs = sorted(runs, key=lambda run: (run.task, run.kind, run.rate or 0, run.seed, run.learning_rate))
    finished = finished_tasks(header, runs)
    grammar = list(header.dataset.grammar_tasks(finished).values())
    kept = [task for task in grammar if task.result.kept]
    with_auc = protocol.settings_for(kind).validation_rows > 0
    results = {name: task.result for name, task in finished.items()}
    partial = whole_tasks(results.values()) < len(header.dataset.tasks)
    done = {run.id for run in runs}
    header = header.model_copy(update={"model": _model_as_run(header.model, runs)})
    return Entry(
        **{field: getattr(header, field) for field in EntryHeader.model_fields},
        partial=partial,
        learning_rate=chosen_learning_rate(protocol, kind, runs),
        tasks=results,
        correlations=_correlate(kept),
        other_correlations=OtherCorrelations(
            unfiltered=_correlate(grammar),
            s_rate_star=_correlate(kept, by_rate=True),
            auc=_correlate(kept, ("auc_s_bits", "auc_t_bits")) if with_auc else None,
            learned=None
            if header.climbs
            else _correlate([task for task in kept if not unlearned_runs(task.result)]),
        ),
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


def summarize_task(runs: Sequence[RunRecord], conditions: Conditions) -> TaskResult:
    """Join what each kind of run says of one task. Each sees its own runs alone."""
    summaries = [
        kind.summarize([run for run in runs if run.kind == name], conditions) for name, kind in KINDS.items()
    ]
    figures = {name: value for summary in summaries for name, value in summary.figures.items()}
    known = {name: figures.pop(name) for name in list(figures) if name in TaskResult.model_fields}
    reason = "; ".join(summary.objection for summary in summaries if summary.objection)
    if any(run.diverged and KINDS[run.kind].essential for run in runs):
        reason = DIVERGED
    return TaskResult(**known, kept=not reason, reason=reason or None, other_figures=figures)


def whole_tasks(tasks: Iterable[TaskResult]) -> int:
    """Count the tasks that have all of their runs."""
    return sum(task.reason != NOT_PROBED for task in tasks)


def ratio_of(task: TaskResult) -> float | None:
    s, t = task.mdl_s_bits, task.mdl_t_bits
    return None if s is None or t is None else s / max(t, _LEAST_BITS)


def unlearned_runs(task: TaskResult) -> int:
    return sum(run.verdict == "unlearned" for result in task.rates for run in result.runs)


def overall_needed(tasks: Collection[TaskResult]) -> CounterexamplesNeeded | None:
    """Sum up the tasks' counts: ladders by their geometric mean, and sweeps by their median."""
    join = typical_needed if all(task.climbed for task in tasks) else median_needed
    return join(task.counterexamples_needed for task in tasks)


def _overall(tasks: Sequence[Finished], estimate: HeadlineEstimate | None) -> Overall:
    results = [task.result for task in tasks]
    verdicts = {verdict: sum(result.verdict == verdict for result in results) for verdict in _BEST_TO_WORST}
    worst, interval = whole_mean([result.worst_accuracy for result in results]), None
    if worst is not None and len(tasks) >= MIN_TASKS:
        interval = percentiles(drawn_figures(tasks, attrgetter("worst_accuracy")).mean(axis=1))
    return Overall(
        worst_accuracy=worst,
        worst_accuracy_ci=interval,
        verdict=max(reversed(_BEST_TO_WORST), key=verdicts.__getitem__),
        verdicts=verdicts,
        counterexamples_needed=overall_needed(results),
        unlearned_runs=sum(map(unlearned_runs, results)),
        estimate=estimate,
    )


def drawn_figures(tasks: Sequence[Finished], figure: Callable[[TaskResult], object]) -> Array:
    """Return a figure for each resample, and each task drawn in it."""
    return resampled([[figure(seed) for seed in task.seeds] for task in tasks], tasks[0].draw)


def _correlate(
    tasks: Sequence[Finished],
    costs: tuple[str, str] = ("mdl_s_bits", "mdl_t_bits"),
    by_rate: bool = False,
) -> Correlations:
    """Correlate four measures of the `costs` of s and t with mean F or, `by_rate`, with s-rate*."""
    figures = attrgetter(*costs, "mean_f")
    known = [task for task in tasks if None not in figures(task.result)]
    s, t, outcome = np.array([figures(task.result) for task in known]).reshape(-1, 3).T
    if by_rate:
        outcome = np.array([_solved_at(task.result) for task in known], dtype=float)
        outcome[np.isnan(outcome)] = math.inf
    resamples: dict[str, tuple[Array, Array]] = {}
    if known and len(known[0].seeds) > 1:
        drawn_s, drawn_t, drawn_outcome = np.moveaxis(drawn_figures(known, figures), -1, 0)
        if by_rate and known[0].result.climbed:
            drawn_outcome = drawn_figures(known, task_doublings)
        elif by_rate:
            solved = drawn_figures(known, lambda task: [result.f for result in task.rates]) > SOLVED_F
            drawn_outcome = np.where(solved.any(axis=-1), solved.argmax(axis=-1), math.inf)
        resamples = {name: (drawn, drawn_outcome) for name, drawn in measures(drawn_s, drawn_t).items()}
    return Correlations(
        **{
            name: spearman(measure.tolist(), outcome.tolist(), resamples.get(name))
            for name, measure in measures(s, t).items()
        }
    )


def _solved_at(task: TaskResult) -> float | None:
    """Return s-rate*. A ladder ends before F is that high, so its count stands in."""
    return task_doublings(task) if task.climbed else task.s_rate_star


def measures(s: Array, t: Array) -> dict[str, Array]:
    """Return the four measures of extractability, from the costs of s and of t."""
    return {"ratio": s / np.maximum(t, _LEAST_BITS), "difference": s - t, "target": t, "spurious": s}
