"""What every explanation has. Each method's module adds its figures, its table and its drawing."""

import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, Literal

from matplotlib.figure import Figure
from pydantic import BaseModel, Field
from rich.console import RenderableType

from pib_bench._util.files import slug
from pib_bench.config import Patterns, TunedOptions
from pib_bench.data.selection import Selection, select
from pib_bench.data.source import source_of
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.words import printable
from pib_bench.results.base import is_absent
from pib_bench.results.notes import TableWarning, told
from pib_bench.results.own_table import LabelNames
from pib_bench.tasks.catalogue import list_tasks

DEFAULT_TASK = "sva-base-lexical"


class ExplainedTable(BaseModel):
    """A user's table, as it was read. `content_hash` is the one in the entry that `evaluate` writes."""

    labels: LabelNames
    content_hash: str
    mix: str
    spurious_regex: str | None
    spurious_in: str | None
    notes: list[str]
    warnings: list[TableWarning] = []


class Explanation(BaseModel):
    """What an explanation returns and writes as JSON."""

    schema_version: Literal[1] = 1
    method: str
    model: str
    revision: str | None
    random_init: bool
    # The task, the tasks or the file.
    source: str
    # What did not apply.
    notes: list[str] = []
    table: ExplainedTable | None = Field(default=None, exclude_if=is_absent)

    def title(self) -> str:
        return f"{self.model}{' (random)' if self.random_init else ''} on {printable(self.source)}"

    def opening(self) -> list[str]:
        """Return the lines above the table."""
        return [self.title()]

    def label(self, prediction: int) -> str:
        """Name a prediction, as a table's owner does."""
        return self.table.labels.quoted(bool(prediction)) if self.table else str(prediction)

    def name_parts(self) -> list[str]:
        """Return what the default file's name says of it."""
        return [slug(self.model), *(["random"] if self.random_init else []), slug(self.source)]

    def report(self) -> Iterator[RenderableType]:
        """Yield its tables and sentences, for the terminal."""
        raise NotImplementedError

    def conclusion(self) -> list[str]:
        """Return what follows from it and how sure that is, in plain words, to be read first."""
        return []

    def draw(self) -> Figure:
        """Draw its figure, without the title."""
        raise NotImplementedError


def task_or_table(tasks: Patterns, options: TunedOptions) -> Selection:
    """Choose the one task, or the table, that a method is given."""
    if options["data"] is not None and tasks:
        raise PibBenchError(f"Give either {option_name('data')} or {option_name('task')}, not both.")
    if source_of(options):
        return select(options, None, options["task_dir"])
    task, *others = list_tasks(tasks or DEFAULT_TASK, task_dir=options["task_dir"])
    if others:
        raise PibBenchError(f"This explains one task at a time, not {len(others) + 1}. Try {task.name}.")
    return Selection([task])


def source_fields(selection: Selection) -> dict[str, Any]:
    """Return the fields of `Explanation` that say what was explained."""
    if (own := selection.own) is None:
        return {"source": selection.tasks[0].name}
    source = own.source
    table = ExplainedTable(
        labels=own.labels,
        content_hash=own.rows.content_hash,
        mix=source.mix,
        # It may be compiled already.
        spurious_regex=getattr(source.options["spurious_regex"], "pattern", source.options["spurious_regex"]),
        spurious_in=source.options["spurious_in"],
        **told(own.notes)._asdict(),
    )
    name = (
        PurePath(source.options["data"]).name if isinstance(source.options["data"], str | os.PathLike) else ""
    )
    return {"source": name or "your data", "table": table}
