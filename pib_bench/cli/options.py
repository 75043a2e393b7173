"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Tasks = Annotated[
    list[str] | None,
    typer.Option(
        "--tasks", metavar="GLOB", help="Task names or globs, such as 'sva-*'. Repeat it, or use commas."
    ),
]
TaskDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder of your own grammars and task declarations.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that holds other results.")]
