"""Show how a user's table was partitioned."""

from rich.console import Group

from pib_bench._util.terminal import count, table
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.notes import remarks, told
from pib_bench.schema.partitions import FOLDS, PARTITIONS
from pib_bench.tables.own_rows import OwnRows

_FEW_TEST_ROWS = 30


def partition_report(own: OwnRows) -> Group:
    sizes = table("partition", "rows that are", "all", *FOLDS, text_columns=2)
    for partition in PARTITIONS:
        numbers = (own.size(partition), *(own.sizes[fold, partition] for fold in FOLDS))
        sizes.add_row(partition, own.labels.meaning(partition), *(f"{number:,}" for number in numbers))
    # The user's own test split has no say in the proportions that are trained on.
    counted = [row for row in own.placed if row.fold != "test" or not own.given_splits]
    against = sum(row.partition in COUNTERPARTS for row in counted) / len(counted)
    lines = [
        f"{against:.1%} of the rows{' outside your test split' * own.given_splits} are counterexamples: "
        "they go against the shortcut. "
        f"The data's s-only rate is {own.s_only_rate:.1%}, counted without t_only."
    ]
    lines += [
        f"With {count(rows, 'test row')}, the error on {own.labels.meaning(kind)} will have a wide interval."
        for kind in COUNTERPARTS
        if 0 < (rows := own.sizes["test", kind]) < _FEW_TEST_ROWS
    ]
    return Group(*remarks(*told(own.notes)), "", sizes, "", *lines, "")
