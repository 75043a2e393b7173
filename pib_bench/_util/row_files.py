"""Write rows of a user's table as CSV or JSON Lines."""

import csv
import io
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import NOTHING, Outputs
from pib_bench._util.terminal import count
from pib_bench.errors import PibBenchError

_log = logging.getLogger(__name__)


def spreadsheet_cell(value: object) -> object:
    """Keep a text from being run as a formula. A plain number stays as it is."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str) or value.removeprefix("-").replace(".", "", 1).isdecimal():
        return value
    return f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value


def new_row_file(outputs: Outputs, name: StrPath | None, keyword: str) -> Path | None:
    """Return a path for `write_rows`. One that exists is refused, since it may be the user's data."""
    if name is not None and Path(name).suffix.lower() not in (".csv", ".jsonl"):
        raise PibBenchError(f"Rows are written as .csv or .jsonl, and {name} is neither.")
    return outputs.optional(name, NOTHING, keyword)


def write_rows(path: Path, rows: Sequence[Mapping[str, object]], as_data: bool = True) -> None:
    """Write rows that have the same keys. If they are meant `as_data`, warn of texts that CSV changes."""
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
        return
    text = io.StringIO()
    # Before Python 3.13 a lone carriage return gets no quotes, and would end its row.
    has_return = any("\r" in str(cell) for row in rows for cell in row.values())
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL)
    writer.writerows([rows[0].keys(), *(map(spreadsheet_cell, row.values()) for row in rows)])
    write_text(path, text.getvalue())
    cells = (cell for row in rows for cell in row.values() if isinstance(cell, str))
    if as_data and (guarded := sum(spreadsheet_cell(cell) != cell for cell in cells)):
        _log.warning(
            "%s",
            f"In {path}, a ' was put before {count(guarded, 'text')} that a spreadsheet would run "
            "as a formula. A .jsonl file keeps every text as it is.",
        )
