"""t and s of a user's task, by parsing each text with NLTK's chart parser instead of our sampler."""

from collections import defaultdict
from collections.abc import Mapping

from nltk.featstruct import FeatDict, unify
from nltk.grammar import FeatureGrammar, Production
from nltk.parse.featurechart import FeatureChartParser

from pib_bench.data.declaration import Declaration
from pib_bench.errors import PibBenchError
from pib_bench.grammar.rules import Category, Grammar, WordClass, name_of
from pib_bench.schema.partitions import TRUTH, Truth

MAX_SECONDS = 30
MAX_WORDS = 60


class ParsingReader:
    """Parses once for all the sentences that differ only in words of one kind."""

    def __init__(self, declaration: Declaration, grammar: Grammar) -> None:
        self._punctuation = declaration.punctuation
        self._start = name_of(grammar.start)
        self._goals = {
            truth: [_constrained(grammar.start, case.features) for case in declaration.cases(truth)]
            for truth in TRUTH.values()
        }
        rules = [rule for group in grammar.rules.values() for rule in group]
        classes = [child for rule in rules for child in rule.children if isinstance(child, WordClass)]
        self._stand_ins = _stand_ins(classes)
        names = {words: Category(f"_words{number}") for number, words in enumerate(classes)}
        productions = [
            Production(rule.parent, [names[c] if isinstance(c, WordClass) else c for c in rule.children])
            for rule in rules
        ]
        productions += [
            Production(name, phrase)
            for words, name in names.items()
            for phrase in sorted(
                {tuple(self._stand_ins[word] for word in text.split()) for text in words.by_text}
            )
        ]
        self._parser = FeatureChartParser(FeatureGrammar(grammar.start, productions), max_time=MAX_SECONDS)
        self._openings: dict[str, set[str]] = defaultdict(set)
        for word in self._stand_ins:
            self._openings[word[:1].upper() + word[1:]].add(word)
        self._known: dict[tuple[str, ...], set[Truth]] = {}

    def __call__(self, text: str) -> Truth | None:
        first, *rest = text.removesuffix(self._punctuation).split() or [""]
        readings: set[Truth] = set()
        for opening in self._openings.get(first, ()):
            if all(word in self._stand_ins for word in rest):
                readings |= self._readings(tuple(self._stand_ins[word] for word in (opening, *rest)))
        return readings.pop() if len(readings) == 1 else None

    def _readings(self, words: tuple[str, ...]) -> set[Truth]:
        if words not in self._known:
            try:
                chart = self._parser.chart_parse(words)
            except TimeoutError as error:
                raise PibBenchError(
                    f'Parsing "{" ".join(words)}" took over {MAX_SECONDS} s. '
                    "Look for a rule that can apply to its own result without adding a word."
                ) from error
            edges = chart.select(start=0, end=len(words), is_complete=True)
            roots = [edge.lhs() for edge in edges if not isinstance(edge.lhs(), str)]
            self._known[words] = {
                truth
                for truth, goals in self._goals.items()
                if any(unify(root, goal) for root in roots if name_of(root) == self._start for goal in goals)
            }
        return self._known[words]


def _constrained(start: Category, features: Mapping[str, object]) -> Category:
    goal = start.copy()
    goal.update(
        {name: FeatDict(value) if isinstance(value, dict) else value for name, value in features.items()}
    )
    return goal


def _stand_ins(classes: list[WordClass]) -> dict[str, str]:
    """Return, for each word, the first that has exactly its classes.

    A word of a longer phrase stands for itself.
    """
    places: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for number, words in enumerate(classes):
        for text in words.by_text:
            for word in text.split():
                places[word].add((number, word if words.length > 1 else ""))
    firsts: dict[frozenset[tuple[int, str]], str] = {}
    return {word: firsts.setdefault(frozenset(kind), word) for word, kind in places.items()}
