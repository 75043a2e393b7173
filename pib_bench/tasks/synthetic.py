"""The four synthetic tasks: ten symbols a row, where s is the symbol 2."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pib_bench._util.hashing import digest
from pib_bench.results.partitions import PARTITIONS, TRUTH, Fold, Truth
from pib_bench.tasks.task import Baseline, Checker, Family, GeneratedTask

LENGTH = 10
SYMBOLS = 50_000
SPURIOUS_SYMBOL = 2
ROWS_PER_PARTITION: dict[Fold, int] = {"train": 100_000, "validation": 1000, "test": 1000}
Integers = NDArray[np.int64]
_TEN_SYMBOLS = re.compile(r"(?:(?:[1-4]\d{4}|[1-9]\d{0,3}|0)(?: |$)){10}")


def _places_of_s(words: list[str]) -> list[str]:
    return [str([place for place, word in enumerate(words) if word == str(SPURIOUS_SYMBOL)])]


@dataclass(eq=False)
class SyntheticTask(GeneratedTask):
    """A task on symbols. t holds if the two places of one of the `sites` are equal, or hold a given `symbol`.

    `pattern` says the same as a regular expression, for the audit.
    """

    name: str
    target: str
    pattern: str
    sites: tuple[tuple[int, int], ...]
    symbol: int | None = None
    spurious = f"the symbol {SPURIOUS_SYMBOL} occurs"
    suite = "synthetic"
    family = Family("synthetic", "synthetic")
    synthetic = built_in = True
    baselines = {"place of 2": Baseline(_places_of_s, 0.55)}  # noqa: RUF012

    def checker(self) -> Checker:
        target = re.compile(self.pattern)
        return lambda text: (
            Truth(bool(target.search(text)), "2" in text.split()) if _TEN_SYMBOLS.fullmatch(text) else None
        )

    def recipe(self) -> object:
        return [self.sites, self.symbol]

    def generate(self) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {"fold": [], "text": [], "label": [], "partition": []}
        for fold, size in ROWS_PER_PARTITION.items():
            # NumPy promises a stable stream from a bit generator alone, not from its distributions.
            bits = np.random.PCG64(int(digest([self.name, fold]), 16))
            partition = np.argsort(bits.random_raw(size * len(PARTITIONS)), kind="stable") // size
            t, s = np.array([TRUTH[name] for name in PARTITIONS])[partition].T
            words = [pa.array(place).cast(pa.string()) for place in self._symbols(bits, t, s).T]
            columns["fold"] += [fold] * len(t)
            columns["text"] += pc.binary_join_element_wise(*words, " ").to_pylist()
            columns["label"] += t.astype(int).tolist()
            columns["partition"] += np.array(PARTITIONS)[partition].tolist()
        return columns

    def _symbols(self, bits: np.random.PCG64, t: NDArray[np.bool_], s: NDArray[np.bool_]) -> Integers:
        rows = np.arange(len(t))
        symbols = self._without_features(bits, len(t))
        # Every row draws a site and keeps the 2 off it, so that the place of the 2 says nothing of t.
        first, second = np.array(self.sites)[_below(bits, len(self.sites), len(t))].T
        free = (np.arange(LENGTH) != first[:, None]) & (np.arange(LENGTH) != second[:, None])
        free_places = np.nonzero(free)[1].reshape(len(t), -1)
        place = free_places[rows, _below(bits, free_places.shape[1], len(t))]
        symbols[rows[s], place[s]] = SPURIOUS_SYMBOL
        symbols[rows[t], second[t]] = self.symbol or symbols[rows[t], first[t]]
        return symbols

    def _without_features(self, bits: np.random.PCG64, count: int) -> Integers:
        symbols = np.empty((count, LENGTH), dtype=np.int64)
        first, second = np.array(self.sites).T
        redraw = np.arange(count)
        while len(redraw):
            symbols[redraw] = drawn = _below(bits, SYMBOLS, len(redraw) * LENGTH).reshape(-1, LENGTH)
            has_t = (drawn[:, second] == (self.symbol or drawn[:, first])).any(axis=1)
            redraw = redraw[has_t | (drawn == SPURIOUS_SYMBOL).any(axis=1)]
        return symbols


def _below(bits: np.random.PCG64, bound: int, count: int) -> Integers:
    return (bits.random_raw(count) % np.uint64(bound)).astype(np.int64)


_NEIGHBOURS = tuple((place, place + 1) for place in range(LENGTH - 1))
_EACH_PLACE = tuple((place, place) for place in range(LENGTH))
TASKS = (
    SyntheticTask("synthetic-adj-dupl", "two neighbours are equal", r"\b(\d+) \1\b", _NEIGHBOURS),
    SyntheticTask("synthetic-contains-1", "the symbol 1 occurs", r"\b1\b", _EACH_PLACE, symbol=1),
    SyntheticTask(
        "synthetic-first-last", "the first symbol equals the last", r"^(\d+) .* \1$", ((0, LENGTH - 1),)
    ),
    SyntheticTask("synthetic-prefix-dupl", "the first two symbols are equal", r"^(\d+) \1\b", ((0, 1),)),
)
