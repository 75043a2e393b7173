"""Phrases that the descriptions of `scan`, `check` and `fix` share."""

import re
import shlex
from collections.abc import Mapping, Sequence

from pib_bench._util.formatting import pluralize
from pib_bench.data.source import Source
from pib_bench.errors import ON_COMMAND_LINE, option_name
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.check.result import CheckFinding
from pib_bench.shortcuts.scan.result import ScanCandidate
from pib_bench.shortcuts.shared_results import Challenge
from pib_bench.shortcuts.table_row import TableRow, escape_unprintable, printable_excerpt
from pib_bench.stats.estimates import format_interval

# Said of a cue that is a value in one of the table's other columns.
COLUMN_CUE_CAVEAT = "A model does not see this column, but the text may reveal its value."

_WORD_CUE = re.compile(r"the (?:words?|character|letters) ('.*'|\".*\")")
# A pattern that is just a word or a phrase, perhaps with word boundaries or the flag to ignore case.
_LITERAL_PATTERN = re.compile(r"the pattern '(?:\(\?i\))?(?:\\b)?([\w ]+?)(?:\\b)?'")
_COLUMN_CUE = re.compile(r"the column (.+) is (.+)")
_SHOWN_LABELS = 3


def capitalize_first(text: str) -> str:
    """Capitalise a text's first letter. Unlike `str.capitalize`, this leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def label_list(labels: Sequence[str]) -> str:
    """Quote some labels for a sentence, as in `'spam' or 'scam'`."""
    names = [repr(printable_excerpt(label)) for label in labels[:_SHOWN_LABELS]]
    if len(labels) > _SHOWN_LABELS:
        names.append(f"{len(labels) - _SHOWN_LABELS:,} more")
    return " or ".join(names)


def short_feature(feature: str) -> str:
    """Name a cue for a reader: a pattern that is just a word by that word, and a set of words by its kind."""
    literal = _LITERAL_PATTERN.fullmatch(feature)
    if literal:
        return f"the {'words' if ' ' in literal[1] else 'word'} {literal[1]!r}"
    return "a set of related words" if feature.startswith(("any of the words", "the topic")) else feature


def cue_phrase(feature: str, is_present: bool) -> str:
    """Say that rows have a cue or lack it, as in `contains 'women'` or `without 'women'`."""
    feature = short_feature(feature)
    word, column = _WORD_CUE.fullmatch(feature), _COLUMN_CUE.fullmatch(feature)
    if word:
        return f"contains {word[1]}" if is_present else f"without {word[1]}"
    if column:
        return f"{column[1]} is {'' if is_present else 'not '}{column[2]}"
    return f"{'with' if is_present else 'without'} {feature}"


def group_name(labels: str, feature: str, has_cue: bool) -> str:
    """Name the rows of some labels with or without a cue, as in `harmless, contains 'women'`."""
    return f"{printable_excerpt(labels)}, {cue_phrase(feature, has_cue)}"


def partition_name(partition: Partition, feature: str, labels: Sequence[str], classes: Sequence[str]) -> str:
    """Name a partition like `group_name`, given the labels that the cue predicts and all of the classes."""
    is_positive, has_cue = TRUTH[partition]
    names = list(labels) if is_positive else [name for name in classes if name not in labels]
    if not 0 < len(names) <= _SHOWN_LABELS:
        names = ["the cue's labels" if is_positive else "any other label"]
    return group_name(" or ".join(names), feature, has_cue)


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
