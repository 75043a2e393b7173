"""The `pib-bench explain` commands, one for each function of `pib_bench.explain`."""

from typing import Any, NamedTuple

import typer

from pib_bench import explain
from pib_bench._util.keywords import Option
from pib_bench.cli.parsing import StrictCommand, required, with_options
from pib_bench.config import (
    LAYERS_OPTIONS,
    MODEL,
    PERTURB_OPTIONS,
    PRIME_OPTIONS,
    REPORT_OPTIONS,
    TASKS,
    ExplainOptions,
    TunedOptions,
)
from pib_bench.errors import PibBenchError
from pib_bench.reporting.explain import QUESTIONS

app = typer.Typer(no_args_is_help=True, help="Explain a model's choice of feature.")

_TASK_AND_ROWS = {
    "task": Option(
        "The name of one task. By default, sva-base-lexical.", "NAME", flags=("--task", "--tasks")
    ),
    "rows": Option("The number of rows to use from each partition.", "N", cli_type=int),
}


class _PerturbCommand(StrictCommand):
    """A command that explains why it refuses `--data`, where Typer would only call the flag unknown."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(argument.partition("=")[0] == "--data" for argument in args):
            # Imported here, so that `--help` does not load torch.
            from pib_bench.explain.perturbation import NEEDS_GRAMMAR

            raise PibBenchError(NEEDS_GRAMMAR)
        return super().parse_args(ctx, args)


class Method(NamedTuple):
    """The command-line interface of one method.

    Attributes:
        options: The options that its Python function takes as `**options`.
        arguments: The flags for that function's named arguments, other than `model`.
        command_class: The class that parses its command line.
    """

    options: type | dict[str, Option] = TunedOptions
    arguments: dict[str, Option] = _TASK_AND_ROWS
    command_class: type[StrictCommand] = StrictCommand


METHODS = {
    "pairs": Method(
        ExplainOptions,
        {
            "tasks": TASKS,
            "data": Option("A JSON Lines file of minimal pairs in BLiMP's format.", "FILE"),
            "rows": Option(
                "The number of pairs. By default, 100 for each task, or all of a file.", "N", cli_type=int
            ),
        },
    ),
    "layers": Method(LAYERS_OPTIONS),
    "saliency": Method(),
    "reduce": Method(),
    "perturb": Method(PERTURB_OPTIONS, command_class=_PerturbCommand),
    "heads": Method(),
    "prime": Method(
        PRIME_OPTIONS,
        {
            "tasks": TASKS,
            "doses": Option(
                "The numbers of rows to prime on. By default, 128 512 2048.", "N...", cli_type=list[int]
            ),
            "rates": Option(
                "The fractions of counterexamples to fine-tune a task with. By default, the protocol's.",
                "FRACTION...",
                cli_type=list[float],
            ),
        },
    ),
    "tree": Method(
        arguments={
            **_TASK_AND_ROWS,
            "trees": Option(
                "The task whose parse trees are probed. By default, the one trained on, if it is suitable.",
                "NAME",
            ),
        },
    ),
    "neurons": Method(),
    "context": Method(),
    "cloze": Method(
        ExplainOptions,
        {
            "tasks": TASKS,
            "data": Option("A JSON Lines file of prompts in LAMA's format.", "FILE"),
            "template": Option("A wording for the file's rows, such as '[X] was born in [Y].'", "TEXT"),
            "candidates": Option("The number of fillers to rank in each of a file's prompts.", "N", 10, int),
            "rows": Option(
                "The number of prompts. By default, 100 for each task, or all of a file.", "N", cli_type=int
            ),
        },
    ),
    "sublayers": Method(),
    "report": Method(REPORT_OPTIONS),
}
_HELP_TEXTS = {**QUESTIONS, "report": "Run every method that applies, and write one page."}


def _add_command(name: str, method: Method) -> None:
    """Register the command that calls the function of this name in `pib_bench.explain`."""

    @app.command(name, cls=method.command_class, help=_HELP_TEXTS[name])
    @with_options(method.options, model=required(MODEL), **method.arguments)
    def command(context: typer.Context, **options: Any) -> None:
        # Pass only the flags that the user gave. The function's default for `rate` depends on the data.
        keywords = {}
        for keyword, value in options.items():
            source = context.get_parameter_source(keyword)
            if source and source.name != "DEFAULT":
                keywords[keyword] = value
        getattr(explain, name)(**keywords)


for _name, _method in METHODS.items():
    _add_command(_name, _method)
