"""Cache the state of training, so that an interrupted `fix` can resume."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from pib_bench._util.cache import Store
from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError

State = dict[str, Tensor]
# The minimum time between checkpoints. Less work than this is quicker to redo than to save.
LEAST_SECONDS = 30.0


class Checkpoints:
    """The cached training state of each method in one call of `fix`.

    Args:
        key: A hash of the model, the rows and the hyperparameters, which a call must share to resume.
    """

    def __init__(self, key: str) -> None:
        self._key, self._since = key, time.monotonic()
        self._inputs: dict[str, str] = {}
        self._store: Store[State] = Store(
            "fixing",
            ".safetensors",
            safetensors.torch.load_file,
            safetensors.torch.save_file,
            SafetensorError,
        )

    def depends_on(self, method: str, inputs: object) -> None:
        """Make a method's checkpoint depend on further inputs, which the other methods do not have."""
        self._inputs[method] = digest(inputs)

    def load(self, method: str) -> State | None:
        """Return a method's cached state, or None if there is none, and restart the timer for `keep`."""
        self._since = time.monotonic()
        return self._store.get(self._name(method))

    def keep(self, method: str, state: Callable[[], State]) -> None:
        """Cache the result of `state()`, unless the last save or load was under `LEAST_SECONDS` ago."""
        if time.monotonic() - self._since >= LEAST_SECONDS:
            # Training needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError, SafetensorError):
                self._store.put(self._name(method), state())
            self._since = time.monotonic()

    def clear(self, methods: Iterable[str]) -> None:
        """Delete the cached states of some methods."""
        for method in methods:
            self._store.remove(self._name(method))

    def _name(self, method: str) -> str:
        return digest([self._key, method + self._inputs.get(method, "")])
