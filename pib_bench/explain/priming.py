"""`explain prime`: an experiment on whether making a feature easier to extract makes a model use it.

The task stays fixed while the model is treated, as `priming_treatments` describes. For each treated model,
two things are measured:

- The ratio MDL(s) / MDL(t) of the codelengths of the shortcut and the right feature. A higher ratio means
  that the right feature is easier to extract, relative to the shortcut.
- Adoption, which is the test F-score (macro F1) after fine-tuning, averaged over the rates of
  counterexamples. It leaves out `t_only` rows. So it is high once a model stops accepting the shortcut alone,
  even if the model still rejects correct rows that lack the shortcut.

Failing never helps: a fine-tuning run that did not learn the task counts with errors of 100%, and at most
the F-score of taking the shortcut, as when `compare` sets two sweeps side by side.
"""

import logging
import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel
from scipy import stats

from pib_bench._util.cache import json_store
from pib_bench._util.formatting import pluralize
from pib_bench.config import Patterns, PrimeOptions
from pib_bench.data.selection import Selection, select_data
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.explanation import DEFAULT_TASK, Explanation, source_fields
from pib_bench.explain.fine_tuning import check_learning_rate
from pib_bench.explain.priming_treatments import (
    ERASER_ROWS,
    Action,
    ControlFeature,
    Feature,
    TreatedJobs,
    TreatedRuns,
    Treatment,
    choose_control_feature,
    count_distinct_rows,
    list_treatments,
)
from pib_bench.results.entry import TaskInfo
from pib_bench.results.partitions import TRUTH, Partition, Scores, score_confusion
from pib_bench.results.protocol import Protocol, load_protocol
from pib_bench.results.records import RunRecord
from pib_bench.runs.aggregate import cluster_of
from pib_bench.runs.kind import Conditions
from pib_bench.runs.probe import S_PROBE, T_PROBE, can_probe, codelength
from pib_bench.runs.registry import make_job
from pib_bench.runs.table_protocol import protocol_for_table, rows_with_groups
from pib_bench.runs.table_sweep import runs_may_be_guessing, sweep_of
from pib_bench.runs.verdicts import SHORTCUT_F, RunOutcome
from pib_bench.session import Session
from pib_bench.stats.estimates import estimate_mean
from pib_bench.stats.group_accuracy import accuracy_from_counts, may_be_guessing
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import partition_sizes_for_rate
from pib_bench.tasks.task import Task

_log = logging.getLogger(__name__)
_DEFAULT_DOSES = (128, 512, 2048)
_MAX_DOSE = 1_000_000
# A floor for both terms of the ratio, since the codelength of a primed feature can round to 0.
_MIN_BITS = 1
# Whether each treatment is meant to raise (1) or lower (-1) the ratio.
_INTENDED_SIGNS = {Treatment("prime", "t"): 1, Treatment("prime", "s"): -1, Treatment("erase", "s"): 1}

EffectVerdict = Literal[
    "no_interval",
    "ratio_not_moved",
    "adoption_not_moved",
    "runs_did_not_learn",
    "s_only_error_not_moved",
    "as_predicted",
    "against_prediction",
]


class Treated(BaseModel):
    """The fields that identify a treatment in a result.

    Attributes:
        action: `prime`, `erase`, or `none` for the untreated model.
        feature: The feature that was primed or erased: `s`, `t` or `control`.
        dose: The number of rows that the model was primed on, or 0.
    """

    action: Action
    feature: Feature | None
    dose: int

    @property
    def treatment(self) -> Treatment:
        """The three fields as a hashable tuple."""
        return Treatment(self.action, self.feature, self.dose)


class Trial(Treated):
    """The measurements of one treated model, on one task with one seed.

    Attributes:
        task: The task's name.
        seed: The seed of the treatment and of the runs.
        primed_accuracy: The test accuracy of the discarded head on its feature, if the model was primed.
        mdl_s_bits: The codelength of the shortcut.
        mdl_t_bits: The codelength of the right feature.
        probes_learned: Whether both probes reached 90% accuracy. If not, a codelength may be too low.
        adoption: The test macro F1 after fine-tuning, averaged over the rates of counterexamples. It leaves
            out `t_only` rows, so a model that requires both features can score 1.
        s_only_error: The error on rows that have only the shortcut, averaged over those rates.
        t_only_error: The same for rows that have only the right feature. None if the task has none.
        unlearned_runs: The number of fine-tuning runs that did not learn the task, or diverged. Each has
            errors of 100%, and an F-score of at most the shortcut's 0.667.
    """

    task: str
    seed: int
    primed_accuracy: float | None
    mdl_s_bits: float
    mdl_t_bits: float
    probes_learned: bool
    adoption: float
    s_only_error: float
    t_only_error: float | None
    unlearned_runs: int

    @property
    def ratio(self) -> float:
        """MDL(s) / MDL(t), where each codelength counts as at least 1 bit."""
        return max(self.mdl_s_bits, _MIN_BITS) / max(self.mdl_t_bits, _MIN_BITS)


class Mean(BaseModel):
    """A mean with Student's 95% confidence interval, over clusters of related tasks or one task's seeds.

    The interval is None if there is only one such cluster or seed.
    """

    mean: float
    interval: tuple[float, float] | None

    @property
    def sign(self) -> int:
        """1 if the whole interval is above 0, -1 if it is below 0, and otherwise 0."""
        if self.interval is None:
            return 0
        low, high = self.interval
        if low > 0:
            return 1
        return -1 if high < 0 else 0


class Effect(Treated):
    """The difference between a treatment and the same treatment of the control feature.

    A treatment of the control feature is itself compared with no treatment.

    Attributes:
        ratio: The change in the log2 of MDL(s) / MDL(t).
        adoption: The change in the mean F-score after fine-tuning.
        s_only_error: The change in the error on rows that have only the shortcut.
        unlearned_runs: The number of fine-tuning runs that did not learn, on both sides of the comparison.
        probes_learned: Whether every probe on both sides reached 90% accuracy.
    """

    ratio: Mean
    adoption: Mean
    s_only_error: Mean
    unlearned_runs: int
    probes_learned: bool

    @property
    def intended_sign(self) -> int:
        """1 if the treatment is meant to raise the ratio, -1 if to lower it, and 0 for a control."""
        return _INTENDED_SIGNS.get(self.treatment.without_dose(), 0)

    @property
    def verdict(self) -> EffectVerdict:
        """Whether adoption followed the ratio as predicted or, if the trials cannot show that, why not.

        The first check that fails gives the verdict. `not_moved` means that the 95% confidence interval
        includes 0 or, for the ratio and the `s_only` error, that it is on the wrong side of 0. It does not
        show that there is no effect.
        """
        if self.ratio.interval is None:
            return "no_interval"
        if self.ratio.sign != self.intended_sign:
            return "ratio_not_moved"
        if self.adoption.sign == 0:
            return "adoption_not_moved"
        # Guessing scores lower than the shortcut does, so F also moves if a model merely learns more or less.
        if self.unlearned_runs:
            return "runs_did_not_learn"
        if self.s_only_error.sign != -self.adoption.sign:
            return "s_only_error_not_moved"
        return "as_predicted" if self.adoption.sign == self.intended_sign else "against_prediction"


class Priming(Explanation):
    """The result of `prime`: how each treatment changes a model's codelengths and its use of the shortcut.

    Attributes:
        protocol: The name of the protocol that gave the hyperparameters.
        protocol_version: The protocol's version.
        learning_rate: The learning rate, as given or calibrated.
        seeds: The seeds that were run.
        rates: The fractions of counterexamples with which each treated model was fine-tuned.
        controls: A description of each task's control feature, which is chosen to be unrelated to s and t.
            `notes` names the tasks for which no good one was found.
        trials: The measurements for each seed, task and treatment, except those in which the treatment or
            a probe diverged.
        effects: Each treatment's difference from its control.
        correlation: The mean Spearman correlation between MDL(s) / MDL(t) and adoption, where each is taken
            over the treatments of one task and seed. Trials with a run that did not learn are left out, and
            so is a task and seed in which either is constant. It is None if that leaves none.
    """

    method: Literal["prime"] = "prime"
    protocol: str
    protocol_version: int
    learning_rate: float
    seeds: list[int]
    rates: list[float]
    controls: dict[str, str]
    trials: list[Trial]
    effects: list[Effect]
    correlation: Mean | None

    @property
    def main_effects(self) -> list[Effect]:
        """The effects of priming t and of priming s, each at its largest dose, and of erasing s."""
        main_effects = []
        for treatment in _INTENDED_SIGNS:
            by_dose = [effect for effect in self.effects if effect.treatment.without_dose() == treatment]
            if by_dose:
                main_effects.append(max(by_dose, key=lambda effect: effect.dose))
        return main_effects

    def treatment_mean(self, treatment: Treatment, field: str) -> float | None:
        """Average a field of `Trial` over a treatment's tasks and seeds. None if no trial has a value."""
        values = [getattr(trial, field) for trial in self.trials if trial.treatment == treatment]
        known_values = [value for value in values if value is not None]
        return fmean(known_values) if known_values else None


# Running the experiment


def run_priming(
    model: object,
    task_patterns: Patterns,
    doses: Sequence[int] | None,
    rates: Sequence[float] | None,
    options: PrimeOptions,
) -> Priming:
    """Treat, probe and fine-tune a model for every task, seed and treatment. The arguments are `prime`'s."""
    treatments = list_treatments(_check_doses(doses))
    protocol = load_protocol(options["protocol"]).with_seeds(options["seeds"]).without_ladder()
    _check_options(rates, options)
    selection = select_data(options, task_patterns, options["task_dir"], DEFAULT_TASK)
    _check_table_size(selection)
    session = Session.open(model, options, selection, precision=options["precision"])
    info = session.backbone.info
    if selection.table:
        protocol, _ = protocol_for_table(protocol, info.kind, selection.table)
        session.rows = [rows_with_groups(selection.table)]
    if rates:
        protocol = protocol.model_copy(update={"rates": sorted(set(map(float, rates)))})
    controls = {task_rows.task.name: choose_control_feature(task_rows) for task_rows in session.rows}

    trials = []
    with session.reusing_workers():
        learning_rate = options["learning_rate"] or session.calibrate(protocol)
        for seed in protocol.seeds:
            _log.info("Seed %s: %s...", seed, pluralize(len(treatments) * len(controls), "treated model"))
            trials += _run_seed(session, protocol, seed, treatments, controls, learning_rate)
    if not trials:
        raise PibBenchError(f"Training diverged. Give a lower {option_name('learning_rate')}.")

    diverged = len(treatments) * len(controls) * len(protocol.seeds) - len(trials)
    source = source_fields(selection)
    if len(controls) > 1:
        source["source"] = pluralize(len(controls), "task")
    return Priming(
        model=info.name,
        revision=info.revision,
        random_init=options["random_init"],
        **source,
        notes=_notes_on_trials(trials, controls, diverged) + _notes_on_rows(session.rows, treatments),
        protocol=protocol.name,
        protocol_version=protocol.version,
        learning_rate=learning_rate,
        seeds=protocol.seeds,
        rates=protocol.rates,
        controls={task: _control_definition(control) for task, control in controls.items()},
        trials=trials,
        effects=estimate_effects(trials),
        correlation=within_task_correlation(trials),
    )


def _check_doses(doses: Sequence[int] | None) -> list[int]:
    """Return the distinct doses in ascending order, or raise `PibBenchError` if any is invalid."""
    if doses is None:
        doses = _DEFAULT_DOSES
    try:
        ascending = sorted({operator.index(dose) for dose in doses})
    except TypeError:
        ascending = []
    if not ascending or ascending[0] < 1 or ascending[-1] > _MAX_DOSE:
        raise PibBenchError(f"{option_name('doses')} takes whole numbers of rows, from 1 to {_MAX_DOSE:,}.")
    return ascending


def _check_options(rates: Sequence[float] | None, options: PrimeOptions) -> None:
    for rate in rates or ():
        # This raises an error unless the rate is from 0 to 1.
        partition_sizes_for_rate(rate, 1)
    check_learning_rate(options["learning_rate"])
    if options["data"] is not None and rates:
        raise PibBenchError(f"A table is trained on at its own rates, so it takes no {option_name('rates')}.")


def _check_table_size(selection: Selection) -> None:
    """Raise `PibBenchError` if a user's table lacks the rows for both priming and probing."""
    user_table = selection.table
    if user_table is None:
        return
    table_info = user_table.rows.task.table
    lacks_probe_rows = table_info and not can_probe(table_info)
    validation_sizes = [user_table.sizes["validation", partition] for partition in user_table.rows.partitions]
    if lacks_probe_rows or not all(validation_sizes):
        raise PibBenchError(
            "This table has too few counterexamples to prime on some and measure codelengths on others. "
            "`evaluate` makes do with fewer."
        )


def _run_seed(
    session: Session,
    protocol: Protocol,
    seed: int,
    treatments: Sequence[Treatment],
    controls: Mapping[str, ControlFeature],
    learning_rate: float,
) -> list[Trial]:
    """Run, or load from the cache, one seed's trial for each task and treatment that has codelengths."""
    model_kind = session.backbone.info.kind
    work_by_key = {}
    planned = []
    for task_rows in session.rows:
        task = task_rows.task
        conditions = Conditions(protocol, model_kind, task)
        jobs = []
        for run_kind in (S_PROBE, T_PROBE, sweep_of(conditions)):
            runs = [run for run in run_kind.plan(task.name, conditions) if run.seed == seed]
            jobs += [make_job(run, task_rows, protocol, model_kind) for run in runs]
        for treatment in treatments:
            work = TreatedJobs.for_treatment(treatment, task_rows, controls[task.name], jobs, learning_rate)
            key = work.cache_key(session.backbone)
            work_by_key[key] = work
            planned.append((key, treatment, conditions))

    results = session.cached(json_store("primed", TreatedRuns), work_by_key, TreatedJobs.training_word_count)
    trials = []
    for key, treatment, conditions in planned:
        probe_runs = results[key].runs[:2]
        if probe_runs and not any(run.diverged for run in probe_runs):
            trials.append(_summarize_trial(results[key], treatment, conditions))
    return trials


def _summarize_trial(result: TreatedRuns, treatment: Treatment, conditions: Conditions) -> Trial:
    """Compute a treated model's codelengths and errors from the records of its runs."""
    s_run, t_run, *fine_tuning_runs = result.runs
    scores = [_scores_counting_failures(run, conditions.task) for run in fine_tuning_runs]
    t_only_errors = [run_score.errors["t_only"] for run_score in scores if "t_only" in run_score.errors]
    probe_summaries = [S_PROBE.summarize([s_run], conditions), T_PROBE.summarize([t_run], conditions)]
    return Trial(
        **treatment._asdict(),
        task=s_run.task,
        seed=s_run.seed,
        primed_accuracy=result.primed_accuracy,
        mdl_s_bits=codelength(s_run),
        mdl_t_bits=codelength(t_run),
        probes_learned=not any(summary.exclusion_reason for summary in probe_summaries),
        adoption=fmean(run_score.f for run_score in scores if run_score.f is not None),
        s_only_error=fmean(run_score.errors["s_only"] for run_score in scores),
        t_only_error=fmean(t_only_errors) if t_only_errors else None,
        unlearned_runs=sum(_has_failed(run, conditions.task) for run in fine_tuning_runs),
    )


def _scores_counting_failures(run: RunRecord, task: Task | TaskInfo) -> Scores:
    """Score a fine-tuning run. One that did not learn does no better than one that takes the shortcut."""
    scores = score_confusion(run.confusion)
    if not _has_failed(run, task):
        return scores
    errors: dict[Partition, float] = {"s_only": 1, "t_only": 1} if task.has_t_only else {"s_only": 1}
    return Scores(errors, min(scores.f or 0, SHORTCUT_F))


def _has_failed(run: RunRecord, task: Task | TaskInfo) -> bool:
    """Return whether a fine-tuning run diverged or did not learn the task.

    A user's labels may be too noisy for the benchmark's limit on errors, so there a run must beat chance.
    """
    if run.diverged or not task.own_data:
        return RunOutcome.from_sweep_run(run).result().verdict == "unlearned"
    if task.table:
        return runs_may_be_guessing([run], task.table)
    accuracies = {
        partition: accuracy_from_counts(counts[TRUTH[partition].t], sum(counts), sum(counts))
        for partition, counts in run.confusion.items()
    }
    return may_be_guessing(accuracies)


def _control_definition(control: ControlFeature) -> str:
    if control.position >= 0:
        word = f"word {control.position + 1}"
    else:
        word = f"word {-control.position} from the end"
    return f"{word} comes before '{control.threshold}' in the alphabet"


def _notes_on_trials(
    trials: Sequence[Trial], controls: Mapping[str, ControlFeature], diverged: int
) -> list[str]:
    """Return notes on runs that diverged or did not learn, and on control features that are not valid."""
    notes = []
    if diverged:
        notes.append(f"Training diverged for {pluralize(diverged, 'treated model')}, left out above.")
    failed_probes = sum(not trial.probes_learned for trial in trials)
    if failed_probes:
        notes.append(
            f"In {failed_probes} of {len(trials)} treated models a probe did not learn, "
            "so its MDL is too low."
        )
    unlearned = sum(trial.unlearned_runs for trial in trials)
    if unlearned:
        notes.append(
            f"{pluralize(unlearned, 'fine-tuning run')} did not learn. Each counts with errors of 100% "
            f"and an F-score of at most {SHORTCUT_F:.3f}, and its treated model is left out of the "
            "correlation."
        )
    for task, control in controls.items():
        if not control.is_valid:
            notes.append(
                f"On {task}, no control feature is quite free of s and t, so trust the changes less."
            )
    return notes


def _notes_on_rows(tasks: Sequence[TaskRows], treatments: Sequence[Treatment]) -> list[str]:
    """Return notes on tasks in which s and t are confounded, or that have too few distinct rows."""
    largest_size = max(ERASER_ROWS, *(treatment.dose for treatment in treatments))
    notes = []
    for task_rows in tasks:
        name = task_rows.task.name
        if "t_only" not in task_rows.partitions:
            notes.append(
                f"{name} has no t_only rows, so a treatment of s or t there partly treats the other too."
            )
        distinct = count_distinct_rows(task_rows, largest_size)
        if distinct < largest_size:
            notes.append(
                f"On {name}, {largest_size:,} rows of treatment are {distinct:,} different ones, repeated. "
                "So a large dose may teach less, and the eraser remove less, than with new rows."
            )
    return notes


# Statistics


def estimate_effects(trials: Sequence[Trial]) -> list[Effect]:
    """Estimate each treatment's effect, by pairing its trials with the control's by task and seed."""
    trial_by_key = {(trial.task, trial.seed, trial.treatment): trial for trial in trials}
    effects = []
    for treatment in dict.fromkeys(trial.treatment for trial in trials if trial.feature):
        ratio_changes = []
        adoption_changes = []
        error_changes = []
        compared_trials = []
        for trial in trials:
            baseline = trial_by_key.get((trial.task, trial.seed, treatment.baseline()))
            if trial.treatment != treatment or baseline is None:
                continue
            ratio_changes.append((trial.task, math.log2(trial.ratio / baseline.ratio)))
            adoption_changes.append((trial.task, trial.adoption - baseline.adoption))
            error_changes.append((trial.task, trial.s_only_error - baseline.s_only_error))
            compared_trials += [trial, baseline]
        if compared_trials:
            effects.append(
                Effect(
                    **treatment._asdict(),
                    ratio=_mean_over_tasks(ratio_changes),
                    adoption=_mean_over_tasks(adoption_changes),
                    s_only_error=_mean_over_tasks(error_changes),
                    unlearned_runs=sum(trial.unlearned_runs for trial in compared_trials),
                    probes_learned=all(trial.probes_learned for trial in compared_trials),
                )
            )
    return effects


def within_task_correlation(trials: Sequence[Trial]) -> Mean | None:
    """Average the Spearman correlations between ratio and adoption, each over one task and seed's trials.

    A trial with a run that did not learn is left out, since its low adoption shows no preference. So is a
    task and seed with a constant ratio or adoption, and None is returned if that leaves none.
    The confidence interval is clipped to the range from -1 to 1.
    """
    groups = defaultdict(list)
    for trial in trials:
        if not trial.unlearned_runs:
            groups[trial.task, trial.seed].append(trial)
    correlations = []
    for (task, _), group in groups.items():
        ratios = [trial.ratio for trial in group]
        adoptions = [trial.adoption for trial in group]
        if len(set(ratios)) > 1 and len(set(adoptions)) > 1:
            correlations.append((task, float(stats.spearmanr(ratios, adoptions).statistic)))
    if not correlations:
        return None
    estimate = _mean_over_tasks(correlations)
    if estimate.interval is None:
        return estimate
    low, high = estimate.interval
    return Mean(mean=estimate.mean, interval=(max(low, -1), min(high, 1)))


def _mean_over_tasks(values: Sequence[tuple[str, float]]) -> Mean:
    """Average (task, value) pairs. Each task's seeds are averaged first, unless there is only one task."""
    by_task = defaultdict(list)
    for task, value in values:
        by_task[task].append(value)
    clusters: Sequence[Hashable]
    if len(by_task) > 1:
        samples = [fmean(task_values) for task_values in by_task.values()]
        clusters = [cluster_of(task) for task in by_task]
    else:
        samples = [value for _, value in values]
        clusters = range(len(samples))
    if len(set(clusters)) == 1:
        return Mean(mean=fmean(samples), interval=None)
    estimate = estimate_mean(samples, clusters)
    return Mean(mean=estimate.value, interval=(estimate.low, estimate.high))
