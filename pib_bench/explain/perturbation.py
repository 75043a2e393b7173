"""`explain perturb`: behavioural tests in the manner of CheckList (Ribeiro et al. 2020).

New sentences are sampled from a task's grammar, and edited in ways whose effect on the right feature (t) and
the shortcut (s) is known. A test fails if the prediction changes when it should stay, or the reverse.
"""

from collections.abc import Collection, Mapping, Sequence
from random import Random
from typing import Literal

from pydantic import BaseModel

from pib_bench._util.hashing import WeightedChoice, seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition, Truth
from pib_bench.tasks.grammar import Sentence, read_category
from pib_bench.tasks.grammar.shapes import PhraseFinder
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.task import Task

PERTURB_ROWS = 100
NEEDS_GRAMMAR = (
    "Perturbation edits sentences by a task's grammar, and your own data has none. "
    "`check` adds and removes a shortcut's word in it, and `explain report` runs the methods that take it."
)
# Each edit's name, and what the prediction should do under it.
_EXPECTED_RESPONSE: dict[str, Literal["stay", "change"]] = {
    "flip s": "stay",
    "flip t": "change",
    "typo": "stay",
    "swapped nouns": "stay",
    "distractor": "stay",
    "shuffled words": "change",
}
# Phrases to append. None has a noun, a verb or an NPI licensor, since each is the shortcut in some task.
_DISTRACTORS = ("once again", "here and there", "over and over", "now and then", "as always")
_NOUN_CATEGORY = "N"
_ATTEMPTS_PER_CASE = 50
_FAILURES_KEPT = 3
# A sentence, and its edited versions by the name of the edit.
Case = tuple[str, dict[str, str]]


class Failure(BaseModel):
    """A sentence before and after an edit to which the model responded wrongly, with both predictions."""

    before: str
    after: str
    prediction_before: int
    prediction_after: int


class Behaviour(BaseModel):
    """The result of testing one kind of edit.

    Attributes:
        name: The edit, such as `flip s` or `typo`.
        expected: Whether the prediction should `stay` or `change`.
        cases: The number of sentences that the edit applied to. For `shuffled words`, only acceptable
            sentences that the model accepts are counted.
        failure_rate: The fraction of them on which the model failed. None if there were none.
        examples: A few of the failures, chosen at random.
    """

    name: str
    expected: Literal["stay", "change"]
    cases: int
    failure_rate: float | None
    examples: list[Failure]


class Perturbation(TunedExplanation):
    """The result of `perturb`: how often the model responds wrongly to each kind of edit.

    Attributes:
        tests: The failure rate for each kind of edit, with examples.
    """

    method: Literal["perturb"] = "perturb"
    tests: list[Behaviour]


def require_grammar(task: Task, _: Backbone) -> None:
    """Raise `PibBenchError` unless the task's sentences come from a grammar."""
    if task.own_data:
        raise PibBenchError(NEEDS_GRAMMAR)
    if not isinstance(task, GrammarTask):
        raise PibBenchError(f"Perturbation does not apply: {task.name} has no grammar to edit sentences by.")


def measure_perturbation(tuning: FineTuning) -> Perturbation:
    """Sample and edit sentences that the model was not trained on, and test its predictions on them."""
    assert isinstance(tuning.task, GrammarTask)
    editor = SentenceEditor(tuning.task)
    training_texts = set(tuning.job.train.texts)
    cases = []
    for partition in tuning.task_rows.partitions:
        cases += editor.cases(partition, tuning.rows_per_partition, training_texts)
    if not cases:
        raise PibBenchError(f"The grammar of {tuning.task.name} gives no sentences beyond those trained on.")

    texts = []
    for original, edits in cases:
        texts += [original, *edits.values()]
    texts = list(dict.fromkeys(texts))
    predictions = dict(zip(texts, tuning.classifier.predict(texts), strict=True))
    tests = score_edits(cases, predictions)
    notes = [
        f"The test '{test.name}' applies to none of these sentences." for test in tests if not test.cases
    ]
    return Perturbation(**tuning.result_fields(notes), tests=tests)


def score_edits(cases: Sequence[Case], predictions: Mapping[str, int]) -> list[Behaviour]:
    """Compute the failure rate for each kind of edit, given the predicted label of every text."""
    tests = []
    for name, expected in _EXPECTED_RESPONSE.items():
        pairs = [(original, edits[name]) for original, edits in cases if name in edits]
        if name == "shuffled words":
            # A model that rejects the original sentence is right to reject the shuffled one too.
            pairs = [(before, after) for before, after in pairs if predictions[before]]
        failures = []
        for before, after in pairs:
            response = "stay" if predictions[before] == predictions[after] else "change"
            if response != expected:
                failures.append(
                    Failure(
                        before=before,
                        after=after,
                        prediction_before=predictions[before],
                        prediction_after=predictions[after],
                    )
                )
        tests.append(
            Behaviour(
                name=name,
                expected=expected,
                cases=len(pairs),
                failure_rate=len(failures) / len(pairs) if pairs else None,
                examples=shuffled(failures, seeded_random(name))[:_FAILURES_KEPT],
            )
        )
    return tests


class SentenceEditor:
    """Samples new sentences from a task's grammar, and makes the edited versions of each."""

    def __init__(self, task: GrammarTask) -> None:
        declaration = task.declaration
        self._declaration = declaration
        self._sampler = declaration.sampler(task.grammar())
        feature_categories = [*declaration.target.words, *declaration.spurious.words]
        self._feature_token_finder = PhraseFinder(
            [read_category(category) for category in feature_categories]
        )
        # For each combination of t and s, the sampler's constraints that give it, with their probabilities.
        self._goals = {
            truth: [(self._sampler.goal(case.features), case.share) for case in declaration.cases(truth)]
            for truth in TRUTH.values()
        }

    def cases(self, partition: Partition, count: int, seen: Collection[str]) -> list[Case]:
        """Sample up to `count` distinct sentences of a partition, each with its edited versions.

        A sentence is skipped if it, or any of its versions, is among the texts `seen` in training.
        """
        truth = TRUTH[partition]
        rng = seeded_random("perturb", self._declaration.name, partition)
        goals = WeightedChoice([(goal, share) for goal, share in self._goals[truth] if share])
        edits_by_text: dict[str, dict[str, str]] = {}
        for _ in range(_ATTEMPTS_PER_CASE * count):
            if len(edits_by_text) == count:
                break
            sentence = self._sampler.sample(rng, goals.draw(rng))
            text = self._declaration.written(sentence.text, sentence.shape)
            edits = self._make_edits(sentence, truth, rng)
            if not any(version in seen for version in (text, *edits.values())):
                edits_by_text[text] = edits
        return list(edits_by_text.items())

    def _make_edits(self, sentence: Sentence, truth: Truth, rng: Random) -> dict[str, str]:
        """Return the sentence's text after each edit that applies to it and changes it."""
        flips = {
            "flip s": self._closest_sentence(sentence, Truth(truth.t, not truth.s), rng),
            "flip t": self._closest_sentence(sentence, Truth(not truth.t, truth.s), rng),
        }
        rewordings = {
            "typo": self._add_typo(sentence, rng),
            "swapped nouns": _replace_nouns(sentence, self._sampler.copies(sentence.shape), rng),
            "distractor": f"{sentence.text} {shuffled(_DISTRACTORS, rng)[0]}",
            # Shuffling an unacceptable sentence would not change its label.
            "shuffled words": " ".join(shuffled(sentence.text.split(), rng)) if truth.t else None,
        }
        if self._declaration.pair:
            # In a pair of sentences, either edit could change how one relates to the other.
            del rewordings["distractor"], rewordings["shuffled words"]

        edits = {}
        for name, flipped in flips.items():
            if flipped and flipped.text != sentence.text:
                edits[name] = self._declaration.written(flipped.text, flipped.shape)
        for name, text in rewordings.items():
            if text and text != sentence.text:
                edits[name] = self._declaration.written(text, sentence.shape)
        return edits

    def _closest_sentence(self, sentence: Sentence, truth: Truth, rng: Random) -> Sentence | None:
        """Return the most similar sentence that has these values of t and s, if the grammar has one."""
        goals = [goal for goal, _ in self._goals[truth]]
        return self._sampler.closest(sentence, goals, rng) if goals else None

    def _add_typo(self, sentence: Sentence, rng: Random) -> str | None:
        """Swap two adjacent inner letters of a word that expresses neither feature, if there is one."""
        words = sentence.text.split()
        feature_positions = self._feature_token_finder.positions(sentence.shape)
        candidates = []
        for position, word in enumerate(words):
            if position in feature_positions:
                continue
            for letter in range(1, len(word) - 2):
                if word[letter] != word[letter + 1]:
                    candidates.append((position, letter))
        if not candidates:
            return None
        position, letter = shuffled(candidates, rng)[0]
        word = words[position]
        words[position] = word[:letter] + word[letter + 1] + word[letter] + word[letter + 2 :]
        return " ".join(words)


def _replace_nouns(sentence: Sentence, copies: dict[int, int], rng: Random) -> str:
    """Replace nouns with others that have the same grammatical features, so that t and s do not change.

    A noun stays if it has no unused alternative. `copies` maps the position of a word that must repeat
    another word to the position of that original.
    """
    used_lemmas = {word.lemma for word in sentence.words}
    words = []
    for slot, word in zip(sentence.shape.slots, sentence.words, strict=True):
        alternatives = [other for other in slot.words.items if other.lemma not in used_lemmas]
        if slot.category == _NOUN_CATEGORY and alternatives:
            word = shuffled(alternatives, rng)[0]
        used_lemmas.add(word.lemma)
        words.append(word)
    for copy, original in copies.items():
        words[copy] = sentence.shape.slots[copy].form_of(words[original]) or words[copy]
    return " ".join(word.text for word in words)
