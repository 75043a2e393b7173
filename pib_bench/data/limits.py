"""Size limits for a user's table, so that a wrong or huge file fails quickly with a clear message."""

from pib_bench.errors import PibBenchError

MAX_FILE_BYTES = 10**9
MAX_ROWS = 1_000_000
# A row may take several lines.
MAX_LINES = 20 * MAX_ROWS
MAX_COLUMNS = 5_000
MAX_ROW_CHARACTERS = 10_000_000
MAX_TEXT_CHARACTERS = 100_000
MAX_LABELS = 10_000
MAX_LABEL_CHARACTERS = 2_000


def require_row_limit(rows: int, origin: str) -> None:
    """Raise `PibBenchError` if the table named `origin` has more than `MAX_ROWS` rows."""
    if rows > MAX_ROWS:
        raise PibBenchError(f"{origin} has more than {MAX_ROWS:,} rows, the limit. Take a sample.")


def require_unpacked_size(size: int, origin: str) -> None:
    """Raise `PibBenchError` if the file named `origin` decompresses to more than `MAX_FILE_BYTES`."""
    if size > MAX_FILE_BYTES:
        raise PibBenchError(
            f"{origin} unpacks to over {MAX_FILE_BYTES / 10**9:g} GB, the limit. Take a sample."
        )
