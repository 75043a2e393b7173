"""Refuse an option that is given twice, where Typer would keep the last value without a word."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from pib_bench.errors import PibBenchError


class SingleOptions(TyperCommand):
    """A command in which only flags, and options that take a list, may be repeated."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for parameter, times in Counter(given).items():
            if (
                times > 1
                and isinstance(parameter, TyperOption)
                and not (parameter.multiple or parameter.is_flag)
            ):
                raise PibBenchError(f"{parameter.opts[0]} takes one value, and was given {times} times.")
        return rest
