"""The user's own learner: any object with scikit-learn's `fit(texts, labels)` and `predict(texts)`.

An estimator trains itself, so `EstimatorModel` only identifies it and makes fresh copies of it.
`pib_bench.training.estimator` calls its methods.
"""

import inspect
import logging
import os
import pkgutil
import random
import re
import secrets
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.backbone import ModelSpec, Tokens
from pib_bench.models.estimator_hash import hash_estimator
from pib_bench.results.entry import ModelInfo
from pib_bench.results.partitions import PAIR_SEPARATOR

_log = logging.getLogger(__name__)
_REQUIRED_METHODS = ("fit", "predict")
_SECRET_NAME = re.compile(r"(key|token|secret|password)$", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8


class Estimator(Protocol):
    """A learner with scikit-learn's interface. It may also have `predict_proba` and `random_state`."""

    def fit(self, texts: list[str], labels: list[int], /) -> object:
        """Train on the texts, whose labels are 0 or 1."""

    def predict(self, texts: list[str], /) -> object:
        """Return the label of each text, in a list or an array."""


def is_estimator(model: object) -> bool:
    """Return whether a `model` argument is meant as an estimator, even if it lacks one of the methods."""
    has_method = [hasattr(model, method) for method in _REQUIRED_METHODS]
    return all(has_method) if isinstance(model, nn.Module) else any(has_method)


def import_estimator(reference: str) -> Estimator:
    """Import the estimator that `package.module:name` names, from the working folder or the environment.

    The name may also be that of a class or a function, which is then called without arguments.
    """
    module, colon, attribute = reference.partition(":")
    if not (colon and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))):
        raise PibBenchError(
            f"{option_name('estimator')} takes package.module:name, such as examples.tfidf:estimator, "
            f"not '{reference}'."
        )
    sys.path.insert(0, str(Path.cwd()))
    # Any weights that the module initialises are then the same each time.
    with reporting_errors(f"Importing {reference}"), seeded_globally(0):
        estimator = pkgutil.resolve_name(reference)
        if callable(estimator) and not is_estimator(estimator):
            estimator = estimator()
    _require_methods(estimator, reference)
    return cast(Estimator, estimator)


def default_name(estimator: object) -> str:
    """Name an estimator by its class, or a pipeline by its steps. Its parameters may hold secrets."""
    if inspect.isclass(estimator):
        return estimator.__name__
    if type(estimator).__name__ == "Pipeline" and hasattr(estimator, "steps"):
        return " + ".join(type(step).__name__ for _, step in estimator.steps)
    return type(estimator).__name__


class EstimatorModel:
    """An estimator as a `Backbone`. It has no encoder, and its tokens are a text's code points.

    Args:
        spec: Holds the estimator. A `revision` is the user's word that whatever the hash cannot cover is the
            same as in other evaluations with that revision.
    """

    width = 0
    device = torch.device("cpu")
    pad_id = 0
    unknown_id: int | None = None
    pads_safely = False
    max_packed_length = 0
    training_bytes = 0

    def __init__(self, spec: ModelSpec) -> None:
        _require_methods(spec.estimator, spec.name)
        self._class = spec.estimator if inspect.isclass(spec.estimator) else None
        # An estimator may draw from the global generators or refer to them, which must not change its hash.
        with seeded_globally(0):
            with reporting_errors(f"Copying {spec.name}", spec.estimator):
                estimator = self._class() if self._class else spec.estimator
                self._unfitted = estimator if self._class else _clone(estimator)
            _require_faithful_copy(estimator, self._unfitted, spec.name)
            code_hash, blind_spot = hash_estimator(self._unfitted)
        has_probabilities = callable(getattr(self._unfitted, "predict_proba", None))
        revision = spec.revision
        if blind_spot and not revision:
            revision = f"v{secrets.token_hex(4)}"
            _log.warning(
                "%s",
                f"{spec.name} {blind_spot}, so there is no telling whether it has changed, and no earlier "
                f"run is reused. To resume this evaluation later, add {option_name('revision', revision)}.",
            )
        self.info = ModelInfo(
            name=spec.name,
            revision=revision,
            weights_hash=digest([code_hash, revision]),
            parameters=0,
            architecture=type(estimator).__name__,
            kind="estimator" if has_probabilities else "hard-estimator",
            random_init=False,
        )

    def new_estimator(self, seed: int) -> Any:
        """Return an unfitted copy, with the seed as its `random_state` and as that of each of its parts."""
        estimator: Any = self._class() if self._class else _clone(self._unfitted)
        names = estimator.get_params() if hasattr(estimator, "set_params") else ()
        seeds = {name: seed for name in names if name.split("__")[-1] == "random_state"}
        if seeds:
            estimator.set_params(**seeds)
        elif hasattr(estimator, "random_state"):
            # This also works for a frozen dataclass.
            object.__setattr__(estimator, "random_state", seed)
        return estimator

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's code points, which `to_texts` turns back into exactly that text."""
        if any(PAIR_SEPARATOR in text for text in texts):
            raise PibBenchError("An estimator takes one text a row. Join each pair into one column.")
        return [list(map(ord, text)) for text in texts]

    def to_texts(self, rows: Sequence[Tokens]) -> list[str]:
        """Undo `tokenize`."""
        return ["".join(map(chr, row)) for row in rows]

    def count_too_long(self, texts: Sequence[str]) -> int:
        return 0

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        return []

    def device_tensors(self) -> list[Tensor]:
        return []

    def start(self, vocabulary: Sequence[int]) -> NoReturn:
        raise TypeError("An estimator has no encoder.")

    def token_embeddings(self, encoder: nn.Module) -> NoReturn:
        raise TypeError("An estimator has no encoder.")


def _require_methods(estimator: object, name: str) -> None:
    for method in _REQUIRED_METHODS:
        if not callable(getattr(estimator, method, None)):
            raise PibBenchError(
                f"{name} has no method `{method}`. An estimator needs fit(texts, labels) and predict(texts)."
            )


def _clone(estimator: Any) -> Any:
    """Copy an estimator: from its parameters, as scikit-learn does, if its class has them, or else deeply."""
    # The class is asked, because a wrapper may forward the method of the estimator inside it.
    if not hasattr(type(estimator), "get_params"):
        return deepcopy(estimator)
    # Imported here, since it takes a second that other models need not wait.
    from sklearn.base import clone

    return clone(estimator)


def _require_faithful_copy(original: Any, copy: Any, name: str) -> None:
    """Raise an error if a copy is of another class, or has lost a setting that is no parameter."""
    if type(copy) is not type(original):
        raise PibBenchError(f"A copy of {name} is a {type(copy).__name__}. Do not forward its `__` methods.")
    if not hasattr(type(original), "get_params"):
        return
    originals, copies = {"": original} | original.get_params(), {"": copy} | copy.get_params()
    for path, part in originals.items():
        if inspect.isclass(part) or not hasattr(part, "get_params"):
            continue
        for attribute in vars(part).keys() - part.get_params(deep=False).keys():
            # By scikit-learn's convention, an underscore marks what is private or fitted.
            if attribute != attribute.strip("_"):
                continue
            copied = getattr(copies.get(path), attribute, None)
            if hash_estimator(copied) != hash_estimator(getattr(part, attribute)):
                raise PibBenchError(
                    f"A copy of {name} would lose its `{attribute}`. Pass an unfitted estimator, and make "
                    "each of its settings a named parameter of `__init__`."
                )


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch for a `with` block, and then restore them.

    An estimator without `random_state` is then repeatable too.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def reporting_errors(action: str, estimator: object = None) -> Iterator[None]:
    """Turn an exception in the user's code into a `PibBenchError` that says where it was raised.

    Args:
        action: What the `with` block does, as the subject of a sentence.
        estimator: Any key among its attributes is hidden in the message, as is any in the environment.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in frames if _is_users_file(frame.filename)]
        place = (
            f" at {Path(own_frames[-1].filename).name}, line {own_frames[-1].lineno}" if own_frames else ""
        )
        reason = summarize_error(error).rstrip(".")
        for name, value in [*os.environ.items(), *getattr(estimator, "__dict__", {}).items()]:
            if _SECRET_NAME.search(name) and isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH:
                reason = reason.replace(value, "[key]")
        raise PibBenchError(f"{action} raised {type(error).__name__}{place}: {reason}.") from error


def _is_users_file(path: str) -> bool:
    other_folders = ("<", str(Path(os.__file__).parent), str(Path(__file__).parents[1]))
    return not path.startswith(other_folders) and "site-packages" not in path
