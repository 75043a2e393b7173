"""Print an explanation, write its JSON and draw its figure."""

import os
import textwrap
import uuid
from pathlib import Path
from typing import TypeVar

from rich.console import Group

from pib_bench._util.files import require_writable_folder, write_text
from pib_bench._util.hashing import digest
from pib_bench._util.keywords import options_of
from pib_bench._util.outputs import Outputs, json_file_of, require_saving
from pib_bench.config import ExplainOptions, TableOptions
from pib_bench.errors import require_positive
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.words import printable
from pib_bench.reporting.plotting import figure_file, save_figure, styled
from pib_bench.reporting.terminal import Printer
from pib_bench.results.notes import remarks

Result = TypeVar("Result", bound=Explanation)
DEFAULT_FOLDER = Path("results", "explain")
_TITLE_LETTERS_AN_INCH = 11
# They change no figure, or stand in the file's name already.
_NOT_HASHED = ("figure", "quiet", "workers", "save", "tokenizer")


class ExplanationOutput:
    """Where a method's result goes. Made before the work, so that a bad path costs no time.

    `choices` are those of the method's own arguments that set one result apart from another.
    """

    def __init__(self, model: object, rows: int | None, options: ExplainOptions, **choices: object) -> None:
        require_positive(rows, "rows")
        output, figure, self._save = options["output"], options["figure"], options["save"]
        require_saving(output, self._save)
        if output is None and self._save:
            require_writable_folder(DEFAULT_FOLDER)
        outputs = Outputs(options.get("data"), options.get("test_data"), choices.get("data"))
        self._output = outputs.optional(output, json_file_of(Explanation, "an explanation"))
        self._figure = None if figure is None else figure_file(outputs, figure)
        self._printer = Printer(options["quiet"])
        # One in memory has no name that tells it from itself before more training.
        name = str(model) if isinstance(model, str | os.PathLike) else uuid.uuid4().hex
        # A table's rows are hashed in place of its options: a file can change, and a DataFrame prints few
        # rows.
        hashed = {key: options.get(key) for key in options.keys() - {*_NOT_HASHED, *options_of(TableOptions)}}
        settings = sorted((key, str(value)) for key, value in (hashed | choices).items() if value is not None)
        self._identity = digest([settings, name, str(rows)])[:6]

    def default_path(self, result: Explanation) -> Path:
        identity = self._identity
        if result.table:
            identity = digest([identity, result.table.model_dump(exclude={"notes", "warnings"})])[:8]
        return DEFAULT_FOLDER / ".".join([*result.name_parts(), result.method, identity, "json"])

    def show(self, result: Explanation) -> None:
        reading = (
            ["", *map(printable, remarks(result.table.notes, result.table.warnings))] if result.table else []
        )
        answer = [f"{paragraph}\n" for paragraph in result.conclusion()]
        self._printer.show(Group(*answer, *result.opening(), "", *result.report(), *result.notes, *reading))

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
