"""The public function `merge`."""

from collections.abc import Sequence
from pathlib import Path

from pib_bench._util.files import StrPath
from pib_bench._util.outputs import Outputs, require_saving
from pib_bench.benchmark.merge import merge_entries, merge_into_file
from pib_bench.errors import PibBenchError
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import ENTRY_FILE, default_path, read_entry


def merge(
    entries: Sequence[StrPath], output: StrPath | None = None, *, overwrite: bool = False, save: bool = True
) -> Entry:
    """Join the partial entries of one evaluation, such as those of its shards.

    Args:
        entries: Their files.
        output: The entry to write. Any runs that it already holds are kept. By default, one in `results/`.
        overwrite: Replace an output that holds other results.
        save: If False, write no file.

    Returns:
        An entry with the runs of all, which is still partial if some runs are missing. If their calibrations
        chose different learning rates, the first one counts (the output's, if it has one), and the runs of an
        entry with another are left out, with a warning.

    Raises:
        PibBenchError: The entries differ in their weights, protocol, seeds, tasks or release, or the output
            holds other results.

    Examples:
        >>> import pib_bench
        >>> options = {"protocol": "smoke", "tasks": "npi-plural", "quiet": True}
        >>> pib_bench.evaluate("lstm", shard="1/2", output="first.json", **options).partial
        True
        >>> _ = pib_bench.evaluate("lstm", shard="2/2", output="second.json", **options)
        >>> pib_bench.merge(["first.json", "second.json"], output="merged.json").partial
        False
    """
    require_saving(output, save)
    if not entries:
        raise PibBenchError("Name the entries to merge.")
    entries_by_path = {Path(path): read_entry(path) for path in entries}
    if not save:
        return merge_entries(entries_by_path)
    if output is None:
        output = default_path(next(iter(entries_by_path.values())))
    return merge_into_file(entries_by_path, Outputs().file(output, ENTRY_FILE), overwrite)
