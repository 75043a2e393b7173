"""Why a model takes the feature that it takes. Each function prints a table, writes JSON and returns it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
