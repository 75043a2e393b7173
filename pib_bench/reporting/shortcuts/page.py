"""Write one HTML page on the results of `scan`, `check` and `fix`, for a reader who does not know pib-bench.

`read_result` loads each result, and `write_page` renders the `Page` that `page_content` builds from them.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from pib_bench._util.files import StrPath, read_text, slug, user_path, write_text
from pib_bench._util.formatting import format_optional
from pib_bench._util.outputs import Outputs
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, summarize_error
from pib_bench.reporting.html import HTML_PAGE_TYPE, render
from pib_bench.reporting.shortcuts.page_content import Result, build_page
from pib_bench.runs.entry_file import DEFAULT_FOLDER
from pib_bench.shortcuts.check.result import Check, CheckSearch
from pib_bench.shortcuts.fix.result import RESULT_FILE, Fix
from pib_bench.shortcuts.scan.result import Scan

# Each type of result is recognised by a JSON key that only it has.
_RESULT_TYPE_BY_KEY: dict[str, type[Result]] = {
    "candidates": Scan,
    "findings": CheckSearch,
    "gaps": Check,
    "chosen": Fix,
}


def read_result(given: object) -> Result | None:
    """Load a result of `scan`, `check` or `fix`.

    Args:
        given: The result itself, the path of its JSON file, or the folder that `fix` wrote.

    Returns:
        The result, or None if `given` is anything else, such as a benchmark entry.

    Raises:
        PibBenchError: The file cannot be read, or it looks like such a result but is not valid.
    """
    if isinstance(given, Result):
        return given
    if not isinstance(given, str | os.PathLike):
        return None
    path = user_path(given)
    if os.path.isfile(path / RESULT_FILE):  # noqa: PTH113 - `Path.is_file` raises if the name is too long.
        path = path / RESULT_FILE
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    for key, result_type in _RESULT_TYPE_BY_KEY.items():
        if key in content:
            try:
                return result_type.model_validate(content)
            except ValidationError as error:
                raise PibBenchError(
                    f"{path} is damaged, or from a later release: {summarize_error(error)}."
                ) from error
    return None


def write_page(
    results: Sequence[Result], given: Sequence[object], output: StrPath | None, examples: bool
) -> Path:
    """Write the HTML page for some results, and return its path.

    Args:
        results: The results, with at most one of `fix`.
        given: What each result was read from. These files are never overwritten, and the first one gives the
            default output its name.
        output: An HTML file, or a folder for `report.html`. By default, a folder in `results/`.
        examples: Whether to quote rows of the user's table.

    Raises:
        PibBenchError: There are several results of `fix`, a result is damaged, or the page cannot be written.
    """
    path = Outputs(*given).file(_page_path(given[0], output), HTML_PAGE_TYPE)
    if sum(isinstance(result, Fix) for result in results) > 1:
        raise PibBenchError("A page takes one result of `fix`. Write a page for each.")
    # The page spells options as command-line flags, even if it is written from Python.
    token = ON_COMMAND_LINE.set(True)
    try:
        write_text(
            path,
            render(
                "shortcuts.html", page=build_page(results), examples=examples, format_number=format_optional
            ),
        )
    except (KeyError, IndexError, AssertionError) as error:
        raise PibBenchError(f"A result is damaged: it lacks {summarize_error(error)}.") from error
    finally:
        ON_COMMAND_LINE.reset(token)
    return path


def _page_path(first_input: object, output: StrPath | None) -> Path:
    if output is None:
        name = Path(first_input).stem if isinstance(first_input, str | os.PathLike) else "shortcuts"
        path = DEFAULT_FOLDER / f"{slug(name)}-report"
    else:
        path = user_path(output)
    return path if path.suffix.lower() in (".html", ".htm") else path / "report.html"
