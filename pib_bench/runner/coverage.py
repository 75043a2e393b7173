"""Can the model read the tasks' texts? One that cannot would fail for that reason alone."""

from collections.abc import Iterator, Sequence

from pib_bench.data.own.source import OwnTask
from pib_bench.data.rows import TaskRows
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone

_SAMPLE_ROWS = 200
_TOLERATED_SHARE = 0.01


def coverage_warnings(backbone: Backbone, tasks: Sequence[TaskRows]) -> Iterator[str]:
    model = backbone.info.name
    share, task = max((_unknown_share(backbone, rows), rows.task.name) for rows in tasks)
    if share == 1:
        raise PibBenchError(f"{model} knows none of the words of {task}.")
    if share > _TOLERATED_SHARE:
        yield f"Warning: {model} does not know {share:.0%} of the tokens of {task}."
    own = [
        text for rows in tasks if isinstance(rows.task, OwnTask) for text in rows.table["text"].to_pylist()
    ]
    if cut := backbone.count_too_long(own):
        yield f"Warning: {cut:,} of {len(own):,} texts are too long for {model}, and are truncated."


def _unknown_share(backbone: Backbone, rows: TaskRows) -> float:
    if (unknown_id := backbone.unknown_id) is None:
        return 0
    # GPT-2's unknown token is also its start token, which a tokenizer may add to every row.
    added = backbone.tokenize([""])[0]
    sample = backbone.tokenize(rows.table["text"][:_SAMPLE_ROWS].to_pylist())
    unknown = sum(row.count(unknown_id) - added.count(unknown_id) for row in sample)
    return unknown / max(1, sum(len(row) - len(added) for row in sample))
