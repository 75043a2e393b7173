"""What a change to a model, or to its input, does to its predictions."""

from collections.abc import Sequence

from pydantic import BaseModel
from torch import Tensor

from pib_bench.explain.carriers import Sentence
from pib_bench.results.partitions import Partition
from pib_bench.results.scoring import score, tally
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.shares import share_of


class Effect(BaseModel):
    """The errors after a change, the share of predictions that it `changed`, and how far it moved scores.

    A row's score, or margin, is logit 1 less logit 0.
    """

    errors: dict[Partition, float]
    changed: Estimate
    mean_margin_shift: float


def errors_of(sentences: Sequence[Sentence], margins: Tensor) -> dict[Partition, float]:
    partitions = (sentence.partition for sentence in sentences)
    return score(tally(zip(partitions, (margins > 0).tolist(), strict=True))).errors


def effect_of(sentences: Sequence[Sentence], before: Tensor, after: Tensor) -> Effect:
    return Effect(
        errors=errors_of(sentences, after),
        changed=share_of(((before > 0) != (after > 0)).tolist()),
        mean_margin_shift=float((after - before).abs().mean()),
    )
