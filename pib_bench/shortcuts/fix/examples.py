"""Draw each epoch's training examples, for each of `fix`'s methods."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.data.folds import PlacedRow
from pib_bench.shortcuts.fix.editing import at_random
from pib_bench.shortcuts.fix.offsets import shortcut_offsets
from pib_bench.shortcuts.fix.result import Method
from pib_bench.shortcuts.fix.rows import balanced_pass, plain_pass
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.shortcuts.fix.training import EpochExamples, Example
from pib_bench.shortcuts.word_edits import Texts


def epoch_examples(method: Method, table: FixTable, seed: int) -> EpochExamples:
    """Return the examples of a method that fine-tunes on the labels."""
    rows = table.folds["train"]
    outputs = table.outputs(rows)
    examples = dict(zip(rows, map(Example, (placed.row.texts for placed in rows), outputs), strict=True))
    if method == "offset":
        cues = zip(*(placed.row.cues for placed in rows), strict=True)
        offsets = torch.from_numpy(shortcut_offsets(outputs, *cues, classes=len(table.names)))
        for row, offset in zip(rows, offsets, strict=True):
            examples[row] = examples[row]._replace(offset=offset)
    order: Callable[[int], list[PlacedRow]] = partial(plain_pass, rows, seed)
    if method == "balanced":
        order = partial(balanced_pass, rows, len(table.names), seed)

    def draw(epoch: int) -> list[Example]:
        drawn = [examples[row] for row in order(epoch)]
        if method != "edit":
            return drawn
        edited = at_random(
            [row.texts for row in drawn], table.editors, seeded_random("fix edit", seed, epoch)
        )
        return [row._replace(texts=texts) for row, texts in zip(drawn, edited, strict=True)]

    return draw


def distillation_examples(texts: Sequence[Texts], targets: Tensor, seed: int) -> EpochExamples:
    """Return examples that have logits to match, in place of labels."""
    examples = [Example(row, label=0, target=target) for row, target in zip(texts, targets, strict=True)]
    return lambda epoch: shuffled(examples, seeded_random("fix distill", seed, epoch))
