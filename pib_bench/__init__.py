"""Will a pretrained model learn the right feature or a shortcut, and how many counterexamples does it need?

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing the package,
or asking for `--help`, does not load PyTorch.
"""

from pathlib import Path

import lazy_loader

METRIC_PATH = str(Path(__file__).with_name("metric.py"))
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["METRIC_PATH"]
__all__ += _names


def __dir__() -> list[str]:
    return __all__
