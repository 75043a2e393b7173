"""Read grammar files in NLTK's feature-grammar format."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import TypeAlias

from nltk.featstruct import SLASH, TYPE, FeatStructReader
from nltk.grammar import FeatStructNonterminal
from nltk.grammar import read_grammar as read_productions

from pib_bench._util.files import StrPath, read_text
from pib_bench._util.hashing import WeightedChoice
from pib_bench.errors import PibBenchError, did_you_mean

WEIGHT = "W"
LEMMA = "LEMMA"
Category: TypeAlias = FeatStructNonterminal
_READER = FeatStructReader((SLASH, TYPE), FeatStructNonterminal)


class GrammarError(PibBenchError):
    """A grammar cannot be read, or cannot give what was asked of it."""


@dataclass(frozen=True)
class Word:
    text: str
    lemma: str


class WordClass:
    """Words that the grammar treats alike, so that unification runs once for all of them."""

    def __init__(self, category: str, weighted: list[tuple[Word, Fraction]]) -> None:
        self.category = category
        self.words = WeightedChoice(weighted)
        self.by_text = {word.text: word for word in self.words.items}
        self.by_lemma = {word.lemma: word for word in self.words.items}
        self.length = len(self.words.items[0].text.split())

    def draw(self, rng: Random) -> Word:
        return self.words.draw(rng)

    def form_of(self, word: Word) -> Word | None:
        """Return the same word if this class has it, or else this class's form of its lemma."""
        return self.by_text.get(word.text) or self.by_lemma.get(word.lemma)


@dataclass(frozen=True)
class Rule:
    parent: Category
    children: tuple[Category | WordClass, ...]
    weight: Fraction


@dataclass(frozen=True)
class Grammar:
    start: Category
    rules: dict[str, list[Rule]]

    def features_of(self, name: str) -> set[str]:
        """List the features that any rule gives the category of this name."""
        rules = [rule for group in self.rules.values() for rule in group]
        uses = [
            use for rule in rules for use in (rule.parent, *rule.children) if not isinstance(use, WordClass)
        ]
        return {key for use in uses if name_of(use) == name for key in use if isinstance(key, str)}


@dataclass(frozen=True)
class _Line:
    place: str
    parent: Category
    children: tuple[Category | str, ...]
    weight: Fraction


def name_of(category: Category) -> str:
    return str(category.get(TYPE, ""))


def read_category(text: str) -> Category:
    """Parse one category, such as `NP[NUM=pl]`."""
    try:
        return _READER.fromstring(text)
    except ValueError as error:
        raise GrammarError(f"'{text}' is not a category such as NP or NP[NUM=pl].") from error


def read_grammar(*paths: StrPath) -> Grammar:
    """Read one grammar from its files. It starts at `% start`, or else at the first rule."""
    starts: list[tuple[str, Category]] = []
    lines: list[_Line] = []
    for place, text in (line for path in paths for line in _logical_lines(Path(path))):
        try:
            if text.startswith("%"):
                starts.append((place, _read_start(text)))
            else:
                lines += _read_rules(place, text)
        except (ValueError, GrammarError) as error:
            detail = [line for line in str(error).splitlines() if line.strip()][-1].strip(" ^")
            detail += ". A comment needs a line of its own." if " #" in text else ""
            raise GrammarError(f"{place}: cannot read `{text}`: {detail}") from error
    if not lines:
        raise GrammarError(f"{', '.join(map(str, paths))}: there are no rules.")
    children = [
        (line.place, child) for line in lines for child in line.children if not isinstance(child, str)
    ]
    defined = {name_of(line.parent) for line in lines}
    for place, category in starts + children:
        if (name := name_of(category)) not in defined:
            raise GrammarError(f"{place}: no rule defines '{name}'.{did_you_mean(name, sorted(defined))}")
    start = starts[0][1] if starts else read_category(name_of(lines[0].parent))
    return Grammar(start, _group_words(lines, keep_lemmas=any(LEMMA in child for _, child in children)))


def _logical_lines(path: Path) -> Iterator[tuple[str, str]]:
    pending, first = "", 0
    for number, raw in enumerate([*read_text(path).split("\n"), ""], start=1):
        first = first if pending else number
        text = f"{pending} {raw.strip()}".strip()
        pending = ""
        if text.endswith("\\") and not text.startswith("#"):
            pending = text[:-1]
        elif text and not text.startswith("#"):
            yield f"{path}, line {first}", text


def _read_start(text: str) -> Category:
    parts = text[1:].split(None, 1)
    if len(parts) != 2 or parts[0] != "start":
        raise ValueError("the only directive is `% start CATEGORY`")
    return read_category(parts[1])


def _read_rules(place: str, text: str) -> Iterator[_Line]:
    for production in read_productions(text, _READER.read_partial)[1]:
        parent = production.lhs().copy()
        weight = parent.pop(WEIGHT, 1)
        if type(weight) is not int or weight < 1:
            raise ValueError(f"the weight {WEIGHT} must be a whole number, 1 or more")
        children = tuple(child for child in production.rhs() if not isinstance(child, str) or child.strip())
        yield _Line(place, parent, children, Fraction(weight))


def _group_words(lines: list[_Line], keep_lemmas: bool) -> dict[str, list[Rule]]:
    rules: dict[str, list[Rule]] = {}
    classes: dict[tuple[str, int], tuple[Category, list[tuple[Word, Fraction]]]] = {}
    for line in lines:
        if line.children and all(isinstance(child, str) for child in line.children):
            words = " ".join(line.children).split()
            parent = line.parent.copy()
            lemma = parent.get(LEMMA, " ".join(words))
            if not keep_lemmas:
                parent.pop(LEMMA, None)
            _, members = classes.setdefault((repr(parent), len(words)), (parent, []))
            members.append((Word(" ".join(words), str(lemma)), line.weight))
        else:
            children = tuple(_fixed(child) if isinstance(child, str) else child for child in line.children)
            rules.setdefault(name_of(line.parent), []).append(Rule(line.parent, children, line.weight))
    for parent, members in classes.values():
        weight = sum((weight for _, weight in members), Fraction())
        name = name_of(parent)
        rules.setdefault(name, []).append(Rule(parent, (WordClass(name, members),), weight))
    return rules


def _fixed(terminal: str) -> WordClass:
    text = " ".join(terminal.split())
    return WordClass(repr(text), [(Word(text, text), Fraction(1))])
