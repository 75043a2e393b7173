"""How much a user's table may hold."""

from pib_bench.errors import PibBenchError

MAX_FILE_BYTES = 10**9
MAX_ROWS = 1_000_000
# Texts and JSON records may take several lines each.
MAX_LINES = 20 * MAX_ROWS
MAX_COLUMNS = 5_000
MAX_TEXT_CHARACTERS = 100_000
MAX_LABELS = 10_000
MAX_LABEL_CHARACTERS = 2_000


def require_row_limit(rows: int, origin: str) -> None:
    if rows > MAX_ROWS:
        raise PibBenchError(f"{origin} has more than {MAX_ROWS:,} rows, the limit. Take a sample.")


def require_unpacked_size(size: int, origin: str) -> None:
    if size > MAX_FILE_BYTES:
        raise PibBenchError(
            f"{origin} unpacks to over {MAX_FILE_BYTES / 10**9:g} GB, the limit. Take a sample."
        )
