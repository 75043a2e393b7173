"""Divide an evaluation's runs into shards, so that the jobs of a cluster's job array can each do one."""

import re
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from pib_bench.errors import PibBenchError

_Run = TypeVar("_Run")


class Shard(NamedTuple):
    """One of several parts of an evaluation, with about equally many runs. The default is the whole of it.

    Attributes:
        number: Which part this is, counting from 1.
        of: The total number of parts.
    """

    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Parse a text such as `1/4`. None means the whole evaluation."""
        if text is None:
            return cls()
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not (match and 1 <= int(match[1]) <= int(match[2])):
            raise PibBenchError(f"A shard is K/N with K from 1 to N, such as 1/4, not '{text}'.")
        return cls(int(match[1]), int(match[2]))

    def select(self, runs: list[_Run]) -> list[_Run]:
        """Return this shard's runs. The runs are dealt to the shards in turn."""
        return runs[self.number - 1 :: self.of]

    def rotate(self, runs: list[_Run]) -> list[_Run]:
        """Reorder runs that every shard needs, so that each shard starts at a different one.

        Shards that share a cache then reuse each other's results, instead of all doing the same run at once.
        """
        start = (self.number - 1) * len(runs) // self.of
        return runs[start:] + runs[:start]

    def path(self, entry_path: Path) -> Path:
        """Return the file for this shard's entry, given the file for the entry of the whole evaluation."""
        if self.of == 1:
            return entry_path
        return entry_path.with_suffix(f".shard-{self.number}-of-{self.of}.json")
