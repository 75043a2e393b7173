"""What an entry's ladders found, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pib_bench._util.terminal import count
from pib_bench.reporting.tables import NEEDED, TaskRow, estimate_text, interval_of, shown_rho
from pib_bench.runs.headline_estimate import MIN_ESTIMATE_TASKS, headline_tasks
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.runs.paired import SIGNIFICANT
from pib_bench.runs.summary import unlearned_runs, whole_tasks
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import HeadlineEstimate, TaskResult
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
    if whole_tasks(tasks.values()) < len(tasks):
        predictability = "The count is final, and predictability needs the probes that have not run yet."
    else:
        predictability = _foretold(entry)
    return [_needs(entry, tasks), *_hardest(entry, tasks), predictability]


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
    bound = " or more" if estimate.lower_bound else ""
    adjusted = ", and allows for how hard they were for other models" if estimate.adjusted else ""
    sentences = [
        f"Estimate: {entry.model.label} needs about {count(estimate.count, 'counterexample')}{bound} among "
        f"{rows:,} training rows before it stops accepting a shortcut alone "
        f"(95% interval {span(estimate.interval, ',.0f')}{bound}).",
        f"That estimates the geometric mean of all {planned} tasks from {estimate.tasks} of them{adjusted}. "
        "The interval says where the count of the finished entry should lie.",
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
    if both := sum(task.verdict == "conjunction" for task in tasks):
        remarks.append(
            f"In {both} of {count(len(tasks), 'task')} the model needs both features at its count: it "
            "has stopped saying yes to the shortcut alone, but mostly says no where the shortcut is missing. "
            "No training row rules that out, so it does not change the count."
        )
    if failed := sum(map(unlearned_runs, tasks)):
        remarks.append(
            f"The model did not learn on {count(failed, 'rung')}. Such a rung counts as not enough."
        )
    return remarks


def _needs(entry: Entry, tasks: Mapping[str, TaskResult]) -> str:
    needed = entry.overall.counterexamples_needed if entry.overall else None
    assert needed and needed.count is not None
    settings = entry.protocol.settings_for(entry.model.kind)
    beyond = sum((task.counterexamples_needed or needed).most is None for task in tasks.values())
    basis = [f"the geometric mean of {count(len(tasks), 'task')}"] if len(tasks) > 1 else ["one task"]
    if needed.interval and needed.interval[0] < needed.interval[1]:
        basis.append(f"95% interval {span(needed.interval, '.0f')}{' or more' if beyond else ''}")
    if beyond:
        basis.append(
            f"in {beyond}, no rung that was run was "
            f"enough{' for every seed' if entry.protocol.seeds[1:] else ''}"
        )
    return (
        f"{entry.model.label} needs {'at least' if beyond else 'about'} "
        f"{count(needed.count, 'counterexample')} among {settings.train_rows:,} training rows before a "
        f"shortcut stops misleading it ({'; '.join(basis)})."
    )


def _hardest(entry: Entry, tasks: Mapping[str, TaskResult]) -> list[str]:
    ordered = sorted(tasks, key=lambda name: -(task_doublings(tasks[name]) or 0))
    # One that ties with the next is no harder than that.
    bar = task_doublings(tasks[ordered[min(_HARDEST, len(tasks) - 1)]]) or 0
    hardest = [name for name in ordered if (task_doublings(tasks[name]) or 0) > bar]
    # Where many tie at the top, those are the hardest.
    if not hardest and bar > (task_doublings(tasks[ordered[-1]]) or 0):
        hardest = [name for name in ordered if task_doublings(tasks[name]) == bar]
    if len(hardest) > _HARDEST:
        return [f"The hardest shortcuts to stop tie, in {len(hardest)} tasks: {', '.join(hardest)}."]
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
        return [f"The hardest shortcuts to stop are {', '.join(listed[:-1])}, and {listed[-1]}."]
    return [f"The hardest shortcut to stop is {shortcut}." for shortcut in listed]


def _foretold(entry: Entry) -> str:
    ratio = entry.correlations.ratio
    subject = "How easily it extracts the right feature, against the shortcut,"
    if shown_rho(ratio) is None or ratio.rho is None or ratio.p is None:
        few = f"that takes {MIN_SHOWN_TASKS} tasks whose two features it can learn, and it has {ratio.n}"
        reason = few if ratio.n < MIN_SHOWN_TASKS else ratio.reason
        return f"Whether the ease of extracting a feature predicts this cannot be said: {reason}."
    interval = f", 95% interval {ends}" if (ends := interval_of(ratio)) else ""
    basis = f"(predictability {ratio.rho:.2f} over {ratio.n} tasks{interval})"
    if ratio.p >= SIGNIFICANT:
        return f"{subject} does not clearly predict where it drops the shortcut soonest {basis}."
    where = "soonest" if ratio.rho > 0 else "last, against the paper's finding"
    return f"{subject} predicts where it drops the shortcut {where} {basis}."
