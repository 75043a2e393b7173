"""Does the model know the tasks' words? One that does not would fail for that reason alone."""

from collections.abc import Sequence

from pib_bench.data.rows import TaskRows
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone

_SAMPLE_ROWS = 200
_TOLERATED_SHARE = 0.01


def unknown_words_warning(backbone: Backbone, tasks: Sequence[TaskRows]) -> str | None:
    share, task = max((_unknown_share(backbone, rows), rows.task.name) for rows in tasks)
    if share == 1:
        raise PibBenchError(f"{backbone.info.name} knows none of the words of {task}.")
    if share > _TOLERATED_SHARE:
        return f"Warning: {backbone.info.name} does not know {share:.0%} of the tokens of {task}."
    return None


def _unknown_share(backbone: Backbone, rows: TaskRows) -> float:
    if (unknown_id := backbone.unknown_id) is None:
        return 0
    # GPT-2's unknown token is also its start token, which a tokenizer may add to every row.
    added = backbone.tokenize([""])[0]
    sample = backbone.tokenize(rows.table["text"][:_SAMPLE_ROWS].to_pylist())
    unknown = sum(row.count(unknown_id) - added.count(unknown_id) for row in sample)
    return unknown / max(1, sum(len(row) - len(added) for row in sample))
