"""Will a pretrained model learn the right feature or a shortcut, and how many counterexamples does it need?

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing the package,
or asking for `--help`, does not load PyTorch.
"""

import os

METRIC_PATH = os.path.join(os.path.dirname(__file__), "metric.py")  # noqa: PTH118, PTH120


def __getattr__(name: str) -> object:
    # Even this waits for first use, because the command cannot handle Ctrl-C until this file has run.
    import lazy_loader

    load, _, names = lazy_loader.attach_stub(__name__, __file__)
    value = ["METRIC_PATH", *names] if name == "__all__" else load(name)
    globals()[name] = value
    return value


def __dir__() -> object:
    return __getattr__("__all__")
