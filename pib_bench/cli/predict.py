"""The command that forecasts without fine-tuning."""

from typing import Annotated, Any

import typer

import pib_bench
from pib_bench.cli.options import (
    Device,
    RandomInit,
    Revision,
    TaskDir,
    Tasks,
    TrustRemoteCode,
    Vectors,
    Workers,
)
from pib_bench.cli.own_data import with_own_data


@with_own_data
def predict(
    model: Annotated[
        list[str],
        typer.Option(
            metavar="ID_OR_DIR",
            help="A Hugging Face model id, a local folder, or lstm. Repeat it to compare.",
        ),
    ],
    revision: Revision = None,
    tasks: Tasks = None,
    task_dir: TaskDir = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the figures as JSON.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    random_init: RandomInit = False,
    trust_remote_code: TrustRemoteCode = False,
    vectors: Vectors = None,
    **data: Any,
) -> None:
    """Forecast, from frozen features and in minutes, whether a model will take the shortcut."""
    pib_bench.predict(
        model,
        revision=revision,
        tasks=tasks,
        task_dir=task_dir,
        output=output,
        device=device,
        workers=workers,
        random_init=random_init,
        trust_remote_code=trust_remote_code,
        vectors=vectors,
        **data,
    )
