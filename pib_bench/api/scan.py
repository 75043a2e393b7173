"""`scan`: list the cues in a user's table that correlate with a label, without a model."""

from typing import Any, Unpack

from pib_bench._util.files import write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import json_file_of
from pib_bench.config import ScanOptions
from pib_bench.data.source import as_list, table_source
from pib_bench.errors import require_positive
from pib_bench.reporting.shortcuts.scan import describe_scan
from pib_bench.reporting.terminal import Printer
from pib_bench.shortcuts.scan.result import Scan
from pib_bench.shortcuts.scan.scan import scan_table


@takes_options(ScanOptions)
def scan(data: Any, **options: Unpack[ScanOptions]) -> Scan:
    """List the cues in a labelled table that are significantly correlated with a label.

    A cue is a simple property of a row, such as a word, a punctuation mark, capitalisation, the text's
    length, or a value in another column. Cues that at least 5 rows have and 5 lack are tested against each
    label, or against `positive` alone, with a one-sided Fisher's exact test and Bonferroni correction at 1%.
    A significant cue is left out if it multiplies the label's odds by less than 1.25, or if it is redundant
    with a stronger one.

    A listed cue may be a shortcut (a spurious correlation) or real evidence for the label, and only you can
    tell which. No model is needed. If the table has a test split, that is left out. If it has no labelled
    test row, its validation split counts as the test split.

    Args:
        data: Your table, with any number of classes: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        **options: See `ScanOptions` in `pib_bench.config`.

    Returns:
        Up to `top` candidate shortcuts, most significant first. Each has up to three example rows that
        contradict it, and the options that name it in `check` or `evaluate`.

    Raises:
        PibBenchError: The table cannot be read, an option is invalid, or the output cannot be written.

    Examples:
        >>> import pib_bench
        >>> import pandas
        >>> rows = [(f"order {n} please", "refund") for n in range(30)]
        >>> rows += [(f"order {n}", "other") for n in range(20)]
        >>> rows += [(f"my order {n}", "other") for n in range(9)]
        >>> table = pandas.DataFrame(rows, columns=["text", "label"])
        >>> strongest = pib_bench.scan(table, quiet=True).candidates[0]
        >>> strongest.feature, strongest.label, strongest.rows
        ("the word 'please'", 'refund', 30)
    """
    require_positive(options["top"], "candidates")
    source = table_source(data, options, needs_shortcut=False)
    json_path = source.outputs().optional(options["output"], json_file_of(Scan, "a scan"))

    result = scan_table(source, options["top"], as_list(options["ignore_column"]))

    # Printing comes first, so that the user sees the result even if the file cannot be written.
    printer = Printer(options["quiet"])
    printer.show(*describe_scan(result, source))
    if json_path:
        write_text(json_path, result.model_dump_json(indent=2) + "\n")
    printer.wrote(json_path)
    return result
