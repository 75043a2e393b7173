"""Draw sentences, and their minimal pairs, from a feature grammar."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from nltk.featstruct import FeatDict

from pib_bench._util.hashing import WeightedChoice
from pib_bench.errors import did_you_mean
from pib_bench.tasks.grammar.copies import find_copies
from pib_bench.tasks.grammar.edits import Editor
from pib_bench.tasks.grammar.forest import Forest, Node
from pib_bench.tasks.grammar.rules import Category, Grammar, GrammarError, Word, WordClass, name_of
from pib_bench.tasks.grammar.shapes import Shape, Shapes

DEFAULT_MAX_DEPTH = 16
_MAX_REDRAWS = 1000
_TREEBANK_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"})
Goal = WeightedChoice[Node]


@dataclass(frozen=True)
class Sentence:
    shape: Shape
    words: list[Word]

    @property
    def text(self) -> str:
        return " ".join([word.text for word in self.words])

    @property
    def brackets(self) -> str:
        """The tree in Penn Treebank notation."""
        return self.shape.brackets.format(*[word.text.translate(_TREEBANK_ESCAPES) for word in self.words])


class Sampler:
    """Draws only sentences whose features unify, in trees of at most `max_depth` levels.

    No lemma occurs twice among a sentence's words of the `distinct` categories, except that
    each phrase of a `copied` category has the words of the first.
    """

    def __init__(
        self,
        grammar: Grammar,
        max_depth: int = DEFAULT_MAX_DEPTH,
        distinct: Collection[str] = (),
        copied: Collection[str] = (),
    ) -> None:
        self._grammar = grammar
        self._max_depth = max_depth
        self._distinct = frozenset(distinct)
        self._copied = frozenset(copied)
        self._forest = Forest(grammar, max_depth)
        self._start_features = sorted(grammar.features_of(name_of(grammar.start)))
        self._shapes = Shapes()
        self._editor = Editor(self._shapes)

    def goal(self, features: Mapping[str, Any] | None = None) -> Goal:
        """Return the sentences whose start symbol has these features."""
        start = self._start(features or {})
        nodes = self._forest.solve(start)
        if not nodes:
            raise GrammarError(f"The grammar has no sentence for {start!r} within depth {self._max_depth}.")
        return WeightedChoice([(node, node.chance) for node in nodes])

    def derives(self, features: Mapping[str, Any]) -> bool:
        return bool(self._forest.solve(self._start(features)))

    def _start(self, features: Mapping[str, Any]) -> Category:
        start = self._grammar.start.copy()
        for feature, value in features.items():
            # Unification would accept a misspelt feature and constrain nothing.
            if feature not in self._start_features:
                hint = did_you_mean(feature, self._start_features)
                raise GrammarError(f"No rule gives {name_of(start)} the feature '{feature}'.{hint}")
            start[feature] = FeatDict(value) if isinstance(value, dict) else value
        return start

    def sample(self, rng: Random, goal: Goal) -> Sentence:
        shape = self._shapes.draw(goal.draw(rng), rng)
        return self._fill(shape, [None] * len(shape.slots), rng)

    def closest(self, sentence: Sentence, goals: Sequence[Goal], rng: Random) -> Sentence:
        """Find the sentence of any of the goals that needs the fewest changes to this one."""
        nodes = tuple([node for goal in goals for node in goal.items])
        shape, sources = self._editor.closest(nodes, sentence.shape)
        # A copy's word is still in the sentence, so no new slot may take it.
        staying = {*sources, *self.copies(sentence.shape)}
        dropped = [word for index, word in enumerate(sentence.words) if index not in staying]
        kept = [
            _reuse(dropped, slot) if source is None else slot.form_of(sentence.words[source])
            for slot, source in zip(shape.slots, sources, strict=True)
        ]
        return self._fill(shape, kept, rng)

    def copies(self, shape: Shape) -> dict[int, int]:
        """Return, for each slot that repeats an earlier one, that earlier slot."""
        return find_copies(shape, self._copied)

    def _fill(self, shape: Shape, kept: Sequence[Word | None], rng: Random) -> Sentence:
        slots = list(zip(shape.slots, kept, strict=True))
        used = {word.lemma for slot, word in slots if word and slot.category in self._distinct}
        copies = self.copies(shape)
        words: list[Word] = []
        for index, (slot, word) in enumerate(slots):
            if index in copies:
                words.append(_copy(words[copies[index]], slot))
            else:
                words.append(word or self._draw_word(slot, used, rng))
        return Sentence(shape, words)

    def _draw_word(self, slot: WordClass, used: set[str], rng: Random) -> Word:
        if slot.category not in self._distinct:
            return slot.draw(rng)
        for _ in range(_MAX_REDRAWS):
            word = slot.draw(rng)
            if word.lemma not in used:
                used.add(word.lemma)
                return word
        raise GrammarError(f"{slot.category} has too few words to fill a sentence without repeating one.")


def _copy(word: Word, slot: WordClass) -> Word:
    if (form := slot.form_of(word)) is None:
        raise GrammarError(
            f"A copy of '{word.text}' must be a {slot.category} that has no form of it. "
            "Give both phrases the same features."
        )
    return form


def _reuse(dropped: list[Word], slot: WordClass) -> Word | None:
    """Take a word that the edit dropped elsewhere, so that a moved phrase keeps its words."""
    for index, word in enumerate(dropped):
        if form := slot.form_of(word):
            del dropped[index]
            return form
    return None
