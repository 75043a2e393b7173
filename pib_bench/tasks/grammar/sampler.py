"""Draw random sentences from a feature grammar, and find their minimal pairs.

A *goal* is the set of sentences whose start symbol has certain features, such as `{"NUM": "pl"}`. A sentence
is drawn in two steps: first its *shape*, which is its syntax tree without words, and then a word for each
*slot*, or leaf, of the shape. Its *minimal pair* is the most similar sentence that belongs to another goal.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from pib_bench._util.hashing import WeightedChoice
from pib_bench.errors import did_you_mean
from pib_bench.tasks.grammar.forest import Forest, Node
from pib_bench.tasks.grammar.minimal_pairs import TreeEditor
from pib_bench.tasks.grammar.rules import (
    Category,
    Grammar,
    GrammarError,
    Word,
    WordClass,
    name_of,
    with_features,
)
from pib_bench.tasks.grammar.shapes import Shape, ShapeCache, find_copied_slots

DEFAULT_MAX_DEPTH = 16
_MAX_WORD_DRAWS = 1000
_TREEBANK_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"})
# The root nodes of a goal's sentences, weighted by their probabilities.
Goal = WeightedChoice[Node]


@dataclass(frozen=True)
class Sentence:
    """A generated sentence.

    Attributes:
        shape: Its syntax tree, without the words.
        words: The word at each leaf of that tree, from left to right.
    """

    shape: Shape
    words: list[Word]

    @property
    def text(self) -> str:
        """The words joined by spaces, before capitalisation and punctuation are added."""
        return " ".join([word.text for word in self.words])

    @property
    def brackets(self) -> str:
        """The syntax tree in Penn Treebank notation, such as `(S (N dogs) (V run))`."""
        escaped_words = [word.text.translate(_TREEBANK_ESCAPES) for word in self.words]
        return self.shape.brackets.format(*escaped_words)


class Sampler:
    """Draws random sentences that satisfy all of a grammar's feature constraints.

    Args:
        grammar: The grammar to draw from.
        max_depth: The most levels that a syntax tree may have.
        distinct: The names of categories, such as `N`, whose words must all have different lemmas (dictionary
            forms) within a sentence.
        copied: The names of categories in which every later phrase repeats the words of the first one.
            Those repeats are exempt from `distinct`.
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
        self._distinct_categories = frozenset(distinct)
        self._copied_categories = frozenset(copied)
        self._forest = Forest(grammar, max_depth)
        self._start_features = sorted(grammar.features_of(name_of(grammar.start)))
        self._shapes = ShapeCache()
        self._editor = TreeEditor(self._shapes)

    def goal(self, features: Mapping[str, Any] | None = None) -> Goal:
        """Return the set of sentences whose start symbol has these features, to pass to `sample`.

        Raises:
            GrammarError: The grammar has no such sentence, or the start symbol lacks one of the features.
        """
        start = self._start_symbol(features or {})
        roots = self._forest.solve(start)
        if not roots:
            raise GrammarError(f"The grammar has no sentence for {start!r} within depth {self._max_depth}.")
        return WeightedChoice([(root, root.probability) for root in roots])

    def can_derive(self, features: Mapping[str, Any]) -> bool:
        """Return whether the grammar has any sentence whose start symbol has these features."""
        return bool(self._forest.solve(self._start_symbol(features)))

    def sample(self, rng: Random, goal: Goal) -> Sentence:
        """Draw one random sentence from a set of sentences that `goal()` returned."""
        shape = self._shapes.draw(goal.draw(rng), rng)
        return self._fill_slots(shape, [None] * len(shape.slots), rng)

    def closest(self, sentence: Sentence, goals: Sequence[Goal], rng: Random) -> Sentence:
        """Return a sentence's minimal pair: the sentence of any of the goals that needs the cheapest edits.

        Words are kept or inflected wherever possible, and `rng` draws the others.
        """
        roots: list[Node] = []
        for goal in goals:
            roots += goal.items
        new_shape, source_slots = self._editor.closest(tuple(roots), sentence.shape)

        # The original of a deleted copy is still in the sentence, so a new slot must not reuse that word.
        not_reusable = {*source_slots, *self.copies(sentence.shape)}
        deleted_words = [word for index, word in enumerate(sentence.words) if index not in not_reusable]
        kept_words = []
        for slot, source_slot in zip(new_shape.slots, source_slots, strict=True):
            if source_slot is None:
                kept_words.append(_take_deleted_word(deleted_words, slot))
            else:
                kept_words.append(slot.form_of(sentence.words[source_slot]))
        return self._fill_slots(new_shape, kept_words, rng)

    def copies(self, shape: Shape) -> dict[int, int]:
        """Map the index of each leaf that must repeat an earlier word to the index of that earlier leaf."""
        return find_copied_slots(shape, self._copied_categories)

    def _start_symbol(self, features: Mapping[str, Any]) -> Category:
        """Return the grammar's start symbol with these features set."""
        for feature in features:
            # Unification would accept a misspelt feature and constrain nothing.
            if feature not in self._start_features:
                hint = did_you_mean(feature, self._start_features)
                start_name = name_of(self._grammar.start)
                raise GrammarError(f"No rule gives {start_name} the feature '{feature}'.{hint}")
        return with_features(self._grammar.start, features)

    def _fill_slots(self, shape: Shape, kept_words: Sequence[Word | None], rng: Random) -> Sentence:
        """Choose a word for each slot of a sentence shape.

        A slot that the grammar ties to an earlier one repeats that word. Any other slot takes its item of
        `kept_words`, which a minimal pair carries over from its first sentence, or a random word if that is
        None.
        """
        slots_and_words = list(zip(shape.slots, kept_words, strict=True))
        used_lemmas = set()
        for slot, kept_word in slots_and_words:
            if kept_word is not None and slot.category in self._distinct_categories:
                used_lemmas.add(kept_word.lemma)

        originals = self.copies(shape)
        words: list[Word] = []
        for index, (slot, kept_word) in enumerate(slots_and_words):
            if index in originals:
                words.append(_copy_word(words[originals[index]], slot))
            elif kept_word is not None:
                words.append(kept_word)
            else:
                words.append(self._draw_word(slot, used_lemmas, rng))
        return Sentence(shape, words)

    def _draw_word(self, slot: WordClass, used_lemmas: set[str], rng: Random) -> Word:
        """Draw a word for a slot. In a `distinct` category, avoid `used_lemmas` and add the new lemma."""
        if slot.category not in self._distinct_categories:
            return slot.draw(rng)
        for _ in range(_MAX_WORD_DRAWS):
            word = slot.draw(rng)
            if word.lemma not in used_lemmas:
                used_lemmas.add(word.lemma)
                return word
        raise GrammarError(f"{slot.category} has too few words to fill a sentence without repeating one.")


def _copy_word(word: Word, slot: WordClass) -> Word:
    """Return the form of a word that fits a slot, such as its plural. Raise an error if there is none."""
    form = slot.form_of(word)
    if form is None:
        raise GrammarError(
            f"'{word.text}' must be copied to a {slot.category} whose features allow no form of it. "
            "Give both phrases the same features."
        )
    return form


def _take_deleted_word(deleted_words: list[Word], slot: WordClass) -> Word | None:
    """Remove the first word that fits a slot from `deleted_words`, and return its form for that slot.

    A phrase that moves is deleted in one place and inserted in another, and this lets it keep its words.
    """
    for index, word in enumerate(deleted_words):
        form = slot.form_of(word)
        if form is not None:
            del deleted_words[index]
            return form
    return None
