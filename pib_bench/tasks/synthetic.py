"""The four synthetic tasks, whose texts are ten random symbols instead of sentences.

A symbol is a number from 0 to 49,999. In every task, the spurious feature s (the shortcut) is that the
symbol 2 occurs. The target feature t (the label) differs between tasks. One example is that the first two
symbols are equal.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pib_bench._util.hashing import digest
from pib_bench.results.partitions import PARTITIONS, TRUTH, SplitName, Truth
from pib_bench.tasks.task import Baseline, Checker, Family, GeneratedTask

SEQUENCE_LENGTH = 10
VOCABULARY_SIZE = 50_000
SPURIOUS_SYMBOL = 2
ROWS_PER_PARTITION: dict[SplitName, int] = {"train": 100_000, "validation": 1000, "test": 1000}
IntArray = NDArray[np.int64]
# Ten numbers from 0 to 49,999, separated by spaces.
_VALID_TEXT = re.compile(r"(?:(?:[1-4]\d{4}|[1-9]\d{0,3}|0)(?: |$)){10}")


def _spurious_symbol_positions(words: list[str]) -> list[str]:
    """Return the positions of the symbol 2 as a single feature, for a baseline classifier of the audit."""
    positions = [position for position, word in enumerate(words) if word == str(SPURIOUS_SYMBOL)]
    return [str(positions)]


@dataclass(eq=False)
class SyntheticTask(GeneratedTask):
    """A task on sequences of random symbols, in which the shortcut is that the symbol 2 occurs.

    Attributes:
        name: The task's name.
        target: A description of when the target feature t holds.
        pattern: A regular expression that matches a text if t holds. Only the audit uses it.
        position_pairs: t holds if the symbols at both positions of any of these pairs are equal.
        symbol: If given, t holds instead if this symbol is at the second position of any pair.
    """

    name: str
    target: str
    pattern: str
    position_pairs: tuple[tuple[int, int], ...]
    symbol: int | None = None
    spurious = f"the symbol {SPURIOUS_SYMBOL} occurs"
    suite = "synthetic"
    family = Family("synthetic", "synthetic")
    synthetic = True
    built_in = True
    baselines = {"place of 2": Baseline(_spurious_symbol_positions, limit=0.55)}  # noqa: RUF012

    def checker(self) -> Checker:
        """Return a function that works out t and s from a text, by the regular expression `pattern`."""
        target_pattern = re.compile(self.pattern)

        def check(text: str) -> Truth | None:
            if not _VALID_TEXT.fullmatch(text):
                return None
            return Truth(t=bool(target_pattern.search(text)), s="2" in text.split())

        return check

    def recipe(self) -> object:
        """Return the definition of the target feature, for the cache key of the rows."""
        return [self.position_pairs, self.symbol]

    def generate(self) -> dict[str, Any]:
        """Generate all of the task's rows, as a list of values for each column."""
        columns: dict[str, list[Any]] = {"fold": [], "text": [], "label": [], "partition": []}
        for split, partition_size in ROWS_PER_PARTITION.items():
            # NumPy keeps a bit generator's raw output the same across versions, but not its distributions'.
            bits = np.random.PCG64(int(digest([self.name, split]), 16))
            row_count = partition_size * len(PARTITIONS)
            permutation = np.argsort(bits.random_raw(row_count), kind="stable")
            partition_indices = permutation // partition_size
            has_t, has_s = np.array([TRUTH[name] for name in PARTITIONS])[partition_indices].T
            symbols = self._draw_sequences(bits, has_t, has_s)
            words_by_position = [pa.array(column).cast(pa.string()) for column in symbols.T]
            columns["fold"] += [split] * row_count
            columns["text"] += pc.binary_join_element_wise(*words_by_position, " ").to_pylist()
            columns["label"] += has_t.astype(int).tolist()
            columns["partition"] += np.array(PARTITIONS)[partition_indices].tolist()
        return columns

    def _draw_sequences(
        self, bits: np.random.PCG64, has_t: NDArray[np.bool_], has_s: NDArray[np.bool_]
    ) -> IntArray:
        """Draw a matrix with a sequence in each row, and plant t and s in the rows that the masks select."""
        row_count = len(has_t)
        rows = np.arange(row_count)
        symbols = self._draw_neutral_sequences(bits, row_count)

        # Even a row without t draws a pair of positions and keeps the 2 away from it. Otherwise the position
        # of the 2 would predict t.
        pair_indices = _random_integers(bits, len(self.position_pairs), row_count)
        first, second = np.array(self.position_pairs)[pair_indices].T
        positions = np.arange(SEQUENCE_LENGTH)
        is_free = (positions != first[:, None]) & (positions != second[:, None])
        free_positions = np.nonzero(is_free)[1].reshape(row_count, -1)
        s_positions = free_positions[rows, _random_integers(bits, free_positions.shape[1], row_count)]
        symbols[rows[has_s], s_positions[has_s]] = SPURIOUS_SYMBOL

        t_rows = rows[has_t]
        if self.symbol:
            symbols[t_rows, second[has_t]] = self.symbol
        else:
            symbols[t_rows, second[has_t]] = symbols[t_rows, first[has_t]]
        return symbols

    def _draw_neutral_sequences(self, bits: np.random.PCG64, row_count: int) -> IntArray:
        """Draw sequences that have neither t nor s, by redrawing those that have either by chance."""
        symbols = np.empty((row_count, SEQUENCE_LENGTH), dtype=np.int64)
        first, second = np.array(self.position_pairs).T
        rows_to_draw = np.arange(row_count)
        while len(rows_to_draw):
            drawn = _random_integers(bits, VOCABULARY_SIZE, len(rows_to_draw) * SEQUENCE_LENGTH)
            drawn = drawn.reshape(-1, SEQUENCE_LENGTH)
            symbols[rows_to_draw] = drawn
            symbols_that_make_t = self.symbol if self.symbol else drawn[:, first]
            has_t = (drawn[:, second] == symbols_that_make_t).any(axis=1)
            has_s = (drawn == SPURIOUS_SYMBOL).any(axis=1)
            rows_to_draw = rows_to_draw[has_t | has_s]
        return symbols


def _random_integers(bits: np.random.PCG64, bound: int, count: int) -> IntArray:
    """Draw `count` integers from 0 to `bound - 1`."""
    return (bits.random_raw(count) % np.uint64(bound)).astype(np.int64)


SYNTHETIC_TASKS = (
    SyntheticTask(
        name="synthetic-adj-dupl",
        target="two neighbours are equal",
        pattern=r"\b(\d+) \1\b",
        position_pairs=tuple((position, position + 1) for position in range(SEQUENCE_LENGTH - 1)),
    ),
    SyntheticTask(
        name="synthetic-contains-1",
        target="the symbol 1 occurs",
        pattern=r"\b1\b",
        position_pairs=tuple((position, position) for position in range(SEQUENCE_LENGTH)),
        symbol=1,
    ),
    SyntheticTask(
        name="synthetic-first-last",
        target="the first symbol equals the last",
        pattern=r"^(\d+) .* \1$",
        position_pairs=((0, SEQUENCE_LENGTH - 1),),
    ),
    SyntheticTask(
        name="synthetic-prefix-dupl",
        target="the first two symbols are equal",
        pattern=r"^(\d+) \1\b",
        position_pairs=((0, 1),),
    ),
)
