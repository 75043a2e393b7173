"""What an entry's ladders found, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pib_bench._util.formatting import pluralize
from pib_bench.reporting.headline import headline_of
from pib_bench.reporting.tables import NEEDED, TaskRow, estimate_text, interval_of, shown_rho
from pib_bench.reporting.terms import count_goal
from pib_bench.results.entry import Entry
from pib_bench.results.parts import HeadlineEstimate, TaskResult
from pib_bench.runs.headline_estimate import MIN_ESTIMATE_TASKS, headline_tasks
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.runs.paired import is_clear_correlation
from pib_bench.runs.summary import unlearned_runs, whole_tasks
from pib_bench.runs.verdicts import DROPPED_ERROR
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.stats.estimates import span
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks

_HARDEST = 3


def ladder_answer(entry: Entry) -> list[str]:
    """Say how many counterexamples the model needs, where the most, and how predictable that was.

    While ladders are missing, it gives the estimate instead.
    """
    tasks, planned = entry.dataset.grammar_tasks(entry.tasks), headline_tasks(entry)
    if not (entry.climbs and planned):
        return []
    if len(tasks) < len(planned):
        estimate = entry.overall.estimate if entry.overall else None
        return _estimated(entry, estimate, len(planned)) if estimate else _no_estimate(tasks, planned)
    if not (entry.overall and entry.overall.counterexamples_needed):
        return [_never_learned(entry, tasks)]
    if whole_tasks(tasks.values()) < len(tasks):
        predictability = "The count is final, and predictability needs the probes that have not run yet."
    else:
        predictability = _foretold(entry)
    headline = " ".join([_needs(entry, tasks), *still_rejected(entry)])
    return [headline, *_hardest(entry, tasks), predictability]


def ladder_heading(entry: Entry, name_width: int) -> str:
    """Write the heading over `ladder_line`s, which are printed one at a time and so have fixed widths."""
    heading, planned = f"{'Task':<{name_width}}  {NEEDED.heading}", len(headline_tasks(entry))
    if planned <= MIN_ESTIMATE_TASKS:
        return heading
    return f"{heading}  Estimate for all {planned} (95% interval)"


def ladder_line(row: TaskRow, name_width: int, estimate: HeadlineEstimate | None) -> str:
    line = f"{row.task:<{name_width}}  {NEEDED.cell(row):<{len(NEEDED.heading)}}"
    return f"{line}  {estimate_text(estimate)}" if estimate else line.rstrip()


def _estimated(entry: Entry, estimate: HeadlineEstimate, planned: int) -> list[str]:
    rows = entry.protocol.settings_for(entry.model.kind).train_rows
    if estimate.imputed:
        first = f"its first {estimate.tasks} tasks"
        return [f"There is no estimate, since no run of {entry.label} learned in {first}."]
    bound = " or more" if estimate.lower_bound else ""
    adjusted = ", and allows for how hard they were for other models" if estimate.adjusted else ""
    sentences = [
        f"Estimate: {entry.label} needs about {pluralize(estimate.count, 'counterexample')}{bound} among "
        f"{rows:,} training rows before it {count_goal(entry.protocol.two_sided)} "
        f"(95% interval {span(estimate.interval, ',.0f')}{bound}).",
        f"That estimates the geometric mean of all {planned} tasks from {estimate.tasks} of them{adjusted}. "
        "The interval says where the count of the finished entry should lie.",
        *still_rejected(entry),
    ]
    if estimate.lower_bound:
        sentences.append("In some of those tasks, no number of counterexamples that was tried was enough.")
    return sentences


def _no_estimate(tasks: Mapping[str, TaskResult], planned: Sequence[str]) -> list[str]:
    needed = planned[:MIN_ESTIMATE_TASKS]
    missing = ", ".join(name for name in needed if name not in tasks)
    goal = "estimate" if len(planned) > len(needed) else "overall count"
    return [f"There is no {goal} yet. That needs the counts of these tasks: {missing}."]


def ladder_remarks(entry: Entry) -> list[str]:
    """Say what the count does not show: a shortcut that is still asked for, and rungs that failed."""
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    remarks = []
    both = sum(task.verdict == "conjunction" for task in tasks)
    if both and not entry.protocol.two_sided:
        remarks.append(
            f"In {both} of {pluralize(len(tasks), 'task')} the model needs both features at its count: it "
            "has stopped saying yes to the shortcut alone, but mostly says no where the shortcut is missing. "
            "No training row rules that out, so it does not change the count."
        )
    if unstable := headline_of(entry).unstable_tasks:
        remarks.append(
            f"The count is unstable in {pluralize(len(unstable), 'task')}, where a rung was enough and a higher "
            f"one was not: {', '.join(unstable)}."
        )
    if failed := sum(map(unlearned_runs, tasks)):
        remarks.append(
            f"The model did not learn on {pluralize(failed, 'rung')}. Such a rung counts as not enough."
        )
    return remarks


def still_rejected(entry: Entry) -> list[str]:
    """Give the `t_only` error at a one-sided count, which says whether the shortcut is gone there."""
    overall = entry.overall
    if entry.protocol.two_sided or overall is None or overall.t_only_error is None:
        return []
    error, tasks = overall.t_only_error, pluralize(overall.t_only_tasks, "task")
    low, high = overall.t_only_error_ci or (error, error)
    basis = [f"95% interval {span((low, high), '.0%')}"] if low < high else []
    results = entry.dataset.grammar_tasks(entry.tasks).values()
    if len(results) < len(headline_tasks(entry)) or any(task.is_unsolved() for task in results):
        # The headline is then an estimate or a bound, at which nothing was measured.
        where = f"At its count in the {tasks} where it has one,"
    else:
        where = "At that count"
        basis = [f"the mean of {tasks}", *basis] if overall.t_only_tasks > 1 else basis
    brackets = f" ({'; '.join(basis)})" if basis else ""
    sentences = [
        f"{where} it {'still ' if error > DROPPED_ERROR else ''}rejects {error:.0%} of the t_only rows, "
        f"which have the right feature but not the shortcut{brackets}."
    ]
    if low > DROPPED_ERROR:
        sentences.append("So the shortcut is not gone.")
        if not entry.model.prompted:
            sentences.append("The protocol two-sided measures what that takes.")
    return sentences


def _never_learned(entry: Entry, tasks: Mapping[str, TaskResult]) -> str:
    return f"{entry.label} has no count, since none of its runs learned, in {pluralize(len(tasks), 'task')}."


def _needs(entry: Entry, tasks: Mapping[str, TaskResult]) -> str:
    headline, two_sided = headline_of(entry), entry.protocol.two_sided
    needed = headline.needed
    assert needed and needed.count is not None
    is_bound = headline.unlearned_tasks or headline.unsolved_tasks
    basis = [f"the geometric mean of {pluralize(len(tasks), 'task')}"] if len(tasks) > 1 else ["one task"]
    if needed.interval and needed.interval[0] < needed.interval[1]:
        basis.append(f"95% interval {span(needed.interval, '.0f')}{' or more' if is_bound else ''}")
    if headline.unlearned_tasks:
        basis.append(f"in {len(headline.unlearned_tasks)}, it did not learn on its highest rung")
    if headline.unsolved_tasks:
        seeds = " for every seed" if entry.protocol.seeds[1:] else ""
        basis.append(f"in {len(headline.unsolved_tasks)}, no rung that was run was enough{seeds}")
    if headline.unstable_tasks:
        basis.append(f"unstable in {len(headline.unstable_tasks)}" if len(tasks) > 1 else "unstable")
    rows = entry.protocol.settings_for(entry.model.kind).train_rows
    return (
        f"{entry.label} needs {'at least' if is_bound else 'about'} "
        f"{pluralize(needed.count, 'counterexample')}{', half s_only and half t_only,' if two_sided else ''} "
        f"among {rows:,} training rows before it {count_goal(two_sided)} ({'; '.join(basis)})."
    )


def _hardest(entry: Entry, tasks: Mapping[str, TaskResult]) -> list[str]:
    # Where the model did not learn, the shortcut is not what was hard.
    tasks = {name: task for name, task in tasks.items() if not task.ends_unlearned()}
    if not tasks:
        return []
    ordered = sorted(tasks, key=lambda name: -(task_doublings(tasks[name]) or 0))
    # One that ties with the next is no harder than that.
    bar = task_doublings(tasks[ordered[min(_HARDEST, len(tasks) - 1)]]) or 0
    hardest = [name for name in ordered if (task_doublings(tasks[name]) or 0) > bar]
    # Where many tie at the top, those are the hardest.
    if not hardest and bar > (task_doublings(tasks[ordered[-1]]) or 0):
        hardest = [name for name in ordered if task_doublings(tasks[name]) == bar]
    if len(hardest) > _HARDEST:
        return [f"The hardest shortcuts tie, in {len(hardest)} tasks: {', '.join(hardest)}."]
    known = {task.name: task.spurious for task in list_tasks(EVERY_TASK)}
    by_shortcut = defaultdict(list)
    for name in hardest:
        needed = tasks[name].counterexamples_needed
        shortcut = known.get(name) if entry.dataset.tasks[name].built_in else None
        number = (
            needed.count
            if needed and needed.most is not None
            else f"{tasks[name].fewest_needed() or 0} or more"
        )
        by_shortcut[f"that {shortcut}" if shortcut else "your own"].append(f"{number} in {name}")
    listed = [f"{shortcut} ({', '.join(counts)})" for shortcut, counts in by_shortcut.items()]
    if len(listed) > 1:
        return [f"The hardest shortcuts are {', '.join(listed[:-1])}, and {listed[-1]}."]
    return [f"The hardest shortcut is {shortcut}." for shortcut in listed]


def _foretold(entry: Entry) -> str:
    """Say whether the MDL ratio predicts mean F or, since that ignores `t_only`, a two-sided count."""
    by_count = entry.other_correlations.counterexamples_needed
    if entry.protocol.two_sided and by_count:
        ratio, name, expected_sign = by_count.ratio, "rank correlation with the count", -1
        outcome = "where it needs the fewest counterexamples"
    else:
        ratio, name, expected_sign = entry.correlations.ratio, "predictability", 1
        outcome = "where it stops accepting the shortcut alone soonest"
    if shown_rho(ratio) is None or ratio.rho is None:
        few = f"that takes {MIN_SHOWN_TASKS} tasks whose two features it can learn, and it has {ratio.n}"
        reason = few if ratio.n < MIN_SHOWN_TASKS else ratio.reason
        return f"Whether the ease of extracting a feature predicts this cannot be said: {reason}."
    subject = "How easily it extracts the right feature, against the shortcut,"
    interval = f", 95% interval {ends}" if (ends := interval_of(ratio)) else ""
    basis = f"({name} {ratio.rho:.2f} over {ratio.n} tasks{interval})"
    if not is_clear_correlation(ratio):
        return f"{subject} does not clearly predict {outcome} {basis}."
    if ratio.rho * expected_sign < 0:
        return f"{subject} predicts the opposite of the paper's finding {basis}."
    return f"{subject} predicts {outcome} {basis}."
