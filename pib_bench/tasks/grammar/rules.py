"""Read grammar files in NLTK's feature-grammar format.

A *category* is a nonterminal symbol with its features, such as `NP[NUM=pl]`. A *rule* rewrites one category
as a sequence of categories and words. Two features have a special meaning here:

- `W` is a rule's weight. `NP[W=3] -> ...` is chosen three times as often as a rule without it.
- `LEMMA` is a word's dictionary form. It links the inflected forms of one word, such as "aunt" and "aunts".
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import TypeAlias

from nltk.featstruct import SLASH, TYPE, FeatDict, FeatStructReader
from nltk.grammar import FeatStructNonterminal
from nltk.grammar import read_grammar as read_productions

from pib_bench._util.files import StrPath, read_text
from pib_bench._util.hashing import WeightedChoice
from pib_bench.errors import PibBenchError, did_you_mean

WEIGHT = "W"
LEMMA = "LEMMA"
Category: TypeAlias = FeatStructNonterminal
_CATEGORY_READER = FeatStructReader((SLASH, TYPE), FeatStructNonterminal)


class GrammarError(PibBenchError):
    """A grammar cannot be read, or cannot generate the sentences that were requested."""


@dataclass(frozen=True)
class Word:
    """An entry of the lexicon. It may be a fixed phrase of several words, such as "at most one".

    Attributes:
        text: The word as it is written in a sentence, such as "aunts".
        lemma: Its dictionary form, such as "aunt". It equals `text` if the grammar gives none.
    """

    text: str
    lemma: str


class WordClass:
    """Interchangeable words, which have the same category and features, such as all plural nouns.

    Grouping them lets feature unification run once for the class instead of once for each word.

    Attributes:
        category: The name of the words' category, such as `N`.
        words: The words, with the weights by which they are drawn.
        by_text: Each word by its written form.
        by_lemma: Each word by its dictionary form.
        length: The number of space-separated words in each entry. It is 1, except for fixed phrases.
    """

    def __init__(self, category: str, weighted_words: list[tuple[Word, Fraction]]) -> None:
        self.category = category
        self.words = WeightedChoice(weighted_words)
        self.by_text = {word.text: word for word in self.words.items}
        self.by_lemma = {word.lemma: word for word in self.words.items}
        self.length = len(self.words.items[0].text.split())

    def draw(self, rng: Random) -> Word:
        """Draw one of the words at random, in proportion to its weight."""
        return self.words.draw(rng)

    def form_of(self, word: Word) -> Word | None:
        """Return this class's form of a word, or None if it has none.

        That is the entry with the same text or, failing that, with the same lemma. For example, the class of
        plural nouns returns "aunts" for "aunt".
        """
        return self.by_text.get(word.text) or self.by_lemma.get(word.lemma)


@dataclass(frozen=True)
class Rule:
    """A production `parent -> children`, with its weight relative to the other rules for that category."""

    parent: Category
    children: tuple[Category | WordClass, ...]
    weight: Fraction


@dataclass(frozen=True)
class Grammar:
    """A feature grammar.

    Attributes:
        start: The start symbol, which is the category of a whole sentence.
        rules: The rules that rewrite each category, by the category's name.
    """

    start: Category
    rules: dict[str, list[Rule]]

    def all_rules(self) -> Iterator[Rule]:
        """Yield the rules of every category."""
        for rules in self.rules.values():
            yield from rules

    def features_of(self, name: str) -> set[str]:
        """Return the names of the features that any rule gives the category of this name."""
        features: set[str] = set()
        for rule in self.all_rules():
            for symbol in (rule.parent, *rule.children):
                if not isinstance(symbol, WordClass) and name_of(symbol) == name:
                    features.update(feature_names(symbol))
        return features


@dataclass(frozen=True)
class _WrittenRule:
    """A rule as it stands in a file, with its words still as strings. `location` is the file and line."""

    location: str
    parent: Category
    children: tuple[Category | str, ...]
    weight: Fraction


def name_of(category: Category) -> str:
    """Return a category's name without its features, such as `NP` for `NP[NUM=pl]`."""
    return str(category.get(TYPE, ""))


def feature_names(category: Category) -> list[str]:
    """Return the names of a category's features, such as `["NUM"]` for `NP[NUM=pl]`."""
    # NLTK stores the category's name and its slash feature under keys that are not strings.
    return [key for key in category if isinstance(key, str)]


def with_features(category: Category, features: Mapping[str, object]) -> Category:
    """Return a copy of a category with these features set. A dict becomes a nested feature structure."""
    constrained = category.copy()
    for name, value in features.items():
        constrained[name] = FeatDict(value) if isinstance(value, dict) else value
    return constrained


def read_category(text: str) -> Category:
    """Parse one category, such as `NP[NUM=pl]`."""
    try:
        return _CATEGORY_READER.fromstring(text)
    except ValueError as error:
        raise GrammarError(f"'{text}' is not a category such as NP or NP[NUM=pl].") from error


def read_grammar(*paths: StrPath) -> Grammar:
    """Read one grammar from one or more files.

    The start symbol is the one that the first `% start` line names, or else the parent of the first rule.

    Raises:
        GrammarError: A line cannot be parsed, a category is used but never defined, or there are no rules.
    """
    start_symbols: list[tuple[str, Category]] = []
    rules: list[_WrittenRule] = []
    for path in paths:
        for location, line in _logical_lines(Path(path)):
            try:
                if line.startswith("%"):
                    start_symbols.append((location, _parse_start_directive(line)))
                else:
                    rules += _parse_rules(location, line)
            except (ValueError, GrammarError) as error:
                raise _syntax_error(location, line, error) from error
    if not rules:
        raise GrammarError(f"{', '.join(map(str, paths))}: there are no rules.")

    child_categories: list[tuple[str, Category]] = []
    for rule in rules:
        child_categories += [(rule.location, child) for child in rule.children if not isinstance(child, str)]
    _require_defined(start_symbols + child_categories, rules)

    start = start_symbols[0][1] if start_symbols else read_category(name_of(rules[0].parent))
    rules_use_lemmas = any(LEMMA in category for _, category in child_categories)
    return Grammar(start, _group_words_into_classes(rules, keep_lemmas=rules_use_lemmas))


def _logical_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location and text of each line that is neither blank nor a comment.

    A line that ends in a backslash is joined to the next one.
    """
    unfinished = ""
    first_line_number = 0
    # The extra empty line ends a rule whose last line has a backslash.
    for line_number, raw_line in enumerate([*read_text(path).split("\n"), ""], start=1):
        if not unfinished:
            first_line_number = line_number
        line = f"{unfinished} {raw_line.strip()}".strip()
        unfinished = ""
        if not line or line.startswith("#"):
            continue
        if line.endswith("\\"):
            unfinished = line[:-1]
        else:
            yield f"{path}, line {first_line_number}", line


def _parse_start_directive(line: str) -> Category:
    parts = line[1:].split(None, 1)
    if len(parts) != 2 or parts[0] != "start":
        raise ValueError("the only directive is `% start CATEGORY`")
    return read_category(parts[1])


def _parse_rules(location: str, line: str) -> Iterator[_WrittenRule]:
    """Yield one rule for each of a line's alternatives, which `|` separates."""
    _, productions = read_productions(line, _CATEGORY_READER.read_partial)
    for production in productions:
        parent = production.lhs().copy()
        weight = parent.pop(WEIGHT, 1)
        if type(weight) is not int or weight < 1:
            raise ValueError(f"the weight {WEIGHT} must be a whole number, 1 or more")
        # A blank word, as in `Gap -> ''`, is dropped.
        children = tuple(child for child in production.rhs() if not isinstance(child, str) or child.strip())
        yield _WrittenRule(location, parent, children, Fraction(weight))


def _syntax_error(location: str, line: str, cause: Exception) -> GrammarError:
    """Make the error for a line that cannot be parsed. The last line of NLTK's message has the reason."""
    message_lines = [text for text in str(cause).splitlines() if text.strip()]
    reason = message_lines[-1].strip(" ^")
    if " #" in line:
        reason += ". A comment needs a line of its own."
    return GrammarError(f"{location}: cannot read `{line}`: {reason}")


def _require_defined(used_categories: list[tuple[str, Category]], rules: list[_WrittenRule]) -> None:
    """Raise an error for the first `(location, category)` whose category no rule rewrites."""
    defined = {name_of(rule.parent) for rule in rules}
    for location, category in used_categories:
        name = name_of(category)
        if name not in defined:
            raise GrammarError(f"{location}: no rule defines '{name}'.{did_you_mean(name, sorted(defined))}")


def _group_words_into_classes(written_rules: list[_WrittenRule], keep_lemmas: bool) -> dict[str, list[Rule]]:
    """Return the rules by category name, with the rules of interchangeable words merged into one.

    Args:
        written_rules: The rules as they were read.
        keep_lemmas: Whether `LEMMA` stays a feature of each word's category, because some rule constrains
            it. Words with different lemmas then fall into different classes.
    """
    rules: dict[str, list[Rule]] = {}
    # Each class's category and weighted words, by the category's text and the number of words in an entry.
    classes: dict[tuple[str, int], tuple[Category, list[tuple[Word, Fraction]]]] = {}
    for rule in written_rules:
        has_only_words = rule.children and all(isinstance(child, str) for child in rule.children)
        if has_only_words:
            words = " ".join(rule.children).split()
            text = " ".join(words)
            parent = rule.parent.copy()
            lemma = parent.get(LEMMA, text)
            if not keep_lemmas:
                parent.pop(LEMMA, None)
            _, members = classes.setdefault((repr(parent), len(words)), (parent, []))
            members.append((Word(text, str(lemma)), rule.weight))
        else:
            children = tuple(
                _single_word_class(child) if isinstance(child, str) else child for child in rule.children
            )
            rules.setdefault(name_of(rule.parent), []).append(Rule(rule.parent, children, rule.weight))

    for parent, members in classes.values():
        total_weight = sum((weight for _, weight in members), Fraction())
        name = name_of(parent)
        rules.setdefault(name, []).append(Rule(parent, (WordClass(name, members),), total_weight))
    return rules


def _single_word_class(terminal: str) -> WordClass:
    """Make a class for a word that a rule spells out among categories, as in `NP -> 'the' N`."""
    text = " ".join(terminal.split())
    return WordClass(repr(text), [(Word(text, text), Fraction(1))])
