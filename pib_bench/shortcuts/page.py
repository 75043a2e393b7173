"""One page on a classifier's shortcuts, for someone who has never seen pib-bench."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from pib_bench._util.files import StrPath, read_text, slug, user_path, write_text
from pib_bench._util.outputs import Outputs
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, summarize_error
from pib_bench.reporting.html import A_PAGE, render
from pib_bench.runs.entry_file import DEFAULT_FOLDER
from pib_bench.shortcuts.check.result import Check, CheckSearch
from pib_bench.shortcuts.fix.result import RESULT_FILE, Fix
from pib_bench.shortcuts.page_parts import Page
from pib_bench.shortcuts.scan.result import Scan

Result = Scan | Check | CheckSearch | Fix
# A key that only each kind has.
_KINDS: dict[str, type[Result]] = {"candidates": Scan, "findings": CheckSearch, "gaps": Check, "chosen": Fix}


def read_result(given: object) -> Result | None:
    """Return a result of `scan`, `check` or `fix`. None for anything else, such as an entry."""
    if isinstance(given, Result):
        return given
    if not isinstance(given, str | os.PathLike):
        return None
    path = user_path(given)
    path = path / RESULT_FILE if os.path.isfile(path / RESULT_FILE) else path  # noqa: PTH113
    try:
        found = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return None
    kind = next((kind for key, kind in _KINDS.items() if isinstance(found, dict) and key in found), None)
    try:
        return kind.model_validate(found) if kind else None
    except ValidationError as error:
        raise PibBenchError(
            f"{path} is damaged, or from a later release: {summarize_error(error)}."
        ) from error


def write_page(results: Sequence[Result], given: Sequence[object], output: StrPath | None) -> Path:
    """Write the page. `given` is what the results were read from."""
    name = Path(given[0]).stem if isinstance(given[0], str | os.PathLike) else "shortcuts"
    path = DEFAULT_FOLDER / f"{slug(name)}-report" if output is None else user_path(output)
    path = Outputs(*given).file(
        path if path.suffix.lower() in (".html", ".htm") else path / "report.html", A_PAGE
    )
    if sum(isinstance(one, Fix) for one in results) > 1:
        raise PibBenchError("A page takes one result of `fix`. Write a page for each.")
    # Whoever reads the page is told what to type at a prompt.
    before = ON_COMMAND_LINE.set(True)
    try:
        write_text(path, render("shortcuts.html", page=Page(results)))
    except (KeyError, IndexError, AssertionError) as error:
        raise PibBenchError(f"A result is damaged: it lacks {summarize_error(error)}.") from error
    finally:
        ON_COMMAND_LINE.reset(before)
    return path
