"""What programs can call: Python names with their parameters, and commands with their flags."""

import inspect
import typing

import typer.main

import pib_bench
from pib_bench.cli.commands import app


def python_interface():
    """Each public name. A callable has the kind and default of each parameter."""
    found = {}
    for module in (pib_bench, pib_bench.explain, pib_bench.leaderboard):
        for name in module.__all__:
            value = getattr(module, name)
            takes_arguments = inspect.isfunction(value) or name == "Evaluation"
            found[f"{module.__name__}.{name}"] = _parameters(value) if takes_arguments else {}
    return found


def _parameters(function):
    found = {}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind == parameter.VAR_KEYWORD:
            (keywords,) = typing.get_args(parameter.annotation)
            found |= {keyword: {} for keyword in keywords.__annotations__}
            continue
        found[name] = {} if parameter.kind == parameter.KEYWORD_ONLY else {"place": place}
        found[name]["default"] = (
            "required" if parameter.default is parameter.empty else str(parameter.default)
        )
    return found


def command_interface(command=None, path="pib-bench"):
    """Each command, with the default of each flag and argument."""
    command = command or typer.main.get_command(app)
    found = {
        path: {
            flag: {"default": "required" if option.required else str(option.default)}
            for option in command.params
            for flag in option.opts
        }
    }
    for name, inner in getattr(command, "commands", {}).items():
        found |= command_interface(inner, f"{path} {name}")
    return found
