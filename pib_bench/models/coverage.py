"""Can a model read some texts? One that cannot would fail for that reason alone."""

from collections.abc import Sequence

from pib_bench.models.backbone import Backbone


def unknown_share(backbone: Backbone, texts: Sequence[str]) -> float:
    """Return the share of the texts' tokens that the model's vocabulary lacks."""
    if (unknown_id := backbone.unknown_id) is None:
        return 0
    # GPT-2's unknown token is also its start token, which a tokenizer may add to every row.
    added = backbone.tokenize([""])[0]
    sample = backbone.tokenize(texts)
    unknown = sum(row.count(unknown_id) - added.count(unknown_id) for row in sample)
    return unknown / max(1, sum(len(row) - len(added) for row in sample))
