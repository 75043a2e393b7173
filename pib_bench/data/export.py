"""Turn a user's prepared rows into dicts, to be written to a CSV or JSON Lines file."""

from pib_bench.data.folds import PlacedRow
from pib_bench.data.own_rows import OwnRows


def record_of(placed: PlacedRow, own: OwnRows) -> dict[str, object]:
    """Return a row as a dict: its texts, label, shortcut flag, partition and location in the input.

    The label is spelled as in the user's table.
    """
    row = placed.row
    return {
        **dict(zip(("text", "pair"), row.texts, strict=False)),
        "label": own.names[row.label],
        "shortcut": int(row.shortcut),
        "partition": placed.partition,
        "place": str(row.place),
    }


def records_with_splits(own: OwnRows) -> list[dict[str, object]]:
    """Return every usable row as a dict that includes its split, sorted by file name and then by position."""
    in_order = sorted(own.placed, key=lambda placed: placed.row.place)
    return [record_of(placed, own) | {"split": placed.fold} for placed in in_order]
