"""Write the rows of a user's table as CSV or JSON Lines.

A spreadsheet runs a cell such as `=A1` as a formula, and a terminal obeys control codes. To prevent such CSV
injection, those cells are escaped with a leading `'`. pib-bench undoes that when it reads a row that it
recognises as its own export, by the location in its column `place`.
"""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.formatting import pluralize
from pib_bench._util.outputs import NEW_FILE_ONLY, FileType, Outputs
from pib_bench.errors import PibBenchError

_log = logging.getLogger(__name__)
# The column that says where an exported row came from. The first serves if the user's table has a `place`.
PLACE_COLUMNS = ("pool_place", "place")
_FORMULA_PREFIXES = ("=", "+", "-", "@")
# Every control code except tab, newline and carriage return.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_HEX_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")
# A control code, or a backslash that would otherwise be read back as the start of a hex escape.
_NEEDS_HEX_ESCAPE = re.compile(_CONTROL_CODE.pattern + r"|\\(?=x[0-9a-f]{2})")

Rows = Sequence[Mapping[str, object]]


def escape_spreadsheet_cell(value: object) -> object:
    r"""Make a value safe to write as a CSV cell.

    A text that looks like a formula, contains control codes or already looks escaped gets a leading `'`, and
    its control codes become escapes such as `\x1b`. A boolean becomes `true` or `false`. Any other value is
    unchanged, including a text such as `-1.5` that is a plain number.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str) or not _needs_escaping(value):
        return value
    return "'" + _NEEDS_HEX_ESCAPE.sub(lambda match: f"\\x{ord(match[0]):02x}", value)


def unescape_spreadsheet_cell(cell: str) -> str:
    """Return the original text of a cell that `escape_spreadsheet_cell` escaped, and any other cell as is."""
    if not cell.startswith("'"):
        return cell
    text = _HEX_ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell[1:])
    # If the text would not have been escaped, the leading ' belongs to the user's data.
    return text if _needs_escaping(text) else cell


def _needs_escaping(text: str) -> bool:
    """Return whether a text could run as a formula, has control codes, or already looks escaped.

    A text that looks escaped is escaped again, so that reading it back restores it exactly.
    """
    is_plain_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
    if is_plain_number:
        return False
    if text.lstrip("'").lstrip().startswith(_FORMULA_PREFIXES):
        return True
    if _CONTROL_CODE.search(text):
        return True
    return text.startswith("'") and _HEX_ESCAPE.search(text) is not None


def new_row_file(
    outputs: Outputs, name: StrPath | None, keyword: str, replaces: FileType = NEW_FILE_ONLY
) -> Path | None:
    """Check the path of a CSV or JSON Lines output, and return it for `write_rows`.

    An existing file is refused unless it is empty or of the type `replaces`: it may be the user's data.

    Args:
        outputs: The command's other outputs and its inputs.
        name: The path as the user gave it. If it is None, so is the result.
        keyword: The option that gave the path, for error messages.
        replaces: The type of file that may be overwritten.
    """
    if name is not None and Path(name).suffix.lower() not in (".csv", ".jsonl"):
        raise PibBenchError(f"Rows are written as .csv or .jsonl, and {name} is neither.")
    return outputs.optional(name, replaces, keyword)


def write_rows(path: Path, rows: Rows, as_data: bool = True) -> None:
    """Write rows as JSON Lines if the path ends in `.jsonl`, and otherwise as CSV.

    Args:
        path: The file to write.
        rows: The rows, which all have the same keys.
        as_data: Whether other programs will read the file as a dataset. If so, a warning is logged when
            CSV escaping changes any text.
    """
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows))
        return
    write_text(path, _format_csv(rows))
    if as_data:
        _warn_of_escaped_texts(path, rows)


def _format_csv(rows: Rows) -> str:
    # Before Python 3.13, a lone carriage return is not quoted, so a reader would end the row there.
    has_carriage_return = any("\r" in str(cell) for cell in _cells(rows))
    buffer = io.StringIO()
    writer = csv.writer(
        buffer, lineterminator="\n", quoting=csv.QUOTE_ALL if has_carriage_return else csv.QUOTE_MINIMAL
    )
    writer.writerow(rows[0].keys())
    for row in rows:
        writer.writerow([escape_spreadsheet_cell(cell) for cell in row.values()])
    return buffer.getvalue()


def _warn_of_escaped_texts(path: Path, rows: Rows) -> None:
    escaped_count = sum(isinstance(cell, str) and _needs_escaping(cell) for cell in _cells(rows))
    if escaped_count:
        _log.warning(
            "%s",
            f"In {path}, a ' was put before {pluralize(escaped_count, 'text')} that a spreadsheet or "
            "terminal would run. pib-bench takes it off when it reads the file. "
            "For other programs, write a .jsonl file.",
        )


def _cells(rows: Rows) -> Iterator[object]:
    for row in rows:
        yield from row.values()
