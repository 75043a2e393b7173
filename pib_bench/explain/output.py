"""Print an explanation, write its JSON and draw its figure."""

import os
import textwrap
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Group

from pib_bench._util.files import free_output, require_saving, require_writable_folder, write_text
from pib_bench._util.stable import digest
from pib_bench._util.terminal import Printer
from pib_bench.data.own.source import Source
from pib_bench.errors import require_positive
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.words import printable
from pib_bench.reporting.plotting import figure_file, save_figure, styled

Result = TypeVar("Result", bound=Explanation)
DEFAULT_FOLDER = Path("results", "explain")
_TITLE_LETTERS_AN_INCH = 11
# They change no figure, or stand in the file's name already.
_NOT_HASHED = ("figure", "quiet", "workers", "save", "task", "tokenizer")
# The rows that these give are hashed in their place: a file can change, and a DataFrame prints few rows.
_DATA_OPTIONS = tuple(field.name for field in fields(Source))


class ExplanationOutput:
    """Where a method's result goes, by its keywords. Made before the work, so a bad path costs no time."""

    def __init__(self, keywords: Mapping[str, Any], choices: Sequence[str] = ()) -> None:
        require_positive(keywords["rows"], "rows")
        output, figure, self._save = keywords["output"], keywords["figure"], keywords["save"]
        require_saving(output, self._save)
        if output is None and self._save:
            require_writable_folder(DEFAULT_FOLDER)
        self._output = None if output is None else free_output(output, Explanation, "an explanation")
        self._figure = None if figure is None else figure_file(figure)
        self._printer = Printer(keywords["quiet"])
        # So that two different explanations never share a default name.
        chosen = {name: str(keywords[name]) for name in ("model", *choices, "rows")}
        if not isinstance(keywords["model"], str | os.PathLike):
            # One in memory has no name that tells it from itself before more training.
            chosen["model"] = uuid.uuid4().hex
        unhashed = (*_NOT_HASHED, *_DATA_OPTIONS, *chosen)
        settings = [(n, str(v)) for n, v in keywords.items() if v is not None and n not in unhashed]
        self._identity = digest([sorted(settings), *chosen.values()])[:6]

    def default_path(self, result: Explanation) -> Path:
        identity = self._identity
        if result.table:
            identity = digest([identity, result.table.model_dump(exclude={"notes"})])[:8]
        return DEFAULT_FOLDER / ".".join([*result.name_parts(), result.method, identity, "json"])

    def show(self, result: Explanation) -> None:
        reading = [*map(printable, result.table.notes), ""] if result.table else []
        ending = [f"\n{paragraph}" for paragraph in result.conclusion()]
        self._printer.show(Group(*reading, *result.opening(), "", *result.report(), *result.notes, *ending))

    def deliver(self, result: Result) -> Result:
        """Write, print and draw a result, and return it."""
        if path := (self._output or self.default_path(result)) if self._save else None:
            write_text(path, result.model_dump_json(indent=1) + "\n")
        self.show(result)
        if self._figure:
            with styled():
                figure = result.draw()
                width = int(_TITLE_LETTERS_AN_INCH * figure.get_figwidth())
                figure.suptitle(textwrap.fill(result.title(), width, break_on_hyphens=False))
                save_figure(figure, self._figure)
        self._printer.wrote(path, self._figure)
        return result
