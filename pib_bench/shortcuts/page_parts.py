"""What the page on a classifier's shortcuts says, in words that need no glossary."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.results.accuracy import GapVerdict, PartitionAccuracy
from pib_bench.results.partitions import Partition
from pib_bench.shortcuts.challenge.wording import challenge_lines, right_of
from pib_bench.shortcuts.check import search_display
from pib_bench.shortcuts.check import wording as check_words
from pib_bench.shortcuts.check.display import some_wrong_rows
from pib_bench.shortcuts.check.result import Check, CheckFinding, CheckSearch
from pib_bench.shortcuts.fix import wording as fix_words
from pib_bench.shortcuts.fix.display import TRADE, method_columns, method_rows
from pib_bench.shortcuts.fix.result import Fix, FixMethod
from pib_bench.shortcuts.scan.cues import as_arguments
from pib_bench.shortcuts.scan.result import Scan, ScanCandidate
from pib_bench.shortcuts.table_row import TableRow

_TAGS: dict[GapVerdict, str] = {
    "worse": "leans on it",
    "hard_rows": "harder rows",
    "even": "no harm",
    "unclear": "unclear",
}
# Each kind of row that the cue misleads on, after its counterpart.
_ORDER: tuple[Partition, ...] = ("neither", "s_only", "both", "t_only")


class Bar(NamedTuple):
    """A share of rows that are right. One that `stands_out` is drawn in the warning's colour."""

    name: str
    found: PartitionAccuracy
    stands_out: bool = False


class Card(NamedTuple):
    """One cue, with its figures and some rows."""

    title: str
    tag: str
    verdict: GapVerdict | None
    sentences: list[str]
    bars: list[Bar]
    examples: Sequence[TableRow]


class Page:
    """The parts of the page, for its template."""

    def __init__(self, results: Sequence[Scan | Check | CheckSearch | Fix]) -> None:
        self.scans = [one for one in results if isinstance(one, Scan)]
        self.checks = [one for one in results if isinstance(one, Check | CheckSearch)]
        self.fix = next((one for one in results if isinstance(one, Fix)), None)
        self.warnings = list(dict.fromkeys(warning.message for one in results for warning in one.warnings))
        self.notes = list(
            dict.fromkeys(note for one in results for note in one.notes if not note.startswith("Warning: "))
        )
        self.title = (
            "What the classifier leans on"
            if self.checks or self.fix
            else "Cues that a classifier could lean on"
        )
        self.trade_columns = TRADE

    def summary(self) -> Iterator[tuple[str, str]]:
        """Yield each result's answer, and the rest of what there is to say of it."""
        for check in self.checks:
            if isinstance(check, CheckSearch):
                first, *rest = search_display.answer(check)
            else:
                first, *rest = re.split(r"(?<=\.) ", check_words.verdict(check), maxsplit=1)
            yield first, " ".join(rest)
            if check.failed:
                yield (
                    "It is clearly under the accuracy that was asked of it.",
                    f"That holds on: {'; '.join(check.failed)}.",
                )
        if self.fix:
            first, *rest = re.split(r"(?<=\.) ", " ".join(fix_words.outcome(self.fix)), maxsplit=1)
            yield first, " ".join(rest)
        for scan in () if self.checks or self.fix else self.scans:
            cues = pluralize(len(scan.candidates), "cue")
            above = f", above all {scan.candidates[0].feature}" if scan.candidates else ""
            yield (
                f"In {pluralize(scan.rows, 'row')}, the labels go with {cues} by more than chance{above}.",
                "",
            )

    def cards(self, check: Check | CheckSearch) -> list[Card]:
        return (
            list(map(_finding_card, check.findings))
            if isinstance(check, CheckSearch)
            else [_check_card(check)]
        )

    def overall(self, check: Check | CheckSearch) -> list[str]:
        subject = f"The classifier {check.model}" if check.model else "The classifier"
        return [f"{subject} gets {right_of(check.overall, 'row')}.", *challenge_lines(check.challenge)]

    def class_bars(self, check: Check | CheckSearch) -> list[Bar]:
        lowest = sorted(check.classes.items(), key=lambda item: item[1].accuracy or 0)[:10]
        return [Bar(f"Rows labelled {name!r}", found) for name, found in lowest]

    def scan_cards(self, scan: Scan) -> list[Card]:
        return list(map(_candidate_card, scan.candidates))

    def before_and_after(self, fix: Fix) -> dict[str, list[Bar]]:
        """Set the saved model beside the user's own, or plain training, on each kind of row."""
        before, after = fix.methods[fix_words.reference(fix)], fix.methods[fix.chosen]
        sides = {
            "Your model" if "original" in fix.methods else "Plain training": before,
            "The saved model": after,
        }
        # A result of an earlier release has the partitions of its one shortcut alone.
        names = list[str | None](after.shortcuts) or [None]

        def bars(name: str | None, part: Partition) -> list[Bar]:
            return [
                Bar(side, method.shortcuts[name][part] if name else method.partitions[part], method is before)
                for side, method in sides.items()
            ]

        groups = {
            f"Rows labelled {fix.meaning(part, name)}": bars(name, part) for name in names for part in _ORDER
        }
        if after.challenge:
            groups["Challenge rows"] = [
                Bar(side, _challenge(method), method is before) for side, method in sides.items()
            ]
        return groups

    def method_table(self, fix: Fix) -> tuple[object, object]:
        return method_columns(fix, partitions=False), method_rows(fix)

    def choice(self, fix: Fix) -> list[str]:
        return fix_words.choice(fix)

    def steps(self) -> Iterator[tuple[str, str | None]]:
        """Yield what to do next, each with any command."""
        findings = [one for check in self.checks if isinstance(check, CheckSearch) for one in check.findings]
        verdicts = {one.verdict for one in findings} | {
            one.verdict for one in self.checks if isinstance(one, Check)
        }
        if self.fix:
            yield from ((line.replace("`", ""), None) for line in fix_words.advice(self.fix))
            yield (
                "Before you use the saved model, check it on rows that are newer than these.",
                _command("check", model="FOLDER", data="NEW_ROWS"),
            )
        elif "worse" in verdicts:
            yield (
                "Ask of each cue that it leans on: if the cue were added to a text or taken out, should the "
                "label change? If not, it is a shortcut.",
                None,
            )
            first = next(arguments for check in self.checks for arguments in _naming(check))
            mending = _command(
                "fix", model="MODEL", data="TRAINING_ROWS", test_data="TEST_ROWS", output="fixed"
            )
            yield "Train a classifier that leans on it less.", f"{mending} {shlex.join(first)}"
        if "hard_rows" in verdicts:
            yield (
                "Read the rows that are harder. If their labels are right, label more like them and train "
                "again.",
                None,
            )
        if self.checks and not self.fix and not verdicts & {"worse", "hard_rows"}:
            yield (
                "No shortcut is shown to be at fault, so read the rows that are wrong. More test rows may "
                "show one.",
                _command("check", model="MODEL", data="TEST_ROWS", wrong_rows="wrong.csv"),
            )
        if not (self.checks or self.fix):
            yield (
                "See whether your classifier leans on these cues, on rows that it was not trained on.",
                _command("check", model="MODEL", data="TEST_ROWS", shortcuts="SCAN.json"),
            )


def _command(name: str, **options: str) -> str:
    return " ".join(["pib-bench", name, *starmap(option_name, options.items())])


def _naming(check: Check | CheckSearch) -> Iterator[list[str]]:
    """Yield the arguments that name each shortcut that the classifier leans on."""
    if isinstance(check, CheckSearch):
        yield from (one.options for one in check.findings if one.verdict == "worse")
    elif check.verdict == "worse":
        labels = check.shortcut.classes if check.shortcut else [check.label]
        yield as_arguments({**(check.keywords or {"spurious_regex": "YOUR_PATTERN"}), "positive": labels})


def _challenge(method: FixMethod) -> PartitionAccuracy:
    assert method.challenge
    return method.challenge


def _title(feature: str) -> str:
    return feature[:1].upper() + feature[1:]


def _finding_card(found: CheckFinding) -> Card:
    bars = [Bar("Rows without it", found.without_cue), Bar("Rows with it", found.with_cue, True)]
    sentences = [line.replace("`", "") for line in search_display.details(found)]
    if found.verdict == "worse":
        label, parts = " or ".join(map(repr, found.labels or [found.label])), found.partitions
        bars = [
            Bar(f"Not {label}, without it", parts["neither"]),
            Bar(f"Not {label}, with it", parts["s_only"], True),
            Bar(f"{label}, with it", parts["both"]),
            Bar(f"{label}, without it", parts["t_only"], True),
        ]
        # The bars show the rest.
        errors = pluralize(round(found.harm), "error")
        sentences[:2] = [f"It pulls the answers toward {label}, and accounts for about {errors}."]
    return Card(_title(found.feature), _TAGS[found.verdict], found.verdict, sentences, bars, found.examples)


def _check_card(check: Check) -> Card:
    meanings = check_words.meanings_of(check)
    bars = [Bar(_title(meanings[part]), check.partitions[part], part.endswith("only")) for part in _ORDER]
    title = _title(check.shortcut.feature) if check.shortcut else "The shortcut"
    return Card(
        title,
        _TAGS[check.verdict],
        check.verdict,
        check_words.figures(check)[1:],
        bars,
        some_wrong_rows(check)[:6],
    )


def _candidate_card(found: ScanCandidate) -> Card:
    sentence = (
        f"It is in {pluralize(found.rows, 'row')}. Of those, {found.share_with_cue:.0%} are labelled "
        f"{found.label!r}, against {found.share_without_cue:.0%} of the others. It misleads in "
        f"{pluralize(found.counterexamples, 'row')}."
    )
    return Card(_title(found.feature), f"goes with {found.label!r}", None, [sentence], [], found.examples)
