"""A classifier's result on challenge sets, in words."""

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.results.accuracy import PartitionAccuracy
from pib_bench.shortcuts.shared_results import Challenge
from pib_bench.stats.estimates import span


def challenge_lines(challenge: Challenge | None) -> list[str]:
    """Say how a classifier did on the challenge sets."""
    if challenge is None:
        return []
    lines = [f"On {name} it gets {right_of(found, 'row')}." for name, found in challenge.sets.items()]
    if challenge.pairs and challenge.pairs.rows:
        lines.append(f"Taking each text together with its edit, it gets {right_of(challenge.pairs, 'pair')}.")
    elif challenge.pairs:
        lines.append(f"No two rows that were scored share a value of {option_name('edit_column')}.")
    return lines


def right_of(found: PartitionAccuracy, noun: str) -> str:
    assert found.interval
    ends = span(found.interval, ".1%")
    return f"{found.accuracy:.1%} of {pluralize(found.rows, noun)} right (95% interval {ends})"
