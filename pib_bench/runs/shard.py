"""One of several equal parts of an evaluation, for a job array."""

import re
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from pib_bench.errors import PibBenchError

T = TypeVar("T")


class Shard(NamedTuple):
    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not (match and 1 <= int(match[1]) <= int(match[2])):
            raise PibBenchError(f"A shard is K/N with K from 1 to N, such as 1/4, not '{text}'.")
        return cls(int(match[1]), int(match[2]))

    def share(self, runs: list[T]) -> list[T]:
        return runs[self.number - 1 :: self.of]

    def rotated(self, runs: list[T]) -> list[T]:
        """Start the runs that every shard needs at another place in each, so that one cache splits them."""
        start = (self.number - 1) * len(runs) // self.of
        return runs[start:] + runs[:start]

    def path(self, whole: Path) -> Path:
        return whole if self.of == 1 else whole.with_suffix(f".shard-{self.number}-of-{self.of}.json")
