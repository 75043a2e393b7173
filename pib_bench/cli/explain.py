"""The commands that explain a model's choice of feature, one for each method."""

from typing import Any

import typer

from pib_bench import explain
from pib_bench.cli.options import Option, with_options
from pib_bench.cli.single_options import SingleOptions

app = typer.Typer(no_args_is_help=True, help="Explain a model's choice of feature.")
_FILES = {
    "output": Option(str, None, "The JSON to write. By default, one in results/explain/.", "FILE"),
    "figure": Option(str, None, "Also draw a .svg, .pdf or .png figure.", "FILE"),
}
_ONE_TASK = _FILES | {
    "task": Option(str, None, "One task. By default, sva-base-lexical.", "NAME", ("--task", "--tasks")),
    "rows": Option(int, None, "How many rows of each partition to use."),
}
_OPTION_SETS = {
    "pairs": with_options(
        "model revision tasks task_dir data rows output figure device random_init trust_remote_code",
        data=Option(str, None, "Pairs in BLiMP's JSON Lines.", "FILE"),
        rows=Option(int, None, "By default, 100 pairs a task, or all of a file."),
        **_FILES,
    ),
    "frozen": with_options(
        "model revision task task_dir rows output figure device random_init trust_remote_code vectors",
        **_ONE_TASK,
    ),
    "tuned": with_options(
        "model revision task task_dir rate protocol learning_rate rows output figure device workers "
        "random_init trust_remote_code vectors lora",
        rate=Option(float, 0, "The share of counterexamples, such as 0.2 for 20%."),
        learning_rate=Option(float, None, "By default, calibrated on the task."),
        **_ONE_TASK,
    ),
}


def _add_command(name: str, method: explain.Method) -> None:
    @app.command(name, cls=SingleOptions, help=method.question)
    @_OPTION_SETS[method.options]
    def command(**options: Any) -> None:
        # An option that is not given keeps the function's default.
        getattr(explain, name)(**{keyword: value for keyword, value in options.items() if value is not None})


for _name, _method in explain.METHODS.items():
    _add_command(_name, _method)
