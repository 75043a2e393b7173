"""The cues at which a classifier fails, in plain words."""

from collections.abc import Iterator

from rich.console import Group

from pib_bench._util.formatting import pluralize
from pib_bench.data.source import Source
from pib_bench.errors import option_name
from pib_bench.reporting.terminal import Printer
from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.results.notes import remarks
from pib_bench.shortcuts.challenge.wording import challenge_lines
from pib_bench.shortcuts.check.answers import FALSE_ALARM
from pib_bench.shortcuts.check.display import class_table
from pib_bench.shortcuts.check.harm import LEAST_ROWS
from pib_bench.shortcuts.check.result import CheckFinding, CheckSearch
from pib_bench.shortcuts.scan.display import arguments_to_test
from pib_bench.shortcuts.table_row import shown, shown_texts
from pib_bench.stats.estimates import span


def show_search(printer: Printer, found: CheckSearch, source: Source) -> None:
    printer.show(Group(" ".join(answer(found)), *challenge_lines(found.challenge), ""))
    for number, finding in enumerate(found.findings, start=1):
        rows = (
            f"{shown(row.label)!r}, called {shown(row.predicted)!r}: {shown_texts(row)}"
            for row in finding.examples
        )
        printer.show(f"{number}. " + "\n   ".join([*details(finding), *rows]))
        to_test = f"   To test it: {arguments_to_test(finding.options, finding.keywords, source)}\n"
        printer.line("" if found.named else to_test)
    printer.show(Group(class_table(found.classes), "", *remarks(found.notes, found.warnings)))


def answer(found: CheckSearch) -> Iterator[str]:
    overall, comparisons = found.overall, pluralize(found.comparisons, "comparison")
    assert overall.interval
    leaning = [finding.feature for finding in found.findings if finding.verdict == "worse"]
    clear = [finding for finding in found.findings if finding.p_adjusted < FALSE_ALARM]
    if found.named:
        named = pluralize(len(found.findings), "shortcut")
        yield f"Of the {named} that you named, the classifier " + (
            f"seems to lean on {'; '.join(leaning)}." if leaning else "is not shown to lean on any."
        )
        yield f"That is at {1 - FALSE_ALARM:.0%} confidence, allowing for all {comparisons}."
    elif clear:
        cues = ("over " if found.more else "") + pluralize(len(clear), "cue")
        yield f"The classifier's errors go with {cues}, above all {found.findings[0].feature}."
        yield f"It seems to lean on {'; '.join(leaning)}." if leaning else "It is not shown to lean on any."
        checks = round(1 / FALSE_ALARM)
        yield f"Allowing for all {comparisons}, chance yields such a list in at most 1 check of {checks}."
    else:
        yield f"The classifier's errors go with no cue by more than chance, in {comparisons}."
        yield (
            f"That does not rule a shortcut out: these rows may be too few to show it, a cue on under "
            f"{LEAST_ROWS} rows is not tried, and not every set of words can be. If you suspect one, "
            f"name it with {option_name('spurious_regex')}, which needs fewer rows."
        )
    if leads := [] if found.named else found.findings[len(clear) :]:
        yield f"Within chance, but worth a test on new rows: {'; '.join(lead.feature for lead in leads)}."
    if found.more:
        yield f"There are more: raise {option_name('top')} to see them."
    yield (
        f"It gets {overall.accuracy:.1%} of {pluralize(overall.rows, 'row')} right (95% interval "
        f"{span(overall.interval, '.1%')}). If it was trained on them, it will do worse on new ones."
    )


def details(found: CheckFinding) -> Iterator[str]:
    parts, label = found.partitions, " or ".join(repr(shown(one)) for one in found.labels or [found.label])
    if not found.rows:
        yield f"No row has {found.feature}, so it is untested."
        return
    is_clear = found.p_adjusted < FALSE_ALARM
    yield (
        f"{found.feature[:1].upper()}{found.feature[1:]}, in {pluralize(found.rows, 'row')}. The classifier "
        f"errs on {_errors(found.with_cue, found.without_cue)}."
    ) + (f" The cue accounts for about {pluralize(round(found.harm), 'error')}." if is_clear else "")
    if found.verdict == "worse":
        yield (
            f"It pulls the answers toward {label}. Among rows with another label, the errors are "
            f"{_errors(parts['s_only'], parts['neither'])}. Among those labelled {label}, they are "
            f"{_errors(parts['both'], parts['t_only'])}. If the cue should not decide the label, train on "
            "more rows where it misleads, or run `fix`."
        )
    elif found.verdict == "hard_rows":
        yield "These rows are harder, and the errors do not go toward one label. Train on more like them."
    elif found.verdict == "even":
        yield "It does little harm or none: the classifier does about as well where it misleads."
    elif not is_clear:
        yield "That is within chance. More rows would show whether it does harm."
    else:
        yield "It is not clear whether it costs accuracy by pulling toward one label, or marks harder rows."
    if found.kind == "column":
        yield "A model does not see this column, but may see its traces in the text."
    if found.words:
        yield f"Its words are {', '.join(found.words)}."
    if found.similar:
        yield f"Much the same: {'; '.join(found.similar)}."


def _errors(with_cue: PartitionAccuracy, without: PartitionAccuracy) -> str:
    one, other = (
        f"unknown {side}" if found.accuracy is None else f"{1 - found.accuracy:.0%} {side}"
        for found, side in ((with_cue, "with the cue"), (without, "without"))
    )
    return f"{one} and {other}"
