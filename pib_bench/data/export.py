"""A user's rows as plain records, to be written back as a table."""

from pib_bench.data.folds import PlacedRow
from pib_bench.data.own_rows import OwnRows


def record_of(placed: PlacedRow, own: OwnRows) -> dict[str, object]:
    """Give a row's texts, its label under the user's name, and where it stood in their table."""
    row = placed.row
    return {
        **dict(zip(("text", "pair"), row.texts, strict=False)),
        "label": own.names[row.label],
        "shortcut": int(row.shortcut),
        "partition": placed.partition,
        "place": str(row.place),
    }


def records_with_splits(own: OwnRows) -> list[dict[str, object]]:
    """List every usable row with its fold, in the table's order."""
    in_order = sorted(own.placed, key=lambda placed: placed.row.place)
    return [record_of(placed, own) | {"split": placed.fold} for placed in in_order]
