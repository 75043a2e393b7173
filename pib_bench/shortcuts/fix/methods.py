"""Train a classifier in each of `fix`'s ways, and leave it with the weights of the one that is chosen."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.partitions import Fold
from pib_bench.shortcuts.fix.last_layer import retrain_last_layer
from pib_bench.shortcuts.fix.model import Reading, TrainableClassifier
from pib_bench.shortcuts.fix.result import FixSettings, Method
from pib_bench.shortcuts.fix.rows import balanced_passes, plain_passes
from pib_bench.shortcuts.fix.scoring import Marks, by_partition, choose, expected_worst
from pib_bench.shortcuts.fix.training import train
from pib_bench.tables.folds import PlacedRow

_log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """Each method's marks, and its scores for the test rows."""

    marks: dict[Method, Marks]
    test_logits: dict[Method, Tensor]
    chosen: Method


def train_methods(
    classifier: TrainableClassifier,
    folds: Mapping[Fold, Sequence[PlacedRow]],
    outputs: Mapping[str, int],
    settings: FixSettings,
) -> Trained:
    """Train every method from the same weights and for the same number of steps."""
    rows, validation, test = folds["train"], folds["validation"], folds["test"]
    labels = {
        fold: torch.tensor([outputs[placed.row.label] for placed in folds[fold]], dtype=torch.long)
        for fold in folds
    }

    def read() -> list[Reading]:
        _log.info("%s", f"Classifying {len(validation):,} validation and {len(test):,} test rows...")
        return [classifier.read([placed.row.texts for placed in held]) for held in (validation, test)]

    def right(logits: Tensor, fold: Fold) -> list[bool]:
        return (logits.argmax(dim=1) == labels[fold]).tolist()

    kept = classifier.weights()
    train(classifier, "plain", plain_passes(rows, settings.passes, settings.seed), outputs, settings)
    plain = read()
    # The trained weights take the place of the first ones, so that memory holds one copy.
    kept, start = classifier.weights(), kept
    classifier.model.load_state_dict(start)
    del start
    passes = balanced_passes(rows, len(outputs), settings.passes, settings.seed)
    train(classifier, "balanced", passes, outputs, settings)
    logits: dict[Method, list[Tensor]] = {
        "plain": [reading.logits for reading in plain],
        "balanced": [reading.logits for reading in read()],
    }
    if any(row.partition in COUNTERPARTS for row in validation):
        _log.info("Retraining the last layer...")
        has_bias = classifier.last_layer.bias is not None
        change, held_out = retrain_last_layer(
            validation, plain[0], labels["validation"], has_bias, settings.seed
        )
        logits["last_layer"] = [held_out, change.logits(plain[1])]

    marks = {name: Marks(right(one, "validation"), right(two, "test")) for name, (one, two) in logits.items()}
    chosen = choose(
        {name: expected_worst(by_partition(validation, marks[name].validation)) for name in marks}
    )
    if chosen != "balanced":
        classifier.model.load_state_dict(kept)
    if chosen == "last_layer":
        change.add_to(classifier.last_layer)
    return Trained(marks, {name: both[1] for name, both in logits.items()}, chosen)
