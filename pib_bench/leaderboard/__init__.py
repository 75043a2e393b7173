"""Validate an entry, add it to the leaderboard, and build or print the leaderboard.

The modules of this package compute the rankings, comparisons and statistics of entries.
`pib_bench.reporting` presents them.
"""

from importlib import import_module

# This package is also the public namespace `pib_bench.leaderboard`, but its public functions live in a layer
# above, `pib_bench.api`, which imports this package. Loading them on first use avoids that import cycle.
# `lazy_loader.attach("pib_bench", ...)` cannot do this: it would cache our `build` over `pib_bench.build`.
# `__init__.pyi` repeats the names for editors. A submodule with one of these names would hide the function.
_MODULE_OF = {
    "Board": "pib_bench.leaderboard.board",
    "build": "pib_bench.api.leaderboard",
    "show": "pib_bench.api.leaderboard",
    "submit": "pib_bench.api.leaderboard",
    "validate": "pib_bench.api.leaderboard",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
