"""Describe a finished entry for the terminal. The HTML report reuses these paragraphs.

A task's *verdict* names the feature that the model relies on after fine-tuning. Its *count* is the number of
counterexamples that the model needs until it stops accepting the shortcut alone or, under a two-sided
protocol, until it also accepts the right feature alone. A task is *kept* for the correlations if probes learn
both its features, and neither those probes nor a sweep run diverge.
"""

from collections.abc import Collection

from pib_bench._util.formatting import format_optional, percent, pluralize
from pib_bench.leaderboard.entry_stats import (
    SeedAgreement,
    compare_ratio_with_codelengths,
    compute_headline,
    count_diverged_tasks,
    has_enough_tasks,
    measure_seed_agreement,
    reportable_rho,
    results_by_seed,
)
from pib_bench.reporting.document import Block
from pib_bench.reporting.entry.ladders import NO_CODELENGTHS, ladder_caveats, t_only_error_sentences
from pib_bench.reporting.entry.tables import WORST_GROUP_HEADING, correlation_table, verdict_table
from pib_bench.reporting.entry.user_table import UserTableReport, describe_paper_mix
from pib_bench.reporting.metric_text import (
    MDL_FORMULAS,
    format_difference,
    format_needed,
    format_percent_interval,
    format_verdict,
)
from pib_bench.reporting.terms import count_goal, count_terms, legend
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import Correlation, Overall, TaskResult
from pib_bench.results.protocol import is_ranked_name
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.differences import is_significant_correlation
from pib_bench.runs.probe import MIN_PROBE_ACCURACY
from pib_bench.runs.summary import count_complete_tasks
from pib_bench.stats.correlation import MIN_SHOWN_TASKS

_COMPARISON_BY_SIGN = {1: "better than", 0: "not clearly better or worse than", -1: "worse than"}
_LADDER_TABLE_NOTE = (
    "A rung is one fine-tuning run with that many counterexamples, and brackets hold the counts that the "
    'runs leave open. A model "follows t" (the right feature), "follows s" (the shortcut), or "needs both" '
    "to say yes. `pib-bench report` writes a page that explains every term."
)
_PROBE_NOTE = (
    "A probe trains the model on one feature by itself. Its MDL is the loss in bits while it learns, so "
    "fewer bits mean an easier feature. Mean F is the F1 score after fine-tuning, averaged over the rungs."
)


def describe_entry(entry: Entry) -> list[Block]:
    """Describe the results of a finished evaluation, followed by their caveats."""
    user_tasks = [task for name, task in entry.tasks.items() if entry.dataset.tasks[name].own_data]
    if user_tasks:
        report = UserTableReport.from_entry(entry)
        blocks = report.to_blocks() if report else describe_paper_mix(user_tasks[0])
        blocks += ["Results on your own data are never ranked.", ""]
    else:
        blocks = _describe_benchmark_tasks(entry)
    return [*blocks, *entry_caveats(entry)]


def _describe_benchmark_tasks(entry: Entry) -> list[Block]:
    if entry.uses_ladder and len(entry.tasks) == len(entry.protocol.seeds) == 1 and entry.overall:
        # The answer above this has already said what the title and most caveats would.
        is_unstable = compute_headline(entry).unstable_tasks
        unstable_note = (
            ["Unstable means that a rung was enough and a higher one was not."] if is_unstable else []
        )
        return [verdict_table(entry), _LADDER_TABLE_NOTE, *unstable_note, ""]
    blocks: list[Block] = [verdict_table_title(entry), "", verdict_table(entry), ""]
    if entry.uses_ladder:
        blocks += [_LADDER_TABLE_NOTE, ""]
    else:
        terms = ["Partition", *count_terms(entry.protocol.two_sided), WORST_GROUP_HEADING, "Verdict"]
        blocks += [legend(*terms, "Probe", "MDL", "Ratio", "Mean F"), ""]
    correlations = _describe_correlations(entry)
    if correlations:
        blocks += [*correlations, ""]
    seed_results = results_by_seed(entry)
    if seed_results:
        blocks += [summarize_seed_agreement(measure_seed_agreement(seed_results)), ""]
    summary = summarize_verdicts(entry)
    if summary:
        blocks += [summary, ""]
    return blocks


def verdict_table_title(entry: Entry) -> str:
    """Return the title of the table that has each task's verdict and counterexamples needed."""
    if entry.uses_ladder:
        goal = count_goal(entry.protocol.two_sided)
        return f"The counterexamples that each task takes until the model {goal}"
    return f"Which feature won, with {percent(max(entry.protocol.rates))} counterexamples in training"


def summarize_verdicts(entry: Entry) -> str | None:
    """Sum up which features the model relies on over its grammar tasks. None if it has no such task.

    For an entry with ladders, the text has only the caveats on its counts, and may be empty.
    """
    if entry.overall is None:
        return None
    if entry.uses_ladder:
        return " ".join(ladder_caveats(entry))
    return " ".join(_sweep_sentences(entry, entry.overall))


def _sweep_sentences(entry: Entry, overall: Overall) -> list[str]:
    """Sum up an entry that was fine-tuned at fixed rates of counterexamples."""
    verdicts = [
        f"{format_verdict(verdict)} in {tasks}" for verdict, tasks in overall.verdicts.items() if tasks
    ]
    sentences = [
        f"With {percent(max(entry.protocol.rates))} counterexamples, over "
        f"{pluralize(sum(overall.verdicts.values()), 'grammar task')}, the model {', '.join(verdicts)}."
    ]
    if overall.worst_accuracy is not None:
        interval = format_percent_interval(overall.worst_accuracy_ci)
        brackets = f" (95% interval: {interval})" if interval else ""
        sentences.append(f"Its worst-group accuracy is {overall.worst_accuracy:.0%} on average{brackets}.")
    if overall.counterexamples_needed:
        train_rows = entry.protocol.settings_for(entry.model.kind).train_rows
        sentences.append(
            f"Counterexamples needed until it {count_goal(two_sided=False)}, among {train_rows:,} training "
            f"rows, in the median task: {format_needed(overall.counterexamples_needed)}."
        )
        sentences += t_only_error_sentences(entry)
    else:
        sentences.append(
            "It has no count of counterexamples, since it did not learn in at least half of the tasks."
        )
    if overall.unlearned_runs:
        sentences.append(
            f"{pluralize(overall.unlearned_runs, 'run')} did not learn. Such a run shows no preference, "
            "and counts as one with too few counterexamples and a worst-group accuracy of 0."
        )
        learned = entry.other_correlations.learned
        if learned and reportable_rho(learned.ratio) is not None:
            sentences.append(
                f"Over the {learned.ratio.n} kept tasks without one, "
                f"predictability is {learned.ratio.rho:.2f}."
            )
    return sentences


def summarize_seed_agreement(agreement: SeedAgreement) -> str:
    """Say in how many tasks the seeds give the same verdict, and how far apart their results are."""
    tasks = pluralize(agreement.tasks, "task")
    text = f"The seeds give the same verdict in {agreement.same_verdict} of {tasks}."
    if agreement.count_factor is not None:
        text += (
            f" On average, two seeds' counts for a task differ by a factor of {agreement.count_factor:.1f}."
        )
    elif agreement.worst_accuracy_gap is not None:
        text += (
            f" On average, two seeds differ by {agreement.mean_f_gap:.3f} in a task's mean F, "
            f"and by {100 * agreement.worst_accuracy_gap:.0f} points in its worst-group accuracy."
        )
    return text


def _describe_correlations(entry: Entry) -> list[Block]:
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    if not tasks:
        return ["Synthetic tasks stay out of the correlations."]
    if entry.model.kind == "hard-estimator":
        return [] if entry.uses_ladder else [NO_CODELENGTHS]
    blocks: list[Block] = [_PROBE_NOTE] if entry.uses_ladder else []
    blocks += [
        f"Kept {sum(task.kept for task in tasks)} of {pluralize(len(tasks), 'grammar task')}: "
        f"those where both probes reach {MIN_PROBE_ACCURACY:.0%}."
    ]
    if reportable_rho(entry.correlations.ratio) is not None:
        blocks += ["", correlation_table(entry.correlations), ""]
    # For an entry with ladders, `summarize_ladders` says this at the end of `evaluate`'s output.
    if not entry.uses_ladder:
        blocks.append(summarize_predictability(entry.correlations.ratio, tasks))
    return [*blocks, *ratio_advantage_sentences(entry)]


def ratio_advantage_sentences(entry: Entry) -> list[str]:
    """Say whether the ratio MDL(s) / MDL(t) predicts mean F better than each codelength does alone.

    A comparison is left out if a correlation is undefined, or too few tasks are kept.
    """
    sentences = []
    for measure, difference in compare_ratio_with_codelengths(entry).items():
        sign_note = ", with that of MDL(t) negated," if measure == "target" else ""
        sentences.append(
            f"The ratio orders the tasks {_COMPARISON_BY_SIGN[difference.sign]} {MDL_FORMULAS[measure]} "
            f"alone: the difference in rho{sign_note} is {format_difference(difference, '.2f')}."
        )
    return sentences


def summarize_predictability(ratio: Correlation, tasks: Collection[TaskResult]) -> str:
    """Say whether the model uses the features that are easier for it to extract, or why that is unknown.

    Args:
        ratio: The rank correlation, over tasks, between MDL(s) / MDL(t) and mean F.
        tasks: The entry's grammar tasks, including any that the correlation leaves out.
    """
    diverged = count_diverged_tasks(tasks)
    unprobed = len(tasks) - count_complete_tasks(tasks)
    if unprobed and not has_enough_tasks(ratio):
        sentences = ["There is no correlation to report so far."]
    else:
        sentences = [_trend_sentence(ratio, len(tasks) - diverged)]
    if diverged:
        sentences.append(
            f"Training diverged in {pluralize(diverged, 'task')}, which the correlations leave out."
        )
    if unprobed:
        sentences.append(f"The probes of {pluralize(unprobed, 'task')} have not run yet.")
    return " ".join(sentences)


def _trend_sentence(ratio: Correlation, evaluated_tasks: int) -> str:
    """Interpret the predictability `ratio`. `evaluated_tasks` counts the tasks that did not diverge."""
    if not has_enough_tasks(ratio):
        if evaluated_tasks < MIN_SHOWN_TASKS:
            advice = "Evaluate more tasks."
        else:
            advice = "The probes did not learn the others: try a protocol with more rows or `passes`."
        return (
            f"There is no correlation to report: that takes {MIN_SHOWN_TASKS} kept tasks, "
            f"since fewer often fall in order by chance. {advice}"
        )
    if ratio.rho is None:
        return f"There is no correlation to report: {ratio.reason}."
    if not is_significant_correlation(ratio):
        return (
            f"These {ratio.n} tasks show no clear link between how easily this model extracts a feature "
            f"and whether it uses it (predictability {ratio.rho:.2f}, p = {format_optional(ratio.p, '.2g')})."
        )
    if ratio.rho > 0:
        trend = "the more readily it learns"
    else:
        trend = "against the paper's finding, the less readily it learns"
    return (
        "The easier the right feature (t) is for this model to extract, compared with the shortcut (s), "
        f"{trend} the right feature in fine-tuning (predictability {ratio.rho:.2f})."
    )


def seeds_note(entry: Entry) -> str:
    """Say how many seeds an entry has, and whether its confidence intervals include seed variance."""
    seeds = len(entry.protocol.seeds)
    if entry.protocol.settings_for(entry.model.kind).seed_by_task and entry.overall:
        if len(entry.dataset.tasks) == 1:
            return f"This is from {pluralize(seeds, 'seed')}, and another may give another count."
        return (
            f"{pluralize(seeds, 'seed')} a task. Another may move a task's results, but each task has its "
            "own, so intervals over tasks include that noise."
        )
    if seeds == 1:
        return "One seed: another may give other results, and no interval includes that."
    if any(task.table for task in entry.dataset.tasks.values()):
        return f"Means over {seeds} seeds. Intervals are over test rows. A gap counts if each seed shows it."
    return f"Means over {seeds} seeds. Intervals resample tasks and seeds."


def entry_caveats(entry: Entry) -> list[str]:
    """List what a reader must know before quoting an entry: its seeds, learning rate, precision and so on."""
    protocol = entry.protocol
    caveats = [seeds_note(entry)]
    if entry.dataset.excluded_extended_tasks():
        caveats.append(
            "Results over several tasks leave out the extended suite. For its own, evaluate it alone: "
            "its runs are reused."
        )
    if entry.model.prompted:
        prompt_rows = protocol.settings_for(entry.model.kind).train_rows
        caveats.append(
            f"The model was prompted with {prompt_rows} rows, and never trained. "
            "Guessing errs on half of the rows, and costs a bit a row."
        )

    if entry.model.is_estimator:
        caveats.append(
            "This is an estimator that trains itself, so its entry is not ranked, and only its test errors "
            "say whether a run learned."
        )
    if entry.model.kind == "estimator":
        caveats.append("Its codelengths come from refitting on growing blocks of rows (the retrained code).")

    rate = learning_rate_of(entry)
    if rate and rate.origin == "user":
        caveats.append(
            f"The learning rate, {rate.value:g}, was set by the user, so this entry is not ranked."
        )
    elif rate and rate.grid_edge:
        caveats.append(
            f"The learning rate, {rate.value:g}, is the {rate.grid_edge} that calibration tries, so a better "
            "one may lie beyond it."
        )

    bfloat16_runs = sum(run.precision == "bfloat16" for run in entry.runs)
    if 0 < bfloat16_runs < len(entry.runs):
        caveats.append(
            f"Of the {len(entry.runs):,} runs, {bfloat16_runs:,} used bfloat16 and the rest float32."
        )
    elif bfloat16_runs:
        caveats.append("The runs were computed in bfloat16.")

    if protocol.description and not (protocol.ranked or is_ranked_name(protocol.name)):
        caveats.append(f"About {protocol.name}: {protocol.description}")
    return caveats
