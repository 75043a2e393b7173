"""Keep a training run's state in the cache, so that a stopped `fix` goes on where it was."""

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
# Less work than this is quicker to do again than to keep.
LEAST_SECONDS = 30.0


class Checkpoints:
    """The states of one command's methods. `key` stands for the model, the rows and the settings."""

    def __init__(self, key: str) -> None:
        self._key, self._since = key, time.monotonic()
        self._store: Store[State] = Store(
            "fixing",
            ".safetensors",
            safetensors.torch.load_file,
            safetensors.torch.save_file,
            SafetensorError,
        )

    def load(self, method: str) -> State | None:
        self._since = time.monotonic()
        return self._store.get(digest([self._key, method]))

    def keep(self, method: str, state: Callable[[], State]) -> None:
        if time.monotonic() - self._since >= LEAST_SECONDS:
            # Training needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError, SafetensorError):
                self._store.put(digest([self._key, method]), state())
            self._since = time.monotonic()

    def clear(self, methods: Iterable[str]) -> None:
        for method in methods:
            self._store.remove(digest([self._key, method]))
