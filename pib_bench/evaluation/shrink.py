"""Cut a protocol down to the rows that a user's data has."""

from bisect import bisect_left

from pib_bench.data.mixes import rate_counts
from pib_bench.data.own.folds import OwnRows
from pib_bench.schema.partitions import CORE_PARTITIONS, Fold
from pib_bench.schema.protocol import ModelKind, Protocol, Settings

_SIZES = {
    "train_rows": "training rows",
    "mdl_rows": "rows a probe",
    "test_rows": "test rows a partition",
    "validation_rows": "validation rows a partition",
}


def shrink(protocol: Protocol, kind: ModelKind, own: OwnRows) -> tuple[Protocol, str | None]:
    """Return an unranked protocol that fits, and a sentence on what had to shrink."""
    full = protocol.settings_for(kind)

    def least(fold: Fold) -> int:
        return min(own.sizes[fold, partition] for partition in CORE_PARTITIONS)

    def overflows(size: int) -> bool:
        needs = (need for rate in protocol.rates for need in rate_counts(rate, size).items())
        return any(rows > own.sizes["train", partition] for partition, rows in needs)

    sizes = {
        "train_rows": bisect_left(range(1, full.train_rows + 1), True, key=overflows),
        "mdl_rows": min(full.mdl_rows, 2 * least("train")),
        "test_rows": min(full.test_rows, least("test")),
        "validation_rows": min(full.validation_rows, least("validation")),
    }
    needs_of_t_only: dict[Fold, float] = {
        "train": sizes["mdl_rows"] / 2,
        "validation": sizes["validation_rows"],
        "test": 1,
    }
    direct = full.direct_probe and all(
        own.sizes[fold, "t_only"] >= need for fold, need in needs_of_t_only.items()
    )
    settings = Settings.model_validate(full.model_dump() | sizes | {"direct_probe": direct})
    fitted = protocol.model_copy(
        update={
            "name": f"{protocol.name[:56]}-own",
            "ranked": False,
            "tasks": [],
            "settings": settings,
            "overrides": {},
        }
    )
    changes = [
        f"{size:,} {_SIZES[name]} in place of {getattr(full, name):,}"
        for name, size in sizes.items()
        if size < getattr(full, name)
    ]
    if sizes["train_rows"] < full.train_rows:
        counts = (str(rate_counts(rate, sizes["train_rows"])["s_only"]) for rate in sorted(protocol.rates))
        changes.append(f"and rates that round up to {' / '.join(counts)} s_only rows")
    if direct < full.direct_probe:
        changes.append("with no direct probe for lack of t_only rows")
    return fitted, f"The protocol is shrunk to fit the data: {', '.join(changes)}." if changes else None
