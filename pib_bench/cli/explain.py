"""The commands that explain a model's choice of feature, one for each method."""

from typing import Any

import typer

from pib_bench import explain
from pib_bench.cli.options import MIX, OWN_DATA, Option, with_options
from pib_bench.cli.single_options import SingleOptions
from pib_bench.errors import PibBenchError

app = typer.Typer(no_args_is_help=True, help="Explain a model's choice of feature.")
_FILES = {
    "output": Option(str, None, "The JSON to write. By default, one in results/explain/.", "FILE"),
    "figure": Option(str, None, "Also draw a .svg, .pdf or .png figure.", "FILE"),
}
_ONE_TASK = _FILES | {
    "task": Option(str, None, "One task. By default, sva-base-lexical.", "NAME", ("--task", "--tasks")),
    "rows": Option(int, None, "How many rows of each partition to use."),
}
_TUNED = (
    "model revision task task_dir rate counterexamples protocol learning_rate rows output figure device "
    "workers random_init trust_remote_code vectors lora"
)
_RATE = Option(float, 0, "The share of counterexamples, such as 0.2 for 20%.")
_LEARNING_RATE = Option(float, None, "By default, that of evaluate.")
_COUNT = Option(int, None, "Their number, in place of --rate. That of a rung gives the ladder's model.")
_ANY_DATA = {
    "rate": _RATE._replace(help=f"{_RATE.help} With --data, the default is the table's own."),
    "counterexamples": _COUNT,
    "learning_rate": _LEARNING_RATE,
    **_ONE_TASK | OWN_DATA | MIX,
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
        **_ONE_TASK | OWN_DATA | MIX,
    ),
    "tuned": with_options(_TUNED, **_ANY_DATA),
    "trees": with_options(
        _TUNED,
        trees=Option(str, None, "The task whose trees are probed. By default, the one trained on.", "NAME"),
        **_ANY_DATA,
    ),
    "cloze": with_options(
        "model revision tasks task_dir data template candidates rows output figure device random_init "
        "trust_remote_code",
        data=Option(str, None, "Prompts in LAMA's JSON Lines.", "FILE"),
        template=Option(str, None, "A wording for its rows, such as '[X] was born in [Y].'", "TEXT"),
        candidates=Option(int, 10, "How many of a relation's answers to rank in each of its prompts."),
        rows=Option(int, None, "By default, 100 prompts a task, or all of a file."),
        **_FILES,
    ),
    "page": with_options(
        _TUNED.replace(" figure", ""),
        **{name: found for name, found in _ANY_DATA.items() if name != "figure"}
        | {"output": Option(str, None, "The HTML page to write. By default, in results/explain/.", "FILE")},
    ),
    "primed": with_options(
        "model revision tasks task_dir doses rates seeds protocol learning_rate output figure device workers "
        "precision lora random_init trust_remote_code vectors",
        doses=Option(list[int], None, "The numbers of rows to prime on. By default, 128 512 2048.", "N..."),
        rates=Option(list[float], None, "Shares of counterexamples. By default, the protocol's.", "SHARE..."),
        learning_rate=Option(float, None, "By default, calibrated as in evaluate."),
        **_FILES | OWN_DATA | MIX,
    ),
    "edited": with_options(
        _TUNED, rate=_RATE, counterexamples=_COUNT, learning_rate=_LEARNING_RATE, **_ONE_TASK
    ),
}


class _WithoutData(SingleOptions):
    """A command that says why it takes no table, where Typer would only call the option unknown."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(word.partition("=")[0] == "--data" for word in args):
            raise PibBenchError(explain.NEEDS_GRAMMAR)
        return super().parse_args(ctx, args)


def _add_command(name: str, method: explain.Method) -> None:
    @app.command(
        name, cls=_WithoutData if method.options == "edited" else SingleOptions, help=method.question
    )
    @_OPTION_SETS[method.options]
    def command(context: typer.Context, **options: Any) -> None:
        # An option that is not given keeps the function's default, which for `rate` depends on the data.
        sources = {keyword: context.get_parameter_source(keyword) for keyword in options}
        given = [keyword for keyword, source in sources.items() if source and source.name != "DEFAULT"]
        getattr(explain, name)(**{keyword: options[keyword] for keyword in given})


for _name, _method in explain.METHODS.items():
    _add_command(_name, _method)
