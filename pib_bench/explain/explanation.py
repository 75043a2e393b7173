"""What every explanation has. Each method's module adds its figures, its table and its drawing."""

from collections.abc import Iterator
from typing import Literal

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.files import StrPath, slug
from pib_bench.data.selection import Selection
from pib_bench.data.tasks import Patterns, list_tasks
from pib_bench.errors import PibBenchError

DEFAULT_TASK = "sva-base-lexical"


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

    def title(self) -> str:
        return f"{self.model}{' (random)' if self.random_init else ''} on {self.source}"

    def opening(self) -> list[str]:
        """Return the lines above the table."""
        return [self.title()]

    def name_parts(self) -> list[str]:
        """Return what the default file's name says of it."""
        return [slug(self.model), *(["random"] if self.random_init else []), slug(self.source)]

    def report(self) -> Iterator[RenderableType]:
        """Yield its tables and sentences, for the terminal."""
        raise NotImplementedError

    def draw(self) -> Figure:
        """Draw its figure, without the title."""
        raise NotImplementedError


def one_task(patterns: Patterns, task_dir: StrPath | None) -> Selection:
    task, *others = list_tasks(patterns or DEFAULT_TASK, task_dir=task_dir)
    if others:
        raise PibBenchError(f"This explains one task at a time, not {len(others) + 1}. Try {task.name}.")
    return Selection([task])
