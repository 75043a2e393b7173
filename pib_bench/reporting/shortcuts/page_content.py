"""Collect what the page on `scan`, `check` and `fix` shows, for the template `shortcuts.html`.

Its first screen has the verdict, one table of metrics and at most three findings. Each later section names
the rows that it is about. A model's overall accuracy is given for only one set of test rows: those of `fix`
if there is such a result, and otherwise those of `check`.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.reporting.document import Table
from pib_bench.reporting.shortcuts import check as check_text
from pib_bench.reporting.shortcuts import fix_sentences, fix_tables
from pib_bench.reporting.shortcuts import metrics as metric_tables
from pib_bench.reporting.shortcuts.phrases import (
    capitalize_first,
    challenge_sentences,
    cue_phrase,
    partition_name,
    short_feature,
)
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, GapVerdict, PartitionAccuracy
from pib_bench.shortcuts.check.result import Check, CheckFinding, CheckSearch
from pib_bench.shortcuts.check.verdicts import findings_to_mitigate
from pib_bench.shortcuts.fix.result import Fix
from pib_bench.shortcuts.fix.verdicts import reference_method
from pib_bench.shortcuts.scan.cues import as_arguments
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.shared_results import Metrics
from pib_bench.shortcuts.table_row import TableRow

Result = Scan | Check | CheckSearch | Fix
# Each group of counterexamples follows the group that has the same label and agrees with the shortcut.
_GROUP_ORDER: tuple[Partition, ...] = ("neither", "s_only", "both", "t_only")
_PARTITION_WORDS = {
    "both": "rows that have {} and its label",
    "neither": "rows that have neither {} nor its label",
    "s_only": "rows that have {} but another label",
    "t_only": "rows that lack {} but have its label",
}
_LEADING_FINDINGS = 3
_MAX_CARD_EXAMPLES = 6
_MAX_GROUPS = 8


class Bar(NamedTuple):
    """One bar of a chart, which shows the accuracy on some rows with its confidence interval.

    Attributes:
        name: The bar's label.
        result: The accuracy.
        style: Its colour's meaning: `misled` for rows on which the cue misleads, `before` for the model
            before mitigation, and otherwise empty.
    """

    name: str
    result: PartitionAccuracy
    style: str = ""


class Card(NamedTuple):
    """The box that presents one cue.

    Attributes:
        title: The cue, in words.
        tag: A few words beside the title, such as the verdict.
        sentences: The card's paragraph. The first sentence sums it up.
        bars: The accuracy on rows with and without the cue. It is empty for a candidate of `scan`.
        examples: Some misclassified rows or, for `scan`, rows that have the cue but another label.
        remarks: Sentences that list words and similar cues, which are folded away.
    """

    title: str
    tag: str
    sentences: list[str]
    bars: list[Bar]
    examples: Sequence[TableRow]
    remarks: Sequence[str] = ()


class Summary(NamedTuple):
    """A paragraph at the top of the page: a sentence in bold, and the text that follows it."""

    headline: str
    details: str = ""


class Step(NamedTuple):
    """An item under "What to do next", with the shell command that does it, if there is one."""

    text: str
    command: str | None = None


class Headline(NamedTuple):
    """The table of metrics on the first screen, with a caption that names its rows."""

    caption: str
    table: Table


class CheckSection(NamedTuple):
    """The part of the page for one result of `check`.

    Attributes:
        dataset: The name of its rows.
        sentences: Its conclusion, and how that was tested.
        cards: A card for each cue.
        tables: The confusion matrix and any breakdowns, by their captions.
    """

    dataset: str
    sentences: list[str]
    cards: list[Card]
    tables: dict[str, Table]


class FixSection(NamedTuple):
    """The part of the page for the result of `fix`.

    Attributes:
        dataset: The name of its test rows.
        sentences: What its summary at the top leaves out.
        models: The names of the models that have bars.
        groups: For each group of test rows, by its name, a bar for each of those models.
        more_groups: The number of groups with test rows that are not shown.
        selection: Sentences on which method was saved, and why.
        tables: Every method's accuracy, the trade-off and any breakdowns, by their captions.
    """

    dataset: str
    sentences: list[str]
    models: list[str]
    groups: dict[str, list[Bar]]
    more_groups: int
    selection: list[str]
    tables: dict[str, Table]


@dataclass(frozen=True)
class Page:
    """Everything that the template `shortcuts.html` shows, in the order in which it appears.

    Attributes:
        title: The page's heading.
        summaries: The main conclusions.
        headline: The main metrics, if a classifier was tested.
        leading: The first few findings.
        warnings: The warnings of all results, without duplicates.
        checks: A section for each result of `check`.
        fix: The section for the result of `fix`, if there is one.
        steps: What to do next.
        scans: The cards of each result of `scan` that has candidates.
        notes: The other notes of all results, without duplicates.
    """

    title: str
    summaries: list[Summary]
    headline: Headline | None
    leading: list[Card]
    warnings: list[str]
    checks: list[CheckSection]
    fix: FixSection | None
    steps: list[Step]
    scans: list[list[Card]]
    notes: list[str]


def build_page(results: Sequence[Result]) -> Page:
    """Build the page for some results, of which at most one is of `fix`."""
    scans = [result for result in results if isinstance(result, Scan)]
    checks = [result for result in results if isinstance(result, Check | CheckSearch)]
    fix = next((result for result in results if isinstance(result, Fix)), None)
    warnings, notes = [], []
    for result in results:
        warnings += [warning.message for warning in result.warnings]
        notes += [note for note in result.notes if not note.startswith("Warning: ")]
    if checks or fix:
        title, summaries = "Classifier audit", list(_classifier_summaries(checks, fix))
    else:
        title, summaries = "Cues that a classifier could rely on", [_scan_summary(scan) for scan in scans]
    sections = [_check_section(check, shows_confusion=fix is None) for check in checks]
    return Page(
        title=title,
        summaries=summaries,
        headline=_fix_headline(fix) if fix else _check_headline(checks),
        leading=[card for section in sections for card in section.cards][:_LEADING_FINDINGS],
        warnings=list(dict.fromkeys(warnings)),
        checks=sections,
        fix=_fix_section(fix) if fix else None,
        steps=list(_next_steps(checks, fix)),
        scans=[list(map(_candidate_card, scan.candidates)) for scan in scans if scan.candidates],
        notes=list(dict.fromkeys(notes)),
    )


def _without_backticks(sentences: Sequence[str]) -> list[str]:
    return [re.sub(r"`(\w[\w -]*)`", r"\1", sentence) for sentence in sentences]


# The first screen


def _classifier_summaries(checks: Sequence[Check | CheckSearch], fix: Fix | None) -> Iterator[Summary]:
    for check in checks:
        yield Summary(_check_sentences(check)[0])
        if check.failed:
            yield Summary(
                "Its accuracy is significantly below the required minimum.",
                f"That holds on: {'; '.join(map(_in_words, check.failed))}.",
            )
    if fix:
        headline, *details = _split_sentences(" ".join(fix_sentences.verdict_sentences(fix)))
        yield Summary(headline, " ".join(details))


def _in_words(subset: str) -> str:
    """Rename a subset of rows such as `s_only of the word 'x'`, for a reader who does not know such names."""
    partition, _, feature = subset.partition(" of ")
    template = _PARTITION_WORDS.get(partition)
    return template.format(feature or "the shortcut") if template else subset


def _check_sentences(check: Check | CheckSearch) -> list[str]:
    if isinstance(check, CheckSearch):
        return _without_backticks(check_text.search_summary(check))
    return _without_backticks(_split_sentences(check_text.verdict_paragraph(check)))


def _split_sentences(paragraph: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", paragraph)


def _scan_summary(scan: Scan) -> Summary:
    cues = pluralize(len(scan.candidates), "cue")
    if scan.more:
        cues = f"over {cues}"
    headline = f"In {pluralize(scan.rows, 'row')}, the scan found {cues} correlated with the labels"
    if scan.candidates:
        headline += f", above all {short_feature(scan.candidates[0].feature)}"
    return Summary(f"{headline}.")


def _fix_headline(fix: Fix) -> Headline:
    metrics = fix.methods[fix.chosen].metrics
    caption = f"On {_test_rows(fix)}, with 95% confidence intervals."
    if metrics:
        caption += f" {metric_tables.averaging_sentence(metrics)}"
    return Headline(caption, fix_tables.before_and_after_table(fix))


def _short_name(dataset: str) -> str:
    """Name a table within a sentence. An absolute path means nothing to a reader on another machine."""
    if dataset.startswith(("The data", "The test data")):
        return dataset.lower()
    path = PurePath(dataset)
    return path.name if path.is_absolute() else dataset


def _test_rows(fix: Fix) -> str:
    rows = pluralize(sum(fix.rows["test"].values()), "test row")
    return f"{rows} of {_short_name(fix.dataset)}" if fix.dataset else rows


def _checked_rows(check: Check | CheckSearch) -> str:
    rows = pluralize(check.overall.rows, "row")
    return f"{rows} of {_short_name(check.dataset)}" if check.dataset else rows


def _check_headline(checks: Sequence[Check | CheckSearch]) -> Headline | None:
    """Tabulate each checked model's metrics, from the first check of that model."""
    first_checks: dict[str, Check | CheckSearch] = {}
    for check in checks:
        first_checks.setdefault(check.model or "the classifier", check)
    if not first_checks:
        return None
    # A result of an earlier release has only the accuracy.
    blank = {"average": "macro", "positive": [], "intervals": {}, "confusion": {}}
    metrics = {
        name: check.metrics or Metrics.model_validate(dict(check.overall) | blank)
        for name, check in first_checks.items()
    }
    rows = "; ".join(dict.fromkeys(map(_checked_rows, first_checks.values())))
    caption = f"On {rows}, with 95% confidence intervals."
    if checks[0].metrics:
        caption += f" {metric_tables.averaging_sentence(checks[0].metrics)}"
    return Headline(caption, metric_tables.metrics_table(metrics))


# The sections


def _check_section(check: Check | CheckSearch, shows_confusion: bool) -> CheckSection:
    classes, dataset = list(check.classes), _short_name(check.dataset or "the table")
    if isinstance(check, CheckSearch):
        cards = [_finding_card(finding, classes) for finding in check.findings]
    else:
        cards = [_shortcut_card(check, classes)]
    sentences, tables = _check_sentences(check), {}
    if shows_confusion:
        sentences += _without_backticks(challenge_sentences(check.challenge))
        if check.metrics:
            tables[f"Confusion matrix on {dataset}"] = metric_tables.confusion_table(check.metrics)
    tables |= metric_tables.breakdown_tables(dataset, check.by, check.challenge)
    return CheckSection(_checked_rows(check), sentences, cards, tables)


def _partition_bars(
    partitions: dict[Partition, PartitionAccuracy],
    feature: str,
    labels: Sequence[str],
    classes: Sequence[str],
) -> list[Bar]:
    return [
        Bar(
            partition_name(name, feature, labels, classes),
            partitions[name],
            "misled" * (name in COUNTERPARTS),
        )
        for name in _GROUP_ORDER
    ]


def _finding_card(finding: CheckFinding, classes: Sequence[str]) -> Card:
    if finding.verdict == "worse":
        bars = _partition_bars(
            finding.partitions, finding.feature, finding.labels or [finding.label], classes
        )
    else:
        bars = [
            Bar(cue_phrase(finding.feature, is_present=False), finding.without_cue),
            Bar(cue_phrase(finding.feature, is_present=True), finding.with_cue),
        ]
    return Card(
        title=capitalize_first(short_feature(finding.feature)),
        tag=check_text.finding_tag(finding),
        sentences=[check_text.finding_effect(finding, classes), *check_text.finding_details(finding)],
        bars=bars,
        examples=finding.examples,
        remarks=check_text.finding_remarks(finding),
    )


def _shortcut_card(check: Check, classes: Sequence[str]) -> Card:
    feature = check.shortcut.feature if check.shortcut else "the shortcut"
    labels = check.shortcut.classes if check.shortcut else [check.label]
    return Card(
        title=capitalize_first(short_feature(feature)),
        tag=check_text.finding_tag(check),
        sentences=check_text.effect_sentences(check),
        bars=_partition_bars(check.partitions, feature, labels, classes),
        examples=check_text.misclassified_examples(check)[:_MAX_CARD_EXAMPLES],
    )


def _candidate_card(candidate: ScanCandidate) -> Card:
    sentence = (
        f"It is in {pluralize(candidate.rows, 'row')}. Of those, {candidate.share_with_cue:.0%} are labelled "
        f"{candidate.label!r}, against {candidate.share_without_cue:.0%} of the others. It misleads in "
        f"{pluralize(candidate.counterexamples, 'row')}."
    )
    return Card(
        title=capitalize_first(candidate.feature),
        tag=f"correlates with {candidate.label!r}",
        sentences=[sentence],
        bars=[],
        examples=candidate.examples,
    )


def _fix_section(fix: Fix) -> FixSection:
    saved, dataset = fix.methods[fix.chosen], _short_name(fix.dataset or "the table")
    models = [fix_sentences.reference_name(fix)]
    if fix.chosen != reference_method(fix):
        models.append("saved model")
    groups = {}
    for name, results in _groups_before_and_after(fix).items():
        styles = ["before", ""][-len(models) :]
        groups[name] = list(map(Bar, models, results, styles))
    shown = list(groups)
    if len(shown) > _MAX_GROUPS:
        shown = sorted(groups, key=lambda name: min(bar.result.accuracy or 0 for bar in groups[name]))[
            :_MAX_GROUPS
        ]
    tables = {"Every method that was tried": fix_tables.method_table(fix, show_groups=False)}
    trade_off = fix_tables.trade_off_table(fix)
    if trade_off:
        tables[f"The trade-off among this run's models, by {option_name('max_loss')}"] = trade_off
    for caption, table in metric_tables.breakdown_tables(dataset, saved.by, saved.challenge).items():
        tables[f"The saved model on {caption}"] = table
    return FixSection(
        dataset=_test_rows(fix),
        sentences=fix_sentences.detail_sentences(fix),
        models=models,
        groups={name: groups[name] for name in shown},
        more_groups=len(groups) - len(shown),
        selection=fix_sentences.selection_sentences(fix),
        tables=tables,
    )


def _groups_before_and_after(fix: Fix) -> dict[str, tuple[PartitionAccuracy, PartitionAccuracy]]:
    """Return the accuracy of the reference and of the saved model on each group that has test rows."""
    before, after = fix.methods[reference_method(fix)], fix.methods[fix.chosen]
    groups: dict[str, tuple[PartitionAccuracy, PartitionAccuracy]] = {}
    for first, second in zip(before.groups, after.groups, strict=True):
        name = fix_sentences.fix_group_name(first)
        # Two sets of words have the same short name.
        if name in groups:
            name += f" (shortcut {1 + list(after.shortcuts).index(first.shortcut)})"
        groups[name] = first, second
    if not groups:
        # A result of an earlier release has only the partitions, and perhaps one shortcut without a name.
        for shortcut, partitions in (after.shortcuts or {"": after.partitions}).items():
            earlier = before.shortcuts[shortcut] if shortcut else before.partitions
            groups |= {
                fix.meaning(name, shortcut): (earlier[name], partitions[name]) for name in _GROUP_ORDER
            }
    return {name: results for name, results in groups.items() if results[0].rows}


# What to do next


def _next_steps(checks: Sequence[Check | CheckSearch], fix: Fix | None) -> Iterator[Step]:
    verdicts: set[GapVerdict] = set()
    for check in checks:
        if isinstance(check, CheckSearch):
            verdicts.update(finding.verdict for finding in check.findings)
        else:
            verdicts.add(check.verdict)

    if fix:
        for sentence in _without_backticks(fix_sentences.advice_sentences(fix)):
            yield Step(sentence)
        yield Step(
            "Before you use the saved model, check it on rows that are newer than these.",
            _command("check", model="FOLDER", data="NEW_ROWS"),
        )
    elif "worse" in verdicts:
        yield Step(
            "Ask of each cue above: if it were added to a text or removed, "
            "should the label change? If not, it is a shortcut."
        )
        command = _command("fix", model="MODEL", data="TRAINING_ROWS", test_data="TEST_ROWS", output="fixed")
        arguments = next(_arguments_of_harmful_cues(checks))
        yield Step("Train a classifier that relies on it less.", f"{command} {shlex.join(arguments)}")
    elif not checks:
        yield Step(
            "See whether your classifier relies on these cues, on rows that it was not trained on.",
            _command("check", model="MODEL", data="TEST_ROWS", shortcuts="SCAN.json"),
        )
    elif any(isinstance(check, Check) and check.leans_toward for check in checks):
        yield Step("The shortcut shifts the predictions toward another label than was tested. Test that one.")
    elif "hard_rows" not in verdicts:
        yield Step(
            "No shortcut is shown to cause the errors, so read the misclassified rows. More test rows may "
            "reveal one.",
            _command("check", model="MODEL", data="TEST_ROWS", wrong_rows="wrong.csv"),
        )
    if "hard_rows" in verdicts:
        yield Step("Read the harder rows. If their labels are right, label more like them and train again.")


def _command(name: str, **options: str) -> str:
    """Write a `pib-bench` command line."""
    flags = [option_name(keyword, value) for keyword, value in options.items()]
    return " ".join(["pib-bench", name, *flags])


def _arguments_of_harmful_cues(checks: Sequence[Check | CheckSearch]) -> Iterator[list[str]]:
    """For each cue that goes with errors toward one label, yield the command-line arguments that name it."""
    for check in checks:
        if isinstance(check, CheckSearch):
            for finding in findings_to_mitigate(check):
                yield finding.options
        elif check.verdict == "worse":
            # `keywords` is empty if the shortcut was a Python function, or in a result of an earlier release.
            keywords = check.keywords or {"spurious_regex": "YOUR_PATTERN"}
            labels = check.shortcut.classes if check.shortcut else [check.label]
            yield as_arguments({**keywords, "positive": labels})
