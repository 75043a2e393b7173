"""State an entry's main result in sentences: how many counterexamples the model needs.

The model's *count* is how many it needs until it stops accepting the shortcut alone or, under a two-sided
protocol, until it also accepts the right feature alone. A *ladder* finds it for one task by fine-tuning
afresh with 0, 2, 4, 8... counterexamples, and each of those runs is a *rung*. The entry's count is the
geometric mean over its grammar tasks, with 1 added to each count first and subtracted afterwards.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pib_bench._util.formatting import pluralize
from pib_bench.leaderboard.entry_stats import (
    MAX_HARDEST_TASKS,
    compute_headline,
    hardest_tasks,
    has_enough_tasks,
    is_high_error,
    reportable_rho,
)
from pib_bench.reporting.metric_text import format_percent_interval, format_rho_interval
from pib_bench.reporting.terms import count_goal
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import OverallCountEstimate, TaskResult
from pib_bench.runs.differences import is_significant_correlation
from pib_bench.runs.early_estimate import MIN_ESTIMATE_TASKS, overall_count_tasks
from pib_bench.runs.summary import count_complete_tasks
from pib_bench.runs.verdicts import count_unlearned_runs
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.stats.estimates import format_interval
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks

NO_CODELENGTHS = "There are no codelengths and no predictability, because the estimator has no predict_proba."


def summarize_ladders(entry: Entry) -> list[str]:
    """Say how many counterexamples the model needs, in which tasks the most, and how predictable that was.

    Returns:
        Short paragraphs, the main result first. While ladders are unfinished, they give an estimate instead,
        or say why there is none. The list is empty if the entry has no ladders on grammar tasks.
    """
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    planned = overall_count_tasks(entry)
    if not (entry.uses_ladder and planned):
        return []
    if len(tasks) < len(planned):
        if entry.overall and entry.overall.estimate:
            return _estimate_sentences(entry, entry.overall.estimate, len(planned))
        return [_no_estimate_sentence(tasks, planned)]
    if not (entry.overall and entry.overall.counterexamples_needed):
        return [
            f"{entry.label} has no count, since none of its runs learned, in {pluralize(len(tasks), 'task')}."
        ]
    if count_complete_tasks(tasks.values()) < len(tasks):
        predictability = "The count is final, and predictability needs the probes that have not run yet."
    else:
        predictability = _predictability_sentence(entry)
    main_result = " ".join([_count_sentence(entry), *t_only_error_sentences(entry)])
    return [main_result, *_hardest_shortcut_sentences(entry, tasks), predictability]


def _estimate_sentences(entry: Entry, estimate: OverallCountEstimate, planned_tasks: int) -> list[str]:
    if estimate.imputed:
        first_tasks = f"its first {estimate.tasks} tasks"
        return [f"There is no estimate, since no run of {entry.label} learned in {first_tasks}."]
    train_rows = entry.protocol.settings_for(entry.model.kind).train_rows
    or_more = " or more" if estimate.lower_bound else ""
    adjustment = ", and allows for how hard they were for other models" if estimate.adjusted else ""
    sentences = [
        f"Estimate: {entry.label} needs about {pluralize(estimate.count, 'counterexample')}{or_more} among "
        f"{train_rows:,} training rows before it {count_goal(entry.protocol.two_sided)} "
        f"(95% interval {format_interval(estimate.interval, ',.0f')}{or_more}).",
        f"That estimates the geometric mean of all {planned_tasks} tasks from {estimate.tasks} of "
        f"them{adjustment}. The interval says where the count of the finished entry should lie.",
        *t_only_error_sentences(entry),
    ]
    if estimate.lower_bound:
        sentences.append("In some of those tasks, no number of counterexamples that was tried was enough.")
    return sentences


def _no_estimate_sentence(tasks: Mapping[str, TaskResult], planned: Sequence[str]) -> str:
    """Name the tasks that must still finish before there is an estimate."""
    required = planned[:MIN_ESTIMATE_TASKS]
    missing = ", ".join(name for name in required if name not in tasks)
    goal = "estimate" if len(planned) > len(required) else "overall count"
    return f"There is no {goal} yet. That needs the counts of these tasks: {missing}."


def _count_sentence(entry: Entry) -> str:
    """State the counterexamples needed over all tasks, with the interval and any caveats in brackets."""
    headline = compute_headline(entry)
    needed = headline.needed
    assert needed and needed.count is not None
    several_tasks = headline.tasks > 1

    remarks = [f"the geometric mean of {pluralize(headline.tasks, 'task')}" if several_tasks else "one task"]
    if needed.interval and needed.interval[0] < needed.interval[1]:
        or_more = " or more" if headline.count_is_lower_bound else ""
        remarks.append(f"95% interval {format_interval(needed.interval, '.0f')}{or_more}")
    if headline.unlearned_tasks:
        remarks.append(f"in {len(headline.unlearned_tasks)}, it did not learn on its highest rung")
    if headline.unsolved_tasks:
        for_every_seed = " for every seed" if len(entry.protocol.seeds) > 1 else ""
        remarks.append(f"in {len(headline.unsolved_tasks)}, no rung that was run was enough{for_every_seed}")
    if headline.unstable_tasks:
        remarks.append(f"unstable in {len(headline.unstable_tasks)}" if several_tasks else "unstable")

    qualifier = "at least" if headline.count_is_lower_bound else "about"
    counterexamples = pluralize(needed.count, "counterexample")
    if entry.protocol.two_sided:
        counterexamples += ", half s_only and half t_only,"
    train_rows = entry.protocol.settings_for(entry.model.kind).train_rows
    return (
        f"{entry.label} needs {qualifier} {counterexamples} among {train_rows:,} training rows before it "
        f"{count_goal(entry.protocol.two_sided)} ({'; '.join(remarks)})."
    )


def t_only_error_sentences(entry: Entry) -> list[str]:
    """State the error on `t_only` rows once the model has the one-sided counterexamples that it needs.

    A high error means that the model still demands the shortcut. The list is empty for a two-sided entry,
    and for one without such an error.
    """
    overall = entry.overall
    if entry.protocol.two_sided or overall is None or overall.t_only_error is None:
        return []
    error = overall.t_only_error
    task_count = pluralize(overall.t_only_tasks, "task")
    results = entry.dataset.grammar_tasks(entry.tasks).values()

    remarks = []
    if len(results) < len(overall_count_tasks(entry)) or any(task.is_unsolved() for task in results):
        # The overall count is then an estimate or a lower bound, at which nothing was measured.
        opening = f"At its count in the {task_count} where it has one,"
    else:
        opening = "At that count"
        if overall.t_only_tasks > 1:
            remarks.append(f"the mean of {task_count}")
    interval = format_percent_interval(overall.t_only_error_ci)
    if interval:
        remarks.append(f"95% interval {interval}")

    verb = "still rejects" if is_high_error(error) else "rejects"
    brackets = f" ({'; '.join(remarks)})" if remarks else ""
    sentences = [
        f"{opening} it {verb} {error:.0%} of the t_only rows, "
        f"which have the right feature but not the shortcut{brackets}."
    ]
    lowest_error = overall.t_only_error_ci[0] if overall.t_only_error_ci else error
    if is_high_error(lowest_error):
        sentences.append("So the shortcut is not gone.")
        if not entry.model.prompted:
            sentences.append("The protocol two-sided measures what that takes.")
    return sentences


def _hardest_shortcut_sentences(entry: Entry, tasks: Mapping[str, TaskResult]) -> list[str]:
    """Name the shortcuts that take the most counterexamples, in one sentence, or in none if all tasks tie."""
    hardest = hardest_tasks(tasks)
    if not hardest:
        return []
    if len(hardest) > MAX_HARDEST_TASKS:
        return [f"The hardest shortcuts tie, in {len(hardest)} tasks: {', '.join(hardest)}."]

    shortcut_by_task = {task.name: task.spurious for task in list_tasks(EVERY_TASK)}
    counts_by_shortcut = defaultdict(list)
    for name in hardest:
        shortcut = "your own"
        if entry.dataset.tasks[name].built_in and shortcut_by_task.get(name):
            shortcut = f"that {shortcut_by_task[name]}"
        needed = tasks[name].counterexamples_needed
        if needed and needed.most is not None:
            counts_by_shortcut[shortcut].append(f"{needed.count} in {name}")
        else:
            counts_by_shortcut[shortcut].append(f"{tasks[name].fewest_needed() or 0} or more in {name}")

    phrases = [f"{shortcut} ({', '.join(counts)})" for shortcut, counts in counts_by_shortcut.items()]
    if len(phrases) == 1:
        return [f"The hardest shortcut is {phrases[0]}."]
    return [f"The hardest shortcuts are {', '.join(phrases[:-1])}, and {phrases[-1]}."]


def _easier_feature_sentence(task: TaskResult) -> str:
    """Compare the codelengths of a task's two features. One task cannot show a correlation."""
    if not task.kept or task.mdl_s_bits is None or task.mdl_t_bits is None:
        return f"Which feature is easier for it to learn cannot be said: {task.reason}."
    return (
        f"Learning the shortcut by itself costs it {task.mdl_s_bits:,.0f} bits, and the right feature "
        f"{task.mdl_t_bits:,.0f} (minimum description length). Fewer bits mean an easier feature."
    )


def _predictability_sentence(entry: Entry) -> str:
    """Say whether the ratio MDL(s) / MDL(t) predicts how the model does after fine-tuning.

    The outcome is mean F or, for a two-sided entry, the counterexamples needed, since F ignores `t_only`.
    """
    if entry.model.kind == "hard-estimator":
        return NO_CODELENGTHS
    if len(entry.tasks) == 1:
        return _easier_feature_sentence(*entry.tasks.values())
    with_count = entry.other_correlations.counterexamples_needed
    if entry.protocol.two_sided and with_count:
        correlation = with_count.ratio
        name = "rank correlation with the count"
        expected_sign = -1
        outcome = "where it needs the fewest counterexamples"
    else:
        correlation = entry.correlations.ratio
        name = "predictability"
        expected_sign = 1
        outcome = "where it scores the highest mean F"

    rho = reportable_rho(correlation)
    if rho is None:
        reason = correlation.reason
        if not has_enough_tasks(correlation):
            reason = (
                f"that takes {MIN_SHOWN_TASKS} tasks whose two features it can learn, "
                f"and it has {correlation.n}"
            )
        return f"Whether the ease of extracting a feature predicts this cannot be said: {reason}."

    subject = "How easily it extracts the right feature, against the shortcut,"
    evidence = f"{name} {rho:.2f} over {correlation.n} tasks"
    interval = format_rho_interval(correlation)
    if interval:
        evidence += f", 95% interval {interval}"
    if not is_significant_correlation(correlation):
        return f"{subject} does not clearly predict {outcome} ({evidence})."
    if rho * expected_sign < 0:
        return f"{subject} predicts the opposite of the paper's finding ({evidence})."
    return f"{subject} predicts {outcome} ({evidence})."


def ladder_caveats(entry: Entry) -> list[str]:
    """Say what the counterexamples needed hide: reliance on both features, instability, and failed runs."""
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    sentences = []
    needs_both = sum(task.verdict == "conjunction" for task in tasks)
    if needs_both and not entry.protocol.two_sided:
        sentences.append(
            f"In {needs_both} of {pluralize(len(tasks), 'task')} the model needs both features at its count: "
            "it has stopped saying yes to the shortcut alone, but mostly says no where the shortcut is "
            "missing. No training row rules that out, so it does not change the count."
        )
    unstable = compute_headline(entry).unstable_tasks
    if unstable:
        sentences.append(
            f"The count is unstable in {pluralize(len(unstable), 'task')}, where a rung was enough and a "
            f"higher one was not: {', '.join(unstable)}."
        )
    failed_rungs = sum(count_unlearned_runs(task) for task in tasks)
    if failed_rungs:
        sentences.append(
            f"The model did not learn on {pluralize(failed_rungs, 'rung')}. Such a rung counts as not enough."
        )
    return sentences
