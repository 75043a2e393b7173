"""Make a feature easier or harder for a model to extract, before the model is fine-tuned.

Priming aims to make it easier, by first training the encoder to detect the feature. Concept erasure aims to
make it harder, by projecting out of the pooled hidden states what a linear classifier could use to detect it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from concept_erasure import LeaceEraser

from pib_bench._util.hashing import seeded_random
from pib_bench.models.classifier import Classifier
from pib_bench.training.learner import Example, Learner, Setup, Weights
from pib_bench.training.loop import fine_tune

# A function that modifies a new classifier in place before training. Pass it as `Setup.prepare`.
Preparation = Callable[[Classifier], None]


def prime_encoder(setup: Setup, examples: Sequence[Example]) -> tuple[Learner, Preparation]:
    """Fine-tune for one epoch on examples that are labelled by a feature, to make it easier to extract.

    Returns:
        The trained learner, and a function that copies its encoder, but not its head, into a new
        classifier. The new classifier's setup must have the same `vocabulary`.
    """

    def reinitialize_head(classifier: Classifier) -> None:
        # Training adapts the encoder to the head's initial parameters. A later run with this seed would
        # start from that same head, and so would detect the feature before its first step.
        torch.manual_seed(seeded_random("priming head", setup.seed).getrandbits(32))
        reseeded = Classifier(classifier.encoder, setup.backbone.width, setup.recipe)
        classifier.head.load_state_dict(reseeded.head.state_dict())

    one_epoch = setup.recipe.model_copy(update={"passes": 1})
    learner = fine_tune(replace(setup, recipe=one_epoch, prepare=reinitialize_head), examples)
    encoder_weights = {
        name: weight for name, weight in learner.trained_weights().items() if name.startswith("encoder.")
    }
    return learner, partial(_load_weights, encoder_weights)


def fit_leace_eraser(setup: Setup, examples: Sequence[Example]) -> Preparation:
    """Fit a linear projection that erases a feature from the pooled states (LEACE, Belrose et al. 2023).

    Only linearly readable information is erased, as estimated from these examples before fine-tuning. A
    nonlinear head may still detect the feature, and a fine-tuned encoder may encode it in other directions.

    Args:
        setup: The model, whose states are taken before any fine-tuning.
        examples: Texts that are labelled by whether they have the feature.

    Returns:
        A function that adds the projection to a new classifier. It stays fixed during fine-tuning.
    """
    pooled = Learner(setup, total_steps=0).pooled([example.tokens for example in examples]).double()
    labels = torch.tensor([example.label for example in examples]).double()
    fitted = LeaceEraser.fit(pooled, labels)
    tensors = (fitted.proj_left, fitted.proj_right, fitted.bias)
    eraser = LeaceEraser(*(tensor.float().to(setup.backbone.device) for tensor in tensors))

    def add_eraser(classifier: Classifier) -> None:
        classifier.eraser = eraser

    return add_eraser


@torch.no_grad()
def _load_weights(weights: Weights, classifier: Classifier) -> None:
    for name, weight in weights.items():
        classifier.get_parameter(name).copy_(weight)
