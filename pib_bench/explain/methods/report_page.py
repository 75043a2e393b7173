"""Several explanations as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rich.table import Table

from pib_bench._util.files import StrPath
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import PibBenchError
from pib_bench.explain.catalogue import METHODS
from pib_bench.explain.explanation import Explanation
from pib_bench.reporting.html import render
from pib_bench.reporting.plotting import rendered, styled

# By which a page of ours is known, and may be replaced.
_MARK = "pib-bench explanations"


class _Grid(NamedTuple):
    """A table's cells as text, and whether each column holds words."""

    headings: list[str]
    words: list[bool]
    rows: list[tuple[str, ...]]


class _Section(NamedTuple):
    method: str
    question: str
    conclusion: list[str]
    image: str
    parts: list[str | _Grid]
    notes: list[str]


def page_file(output: StrPath) -> Path:
    """Return the page's path, if it is free or holds an earlier page of explanations."""
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise PibBenchError(f"The page's name ends in .html, unlike {output}.")
    return Outputs().file(output, file_matching(_MARK.encode(), "a page of explanations"))


def page(whole: Explanation, parts: Mapping[str, Explanation], skipped: Mapping[str, str]) -> str:
    """Write the page. The template escapes every value, and a figure is an image, so text stays text."""
    with styled():
        sections = [
            _Section(
                method,
                METHODS[method].question,
                found.conclusion(),
                b64encode(rendered(found.draw(), "svg")).decode(),
                list(_parts(found)),
                found.notes,
            )
            for method, found in parts.items()
        ]
    return render("explanations.html", mark=_MARK, whole=whole, sections=sections, skipped=skipped)


def _parts(explanation: Explanation) -> Iterator[str | _Grid]:
    """Yield what the terminal shows of an explanation, so that the two never disagree."""
    for part in explanation.report():
        if isinstance(part, Table):
            yield _Grid(
                [str(column.header) for column in part.columns],
                [column.justify == "left" for column in part.columns],
                list(zip(*(map(str, column.cells) for column in part.columns), strict=True)),
            )
        elif text := str(part).strip():
            yield text
