"""Fit a protocol to a user's table, which may have fewer rows than the protocol asks for.

Under the default mix, `data`, training sets keep the table's own proportions, and the rates of
counterexamples come from the table. Under the mix `paper`, training sets are drawn as for a benchmark task,
at the protocol's rates.
"""

from bisect import bisect_left
from dataclasses import replace

import pyarrow as pa

from pib_bench.data.own_rows import OwnRows
from pib_bench.data.table_mix import TableMixes, training_size
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.partitions import CORE_PARTITIONS, SplitName
from pib_bench.results.protocol import ModelKind, Protocol, Settings, released_protocols
from pib_bench.results.user_table import TableInfo
from pib_bench.runs.probe import can_probe, rows_to_encode
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import partition_sizes_for_rate

_SIZE_NAMES = {
    "train_rows": "training rows",
    "mdl_rows": "rows a probe",
    "test_rows": "test rows a partition",
    "validation_rows": "validation rows a partition",
}


def rows_with_groups(table: OwnRows) -> TaskRows:
    """Return a table's rows with one more column, `group`, whose value related rows share."""
    groups = pa.array([row.group for row in table.placed])
    return replace(table.rows, table=table.rows.table.append_column("group", groups))


def protocol_for_table(protocol: Protocol, kind: ModelKind, table: OwnRows) -> tuple[Protocol, str | None]:
    """Make an unranked copy of a protocol whose runs the table has enough rows for.

    The copy always has a sweep in place of a ladder. Its name gets a suffix, so that a reader does not take
    its entry for one under the original. Names are cut to keep within 60 characters.

    Returns:
        The copy, and a sentence on the sizes that had to be reduced. That is None if none was, and always
        under the mix `data`.

    Raises:
        PibBenchError: The protocol's feature normalisation needs validation rows, and the table has none.
    """
    # None under the mix `paper`.
    proportions = table.rows.task.table
    requested = protocol.settings_for(kind, table=proportions is not None).without_rungs()
    if requested.needs_reference and not any(row.fold == "validation" for row in table.placed):
        raise PibBenchError(
            f"The protocol {protocol.name} needs validation rows, and your groups or splits leave none. "
            f"Give more groups, or {option_name('protocol', 'quick')}."
        )
    unranked = protocol.model_copy(update={"ranked": False, "tasks": [], "overrides": {}})

    if proportions is None:
        train_rows = _largest_paper_training_set(protocol, requested, table)
        test_rows = min(requested.test_rows, _smallest_partition(table, "test"))
        settings = Settings.model_validate(_fit_settings(requested, table, train_rows, test_rows))
        fitted = unranked.model_copy(update={"name": f"{protocol.name[:56]}-own", "settings": settings})
        return fitted, _reduction_note(requested, fitted)

    train_rows = training_size(proportions, requested.train_rows)
    fields = _fit_settings(requested, table, train_rows, requested.test_rows)
    if not can_probe(proportions):
        # No probe will run, so its size is recorded unchanged.
        fields["mdl_rows"] = requested.mdl_rows
    changes = {
        "name": f"{protocol.name[:54]}-table",
        # The description would be untrue of the settings that a protocol has for tables alone.
        "description": "" if "table" in protocol.overrides else protocol.description,
        "rates": _table_rates(protocol, TableMixes(proportions, train_rows)),
        "settings": Settings.model_validate(fields),
    }
    return unranked.model_copy(update=changes), None


def with_table_rates(protocol: Protocol, table: TableInfo, train_rows: int, requested: Protocol) -> Protocol:
    """Recompute the rates of a protocol from `protocol_for_table` for a smaller training set.

    Args:
        protocol: That protocol.
        table: The table's rows by partition.
        train_rows: The new size of a training set.
        requested: The protocol that `protocol_for_table` was given.
    """
    return protocol.model_copy(update={"rates": _table_rates(requested, TableMixes(table, train_rows))})


def _fit_settings(requested: Settings, table: OwnRows, train_rows: int, test_rows: int) -> dict[str, object]:
    """Return the fields of `Settings` with these sizes, and with probes that the table has the rows for."""
    probe_rows = rows_to_encode(rows_with_groups(table))
    fewest_rows = min(probe_rows.select("train", partition).num_rows for partition in CORE_PARTITIONS)
    mdl_rows = min(requested.mdl_rows, 2 * fewest_rows)
    validation_rows = min(requested.validation_rows, _smallest_partition(table, "validation"))
    can_probe_directly = (
        probe_rows.select("train", "t_only").num_rows >= mdl_rows / 2
        and table.sizes["validation", "t_only"] >= validation_rows
        and table.sizes["test", "t_only"] >= 1
    )
    return requested.model_dump() | {
        "train_rows": train_rows,
        "test_rows": test_rows,
        "mdl_rows": mdl_rows,
        "validation_rows": validation_rows,
        "direct_probe": requested.direct_probe and can_probe_directly,
    }


def _smallest_partition(table: OwnRows, split: SplitName) -> int:
    """Return the fewest rows that `both`, `neither` or `s_only` has in a split."""
    return min(table.sizes[split, partition] for partition in CORE_PARTITIONS)


def _largest_paper_training_set(protocol: Protocol, requested: Settings, table: OwnRows) -> int:
    """Find the largest size at which the table can fill a training set for each of the protocol's rates."""

    def is_too_large(size: int) -> bool:
        for rate in protocol.rates:
            for partition, rows in partition_sizes_for_rate(rate, size).items():
                if rows > table.sizes["train", partition]:
                    return True
        return False

    return bisect_left(range(1, requested.train_rows + 1), True, key=is_too_large)


def _table_rates(protocol: Protocol, mixes: TableMixes) -> list[float]:
    """List the rates to sweep: the table's standard ones, and those of a protocol that the user wrote.

    The user's rates are rounded to whole rows. Those at which the shortcut no longer predicts the label, and
    any higher ones, are dropped.
    """
    rates = set(mixes.rates())
    is_built_in = any(protocol.name == released.name for released in released_protocols())
    if not is_built_in:
        for rate in protocol.rates:
            if rate < mixes.balanced_rate:
                rates.add(round(rate * mixes.size) / mixes.size)
    return sorted(rates)


def _reduction_note(requested: Settings, fitted: Protocol) -> str | None:
    """Say which sizes were reduced, or return None if none was."""
    settings = fitted.settings
    changes = []
    for field, name in _SIZE_NAMES.items():
        size, requested_size = getattr(settings, field), getattr(requested, field)
        if size < requested_size:
            changes.append(f"{size:,} {name} in place of {requested_size:,}")
    if settings.train_rows < requested.train_rows:
        counts = (
            str(partition_sizes_for_rate(rate, settings.train_rows)["s_only"])
            for rate in sorted(fitted.rates)
        )
        changes.append(f"and rates that round up to {' / '.join(counts)} s_only rows")
    if requested.direct_probe and not settings.direct_probe:
        changes.append("with no direct probe for lack of t_only rows")
    return f"The protocol is shrunk to fit the data: {', '.join(changes)}." if changes else None
