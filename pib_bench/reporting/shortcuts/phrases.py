"""Phrases that the descriptions of `scan`, `check` and `fix` share."""

import shlex
from collections.abc import Mapping

from pib_bench._util.formatting import pluralize
from pib_bench.data.source import Source
from pib_bench.errors import ON_COMMAND_LINE, option_name
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.check.result import CheckFinding
from pib_bench.shortcuts.scan.result import ScanCandidate
from pib_bench.shortcuts.shared_results import Challenge
from pib_bench.shortcuts.table_row import TableRow, escape_unprintable, printable_excerpt
from pib_bench.stats.estimates import format_interval

# Said of a cue that is a value in one of the table's other columns.
COLUMN_CUE_CAVEAT = "A model does not see this column, but the text may reveal its value."


def capitalize_first(text: str) -> str:
    """Capitalise a text's first letter. Unlike `str.capitalize`, this leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def row_excerpt(row: TableRow) -> str:
    """Return a row's text, or both texts of a pair, shortened and safe to print."""
    return " | ".join(printable_excerpt(text) for text in (row.text, row.pair) if text is not None)


def accuracy_phrase(result: PartitionAccuracy, noun: str) -> str:
    """Phrase an accuracy to follow the verb "gets", as in `90.0% of 100 rows right (95% CI ...)`."""
    assert result.interval
    interval = format_interval(result.interval, ".1%")
    return f"{result.accuracy:.1%} of {pluralize(result.rows, noun)} right (95% CI {interval})"


def left_out_sentences(left_out: Mapping[str, int]) -> list[str]:
    """Say how many rows were left out for each reason, if any were."""
    counts = [f"{pluralize(count, 'row')} {reason}" for reason, count in left_out.items()]
    return [f"Left out: {'; '.join(counts)}."] if counts else []


def challenge_sentences(challenge: Challenge | None) -> list[str]:
    """State a classifier's accuracy on each challenge set, and on the pairs of a text and its edited copy."""
    if challenge is None:
        return []
    sentences = []
    for name, result in challenge.sets.items():
        sentences.append(f"On {name} it gets {accuracy_phrase(result, 'row')}.")
    if challenge.pairs is None:
        return sentences
    if challenge.pairs.rows:
        sentences.append(
            "Counting a text and its edited copy as right only if both are, it gets "
            f"{accuracy_phrase(challenge.pairs, 'pair')}."
        )
    else:
        sentences.append(f"No two rows that were scored share a value of {option_name('edit_column')}.")
    return sentences


def cue_arguments(cue: ScanCandidate | CheckFinding, source: Source) -> str:
    """Write the arguments that name a cue: as flags on the command line, and as keywords in Python."""
    if ON_COMMAND_LINE.get():
        return escape_unprintable(shlex.join(cue.options))
    arguments = [f"{keyword}={value!r}" for keyword, value in cue.keywords.items()]
    # A result cannot store test data that is in memory, so a placeholder stands for it.
    if source.options["test_data"] is not None and "test_data" not in cue.keywords:
        arguments.append("test_data=test_data")
    return ", ".join(arguments)
