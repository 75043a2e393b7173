"""Train a classifier with each of `fix`'s methods, and select the best one on the validation split.

- `plain` is ordinary fine-tuning, and `control` is the same model with tuned decision thresholds.
- `offset` (logit adjustment), `edit` (data augmentation) and `balanced` (group-balanced sampling) each
fine-tune again from the initial weights, and then have their thresholds tuned too.
- `last_layer` retrains the last layer of the `plain` model (DFR).

Thresholds are tuned only if the validation split has counterexamples.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench._util.hashing import seeded_random
from pib_bench.data.folds import PlacedRow
from pib_bench.shortcuts.fix.baseline import tfidf_answers
from pib_bench.shortcuts.fix.checkpoints import Checkpoints
from pib_bench.shortcuts.fix.editing import at_random
from pib_bench.shortcuts.fix.last_layer import LayerChange, retrain_last_layer
from pib_bench.shortcuts.fix.model import Reading, TrainableClassifier
from pib_bench.shortcuts.fix.offsets import shortcut_offsets
from pib_bench.shortcuts.fix.result import TRAINED, FixSettings, Method
from pib_bench.shortcuts.fix.rows import balanced_pass, plain_pass
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.shortcuts.fix.thresholds import move_thresholds
from pib_bench.shortcuts.fix.training import Example, Training

_log = logging.getLogger(__name__)
# The values of `max_loss` at which the trade-off is reported.
_BOUNDS = (0, 0.01, 0.02, 0.05, 0.1)


class Answers(NamedTuple):
    """One method's predicted class index for each row of the validation split, test split and challenge sets.

    The index -1 stands for a class of the user's original model that the table lacks.
    """

    validation: list[int]
    test: list[int]
    challenge: list[int]


class Trained(NamedTuple):
    """The predictions of every method, and which method was selected.

    Attributes:
        answers: Each method's predictions.
        baseline: The predictions of the TF-IDF baseline.
        chosen: The selected method.
        test_logits: Its logits on the test split, against which the saved model is verified.
        trade: For several values of `max_loss`, the test predictions of the model that would have been
            selected. It is empty if the validation split has no counterexamples.
    """

    answers: dict[Method, Answers]
    baseline: Answers
    chosen: Method
    test_logits: Tensor
    trade: dict[float, list[int]]


def choose(scores: Mapping[Method, tuple[float | None, float | None]], least_accuracy: float) -> Method:
    """Select the method with the best worst-group accuracy among those with enough overall accuracy.

    If no method has enough, the one that comes closest is selected.

    Args:
        scores: Each method's expected worst-group accuracy and overall accuracy on the validation split. The
            first is None if that split has no counterexamples, and a mitigation method is then preferred to
            `plain` and `control` without evidence.
        least_accuracy: The minimum overall accuracy.
    """

    def worth(method: Method) -> tuple[float, float]:
        score, accuracy = scores[method]
        shortfall = 0 if accuracy is None else min(0, accuracy - least_accuracy + 1e-9)
        return shortfall, method not in ("plain", "control") if score is None else score

    return max(scores, key=worth)


class Methods:
    """Trains and compares the methods.

    Those that fine-tune start from the same weights, and take as many steps on the same split. `control` and
    `last_layer` adjust the `plain` model on the validation split instead.
    """

    def __init__(
        self,
        classifier: TrainableClassifier,
        table: FixTable,
        settings: FixSettings,
        schedule: Schedule,
        checkpoints: Checkpoints,
    ) -> None:
        self._classifier, self._table, self._settings = classifier, table, settings
        self._validation, test = table.held_out
        self._training = Training(classifier, settings, schedule, checkpoints)
        self._held_out_texts = [
            [placed.row.texts for placed in self._validation.rows],
            [placed.row.texts for placed in test.rows],
            [row.texts for row in table.challenges.rows],
        ]
        self._answers: dict[Method, Answers] = {}
        self._readings: dict[Method, list[Reading]] = {}
        self._plain_accuracy = 0.0
        self._best: tuple[Method, dict[str, Tensor], LayerChange | None]

    def train(self, wanted: Sequence[Method]) -> Trained:
        """Train `plain` and the `wanted` methods, and select one of the `wanted` ones.

        The classifier is left with the selected method's weights.
        """
        classifier, validation = self._classifier, self._validation
        if classifier.original_head:
            self._log_scoring("your model")
            self._answers["original"] = Answers(*map(classifier.original_predictions, self._held_out_texts))
        start = classifier.weights() if set(wanted) & set(TRAINED[1:]) else {}
        plain = self._trained("plain")
        self._plain_accuracy = validation.overall(validation.marks(_answers(plain[0].logits))) or 0
        self._add("plain", plain, None, wanted)
        if list(wanted) != ["plain"]:
            self._add("control", plain, self._thresholds(plain[0], self._settings.max_loss), wanted)
        if "last_layer" in wanted:
            self._retrain_last_layer(plain, wanted)
        for method in TRAINED[1:]:
            if method in wanted:
                classifier.model.load_state_dict(start)
                readings = self._trained(method)
                self._add(method, readings, self._thresholds(readings[0], self._settings.max_loss), wanted)
        chosen, weights, change = self._best
        classifier.model.load_state_dict(weights)
        if change:
            change.add_to(classifier.last_layer)
        bounds = sorted({*_BOUNDS, self._settings.max_loss}) if validation.has_counterexamples else []
        trade = {bound: self._under(bound) for bound in bounds}
        return Trained(
            self._answers, self._baseline(), chosen, _logits(self._readings[chosen][1], change), trade
        )

    def _under(self, bound: float) -> list[int]:
        """Return the test predictions of the model that would be selected if `max_loss` were `bound`."""
        answers, scores = dict(self._answers), {}
        for method, readings in self._readings.items():
            if method not in ("plain", "last_layer"):
                change = self._thresholds(readings[0], bound)
                answers[method] = Answers(*(_answers(_logits(reading, change)) for reading in readings))
            scores[method] = self._score(answers[method])
        return answers[choose(scores, self._plain_accuracy - bound)].test

    def _score(self, answers: Answers) -> tuple[float | None, float | None]:
        """Return a method's expected worst-group and overall accuracy on the validation split."""
        right = self._validation.marks(answers.validation)
        return self._validation.score(right), self._validation.overall(right)

    def _log_scoring(self, name: str) -> None:
        """Log that the named model is about to run on the validation, test and challenge rows."""
        _log.info("%s", f"Classifying {sum(map(len, self._held_out_texts)):,} held-out rows with {name}...")

    def _trained(self, method: Method) -> list[Reading]:
        """Fine-tune with one method, and return the outputs on the validation, test and challenge rows."""
        own = self._validation.own_rows
        validation = list(map(Example, self._held_out_texts[0][:own], self._validation.outputs[:own]))
        # Edited texts are not known beforehand.
        texts = None if method == "edit" else [placed.row.texts for placed in self._table.folds["train"]]
        self._training.train(method, self._epoch_examples(method), validation, texts)
        self._log_scoring(method)
        return list(map(self._classifier.read, self._held_out_texts))

    def _epoch_examples(self, method: Method) -> Callable[[int], list[Example]]:
        """Return a function from an epoch's number to this method's training examples for that epoch."""
        table, seed, rows = self._table, self._settings.seed, self._table.folds["train"]
        outputs = table.outputs(rows)
        examples = dict(zip(rows, map(Example, (placed.row.texts for placed in rows), outputs), strict=True))
        if method == "offset":
            cues = zip(*(placed.row.cues for placed in rows), strict=True)
            offsets = torch.from_numpy(shortcut_offsets(outputs, *cues, classes=len(table.names)))
            examples = {
                row: examples[row]._replace(offset=offset) for row, offset in zip(rows, offsets, strict=True)
            }
        order: Callable[[int], list[PlacedRow]] = partial(plain_pass, rows, seed)
        if method == "balanced":
            order = partial(balanced_pass, rows, len(table.names), seed)

        def epoch_examples(epoch: int) -> list[Example]:
            drawn = [examples[row] for row in order(epoch)]
            if method != "edit":
                return drawn
            edited = at_random(
                [row.texts for row in drawn], table.editors, seeded_random("fix edit", seed, epoch)
            )
            return [row._replace(texts=texts) for row, texts in zip(drawn, edited, strict=True)]

        return epoch_examples

    def _thresholds(self, reading: Reading, max_loss: float) -> LayerChange | None:
        """Tune the decision thresholds on the validation split. Return None if it has no counterexamples."""
        if not self._validation.has_counterexamples:
            return None
        least, has_bias = self._plain_accuracy - max_loss, self._classifier.last_layer.bias is not None
        return move_thresholds(reading, self._validation, self._table.sides, least, has_bias)

    def _retrain_last_layer(self, plain: list[Reading], wanted: Sequence[Method]) -> None:
        """Add the method `last_layer`, starting from the outputs of the ordinarily fine-tuned model."""
        _log.info("Retraining the last layer...")
        validation, (link,) = self._validation, self._table.links
        rows = [placed._replace(partition=link.partition(placed.row)) for placed in validation.rows]
        has_bias = self._classifier.last_layer.bias is not None
        change, unseen = retrain_last_layer(
            rows, plain[0], torch.tensor(validation.outputs), has_bias, self._settings.seed
        )
        self._add("last_layer", plain, change, wanted, unseen)

    def _add(
        self,
        method: Method,
        readings: list[Reading],
        change: LayerChange | None,
        wanted: Sequence[Method],
        on_validation: Tensor | None = None,
    ) -> None:
        """Record a method's predictions and, if it is the best so far, a copy of the model's weights.

        Args:
            method: The method.
            readings: The model's outputs on the validation, test and challenge rows.
            change: An update to the last layer, which is applied to those outputs.
            wanted: The methods that may be selected.
            on_validation: Out-of-fold logits to use for the validation rows instead.
        """
        first, *rest = (_logits(reading, change) for reading in readings)
        answers = Answers(*map(_answers, (first if on_validation is None else on_validation, *rest)))
        self._answers[method] = answers
        if method in wanted:
            self._readings[method] = readings
            scores = {name: self._score(self._answers[name]) for name in self._readings}
            if choose(scores, self._plain_accuracy - self._settings.max_loss) == method:
                self._best = method, self._classifier.weights(), change

    def _baseline(self) -> Answers:
        """Fit the TF-IDF baseline on the training rows, and predict validation, test and challenge rows."""
        _log.info("Fitting the TF-IDF baseline...")
        rows = self._table.folds["train"]
        train_texts = [placed.row.texts for placed in rows]
        held_out = [texts for split in self._held_out_texts for texts in split]
        predictions = iter(tfidf_answers(train_texts, self._table.outputs(rows), held_out))
        return Answers(*([next(predictions) for _ in split] for split in self._held_out_texts))


def _logits(reading: Reading, change: LayerChange | None) -> Tensor:
    """Return a model's logits after any update to its last layer."""
    return change.logits(reading) if change else reading.logits


def _answers(logits: Tensor) -> list[int]:
    """Return the predicted class index of each row."""
    return logits.argmax(dim=1).tolist()
