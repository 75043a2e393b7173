"""The function that compares entries."""

import os
from collections.abc import Iterable

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, json_of
from pib_bench._util.terminal import Printer
from pib_bench.errors import PibBenchError
from pib_bench.leaderboard.comparison import Comparison, labelled, make_comparison
from pib_bench.leaderboard.comparison_text import comparison_report
from pib_bench.runs.entry_file import read_entry
from pib_bench.schema.entry import Entry

MAX_ENTRIES = 20
Given = StrPath | Entry


def compare(
    *entries: Given | Iterable[Given], output: StrPath | None = None, quiet: bool = False
) -> Comparison:
    """Set entries side by side, task by task, with a paired test and an interval on each difference.

    Args:
        *entries: From 2 to 20 entries or their files, or a list of them, made under one protocol.
        output: A JSON file to write. By default, none.
        quiet: Print nothing.

    Returns:
        Each task's figures, and each pair's differences: the earlier entry's figure less the later one's.

    Raises:
        PibBenchError: An entry cannot be read, or they differ in protocol or rows, or share no task.
    """
    given = [
        one for item in entries for one in ([item] if isinstance(item, str | os.PathLike | Entry) else item)
    ]
    if not 2 <= len(given) <= MAX_ENTRIES:
        raise PibBenchError(f"A comparison takes 2 to {MAX_ENTRIES} entries, not {len(given)}.")
    path = Outputs(*given).optional(output, json_of(Comparison, "a comparison"))
    comparison = make_comparison(
        labelled([one if isinstance(one, Entry) else read_entry(one) for one in given])
    )
    if path:
        write_text(path, comparison.model_dump_json(indent=1) + "\n")
    printer = Printer(quiet)
    printer.show(comparison_report(comparison))
    printer.wrote(path)
    return comparison
