"""A task whose sentences come from a feature grammar."""

from functools import partial
from pathlib import Path
from typing import Any

from pib_bench._util.files import packaged_file, read_text
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import TRUTH
from pib_bench.tasks.audit import english
from pib_bench.tasks.audit.parsing import ParsingReader
from pib_bench.tasks.declaration import Declaration
from pib_bench.tasks.grammar import Grammar, read_grammar
from pib_bench.tasks.grammar_rows import RowGenerator
from pib_bench.tasks.task import Baseline, Checker, Family, GeneratedTask

GRAMMARS = packaged_file("grammars")


def _with_pairs(words: list[str]) -> list[str]:
    return words + [f"{left} {right}" for left, right in zip(["^", *words], [*words, "$"], strict=True)]


class GrammarTask(GeneratedTask):
    """The task of one declaration, which was read from the file `path`."""

    baselines = {  # noqa: RUF012
        "words": Baseline(lambda words: words, 0.55),
        "length": Baseline(lambda words: [str(len(words))], 0.55),
        "1-2-grams": Baseline(_with_pairs, 0.60),
    }

    def __init__(self, declaration: Declaration, path: Path) -> None:
        self.declaration, self.path = declaration, path
        self.name, self.punctuation = declaration.name, declaration.punctuation
        self.target, self.spurious = declaration.target.description, declaration.spurious.description
        self.family = Family(**dict(declaration.family)) if declaration.family else None
        self.suite, self.pair = declaration.suite, declaration.pair
        self.built_in = path.parent == GRAMMARS

    @property
    def has_t_only(self) -> bool:
        return any(case.share for case in self.declaration.cases(TRUTH["t_only"]))

    def grammar(self) -> Grammar:
        return read_grammar(*self._grammar_files())

    def recipe(self) -> object:
        return [self.declaration.model_dump_json(), *map(read_text, self._grammar_files())]

    def generate(self) -> dict[str, Any]:
        grammar = self.grammar()
        try:
            rows = RowGenerator(self.declaration, grammar).rows()
        except PibBenchError as error:
            raise type(error)(f"{self.path}, task {self.name}: {error}") from error
        return {column: [row[column] for row in rows] for column in rows[0]}

    def checker(self) -> Checker:
        """Return the reader of English that the declaration names, or else a parser of the grammar."""
        if named := self.declaration.checker:
            return partial(english.check, named.target, named.spurious)
        return ParsingReader(self.declaration, self.grammar())

    def _grammar_files(self) -> list[Path]:
        """Find each file beside the declaration, or else among the built-in ones, such as the lexicon."""
        own = {name: self.path.parent / name for name in self.declaration.grammar}
        return [
            GRAMMARS / name if not path.exists() and (GRAMMARS / name).exists() else path
            for name, path in own.items()
        ]
