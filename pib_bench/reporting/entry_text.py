"""An entry's results in words and tables."""

from collections.abc import Collection

from rich.console import Group, RenderableType

from pib_bench._util.formatting import format_optional, percent, pluralize
from pib_bench.reporting.document import Column
from pib_bench.reporting.ladder_text import ladder_remarks, still_rejected
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.seed_agreement import agreement_of, by_seed
from pib_bench.reporting.table_text import TableText
from pib_bench.reporting.tables import (
    CORRELATION_COLUMNS,
    MDL_S,
    MDL_T,
    MEAN_F,
    MEASURES,
    NEEDED,
    RATIO,
    TASK,
    VERDICTS,
    TaskRow,
    correlation_rows,
    difference_text,
    needed_text,
    shown_rho,
    task_rows,
    winner_columns,
)
from pib_bench.reporting.terms import count_goal, count_terms, legend
from pib_bench.results.entry import Entry
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import Correlation, RateResult, TaskResult
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.paired import is_clear_correlation, ratio_advantage
from pib_bench.runs.probe import KEPT_ACCURACY
from pib_bench.runs.summary import DIVERGED, finished_tasks, whole_tasks
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.stats.estimates import span

_LINE_TERMS = ("Probe", "MDL", "Ratio", "Mean F")
_LINE_COLUMNS = (MDL_S, MDL_T, RATIO, MEAN_F)


def task_heading(entry: Entry, name_width: int) -> str:
    """Write the heading over `task_line`s, which are printed one at a time and so have fixed widths."""
    start = " ".join(["Task".ljust(name_width), *(column.heading for column in _LINE_COLUMNS)])
    columns = " ".join(f"{percent(rate):>4} " for rate in sorted(entry.protocol.rates))
    if entry.climbs:
        return f"{start}  {NEEDED.heading}"
    above = f"{'':<{len(start)}}  s_only error at rate (?: did not learn)"
    return f"{above}\n{start}  {columns}".rstrip()


def task_line(row: TaskRow, name_width: int, climbs: bool) -> str:
    cells = " ".join(column.cell(row).rjust(len(column.heading)) for column in _LINE_COLUMNS)
    errors = " ".join(
        f"{format_optional(result.errors.get('s_only'), '.0%'):>4}"
        + ("?" if any(run.verdict == "unlearned" for run in result.runs) else " ")
        for result in row.result.rates
    )
    dropped = "" if row.result.kept else f" not kept: {row.result.reason}"
    return f"{row.task:<{name_width}} {cells}  {NEEDED.cell(row) if climbs else errors}{dropped}".rstrip()


def closing_report(entry: Entry) -> Group:
    """Say what a finished evaluation found, and how sure that is."""
    own = [task for name, task in entry.tasks.items() if entry.dataset.tasks[name].own_data]
    if own:
        as_it_is = TableText.of(entry)
        found = as_it_is.report() if as_it_is else _own_data_report(own[0])
        parts: list[RenderableType] = [found, "Results on your own data are never ranked.", ""]
    else:
        winners = as_terminal([TASK, *winner_columns(entry.climbs)], task_rows(entry))
        terms = (*count_terms(entry.protocol.two_sided), "Rung" if entry.climbs else "Worst partition")
        parts = [
            winners_title(entry),
            "",
            winners,
            "",
            legend("Partition", *terms, "Verdict", *_LINE_TERMS),
            "",
            correlation_report(entry),
            "",
        ]
        parts += [agreement_of(seeds), ""] if (seeds := by_seed(entry)) else []
        parts += [summary, ""] if (summary := winners_summary(entry)) else []
    return Group(*parts, *caveats(entry))


def winners_title(entry: Entry) -> str:
    if entry.climbs:
        return (
            f"The counterexamples that each task takes until the model {count_goal(entry.protocol.two_sided)}"
        )
    return f"Which feature won, with {percent(max(entry.protocol.rates))} counterexamples in training"


def winners_summary(entry: Entry) -> str | None:
    """Sum up the verdicts on the grammar tasks in words."""
    if (overall := entry.overall) is None:
        return None
    if entry.climbs:
        return " ".join(ladder_remarks(entry))
    found = [f"{VERDICTS[verdict]} in {tasks}" for verdict, tasks in overall.verdicts.items() if tasks]
    words = (
        f"With {percent(max(entry.protocol.rates))} counterexamples, over "
        f"{pluralize(sum(overall.verdicts.values()), 'grammar task')}, the model {', '.join(found)}."
    )
    if overall.worst_accuracy is not None:
        low, high = overall.worst_accuracy_ci or (0, 0)
        interval = f" (95% interval: {span((low, high), '.0%')})" if low < high else ""
        words += f" It gets {overall.worst_accuracy:.0%} of its worst partition right on average{interval}."
    if overall.counterexamples_needed:
        size = entry.protocol.settings_for(entry.model.kind).train_rows
        words += (
            f" Counterexamples needed until it {count_goal(two_sided=False)}, among {size:,} training rows, "
            f"in the median task: {needed_text(overall.counterexamples_needed)}."
        )
        words = " ".join([words, *still_rejected(entry)])
    else:
        words += " It has no count of counterexamples, since it did not learn in at least half of the tasks."
    if overall.unlearned_runs:
        words += (
            f" {pluralize(overall.unlearned_runs, 'run')} did not learn. Such a run shows no preference, "
            "and counts as one with too few counterexamples and a worst partition of 0."
        )
        if (rest := entry.other_correlations.learned) and shown_rho(rest.ratio) is not None:
            words += (
                f" Over the {rest.ratio.n} kept tasks without one, predictability is {rest.ratio.rho:.2f}."
            )
    return words


def seeds_note(entry: Entry) -> str:
    seeds = len(entry.protocol.seeds)
    if entry.protocol.settings_for(entry.model.kind).seed_by_task and entry.overall:
        return (
            f"{pluralize(seeds, 'seed')} a task. Another may move a task's figures, but each task has its own, "
            "so intervals over tasks include that noise."
        )
    if seeds == 1:
        return "One seed: another may give other figures, and no interval includes that."
    if any(task.table for task in entry.dataset.tasks.values()):
        return f"Means over {seeds} seeds. Intervals are over test rows. A gap counts if each seed shows it."
    return f"Means over {seeds} seeds. Intervals resample tasks and seeds."


def caveats(entry: Entry) -> list[str]:
    """List what a reader must know before quoting a figure."""
    protocol = entry.protocol
    described = protocol.description and not protocol.ranked and protocol.learning_rate is None
    rows = protocol.settings_for(entry.model.kind).train_rows
    prompted = (
        f"The model was prompted with {rows} rows, and never trained. "
        "Guessing errs on half of the rows, and costs a bit a row."
    )
    aside = (
        "Figures over several tasks leave out the extended suite. For its own, evaluate it alone: "
        "its runs are reused."
    )
    return [
        seeds_note(entry),
        *[aside] * bool(entry.dataset.set_aside()),
        *[prompted] * entry.model.prompted,
        *_learning_rate_note(entry),
        *_precision_note(entry),
        *([f"About {protocol.name}: {protocol.description}"] if described else []),
    ]


def _learning_rate_note(entry: Entry) -> list[str]:
    rate = learning_rate_of(entry)
    if rate and rate.origin == "user":
        return [f"The learning rate, {rate.value:g}, was set by the user, so this entry is not ranked."]
    if rate and rate.grid_edge:
        return [
            f"The learning rate, {rate.value:g}, is the {rate.grid_edge} that calibration tries, so a better "
            "one may lie beyond it."
        ]
    return []


def _precision_note(entry: Entry) -> list[str]:
    rounded = sum(run.precision == "bfloat16" for run in entry.runs)
    if not rounded:
        return []
    if rounded == len(entry.runs):
        return ["The runs were computed in bfloat16."]
    return [f"Of the {len(entry.runs):,} runs, {rounded:,} used bfloat16 and the rest float32."]


def _own_data_report(task: TaskResult) -> Group:
    finished = [result for result in task.rates if result.errors]
    if not finished:
        return Group("Every fine-tuning run diverged. Try a protocol file with a lower learning rate.")

    def error(partition: Partition) -> Column[RateResult]:
        return Column(f"{partition} error", lambda result: result.errors[partition], ".0%")

    columns: list[Column[RateResult]] = [
        Column("rate", lambda result: percent(result.rate), "s"),
        *map(error, finished[0].errors),
        Column("F", "f", ".3f"),
        Column("verdict", lambda result: VERDICTS[result.verdict or "unlearned"]),
    ]
    learned = [result for result in finished if result.verdict != "unlearned"]
    ends = (
        f"At a rate of {percent(result.rate)}, the model gets {result.errors['s_only']:.0%} "
        f"of the s_only rows wrong and {result.errors['neither']:.0%} of the neither rows."
        for result in learned[:1] + learned[-1:]
    )
    meaning = "Both have the negative label, so the gap between the two shows the pull of the shortcut."
    return Group(
        as_terminal(columns, finished),
        "",
        legend("Partition", "Counterexample", "Verdict", "Counterexamples needed", "Range"),
        " ".join(dict.fromkeys([*ends, meaning]))
        if learned
        else "No run learned, so none shows a preference.",
        f"Counterexamples needed until it {count_goal(two_sided=False)}: "
        f"{needed_text(task.counterexamples_needed)}."
        if task.counterexamples_needed
        else "The counterexamples needed are unknown, since the runs that would show them did not learn.",
    )


def correlation_report(entry: Entry) -> Group:
    grammar = entry.dataset.grammar_tasks(entry.tasks).values()
    if not grammar:
        return Group("Synthetic tasks stay out of the correlations.")
    kept = sum(task.kept for task in grammar)
    parts: list[RenderableType] = [
        f"Kept {kept} of {pluralize(len(grammar), 'grammar task')}: "
        f"those where both probes reach {KEPT_ACCURACY:.0%}."
    ]
    if shown_rho(entry.correlations.ratio) is not None:
        parts += ["", as_terminal(CORRELATION_COLUMNS, correlation_rows(entry.correlations)), ""]
    # A ladder's entry ends in sentences that say it.
    trend = [] if entry.climbs else [meaning_of(entry.correlations.ratio, grammar)]
    return Group(*parts, *trend, *advantage_of(entry))


def advantage_of(entry: Entry) -> list[str]:
    """Say whether the ratio orders the tasks better than each codelength alone."""
    tasks = entry.dataset.grammar_tasks(finished_tasks(entry, entry.runs))
    how = {1: "better than", 0: "not clearly better or worse than", -1: "worse than"}
    return [
        f"The ratio orders the tasks {how[found.sign]} {MEASURES[name]} alone: "
        f"the difference in rho is {difference_text(found, '.2f')}."
        for name, found in ratio_advantage(list(tasks.values())).items()
    ]


def diverged_in(tasks: Collection[TaskResult]) -> int:
    return sum(task.reason == DIVERGED for task in tasks)


def meaning_of(ratio: Correlation, tasks: Collection[TaskResult]) -> str:
    lost = diverged_in(tasks)
    note = (
        f" Training diverged in {pluralize(lost, 'task')}, which the correlations leave out." if lost else ""
    )
    if waiting := len(tasks) - whole_tasks(tasks):
        note += f" The probes of {pluralize(waiting, 'task')} have not run yet."
        if ratio.n < MIN_SHOWN_TASKS:
            return f"There is no correlation to report so far.{note}"
    return _trend(ratio, len(tasks) - lost) + note


def _trend(ratio: Correlation, evaluated: int) -> str:
    if ratio.n < MIN_SHOWN_TASKS:
        advice = (
            "Evaluate more tasks."
            if evaluated < MIN_SHOWN_TASKS
            else "The probes did not learn the others: try a protocol with more rows or passes."
        )
        return (
            f"There is no correlation to report: that takes {MIN_SHOWN_TASKS} kept tasks, "
            f"since fewer often fall in order by chance. {advice}"
        )
    if ratio.rho is None:
        return f"There is no correlation to report: {ratio.reason}."
    if not is_clear_correlation(ratio):
        return (
            f"These {ratio.n} tasks show no clear link between how easily this model extracts a feature "
            f"and whether it uses it (predictability {ratio.rho:.2f}, p = {format_optional(ratio.p, '.2g')})."
        )
    trend = (
        "the more readily it learns"
        if ratio.rho > 0
        else "against the paper's finding, the less readily it learns"
    )
    return (
        f"The easier the right feature (t) is for this model to extract, compared with the shortcut (s), "
        f"{trend} the right feature in fine-tuning (predictability {ratio.rho:.2f})."
    )
