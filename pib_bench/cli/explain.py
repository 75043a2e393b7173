"""The commands that explain a model's choice of feature."""

from typing import Annotated, Any

import typer

import pib_bench
from pib_bench.cli.options import (
    Device,
    Lora,
    Model,
    ProtocolName,
    RandomInit,
    Revision,
    TaskDir,
    Tasks,
    TrustRemoteCode,
    Vectors,
    Workers,
)

app = typer.Typer(no_args_is_help=True, help="Explain a model's choice of feature.")
Task = Annotated[
    str | None,
    typer.Option("--task", "--tasks", metavar="NAME", help="One task. By default, sva-base-lexical."),
]
Rows = Annotated[int | None, typer.Option(help="How many rows of each partition to use.")]
Output = Annotated[
    str | None, typer.Option(metavar="FILE", help="The JSON to write. By default, one in results/explain/.")
]
FigureFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also draw a .svg, .pdf or .png figure.")
]
_AFTER_TUNING = {
    "saliency": "Which words does the fine-tuned model's prediction depend on?",
    "reduce": "Remove words until the fine-tuned model's prediction would change.",
    "perturb": "Edit sentences, and see whether the fine-tuned model's prediction moves as it should.",
    "heads": "Switch off each attention head of the fine-tuned model.",
}


@app.command()
def pairs(
    context: typer.Context,
    model: Model,
    revision: Revision = None,
    tasks: Tasks = None,
    task_dir: TaskDir = None,
    data: Annotated[str | None, typer.Option(metavar="FILE", help="Pairs in BLiMP's JSON Lines.")] = None,
    rows: Annotated[int | None, typer.Option(help="By default, 100 pairs a task, or all of a file.")] = None,
    output: Output = None,
    figure: FigureFile = None,
    device: Device = "auto",
    random_init: RandomInit = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Does the language model prefer the acceptable sentence of each minimal pair?"""
    _call(context)


@app.command()
def layers(
    context: typer.Context,
    model: Model,
    revision: Revision = None,
    task: Task = None,
    task_dir: TaskDir = None,
    rows: Rows = None,
    output: Output = None,
    figure: FigureFile = None,
    device: Device = "auto",
    random_init: RandomInit = False,
    trust_remote_code: TrustRemoteCode = False,
    vectors: Vectors = None,
) -> None:
    """How easily can s and t be read from each layer, before fine-tuning?"""
    _call(context)


def _after_tuning(
    context: typer.Context,
    model: Model,
    revision: Revision = None,
    task: Task = None,
    task_dir: TaskDir = None,
    rate: Annotated[float, typer.Option(help="The share of counterexamples, such as 0.2 for 20%.")] = 0,
    protocol: ProtocolName = "quick",
    learning_rate: Annotated[float | None, typer.Option(help="By default, calibrated on the task.")] = None,
    rows: Rows = None,
    output: Output = None,
    figure: FigureFile = None,
    device: Device = "auto",
    workers: Workers = None,
    random_init: RandomInit = False,
    trust_remote_code: TrustRemoteCode = False,
    vectors: Vectors = None,
    lora: Lora = False,
) -> None:
    _call(context)


for _name, _text in _AFTER_TUNING.items():
    app.command(_name, help=_text)(_after_tuning)


def _call(context: typer.Context) -> None:
    """Each option is the keyword of the same name. One that is not given keeps the function's default."""
    given: dict[str, Any] = {name: value for name, value in context.params.items() if value is not None}
    getattr(pib_bench.explain, str(context.info_name))(**given)
