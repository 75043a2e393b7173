"""A Griffe extension: show each keyword that `takes_options` gives a function, as `help()` does."""

import inspect
from typing import Any

import griffe


class Keywords(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if not any(decorator.callable_path.endswith(".takes_options") for decorator in func.decorators):
            return
        live = griffe.dynamic_import(func.path)
        own = [parameter for parameter in func.parameters if parameter.name != "options"]
        shared = [
            griffe.Parameter(
                name,
                annotation=inspect.formatannotation(parameter.annotation),
                kind=griffe.ParameterKind.keyword_only,
                default=repr(parameter.default),
            )
            for name, parameter in inspect.signature(live).parameters.items()
            if name not in func.parameters
        ]
        func.parameters = griffe.Parameters(*own, *shared)
        if func.docstring:
            func.docstring.value = inspect.getdoc(live) or ""
