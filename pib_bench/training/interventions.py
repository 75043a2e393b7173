"""Make a feature easier or harder for a model to extract, before any other training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from concept_erasure import LeaceEraser

from pib_bench._util.hashing import seeded_random
from pib_bench.models.classifier import Classifier
from pib_bench.training.learner import Example, Learner, Setup, Weights
from pib_bench.training.loop import fine_tune

# For `Setup.prepare`.
Preparation = Callable[[Classifier], None]


def primed(setup: Setup, examples: Sequence[Example]) -> tuple[Learner, Preparation]:
    """Train for one pass. Returns that learner, and what gives a new classifier its encoder but not its head.

    The new classifier's setup must have the same vocabulary.
    """

    def draw_own_head(classifier: Classifier) -> None:
        # Training fits the encoder to the head that it starts with. A later run of this seed would draw
        # that same head, and so know the feature before its first step.
        torch.manual_seed(seeded_random("priming head", setup.seed).getrandbits(32))
        other = Classifier(classifier.encoder, setup.backbone.width, setup.recipe)
        classifier.head.load_state_dict(other.head.state_dict())

    recipe = setup.recipe.model_copy(update={"passes": 1})
    learner = fine_tune(replace(setup, recipe=recipe, prepare=draw_own_head), examples)
    weights = {
        name: value for name, value in learner.trained_weights().items() if name.startswith("encoder.")
    }
    return learner, partial(_load, weights)


def erased(setup: Setup, examples: Sequence[Example]) -> Preparation:
    """Fit LEACE (Belrose et al. 2023) to the untrained pooled features. The eraser then stays fixed."""
    pooled = Learner(setup, 0).pooled([example.tokens for example in examples]).double()
    fitted = LeaceEraser.fit(pooled, torch.tensor([example.label for example in examples]).double())
    parts = (fitted.proj_left, fitted.proj_right, fitted.bias)
    eraser = LeaceEraser(*(part.float().to(setup.backbone.device) for part in parts))

    def prepare(classifier: Classifier) -> None:
        classifier.eraser = eraser

    return prepare


@torch.no_grad()
def _load(weights: Weights, classifier: Classifier) -> None:
    for name, value in weights.items():
        classifier.get_parameter(name).copy_(value)
