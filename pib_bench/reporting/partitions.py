"""Describe how a user's table was partitioned."""

from pib_bench._util.formatting import pluralize
from pib_bench.data.own_rows import OwnRows
from pib_bench.reporting.document import Block, Table
from pib_bench.results.notes import notes_without_warnings, to_stored_notes
from pib_bench.results.partitions import PARTITIONS, SPLIT_NAMES
from pib_bench.results.user_table import COUNTERPARTS

_FEW_TEST_ROWS = 30


def describe_partitions(table: OwnRows) -> list[Block]:
    """Describe how many rows each partition and split has, and what fraction are counterexamples."""
    rows = []
    for partition in PARTITIONS:
        sizes = [table.size(partition), *(table.sizes[split, partition] for split in SPLIT_NAMES)]
        rows.append([partition, table.labels.meaning(partition), *(f"{size:,}" for size in sizes)])
    size_table = Table.from_cells(["partition", "rows that are", "all", *SPLIT_NAMES], rows, text_columns=2)

    # A test split that the user gave does not affect the proportions that are trained on.
    counted = [row for row in table.placed if row.fold != "test" or not table.given_splits]
    fraction = sum(row.partition in COUNTERPARTS for row in counted) / len(counted)
    scope = " outside your test split" if table.given_splits else ""
    lines = [
        f"{fraction:.1%} of the rows{scope} are counterexamples: they go against the shortcut. "
        f"The data's s-only rate is {table.s_only_rate:.1%}, counted without t_only."
    ]
    for partition in COUNTERPARTS:
        test_rows = table.sizes["test", partition]
        if 0 < test_rows < _FEW_TEST_ROWS:
            lines.append(
                f"With {pluralize(test_rows, 'test row')}, the error on {table.labels.meaning(partition)} "
                "will have a wide interval."
            )
    return [*notes_without_warnings(*to_stored_notes(table.notes)), "", size_table, "", *lines, ""]
