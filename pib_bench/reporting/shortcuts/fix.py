"""Describe the result of `fix`, which compares ways of training against a shortcut, and its dry-run plan."""

from pathlib import Path

from pib_bench._util.formatting import format_duration, pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Block, Line
from pib_bench.reporting.shortcuts.fix_sentences import (
    advice_sentences,
    outcome_sentences,
    selection_sentences,
)
from pib_bench.reporting.shortcuts.fix_tables import (
    before_and_after_table,
    method_table,
    shortcut_table,
    split_size_table,
    trade_off_table,
)
from pib_bench.reporting.shortcuts.metrics import averaging_sentence, breakdown_tables
from pib_bench.reporting.shortcuts.phrases import left_out_sentences
from pib_bench.results.notes import notes_without_warnings
from pib_bench.results.user_table import LabelNames
from pib_bench.shortcuts.fix.result import (
    Fix,
    FixPlan,
)


def describe_plan(plan: FixPlan, labels: LabelNames) -> list[Block]:
    """Describe a dry run: the estimated time, and the size of each group in each split."""
    return [
        _time_estimate(plan),
        "",
        split_size_table(plan.rows, labels),
        "",
        *notes_without_warnings(plan.notes, plan.warnings),
    ]


def training_notice(plan: FixPlan, arithmetic: str) -> str:
    """Return the message that is logged before training. `arithmetic` names the precision that it uses."""
    return f"{_time_estimate(plan)} It trains in {arithmetic}."


def _time_estimate(plan: FixPlan) -> str:
    rows = pluralize(sum(plan.rows["train"].values()), "row")
    shortest, longest = map(format_duration, plan.seconds)
    duration = shortest if shortest == longest else f"{shortest} to {longest}"
    return f"Training {', '.join(plan.trained)} on {rows} is likely to take {duration}."


def describe_fix(fix: Fix) -> list[Block]:
    """Describe a result: the outcome, every method's accuracy, why one was saved, and what to do next."""
    has_one_shortcut, saved = len(fix.shortcuts) < 2, fix.methods[fix.chosen]
    blocks: list[Block] = [*outcome_sentences(fix), *left_out_sentences(fix.left_out), ""]
    blocks += ["On the test split, with 95% confidence intervals:", "", before_and_after_table(fix), ""]
    if saved.metrics:
        blocks += [averaging_sentence(saved.metrics), ""]
    blocks += [method_table(fix, show_groups=has_one_shortcut), ""]
    if has_one_shortcut:
        labels = fix.shortcuts[0] if fix.shortcuts else fix.labels
        blocks.append(split_size_table(fix.rows, labels))
    else:
        blocks.append(shortcut_table(fix))
    trade_off = trade_off_table(fix)
    if trade_off:
        blocks += ["", f"The trade-off among this run's models, by {option_name('max_loss')}:", "", trade_off]
    for caption, table in breakdown_tables(fix.dataset or "", saved.by, saved.challenge).items():
        blocks += ["", f"The saved model on {caption}:", "", table]
    blocks += ["", *selection_sentences(fix), *advice_sentences(fix)]
    return [*blocks, "", *notes_without_warnings(fix.notes, fix.warnings)]


def describe_usage(folder: Path, text_pairs: bool) -> list[Block]:
    """Show the Python call that classifies a text, or a pair of texts, with the saved model."""
    text = '{"text": "...", "text_pair": "..."}' if text_pairs else '"..."'
    call = f'transformers.pipeline("text-classification", {str(folder)!r})({text}, truncation=True)'
    return ["", Line(f"Use it with: {call}")]
