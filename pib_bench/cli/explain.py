"""The commands that explain a model's choice of feature, one for each method."""

from typing import Any

import typer

from pib_bench import explain
from pib_bench.cli.parsing import StrictCommand, required, with_options
from pib_bench.config import MODEL
from pib_bench.errors import PibBenchError
from pib_bench.explain.catalogue import METHODS, NEEDS_GRAMMAR, Method

app = typer.Typer(no_args_is_help=True, help="Explain a model's choice of feature.")


class _WithoutData(StrictCommand):
    """A command that says why it takes no table, where Typer would only call the option unknown."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(word.partition("=")[0] == "--data" for word in args):
            raise PibBenchError(NEEDS_GRAMMAR)
        return super().parse_args(ctx, args)


def _add_command(name: str, method: Method) -> None:
    @app.command(name, cls=_WithoutData if name == "perturb" else StrictCommand, help=method.question)
    @with_options(method.shared, model=required(MODEL), **method.own)
    def command(context: typer.Context, **options: Any) -> None:
        # An option that is not given keeps the function's default, which for `rate` depends on the data.
        sources = {keyword: context.get_parameter_source(keyword) for keyword in options}
        given = [keyword for keyword, source in sources.items() if source and source.name != "DEFAULT"]
        getattr(explain, name)(**{keyword: options[keyword] for keyword in given})


for _name, _method in METHODS.items():
    _add_command(_name, _method)
