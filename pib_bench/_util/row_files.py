"""Write rows of a user's table as CSV or JSON Lines."""

import csv
import io
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.formatting import pluralize
from pib_bench._util.outputs import NOTHING, Outputs
from pib_bench.errors import PibBenchError

_log = logging.getLogger(__name__)
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")


def spreadsheet_cell(value: object) -> object:
    """Put a ' before a text that a spreadsheet or a terminal would run, and spell out its control codes."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str) or not _needs_guard(value):
        return value
    return "'" + re.sub(rf"{_CONTROL}|\\(?=x[0-9a-f]{{2}})", lambda found: f"\\x{ord(found[0]):02x}", value)


def unguarded(cell: str) -> str:
    """Undo `spreadsheet_cell`."""
    if cell.startswith("'") and _needs_guard(
        text := _ESCAPE.sub(lambda code: chr(int(code[1], 16)), cell[1:])
    ):
        return text
    return cell


def _needs_guard(text: str) -> bool:
    """A plain number needs none. A text that looks guarded does, so that it is read back as it was."""
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        return False
    looks_guarded = text.startswith("'") and _ESCAPE.search(text)
    return bool(
        text.lstrip("'").lstrip().startswith(tuple("=+-@")) or re.search(_CONTROL, text) or looks_guarded
    )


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
            f"In {path}, a ' was put before {pluralize(guarded, 'text')} that a spreadsheet or terminal would "
            "run. pib-bench takes it off when it reads the file. For other programs, write a .jsonl file.",
        )
