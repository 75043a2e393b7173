"""Write one HTML page on the results of `scan`, `check` and `fix`, for a reader who does not know pib-bench.

`read_result` loads each result, and `write_page` collects their text into a `Page` for the template
`shortcuts.html`. The page shows each cue, such as a word that correlates with a label, on a card of its own.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from pib_bench._util.files import StrPath, read_text, slug, user_path, write_text
from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.outputs import Outputs
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name, summarize_error
from pib_bench.reporting.document import Table
from pib_bench.reporting.html import HTML_PAGE_TYPE, render
from pib_bench.reporting.shortcuts import check as check_text
from pib_bench.reporting.shortcuts import fix as fix_text
from pib_bench.reporting.shortcuts.phrases import accuracy_phrase, capitalize_first, challenge_sentences
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, GapVerdict, PartitionAccuracy
from pib_bench.runs.entry_file import DEFAULT_FOLDER
from pib_bench.shortcuts.check.result import Check, CheckFinding, CheckSearch
from pib_bench.shortcuts.check.verdicts import findings_relied_on
from pib_bench.shortcuts.fix.result import RESULT_FILE, Fix
from pib_bench.shortcuts.fix.verdicts import reference_method
from pib_bench.shortcuts.scan.cues import as_arguments
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.table_row import TableRow

Result = Scan | Check | CheckSearch | Fix

# Each type of result is recognised by a JSON key that only it has.
_RESULT_TYPE_BY_KEY: dict[str, type[Result]] = {
    "candidates": Scan,
    "findings": CheckSearch,
    "gaps": Check,
    "chosen": Fix,
}
_VERDICT_TAGS: dict[GapVerdict, str] = {
    "worse": "relies on it",
    "hard_rows": "harder rows",
    "even": "no large gap",
    "unclear": "unclear",
}
# Each group of counterexamples follows the group that has the same label and agrees with the shortcut.
_GROUP_ORDER: tuple[Partition, ...] = ("neither", "s_only", "both", "t_only")
_MAX_CARD_EXAMPLES = 6


def read_result(given: object) -> Result | None:
    """Load a result of `scan`, `check` or `fix`.

    Args:
        given: The result itself, the path of its JSON file, or the folder that `fix` wrote.

    Returns:
        The result, or None if `given` is anything else, such as a benchmark entry.

    Raises:
        PibBenchError: The file cannot be read, or it looks like such a result but is not valid.
    """
    if isinstance(given, Result):
        return given
    if not isinstance(given, str | os.PathLike):
        return None
    path = user_path(given)
    if os.path.isfile(path / RESULT_FILE):  # noqa: PTH113 - `Path.is_file` raises if the name is too long.
        path = path / RESULT_FILE
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    for key, result_type in _RESULT_TYPE_BY_KEY.items():
        if key in content:
            try:
                return result_type.model_validate(content)
            except ValidationError as error:
                raise PibBenchError(
                    f"{path} is damaged, or from a later release: {summarize_error(error)}."
                ) from error
    return None


def write_page(results: Sequence[Result], given: Sequence[object], output: StrPath | None) -> Path:
    """Write the HTML page for some results, and return its path.

    Args:
        results: The results, with at most one of `fix`.
        given: What each result was read from. These files are never overwritten, and the first one gives the
            default output its name.
        output: An HTML file, or a folder for `report.html`. By default, a folder in `results/`.

    Raises:
        PibBenchError: There are several results of `fix`, a result is damaged, or the page cannot be written.
    """
    path = Outputs(*given).file(_page_path(given[0], output), HTML_PAGE_TYPE)
    if sum(isinstance(result, Fix) for result in results) > 1:
        raise PibBenchError("A page takes one result of `fix`. Write a page for each.")
    # The page spells options as command-line flags, even if it is written from Python.
    token = ON_COMMAND_LINE.set(True)
    try:
        write_text(path, render("shortcuts.html", page=_build_page(results), format_number=format_optional))
    except (KeyError, IndexError, AssertionError) as error:
        raise PibBenchError(f"A result is damaged: it lacks {summarize_error(error)}.") from error
    finally:
        ON_COMMAND_LINE.reset(token)
    return path


def _page_path(first_input: object, output: StrPath | None) -> Path:
    if output is None:
        name = Path(first_input).stem if isinstance(first_input, str | os.PathLike) else "shortcuts"
        path = DEFAULT_FOLDER / f"{slug(name)}-report"
    else:
        path = user_path(output)
    return path if path.suffix.lower() in (".html", ".htm") else path / "report.html"


# What the template shows


class Bar(NamedTuple):
    """One bar of a chart, which shows the accuracy on some rows with its confidence interval.

    Attributes:
        name: The bar's label.
        result: The accuracy.
        highlighted: Whether the bar is drawn in the warning colour.
    """

    name: str
    result: PartitionAccuracy
    highlighted: bool = False


class Card(NamedTuple):
    """The box that presents one cue.

    Attributes:
        title: The cue, in words.
        tag: A few words beside the title, such as the verdict.
        verdict: The verdict of `check`, which sets the tag's colour. None for a candidate of `scan`.
        sentences: The card's paragraph.
        bars: The accuracy on rows with and without the cue. It is empty for a candidate of `scan`.
        examples: Some misclassified rows or, for `scan`, rows that have the cue but another label.
    """

    title: str
    tag: str
    verdict: GapVerdict | None
    sentences: list[str]
    bars: list[Bar]
    examples: Sequence[TableRow]


class Summary(NamedTuple):
    """A paragraph at the top of the page: a sentence in bold, and the text that follows it."""

    headline: str
    details: str = ""


class Step(NamedTuple):
    """An item under "What to do next", with the shell command that does it, if there is one."""

    text: str
    command: str | None = None


class CheckSection(NamedTuple):
    """The part of the page for one result of `check`.

    Attributes:
        cards: A card for each cue.
        overall: Sentences on the overall accuracy and on any challenge sets.
        class_bars: The accuracy on each class, or on the worst ones if there are many.
    """

    cards: list[Card]
    overall: list[str]
    class_bars: list[Bar]


class FixSection(NamedTuple):
    """The part of the page for the result of `fix`.

    Attributes:
        shortcuts: The names of the shortcuts that were mitigated.
        before_and_after: For each group of test rows, by its heading, a bar from before and one from after.
        selection: Sentences on which method was saved, and why.
        methods: The table of every method's accuracy.
        trade_off: The table of other values of `max_loss`. None if all give the same worst-group accuracy.
    """

    shortcuts: list[str]
    before_and_after: dict[str, list[Bar]]
    selection: list[str]
    methods: Table
    trade_off: Table | None


@dataclass(frozen=True)
class Page:
    """Everything that the template `shortcuts.html` shows, in the order in which it appears.

    Attributes:
        title: The page's heading.
        summaries: The main conclusions.
        warnings: The warnings of all results, without duplicates.
        checks: A section for each result of `check`.
        fix: The section for the result of `fix`, if there is one.
        steps: What to do next.
        scans: The cards of each result of `scan` that has candidates.
        notes: The other notes of all results, without duplicates.
    """

    title: str
    summaries: list[Summary]
    warnings: list[str]
    checks: list[CheckSection]
    fix: FixSection | None
    steps: list[Step]
    scans: list[list[Card]]
    notes: list[str]


def _build_page(results: Sequence[Result]) -> Page:
    scans = [result for result in results if isinstance(result, Scan)]
    checks = [result for result in results if isinstance(result, Check | CheckSearch)]
    fix = next((result for result in results if isinstance(result, Fix)), None)
    warnings, notes = [], []
    for result in results:
        warnings += [warning.message for warning in result.warnings]
        notes += [note for note in result.notes if not note.startswith("Warning: ")]
    if checks or fix:
        title = "What the classifier relies on"
        summaries = list(_classifier_summaries(checks, fix))
    else:
        title = "Cues that a classifier could rely on"
        summaries = [_scan_summary(scan) for scan in scans]
    return Page(
        title=title,
        summaries=summaries,
        warnings=list(dict.fromkeys(warnings)),
        checks=[_check_section(check) for check in checks],
        fix=_fix_section(fix) if fix else None,
        steps=list(_next_steps(checks, fix)),
        scans=[list(map(_candidate_card, scan.candidates)) for scan in scans if scan.candidates],
        notes=list(dict.fromkeys(notes)),
    )


def _without_backticks(sentences: Sequence[str]) -> list[str]:
    return [sentence.replace("`", "") for sentence in sentences]


# The summaries


def _classifier_summaries(checks: Sequence[Check | CheckSearch], fix: Fix | None) -> Iterator[Summary]:
    for check in checks:
        if isinstance(check, CheckSearch):
            headline, *details = check_text.search_summary(check)
            yield Summary(headline, " ".join(details))
        else:
            yield _split_first_sentence(check_text.verdict_paragraph(check))
        if check.failed:
            yield Summary(
                "Its accuracy is significantly below the required minimum.",
                f"That holds on: {'; '.join(check.failed)}.",
            )
    if fix:
        yield _split_first_sentence(" ".join(fix_text.outcome_sentences(fix)))


def _split_first_sentence(paragraph: str) -> Summary:
    return Summary(*re.split(r"(?<=\.) ", paragraph, maxsplit=1))


def _scan_summary(scan: Scan) -> Summary:
    cues = pluralize(len(scan.candidates), "cue")
    if scan.more:
        cues = f"over {cues}"
    headline = f"In {pluralize(scan.rows, 'row')}, the scan found {cues} correlated with the labels"
    if scan.candidates:
        headline += f", above all {scan.candidates[0].feature}"
    return Summary(f"{headline}.")


# The sections


def _check_section(check: Check | CheckSearch) -> CheckSection:
    if isinstance(check, CheckSearch):
        cards = [_finding_card(finding) for finding in check.findings]
    else:
        cards = [_shortcut_card(check)]
    class_bars = []
    for name, result in check_text.worst_classes(check.classes):
        class_bars.append(Bar(f"Rows labelled {name!r}", result))
    subject = f"The classifier {check.model}" if check.model else "The classifier"
    overall = [f"{subject} gets {accuracy_phrase(check.overall, 'row')}."]
    overall += challenge_sentences(check.challenge)
    if len(class_bars) < len(check.classes):
        overall.append("These are its ten worst labels.")
    return CheckSection(cards, overall, class_bars)


def _finding_card(finding: CheckFinding) -> Card:
    if finding.verdict == "worse":
        label = " or ".join(map(repr, finding.labels or [finding.label]))
        groups = finding.partitions
        bars = [
            Bar(f"Not {label}, without it", groups["neither"]),
            Bar(f"Not {label}, with it", groups["s_only"], highlighted=True),
            Bar(f"{label}, with it", groups["both"]),
            Bar(f"{label}, without it", groups["t_only"], highlighted=True),
        ]
        # The bars show the error rates, so the text leaves them out.
        errors = pluralize(round(finding.harm), "error")
        sentences = [f"It shifts the predictions toward {label}, and accounts for about {errors}."]
    else:
        bars = [
            Bar("Rows without it", finding.without_cue),
            Bar("Rows with it", finding.with_cue, highlighted=True),
        ]
        sentences = _without_backticks(check_text.finding_summary(finding))
    return Card(
        title=capitalize_first(finding.feature),
        tag=_VERDICT_TAGS[finding.verdict],
        verdict=finding.verdict,
        sentences=sentences + _without_backticks(check_text.finding_remarks(finding)),
        bars=bars,
        examples=finding.examples,
    )


def _shortcut_card(check: Check) -> Card:
    descriptions = check_text.group_descriptions(check)
    bars = [
        Bar(capitalize_first(descriptions[group]), check.partitions[group], highlighted=group in COUNTERPARTS)
        for group in _GROUP_ORDER
    ]
    return Card(
        title=capitalize_first(check.shortcut.feature) if check.shortcut else "The shortcut",
        tag=_VERDICT_TAGS[check.verdict],
        verdict=check.verdict,
        sentences=check_text.effect_sentences(check),
        bars=bars,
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
        verdict=None,
        sentences=[sentence],
        bars=[],
        examples=candidate.examples,
    )


def _fix_section(fix: Fix) -> FixSection:
    worst_group_accuracies = {trade.worst_accuracy for trade in fix.trade}
    return FixSection(
        shortcuts=[shortcut.feature for shortcut in fix.shortcuts],
        before_and_after=_before_and_after(fix),
        selection=fix_text.selection_sentences(fix),
        methods=fix_text.method_table(fix, show_groups=False),
        trade_off=fix_text.trade_off_table(fix) if len(worst_group_accuracies) > 1 else None,
    )


def _before_and_after(fix: Fix) -> dict[str, list[Bar]]:
    """Compare the saved model with the user's own, or with ordinary fine-tuning, on each non-empty group."""
    reference = reference_method(fix)
    reference_name = "Your model" if reference == "original" else "Ordinary fine-tuning"
    before, after = fix.methods[reference], fix.methods[fix.chosen]
    charts = {}

    def add_chart(heading: str, result_before: PartitionAccuracy, result_after: PartitionAccuracy) -> None:
        if result_before.rows:
            charts[heading] = [
                Bar(reference_name, result_before, highlighted=True),
                Bar("The saved model", result_after, highlighted=fix.chosen == reference),
            ]

    # A result of an earlier release has one shortcut, without a name.
    for shortcut, groups_after in (after.shortcuts or {"": after.partitions}).items():
        groups_before = before.shortcuts[shortcut] if shortcut else before.partitions
        for group in _GROUP_ORDER:
            add_chart(
                f"Rows labelled {fix.meaning(group, shortcut)}", groups_before[group], groups_after[group]
            )
    if after.challenge:
        assert before.challenge
        add_chart("Challenge rows", before.challenge, after.challenge)
    return charts


# What to do next


def _next_steps(checks: Sequence[Check | CheckSearch], fix: Fix | None) -> Iterator[Step]:
    verdicts: set[GapVerdict] = set()
    for check in checks:
        if isinstance(check, CheckSearch):
            verdicts.update(finding.verdict for finding in check.findings)
        else:
            verdicts.add(check.verdict)

    if fix:
        for sentence in _without_backticks(fix_text.advice_sentences(fix)):
            yield Step(sentence)
        yield Step(
            "Before you use the saved model, check it on rows that are newer than these.",
            _command("check", model="FOLDER", data="NEW_ROWS"),
        )
    elif "worse" in verdicts:
        yield Step(
            "Ask of each cue that the classifier relies on: if the cue were added to a text or removed, "
            "should the label change? If not, it is a shortcut."
        )
        command = _command("fix", model="MODEL", data="TRAINING_ROWS", test_data="TEST_ROWS", output="fixed")
        arguments = next(_arguments_of_cues_relied_on(checks))
        yield Step("Train a classifier that relies on it less.", f"{command} {shlex.join(arguments)}")
    elif not checks:
        yield Step(
            "See whether your classifier relies on these cues, on rows that it was not trained on.",
            _command("check", model="MODEL", data="TEST_ROWS", shortcuts="SCAN.json"),
        )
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


def _arguments_of_cues_relied_on(checks: Sequence[Check | CheckSearch]) -> Iterator[list[str]]:
    """For each cue that the classifier relies on, yield the command-line arguments that name it."""
    for check in checks:
        if isinstance(check, CheckSearch):
            for finding in findings_relied_on(check):
                yield finding.options
        elif check.verdict == "worse":
            # `keywords` is empty if the shortcut was a Python function, or in a result of an earlier release.
            keywords = check.keywords or {"spurious_regex": "YOUR_PATTERN"}
            labels = check.shortcut.classes if check.shortcut else [check.label]
            yield as_arguments({**keywords, "positive": labels})
