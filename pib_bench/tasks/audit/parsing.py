"""t and s of a user's task, by parsing each text with NLTK's chart parser instead of our sampler."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, product
from typing import NamedTuple

from nltk.featstruct import FeatDict, unify
from nltk.grammar import FeatureGrammar, Production
from nltk.parse.featurechart import FeatureChartParser
from nltk.tree import Tree

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import TRUTH, Truth
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.declaration import Declaration
from pib_bench.tasks.grammar.rules import Category, Grammar, WordClass, name_of

MAX_SECONDS = 30
MAX_WORDS = 60


class _Reading(NamedTuple):
    """t and s under one parse, and the places of the words that it needs to be the same, or all different."""

    truth: Truth
    same: tuple[tuple[int, int], ...] = ()
    different: tuple[int, ...] = ()


class ParsingReader:
    """Parses once for all the sentences that differ only in words of one kind."""

    def __init__(self, declaration: Declaration, grammar: Grammar) -> None:
        self._punctuation = declaration.punctuation
        self._copied, self._distinct = declaration.copied, declaration.distinct
        self._start = name_of(grammar.start)
        self._goals = {
            truth: [_constrained(grammar.start, case.features) for case in declaration.cases(truth)]
            for truth in TRUTH.values()
        }
        rules = [rule for group in grammar.rules.values() for rule in group]
        classes = [child for rule in rules for child in rule.children if isinstance(child, WordClass)]
        self._stand_ins = _stand_ins(classes)
        self._lemmas = {word.text: word.lemma for words in classes for word in words.by_text.values()}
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
        self._known: dict[tuple[str, ...], set[_Reading]] = {}

    def __call__(self, text: str) -> Truth | None:
        truths: set[Truth] = set()
        for sentences in product(*map(self._uncapitalised, text.split(PAIR_SEPARATOR))):
            words = list(chain(*sentences))
            if all(word in self._stand_ins for word in words):
                readings = self._readings(tuple(self._stand_ins[word] for word in words))
                truths |= {reading.truth for reading in readings if self._fits(reading, words)}
        return truths.pop() if len(truths) == 1 else None

    def _uncapitalised(self, sentence: str) -> list[list[str]]:
        first, *rest = sentence.removesuffix(self._punctuation).split() or [""]
        return [[opening, *rest] for opening in self._openings.get(first, ())]

    def _fits(self, reading: _Reading, words: list[str]) -> bool:
        def lemma(place: int) -> str:
            return self._lemmas.get(words[place], words[place])

        distinct = len(set(map(lemma, reading.different))) == len(reading.different)
        return distinct and all(lemma(one) == lemma(other) for one, other in reading.same)

    def _readings(self, words: tuple[str, ...]) -> set[_Reading]:
        if words not in self._known:
            try:
                chart = self._parser.chart_parse(words)
            except TimeoutError as error:
                raise PibBenchError(
                    f'Parsing "{" ".join(words)}" took over {MAX_SECONDS} s. '
                    "Look for a rule that can apply to its own result without adding a word."
                ) from error
            edges = chart.select(start=0, end=len(words), is_complete=True)
            roots = [e for e in edges if not isinstance(e.lhs(), str) and name_of(e.lhs()) == self._start]
            found = [
                (truth, root)
                for truth, goals in self._goals.items()
                for root in roots
                if any(unify(root.lhs(), goal) for goal in goals)
            ]
            # Only copies need the trees, of which an ambiguous grammar has very many.
            self._known[words] = (
                {self._with_copies(t, tree) for t, root in found for tree in chart.trees(root, complete=True)}
                if self._copied
                else {_Reading(truth) for truth, _ in found}
            )
        return self._known[words]

    def _with_copies(self, truth: Truth, tree: Tree) -> _Reading:
        firsts: dict[tuple[str, int], int] = {}
        sizes: Counter[tuple[int, ...]] = Counter()
        same, different = [], []
        for place, path in enumerate(tree.treepositions("leaves")):
            above = {path[:depth]: name_of(tree[path[:depth]].label()) for depth in range(len(path))}
            first = place
            if phrase := next((at for at, name in above.items() if name in self._copied), None):
                first = firsts.setdefault((above[phrase], sizes[phrase]), place)
                sizes[phrase] += 1
            if first != place:
                same.append((first, place))
            # A word hangs from its class, and that from its category.
            elif above[path[:-2]] in self._distinct and len(tree[path[:-2]].leaves()) == 1:
                different.append(place)
        return _Reading(truth, tuple(same), tuple(different))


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
