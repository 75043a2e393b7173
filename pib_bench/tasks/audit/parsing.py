"""Recompute the labels of a user's task by parsing each text with the task's own grammar.

The parser is NLTK's chart parser, so the result does not depend on the sampler that generated the texts. It
reveals a sentence that the grammar derives under two labels, but not a rule that is bad English.

Parsing is slow, so each word is first replaced by a *representative*: one fixed word among those that the
grammar treats alike. "The king sleeps" and "The nun swims" are then parsed once between them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

from nltk.featstruct import unify
from nltk.grammar import FeatureGrammar, Production
from nltk.parse.featurechart import FeatureChart, FeatureChartParser, FeatureTreeEdge
from nltk.tree import Tree

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PAIR_SEPARATOR, TRUTH, Truth
from pib_bench.tasks.declaration import Declaration
from pib_bench.tasks.grammar.rules import Category, Grammar, WordClass, name_of, with_features

# The limits for parsing one text.
MAX_SECONDS = 30
MAX_WORDS = 60
# The child indices that lead from the root of an NLTK tree to one of its nodes.
_TreePath = tuple[int, ...]


class _Parse(NamedTuple):
    """One parse of a text's representative words, and the conditions that it puts on the real words.

    Attributes:
        truth: Whether the target feature t and the shortcut s hold under this parse.
        equal_positions: Pairs of positions whose words must have the same lemma, because one is a copy.
        distinct_positions: Positions whose words must all have different lemmas.
    """

    truth: Truth
    equal_positions: tuple[tuple[int, int], ...] = ()
    distinct_positions: tuple[int, ...] = ()


class ParsingChecker:
    """A callable that parses a text to work out whether it has a task's target feature t and shortcut s.

    Args:
        declaration: The task's settings, which say which features of a sentence make t and s hold.
        grammar: The task's grammar.
    """

    def __init__(self, declaration: Declaration, grammar: Grammar) -> None:
        self._declaration = declaration
        self._start_name = name_of(grammar.start)
        self._start_symbols_by_truth = {
            truth: [with_features(grammar.start, case.features) for case in declaration.cases(truth)]
            for truth in TRUTH.values()
        }

        word_classes = _list_word_classes(grammar)
        self._representatives = _choose_representatives(word_classes)
        nltk_grammar = _to_nltk_grammar(grammar, word_classes, self._representatives)
        self._parser = FeatureChartParser(nltk_grammar, max_time=MAX_SECONDS)
        self._parse_cache: dict[tuple[str, ...], set[_Parse]] = {}

        self._lemmas: dict[str, str] = {}
        for word_class in word_classes:
            for text, word in word_class.by_text.items():
                self._lemmas[text] = word.lemma
        self._words_by_capitalised_form: dict[str, set[str]] = defaultdict(set)
        for text in self._representatives:
            self._words_by_capitalised_form[text[:1].upper() + text[1:]].add(text)

    def __call__(self, text: str) -> Truth | None:
        """Return the values of t and s, or None if the text has no parse or its parses disagree on them."""
        truths: set[Truth] = set()
        spellings_by_sentence = [self._lexicon_spellings(sentence) for sentence in text.split(PAIR_SEPARATOR)]
        for sentences in product(*spellings_by_sentence):
            words = list(chain(*sentences))
            if not all(word in self._representatives for word in words):
                continue
            for parse in self._parses(tuple(self._representatives[word] for word in words)):
                if self._words_fit(parse, words):
                    truths.add(parse.truth)
        return truths.pop() if len(truths) == 1 else None

    def _lexicon_spellings(self, sentence: str) -> list[list[str]]:
        """Undo a sentence's punctuation and capital, and return each word list that it may come from.

        There are two if the grammar has its first word in both cases, such as "bill" and "Bill".
        """
        words = sentence.removesuffix(self._declaration.punctuation).split()
        if not words:
            return []
        first_words = self._words_by_capitalised_form.get(words[0], ())
        return [[first_word, *words[1:]] for first_word in first_words]

    def _words_fit(self, parse: _Parse, words: list[str]) -> bool:
        """Return whether a text's real words repeat and differ where a parse requires them to."""
        lemmas = [self._lemmas.get(word, word) for word in words]
        distinct_lemmas = {lemmas[position] for position in parse.distinct_positions}
        if len(distinct_lemmas) != len(parse.distinct_positions):
            return False
        return all(lemmas[original] == lemmas[copy] for original, copy in parse.equal_positions)

    def _parses(self, words: tuple[str, ...]) -> set[_Parse]:
        """Return every parse of these representative words that belongs to a partition of the task."""
        if words in self._parse_cache:
            return self._parse_cache[words]
        try:
            chart = self._parser.chart_parse(words)
        except TimeoutError as error:
            raise PibBenchError(
                f'Parsing "{" ".join(words)}" took over {MAX_SECONDS} s. '
                "Look for a rule that can apply to its own result without adding a word."
            ) from error

        parses = set()
        for truth, root in self._matching_roots(chart, len(words)):
            # An ambiguous grammar has very many trees, so they are listed only if copies must be checked.
            if self._declaration.copied:
                for tree in chart.trees(root, complete=True):
                    parses.add(self._parse_with_copies(truth, tree))
            else:
                parses.add(_Parse(truth))
        self._parse_cache[words] = parses
        return parses

    def _matching_roots(self, chart: FeatureChart, length: int) -> Iterator[tuple[Truth, FeatureTreeEdge]]:
        """Yield `(truth, edge)` for each whole-sentence edge and each value of t and s that it allows."""
        for edge in chart.select(start=0, end=length, is_complete=True):
            category = edge.lhs()
            if isinstance(category, str) or name_of(category) != self._start_name:
                continue
            for truth, start_symbols in self._start_symbols_by_truth.items():
                if any(unify(category, start_symbol) for start_symbol in start_symbols):
                    yield truth, edge

    def _parse_with_copies(self, truth: Truth, tree: Tree) -> _Parse:
        """Find the words of a tree that must repeat an earlier word, and those that must all be different."""
        # Where the first phrase of a copied category has its words, by category and index within the phrase.
        original_positions: dict[tuple[str, int], int] = {}
        words_seen_in_phrase: Counter[_TreePath] = Counter()
        equal_positions = []
        distinct_positions = []
        for position, path in enumerate(tree.treepositions("leaves")):
            ancestors = {path[:depth]: name_of(tree[path[:depth]].label()) for depth in range(len(path))}
            copied_phrases = [
                phrase for phrase, name in ancestors.items() if name in self._declaration.copied
            ]
            original_position = position
            # The root, whose path is empty, cannot be a copy of anything.
            if copied_phrases and copied_phrases[0] != ():
                phrase = copied_phrases[0]
                key = (ancestors[phrase], words_seen_in_phrase[phrase])
                original_position = original_positions.setdefault(key, position)
                words_seen_in_phrase[phrase] += 1

            # A word's parent is its word class, and its grandparent is its category, such as `N`.
            category_path = path[:-2]
            if original_position != position:
                equal_positions.append((original_position, position))
            elif (
                ancestors[category_path] in self._declaration.distinct
                and len(tree[category_path].leaves()) == 1
            ):
                distinct_positions.append(position)
        return _Parse(truth, tuple(equal_positions), tuple(distinct_positions))


def _list_word_classes(grammar: Grammar) -> list[WordClass]:
    word_classes = []
    for rule in grammar.all_rules():
        word_classes += [child for child in rule.children if isinstance(child, WordClass)]
    return word_classes


def _choose_representatives(word_classes: list[WordClass]) -> dict[str, str]:
    """Map each word to the first word that belongs to exactly the same word classes.

    A word that occurs in a fixed phrase, such as "at most one", represents only itself.
    """
    memberships_by_word: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for class_index, word_class in enumerate(word_classes):
        for text in word_class.by_text:
            for word in text.split():
                # Including the word itself makes this membership unlike any other word's.
                memberships_by_word[word].add((class_index, word if word_class.length > 1 else ""))

    first_word_by_memberships: dict[frozenset[tuple[int, str]], str] = {}
    representatives = {}
    for word, memberships in memberships_by_word.items():
        representatives[word] = first_word_by_memberships.setdefault(frozenset(memberships), word)
    return representatives


def _to_nltk_grammar(
    grammar: Grammar, word_classes: list[WordClass], representatives: dict[str, str]
) -> FeatureGrammar:
    """Convert a grammar for NLTK's parser. Each word class becomes a category of representative words."""
    class_categories = {
        word_class: Category(f"_words{index}") for index, word_class in enumerate(word_classes)
    }
    productions = []
    for rule in grammar.all_rules():
        children = [
            class_categories[child] if isinstance(child, WordClass) else child for child in rule.children
        ]
        productions.append(Production(rule.parent, children))
    for word_class, category in class_categories.items():
        phrases = set()
        for text in word_class.by_text:
            phrases.add(tuple(representatives[word] for word in text.split()))
        productions += [Production(category, phrase) for phrase in sorted(phrases)]
    return FeatureGrammar(grammar.start, productions)
