"""Cut a protocol down to the rows that a user's data has."""

from bisect import bisect_left

from pib_bench.data.own_rows import OwnRows
from pib_bench.data.table_mix import TableMixes, training_size
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.own_table import TableInfo
from pib_bench.results.partitions import CORE_PARTITIONS, Fold
from pib_bench.results.protocol import ModelKind, Protocol, Settings, released_protocols
from pib_bench.runs.probe import can_probe
from pib_bench.tasks.mixes import rate_counts

_SIZES = {
    "train_rows": "training rows",
    "mdl_rows": "rows a probe",
    "test_rows": "test rows a partition",
    "validation_rows": "validation rows a partition",
}


def shrink(protocol: Protocol, kind: ModelKind, own: OwnRows) -> tuple[Protocol, str | None]:
    """Return an unranked protocol that fits, and a sentence on the rows that it trains on."""
    table = own.rows.task.table
    # Also under the paper's mix, a table gets a sweep.
    full = protocol.settings_for(kind, table=table is not None).swept()
    if full.needs_reference and not any(row.fold == "validation" for row in own.placed):
        raise PibBenchError(
            f"The protocol {protocol.name} needs validation rows, and your groups or splits leave none. "
            f"Give more groups, or {option_name('protocol', 'quick')}."
        )
    sizes = {
        "train_rows": training_size(table, full.train_rows) if table else _paper_size(protocol, full, own),
        "mdl_rows": min(full.mdl_rows, 2 * _least(own, "train")),
        "test_rows": full.test_rows if table else min(full.test_rows, _least(own, "test")),
        "validation_rows": min(full.validation_rows, _least(own, "validation")),
    }
    needs_of_t_only: dict[Fold, float] = {
        "train": sizes["mdl_rows"] / 2,
        "validation": sizes["validation_rows"],
        "test": 1,
    }
    direct = full.direct_probe and all(
        own.sizes[fold, "t_only"] >= need for fold, need in needs_of_t_only.items()
    )
    if table and not can_probe(table):
        sizes["mdl_rows"] = full.mdl_rows
    settings = Settings.model_validate(full.model_dump() | sizes | {"direct_probe": direct})
    mixes = TableMixes(table, settings.train_rows) if table else None
    fitted = protocol.model_copy(
        update={
            "name": f"{protocol.name[:54]}-table" if table else f"{protocol.name[:56]}-own",
            "description": "" if table and "table" in protocol.overrides else protocol.description,
            "ranked": False,
            "tasks": [],
            "rates": _table_rates(protocol, mixes) if mixes else protocol.rates,
            "settings": settings,
            "overrides": {},
        }
    )
    return fitted, None if table else _changes(full, fitted)


def with_rates_for(protocol: Protocol, table: TableInfo, size: int, asked: Protocol) -> Protocol:
    """Give a shrunk protocol the rates of a smaller training set. `asked` is the one that was shrunk."""
    return protocol.model_copy(update={"rates": _table_rates(asked, TableMixes(table, size))})


def _least(own: OwnRows, fold: Fold) -> int:
    return min(own.sizes[fold, partition] for partition in CORE_PARTITIONS)


def _paper_size(protocol: Protocol, full: Settings, own: OwnRows) -> int:
    def overflows(size: int) -> bool:
        needs = (need for rate in protocol.rates for need in rate_counts(rate, size).items())
        return any(rows > own.sizes["train", partition] for partition, rows in needs)

    return bisect_left(range(1, full.train_rows + 1), True, key=overflows)


def _table_rates(protocol: Protocol, mixes: TableMixes) -> list[float]:
    """Take the table's rates, and those of a user's own protocol up to the balanced one."""
    built_in = any(protocol.name == released.name for released in released_protocols())
    asked = [] if built_in else [rate for rate in protocol.rates if rate < mixes.balanced_rate]
    return sorted({*mixes.rates(), *(round(rate * mixes.size) / mixes.size for rate in asked)})


def _changes(full: Settings, fitted: Protocol) -> str | None:
    settings = fitted.settings
    changes = [
        f"{getattr(settings, name):,} {words} in place of {getattr(full, name):,}"
        for name, words in _SIZES.items()
        if getattr(settings, name) < getattr(full, name)
    ]
    if settings.train_rows < full.train_rows:
        counts = (str(rate_counts(rate, settings.train_rows)["s_only"]) for rate in sorted(fitted.rates))
        changes.append(f"and rates that round up to {' / '.join(counts)} s_only rows")
    if settings.direct_probe < full.direct_probe:
        changes.append("with no direct probe for lack of t_only rows")
    return f"The protocol is shrunk to fit the data: {', '.join(changes)}." if changes else None
