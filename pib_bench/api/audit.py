"""`audit`: check the rows of benchmark tasks, or of a user's table, before training on them."""

from typing import Any, Unpack

from pib_bench._util.keywords import takes_options
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import AuditOptions, Patterns
from pib_bench.data.audit import audit_table
from pib_bench.data.source import Source, each_shortcut, source_of
from pib_bench.errors import PibBenchError, option_name
from pib_bench.tasks.catalogue import list_tasks


@takes_options(AuditOptions)
def audit(tasks: Patterns = None, **options: Unpack[AuditOptions]) -> list[Any]:
    """Check some tasks, or with `data` a table of your own, for problems that would distort a result.

    Tasks are checked for wrong labels, unintended shortcuts, duplicates, leakage between splits, faulty
    minimal pairs and unbalanced partitions. A table is checked for conflicting labels, leakage, too few rows,
    and a shortcut that is not associated with the label. Nothing is printed.

    Args:
        tasks: Task names, globs such as `sva-*`, or suites. By default, all but the suite `extended`.
        **options: See `AuditOptions` in `pib_bench.config`.

    Returns:
        A `TaskAudit` for each task, or an `OwnAudit` for each of the table's shortcuts. Both have `passed`,
        and a list of `faults`.

    Raises:
        PibBenchError: A task or the table cannot be read, or the table cannot be divided into partitions, as
            when no row has the shortcut or its label is unclear. The problems listed above are otherwise
            returned, not raised.

    Examples:
        >>> import pib_bench
        >>> (result,) = pib_bench.audit(data="reviews.csv", spurious_regex="often")
        >>> result.passed, result.faults
        (True, [])
    """
    sources = _table_sources(options, tasks)
    export = options["export"]
    if export is not None and len(sources) != 1:
        raise PibBenchError(f"{option_name('export')} writes the splits of one table, for one shortcut.")

    if not sources:
        # Imported here, because it loads slow libraries that auditing a table does not need.
        from pib_bench.tasks.audit.checks import audit_tasks

        return audit_tasks(list_tasks(tasks, task_dir=options["task_dir"]))

    first_source = next(iter(sources.values()))
    export_path = new_row_file(first_source.outputs(), export, "export")
    audits = [audit_table(source, shortcut) for shortcut, source in sources.items()]
    if export_path:
        write_rows(export_path, audits[0].own.records_with_splits())
    return audits


def _table_sources(options: AuditOptions, tasks: Patterns) -> dict[str, Source]:
    """Return the table's checked options for each shortcut, by its name. Without a table, there are none."""
    sources = {}
    for shortcut, table_options in each_shortcut(options).items():
        source = source_of(table_options, tasks, options["task_dir"])
        if source is not None:
            sources[shortcut] = source
    return sources
