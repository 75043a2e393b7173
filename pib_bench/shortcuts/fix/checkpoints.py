"""Keep a training run's state in the cache, so that a stopped `fix` goes on where it was."""

import time
from collections.abc import Callable
from contextlib import suppress

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from pib_bench._util.stable import digest
from pib_bench._util.store import Store
from pib_bench.errors import PibBenchError

State = dict[str, Tensor]
# Less work than this is quicker to do again than to keep.
LEAST_SECONDS = 30.0


class Checkpoints:
    """The states of one command's methods. `key` stands for the model, the rows and the settings."""

    def __init__(self, key: str) -> None:
        self._key, self._since, self._used = key, time.monotonic(), set[str]()
        self._store: Store[State] = Store(
            "fixing",
            ".safetensors",
            safetensors.torch.load_file,
            safetensors.torch.save_file,
            SafetensorError,
        )

    def load(self, method: str) -> State | None:
        self._used.add(key := digest([self._key, method]))
        self._since = time.monotonic()
        return self._store.get(key)

    def keep(self, method: str, state: Callable[[], State]) -> None:
        if time.monotonic() - self._since >= LEAST_SECONDS:
            # Training needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError, SafetensorError):
                self._store.put(digest([self._key, method]), state())
            self._since = time.monotonic()

    def clear(self) -> None:
        for key in self._used:
            self._store.remove(key)
