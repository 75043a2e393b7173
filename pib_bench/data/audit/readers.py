"""For each kind of task, a function from a text to its t and s."""

import re
from collections.abc import Callable
from functools import partial

from pib_bench.data.audit import english
from pib_bench.data.audit.parsing import ParsingReader
from pib_bench.data.partitions import Truth
from pib_bench.data.tasks import GrammarTask, Task

# None where the text has no reading in the task, or has several that disagree.
Reader = Callable[[str], Truth | None]

_SYNTHETIC_TARGETS = {
    "synthetic-contains-1": re.compile(r"\b1\b"),
    "synthetic-prefix-dupl": re.compile(r"^(\d+) \1\b"),
    "synthetic-adj-dupl": re.compile(r"\b(\d+) \1\b"),
    "synthetic-first-last": re.compile(r"^(\d+) .* \1$"),
}
_TEN_SYMBOLS = re.compile(r"(?:(?:[1-4]\d{4}|[1-9]\d{0,3}|0)(?: |$)){10}")


def reader_for(task: Task) -> Reader:
    if not isinstance(task, GrammarTask):
        return partial(_read_symbols, _SYNTHETIC_TARGETS[task.name])
    if not task.built_in:
        return ParsingReader(task.declaration, task.grammar())
    grammar, *_, spurious = task.name.split("-")
    return partial(_read_english, grammar, spurious)


def _read_english(grammar: str, spurious: str, text: str) -> Truth | None:
    facts = english.read(grammar, text)
    if facts is None or (s := facts.s[spurious]) is None:
        return None
    return Truth(facts.t, s)


def _read_symbols(target: re.Pattern[str], text: str) -> Truth | None:
    return Truth(bool(target.search(text)), "2" in text.split()) if _TEN_SYMBOLS.fullmatch(text) else None
