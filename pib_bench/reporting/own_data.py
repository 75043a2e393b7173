"""Show how a user's table was partitioned."""

from rich.console import Group

from pib_bench._util.terminal import table
from pib_bench.data.own.folds import MEANINGS, OwnRows
from pib_bench.schema.partitions import FOLDS, PARTITIONS


def partition_report(own: OwnRows) -> Group:
    sizes = table("partition", "rows with", "all", *FOLDS, text_columns=2)
    for partition in PARTITIONS:
        numbers = (own.size(partition), *(own.sizes[fold, partition] for fold in FOLDS))
        sizes.add_row(partition, MEANINGS[partition], *(f"{number:,}" for number in numbers))
    rate = f"The data's s-only rate is {own.s_only_rate:.1%}, counted without t_only."
    return Group(*own.notes, "", sizes, "", rate, "")
