"""`report`: a page for an entry, or for the results of `scan`, `check` and `fix`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pib_bench._util.files import StrPath
from pib_bench.errors import PibBenchError
from pib_bench.reporting.report import entry_report
from pib_bench.results.entry import Entry
from pib_bench.shortcuts.page import Result, read_result, write_page

Reported = StrPath | Entry | Result


def report(
    entry: Reported | Sequence[Reported],
    output: StrPath | None = None,
    *,
    formats: Sequence[str] = ("svg", "pdf"),
) -> list[Path]:
    """Write one self-contained HTML page. An entry also gets its figures and tables as files for a paper.

    Args:
        entry: An entry, or its file. Its figures are recomputed from its runs. Or else one or more results of
            `scan`, `check` and `fix`, their JSON files, or the folder of `fix`.
        output: A folder, or an HTML file beside which the rest go. By default, a folder in `results/`.
        formats: The formats of an entry's figures: any of `svg`, `pdf` and `png`.

    Returns:
        The files written, the page first.

    Raises:
        PibBenchError: A file cannot be read, an entry has no finished task, or the output cannot be written.
    """
    given: list[Any] = list(entry) if isinstance(entry, list | tuple) else [entry]
    results = list(map(read_result, given))
    if given and all(results):
        return [write_page([one for one in results if one], given, output)]
    if len(given) != 1:
        raise PibBenchError("A report takes one entry, or any results of `scan`, `check` and `fix`.")
    return entry_report(given[0], output, formats)
