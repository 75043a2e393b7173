"""New sentences of a task, each with edits whose effect on t and s is known."""

from collections.abc import Collection
from random import Random
from typing import Literal

from pib_bench._util.hashing import WeightedChoice, seeded_random, shuffled
from pib_bench.results.partitions import TRUTH, Partition, Truth
from pib_bench.tasks.grammar import Sentence, read_category
from pib_bench.tasks.grammar.shapes import Finder
from pib_bench.tasks.grammar_task import GrammarTask

EXPECTED: dict[str, Literal["stay", "change"]] = {
    "flip s": "stay",
    "flip t": "change",
    "typo": "stay",
    "swapped nouns": "stay",
    "distractor": "stay",
    "shuffled words": "change",
}
# With no noun, verb or licensor, since one of those carries s in some task.
_DISTRACTORS = ("once again", "here and there", "over and over", "now and then", "as always")
_NOUN = "N"
_TRIES = 50
# The sentence, and its text under each edit that applies to it.
Case = tuple[str, dict[str, str]]


class Editing:
    def __init__(self, task: GrammarTask) -> None:
        self._task = declared = task.declaration
        self._sampler = declared.sampler(task.grammar())
        self._carriers = Finder(list(map(read_category, [*declared.target.words, *declared.spurious.words])))
        self._goals = {
            truth: [(self._sampler.goal(case.features), case.share) for case in declared.cases(truth)]
            for truth in TRUTH.values()
        }

    def cases(self, partition: Partition, count: int, seen: Collection[str]) -> list[Case]:
        """Draw up to `count` distinct cases, with no text among those `seen` in training."""
        truth, rng = TRUTH[partition], seeded_random("perturb", self._task.name, partition)
        goals = WeightedChoice([(goal, share) for goal, share in self._goals[truth] if share])
        found: dict[str, dict[str, str]] = {}
        for _ in range(_TRIES * count):
            if len(found) == count:
                break
            sentence = self._sampler.sample(rng, goals.draw(rng))
            text, edits = self._task.written(sentence.text, sentence.shape), self._edits(sentence, truth, rng)
            if not any(version in seen for version in (text, *edits.values())):
                found[text] = edits
        return list(found.items())

    def _edits(self, sentence: Sentence, truth: Truth, rng: Random) -> dict[str, str]:
        flipped = {
            "flip s": self._flipped(sentence, Truth(truth.t, not truth.s), rng),
            "flip t": self._flipped(sentence, Truth(not truth.t, truth.s), rng),
        }
        edited = {
            "typo": self._mistyped(sentence, rng),
            "swapped nouns": _with_other_nouns(sentence, self._sampler.copies(sentence.shape), rng),
            "distractor": f"{sentence.text} {shuffled(_DISTRACTORS, rng)[0]}",
            # An unacceptable sentence would stay so.
            "shuffled words": " ".join(shuffled(sentence.text.split(), rng)) if truth.t else None,
        }
        if self._task.pair:
            # Either could change what one sentence says of the other.
            del edited["distractor"], edited["shuffled words"]
        versions = {name: (new.text, new.shape) for name, new in flipped.items() if new}
        versions |= {name: (text, sentence.shape) for name, text in edited.items() if text}
        return {name: self._task.written(*new) for name, new in versions.items() if new[0] != sentence.text}

    def _flipped(self, sentence: Sentence, truth: Truth, rng: Random) -> Sentence | None:
        goals = [goal for goal, _ in self._goals[truth]]
        return self._sampler.closest(sentence, goals, rng) if goals else None

    def _mistyped(self, sentence: Sentence, rng: Random) -> str | None:
        """Swap two inner letters, in a word that carries neither feature."""
        words, carriers = sentence.text.split(), self._carriers.positions(sentence.shape)
        places = [
            (position, letter)
            for position, word in enumerate(words)
            for letter in range(1, len(word) - 2)
            if position not in carriers and word[letter] != word[letter + 1]
        ]
        if not places:
            return None
        position, letter = shuffled(places, rng)[0]
        word = words[position]
        words[position] = word[:letter] + word[letter + 1] + word[letter] + word[letter + 2 :]
        return " ".join(words)


def _with_other_nouns(sentence: Sentence, copies: dict[int, int], rng: Random) -> str:
    """Replace each noun by one that the grammar treats alike, so t and s stay."""
    used, words = {word.lemma for word in sentence.words}, []
    for slot, word in zip(sentence.shape.slots, sentence.words, strict=True):
        others = [other for other in slot.words.items if other.lemma not in used]
        new = shuffled(others, rng)[0] if slot.category == _NOUN and others else word
        used.add(new.lemma)
        words.append(new)
    for copy, original in copies.items():
        words[copy] = sentence.shape.slots[copy].form_of(words[original]) or words[copy]
    return " ".join(word.text for word in words)
