"""Pick the test sentences that an entry's report quotes as the model's mistakes."""

from collections.abc import Sequence
from typing import NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import LadderResult
from pib_bench.results.partitions import TRUTH, Partition
from pib_bench.runs.predictions import TestedModel, tested_models
from pib_bench.tasks.rows import TaskRows

_QUOTED_SENTENCES = 3
_DESCRIPTIONS: dict[Partition, str] = {
    "both": "the right feature and the shortcut",
    "neither": "neither feature",
    "s_only": "the shortcut but not the right feature",
    "t_only": "the right feature but not the shortcut",
}


class ModelMistakes(NamedTuple):
    """What one fine-tuned model got wrong.

    Attributes:
        title: Says how many counterexamples the model was trained with.
        groups: For each partition with errors, a sentence that counts them, and the first few texts.
    """

    title: str
    groups: list[tuple[str, list[str]]]


def describe_mistakes(entry: Entry, tasks: Sequence[TaskRows]) -> dict[str, list[ModelMistakes]]:
    """List each task's mistakes with the fewest counterexamples, and with those that gave its verdict.

    They are the first seed's. A task is left out unless `tasks` has exactly the rows that it was tested on.
    """
    mistakes = {}
    for rows in tasks:
        name = rows.task.name
        if name not in entry.tasks or entry.dataset.tasks[name].content_hash != rows.content_hash:
            continue
        result = entry.tasks[name]
        models = [model for model in tested_models(entry, name) if model.seed == entry.protocol.seeds[0]]
        if isinstance(result, LadderResult):
            models = [model for model in models if model.rate.counterexamples in (0, result.verdict_rungs[0])]
        elif len(models) > 1:
            models = [models[0], models[-1]]
        described = [_model_mistakes(model, rows) for model in models if model.confusion]
        if described:
            mistakes[name] = described
    return mistakes


def _model_mistakes(model: TestedModel, rows: TaskRows) -> ModelMistakes:
    groups = []
    for partition, counts in model.confusion.items():
        if not model.errors(partition):
            continue
        label = TRUTH[partition].t
        texts = [text for text, prediction in model.predicted_texts(rows, partition) if prediction != label]
        description = (
            f"It said {'no' if label else 'yes'} to {model.errors(partition):,} of the {sum(counts):,} "
            f"sentences with {_DESCRIPTIONS[partition]} ({partition})."
        )
        if not texts:
            description += " This run is from before release 0.2.0, and did not record which."
        groups.append((description, texts[:_QUOTED_SENTENCES]))
    count = model.rate.counterexamples
    return ModelMistakes(
        f"With {pluralize(count, 'counterexample') if count else 'no counterexamples'}.", groups
    )
