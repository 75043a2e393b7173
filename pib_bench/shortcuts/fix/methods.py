"""Train a classifier with each of `fix`'s methods, and keep the weights of the one that is selected.

- `plain` is ordinary fine-tuning, and `control` is the same model with tuned decision thresholds.
- `offset` (logit adjustment), `edit` (data augmentation) and `balanced` (group-balanced sampling) each
  fine-tune again from the initial weights.
- `distill` trains the user's classifier, or else `plain`, to give its own logits shifted by group.
- `last_layer` retrains the last layer of the `plain` model (DFR).

A mitigated model has its thresholds tuned too. If it still loses too much overall accuracy, it is weakened by
interpolating its weights with those of the unmitigated model (Wortsman et al. 2022, arXiv 2109.01903).
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.shortcuts.fix.baseline import tfidf_answers
from pib_bench.shortcuts.fix.checkpoints import Checkpoints
from pib_bench.shortcuts.fix.examples import distillation_examples, epoch_examples
from pib_bench.shortcuts.fix.flips import EditedCopies
from pib_bench.shortcuts.fix.last_layer import LayerChange, retrain_last_layer
from pib_bench.shortcuts.fix.model import Reading, TrainableClassifier
from pib_bench.shortcuts.fix.offsets import group_log_odds
from pib_bench.shortcuts.fix.result import RETRAINED, FixSettings, Method
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.scoring import harm_reduction
from pib_bench.shortcuts.fix.selection import Candidate, Judge, is_blind
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.shortcuts.fix.thresholds import move_thresholds, shift_by_group
from pib_bench.shortcuts.fix.training import Example, Training
from pib_bench.shortcuts.word_edits import Texts

_log = logging.getLogger(__name__)
# The values of `max_loss` at which the trade-off is reported. At 1 there is no bound.
_BOUNDS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 1)
_STRENGTHS = (1, 0.75, 0.5, 0.35, 0.2, 0.1)
Weights = dict[str, Tensor]


class Answers(NamedTuple):
    """One model's predicted class indices. -1 stands for a class of the user's model that the table lacks.

    Attributes:
        candidate: The model, with its predictions on the validation split.
        test: Its predictions on the test split.
        challenge: Its predictions on the challenge sets.
        flips: For each edited copy of a test row, whether its prediction differs from the original's.
    """

    candidate: Candidate
    test: list[int]
    challenge: list[int]
    flips: list[bool]


class Trained(NamedTuple):
    """The predictions of every method, and which method was selected.

    Attributes:
        answers: Each method's predictions.
        baseline: The predictions of the TF-IDF baseline.
        judge: What compared the methods on the validation split.
        chosen: The method whose model is saved.
        overruled: The method that the validation split selected, if it did not beat the user's classifier on
            the test split.
        test_logits: The saved model's logits on the test split, against which its files are verified.
        trade: For several values of `max_loss`, the predictions of the model that would have been selected.
        test_copies: The edited copies of test rows.
    """

    answers: dict[Method, Answers]
    baseline: Answers
    judge: Judge
    chosen: Method
    overruled: Method | None
    test_logits: Tensor
    trade: dict[float, Answers]
    test_copies: EditedCopies


class _HeldOutTexts(NamedTuple):
    """The texts that every model is run on."""

    validation: list[Texts]
    validation_copies: list[Texts]
    test: list[Texts]
    test_copies: list[Texts]
    challenge: list[Texts]


class _Outputs:
    """The classifier's outputs on the held-out texts. Each is computed on first use."""

    def __init__(self, classifier: TrainableClassifier, texts: _HeldOutTexts) -> None:
        self._classifier = classifier
        self._texts = texts

    @cached_property
    def for_selection(self) -> list[Reading]:
        """The outputs on the validation rows and on their edited copies."""
        return list(map(self._classifier.read, self._texts[:2]))

    @cached_property
    def for_results(self) -> list[Reading]:
        """The outputs on the test rows, on their edited copies, and on the challenge sets."""
        return list(map(self._classifier.read, self._texts[2:]))


class _Variant(NamedTuple):
    """A method's model at one strength. The classifier has its weights, apart from `change`.

    Attributes:
        strength: The strength.
        outputs: The classifier's outputs.
        change: Returns any update to the last layer, given a value of `max_loss`.
        validation_logits: Out-of-fold logits for the validation rows, if that update was fitted on them.
    """

    strength: float
    outputs: _Outputs
    change: Callable[[float], LayerChange | None] = lambda _: None
    validation_logits: Tensor | None = None


class Methods:
    """Trains and compares the methods, of which it selects one of the `wanted` ones or the user's model."""

    def __init__(
        self,
        classifier: TrainableClassifier,
        table: FixTable,
        settings: FixSettings,
        schedule: Schedule,
        checkpoints: Checkpoints,
        wanted: Sequence[Method],
    ) -> None:
        self._classifier = classifier
        self._table = table
        self._settings = settings
        self._training = Training(classifier, settings, schedule, checkpoints)
        self._wanted = ["original", *wanted]
        self._validation, self._test = table.held_out
        self._train_texts = [placed.row.texts for placed in table.folds["train"]]

        editors = table.word_editors
        selects_by_flips = is_blind(self._validation, settings.reduce)
        self._validation_copies = EditedCopies.of(
            table.folds["validation"], editors if selects_by_flips else []
        )
        self._test_copies = EditedCopies.of(self._test.rows, editors)
        self._texts = _HeldOutTexts(
            [placed.row.texts for placed in self._validation.rows],
            self._validation_copies.texts,
            [placed.row.texts for placed in self._test.rows],
            self._test_copies.texts,
            [row.texts for row in table.challenges.rows],
        )
        # For each value of `max_loss`, the model that each method offers.
        self._answers: dict[float, dict[Method, Answers]] = {
            bound: {} for bound in sorted({*_BOUNDS, settings.max_loss})
        }
        self._judge: Judge
        self._best: tuple[Weights, LayerChange | None, Tensor]

    def train(self) -> Trained:
        """Train `plain` and the wanted methods, and leave the classifier as the model to save."""
        classifier, wanted = self._classifier, self._wanted
        start = classifier.weights()
        original_logits = self._add_original() if classifier.original_head else []
        plain = self._train("plain")
        if not original_logits:
            reference = self._candidate("plain", 1, [reading.logits for reading in plain.for_selection])
            self._judge = Judge(self._validation, self._settings.reduce, reference)
        self._add("plain", [_Variant(1, plain)])
        if wanted[1:] != ["plain"]:
            self._add("control", [_Variant(1, plain, partial(self._thresholds, plain))])
        if "last_layer" in wanted:
            self._add("last_layer", self._last_layer_variants(plain))

        # The user's classifier is no starting point if it lacks an output for some class.
        if classifier.original_head and not classifier.has_new_outputs:
            unmitigated, teacher_logits = start, classifier.original_head.in_class_order(original_logits[0])
        else:
            unmitigated, teacher_logits = classifier.weights(), plain.for_selection[0].logits
        for method in RETRAINED:
            if method in wanted:
                classifier.model.load_state_dict(start)
                self._add(method, self._weakened_variants(self._train(method), unmitigated))
        if "distill" in wanted:
            classifier.model.load_state_dict(unmitigated)
            self._add("distill", self._weakened_variants(self._distill(teacher_logits), unmitigated))
        return self._finish(start, original_logits)

    def _finish(self, start: Weights, original_logits: Sequence[Tensor]) -> Trained:
        """Give the classifier the weights to save, and collect all predictions."""
        classifier, max_loss = self._classifier, self._settings.max_loss
        answers = self._answers[max_loss]
        chosen, overruled = self._choose(max_loss), None
        if self._fails_on_test_rows(answers[chosen]):
            chosen, overruled = "original", chosen
        if chosen == "original":
            classifier.model.load_state_dict(start)
            classifier.restore_original_head()
            test_logits = original_logits[2]
        else:
            weights, change, test_logits = self._best
            classifier.model.load_state_dict(weights)
            if change:
                change.add_to(classifier.last_layer)
        trade = {}
        for bound, offers in self._answers.items():
            if self._validation.rows and any(method in self._wanted for method in offers):
                selected = offers[self._choose(bound)]
                trade[bound] = answers["original"] if self._fails_on_test_rows(selected) else selected
        return Trained(
            answers, self._baseline(), self._judge, chosen, overruled, test_logits, trade, self._test_copies
        )

    def _choose(self, max_loss: float) -> Method:
        """Select among the methods so far, on the validation split."""
        offers = self._answers[max_loss]
        candidates = {method: offers[method].candidate for method in offers if method in self._wanted}
        return self._judge.choose(candidates, max_loss)

    def _fails_on_test_rows(self, answers: Answers) -> bool:
        """Return whether the test split shows that a model has no less harm than the user's classifier.

        If that split cannot show all of the harm, only significantly more of the rest counts.
        """
        original, reduce = self._answers[self._settings.max_loss].get("original"), self._settings.reduce
        if original is None or original is answers:
            return False
        reduction = harm_reduction(self._test, reduce, original.test, answers.test)
        if reduction is None:
            return False
        return reduction.interval[1] < 0 if is_blind(self._test, reduce) else reduction.difference <= 0

    # Training.

    def _train(self, method: Method) -> _Outputs:
        """Fine-tune from the current weights with one method."""
        own = self._validation.own_rows
        validation = list(map(Example, self._texts.validation[:own], self._validation.outputs[:own].tolist()))
        # Edited texts are not known beforehand.
        texts = None if method == "edit" else self._train_texts
        self._training.train(
            method, epoch_examples(method, self._table, self._settings.seed), validation, texts
        )
        return self._outputs(method)

    def _distill(self, validation_logits: Tensor) -> _Outputs:
        """Train the current model to give its own logits, shifted by group. It uses no training label."""
        rows = self._table.folds["train"]
        cues = [placed.row.cues for placed in rows]
        log_odds = group_log_odds(self._table.outputs(rows), cues, len(self._table.names))
        shift = shift_by_group(validation_logits, log_odds, self._judge, self._settings.max_loss)
        _log.info("%s", f"Scoring {len(rows):,} training rows for distillation...")
        logits = self._classifier.read(self._train_texts).logits
        targets = logits + torch.tensor(shift(torch.tensor(cues).T.numpy())).float()
        examples = distillation_examples(self._train_texts, targets, self._settings.seed)
        self._training.distill(examples, self._train_texts, key=targets.round(decimals=2).tolist())
        return self._outputs("distill")

    def _outputs(self, name: str) -> _Outputs:
        _log.info("%s", f"Classifying {sum(map(len, self._texts)):,} held-out rows with {name}...")
        return _Outputs(self._classifier, self._texts)

    # The models that a method offers, from the strongest to the weakest.

    def _weakened_variants(self, outputs: _Outputs, unmitigated: Weights) -> Iterator[_Variant]:
        """Yield the current model, and then load and yield models ever closer to the unmitigated one."""
        mitigated = None
        for strength in _STRENGTHS:
            if strength < 1:
                mitigated = mitigated or self._classifier.weights()
                _log.info("%s", f"That may cost too much accuracy. Trying it at {strength:.0%} strength...")
                self._classifier.model.load_state_dict(_interpolate(unmitigated, mitigated, strength))
                outputs = _Outputs(self._classifier, self._texts)
            if self._judge.is_blind:
                yield _Variant(strength, outputs)
            else:
                yield _Variant(strength, outputs, partial(self._thresholds, outputs))

    def _last_layer_variants(self, plain: _Outputs) -> Iterator[_Variant]:
        """Retrain the last layer of the ordinarily fine-tuned model, and yield ever smaller parts of that."""
        _log.info("Retraining the last layer...")
        reading, (link,) = plain.for_selection[0], self._table.links
        rows = [placed._replace(partition=link.partition(placed.row)) for placed in self._validation.rows]
        labels, has_bias = (
            torch.tensor(self._validation.outputs),
            self._classifier.last_layer.bias is not None,
        )
        change, out_of_fold = retrain_last_layer(rows, reading, labels, has_bias, self._settings.seed)
        for strength in _STRENGTHS:
            scaled = LayerChange(strength * change.weight, strength * change.bias)
            logits = reading.logits.lerp(out_of_fold, strength)
            yield _Variant(strength, plain, partial(lambda change, _: change, scaled), logits)

    def _thresholds(self, outputs: _Outputs, max_loss: float) -> LayerChange | None:
        """Tune the decision thresholds. Return None if the validation split shows none of the harm."""
        reading = outputs.for_selection[0]
        if self._judge.score(_predictions(reading.logits)) is None:
            return None
        return move_thresholds(reading, self._judge, max_loss, self._classifier.last_layer.bias is not None)

    # Recording predictions.

    def _add(self, method: Method, variants: Iterable[_Variant]) -> None:
        """Record the strongest allowed model of a method, for each value of `max_loss`.

        It stops at the first that the user's value allows, or else takes the last. If that model is the best
        so far, its weights are kept.
        """
        max_loss = self._settings.max_loss
        for variant in variants:
            proposals = {
                bound: self._propose(method, variant, bound)
                for bound, offers in self._answers.items()
                if method not in offers
            }
            for bound, (candidate, change) in proposals.items():
                if not self._judge.excess_loss(self._validation.marks(candidate.answers), bound):
                    self._answers[bound][method] = self._tested(candidate, variant, change)
            if method in self._answers[max_loss]:
                break
        candidate, change = proposals[max_loss]
        self._answers[max_loss][method] = self._tested(candidate, variant, change)
        if method in self._wanted and self._choose(max_loss) == method:
            self._best = self._classifier.weights(), change, _logits(variant.outputs.for_results[0], change)

    def _propose(
        self, method: Method, variant: _Variant, bound: float
    ) -> tuple[Candidate, LayerChange | None]:
        """Return a variant's candidate under one value of `max_loss`, and its update to the last layer."""
        change = variant.change(bound)
        logits = [_logits(reading, change) for reading in variant.outputs.for_selection]
        if variant.validation_logits is not None:
            logits[0] = variant.validation_logits
        return self._candidate(method, variant.strength, logits), change

    def _candidate(self, method: Method, strength: float, logits: Sequence[Tensor]) -> Candidate:
        answers, edited = map(_predictions, logits)
        return Candidate(method, strength, answers, self._validation_copies.flips(answers, edited))

    def _tested(self, candidate: Candidate, variant: _Variant, change: LayerChange | None) -> Answers:
        test, edited, challenge = (_predictions(_logits(one, change)) for one in variant.outputs.for_results)
        return Answers(candidate, test, challenge, self._test_copies.flips(test, edited))

    def _from_predictions(self, method: Method, predictions: Iterable[list[int]]) -> Answers:
        """Build a model's answers from its predictions on each kind of held-out texts."""
        validation, validation_edited, test, test_edited, challenge = predictions
        candidate = Candidate(
            method, 1, validation, self._validation_copies.flips(validation, validation_edited)
        )
        return Answers(candidate, test, challenge, self._test_copies.flips(test, test_edited))

    def _add_original(self) -> list[Tensor]:
        """Make the user's classifier the reference and a candidate. Return its held-out logits."""
        _log.info("%s", f"Classifying {sum(map(len, self._texts)):,} held-out rows with your model...")
        head = self._classifier.original_head
        assert head
        logits = list(map(self._classifier.original_logits, self._texts))
        answers = self._from_predictions("original", map(head.predictions, logits))
        self._judge = Judge(self._validation, self._settings.reduce, answers.candidate)
        for offers in self._answers.values():
            offers["original"] = answers
        return logits

    def _baseline(self) -> Answers:
        """Fit the TF-IDF baseline on the training rows, and predict the held-out texts."""
        _log.info("Fitting the TF-IDF baseline...")
        held_out = [texts for kind in self._texts for texts in kind]
        outputs = self._table.outputs(self._table.folds["train"])
        predictions = iter(tfidf_answers(self._train_texts, outputs, held_out))
        return self._from_predictions("plain", ([next(predictions) for _ in kind] for kind in self._texts))


def _interpolate(start: Weights, end: Weights, fraction: float) -> Weights:
    """Return the weights that lie some fraction of the way from one model to another."""
    return {
        name: tensor.lerp(end[name], fraction) if tensor.is_floating_point() else tensor
        for name, tensor in start.items()
    }


def _logits(reading: Reading, change: LayerChange | None) -> Tensor:
    """Return a model's logits after any update to its last layer."""
    return change.logits(reading) if change else reading.logits


def _predictions(logits: Tensor) -> list[int]:
    """Return the predicted class index of each row."""
    return logits.argmax(dim=1).tolist()
