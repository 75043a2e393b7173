"""Cut a protocol down to the rows that a prompted model's context can hold."""

from collections.abc import Sequence

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone
from pib_bench.models.prompting import PromptedModel
from pib_bench.results.protocol import Protocol
from pib_bench.runs.kinds import make_job, task_runs
from pib_bench.runs.shrink import with_rates_for
from pib_bench.tasks.rows import TaskRows

_LEAST_ROWS = 4


def fit_context(
    protocol: Protocol, model: Backbone, tasks: Sequence[TaskRows], asked: Protocol
) -> tuple[Protocol, str | None]:
    """Halve the rows until every prompt fits. Returns the protocol, unranked if cut, and a note on that.

    `asked` is the protocol as it was before a user's table shrank it.
    """
    assert isinstance(model, PromptedModel)
    full = protocol.settings_for("prompt")
    fitted, most = protocol, max(full.train_rows, full.mdl_rows)
    while not _fits(fitted, model, tasks):
        if (most := most // 2) < _LEAST_ROWS:
            raise PibBenchError(
                f"{model.info.name} reads {model.max_tokens:,} tokens, "
                f"too few for a prompt of {_LEAST_ROWS} rows."
            )
        sizes = {"train_rows": min(full.train_rows, most), "mdl_rows": min(full.mdl_rows, most)}
        overrides = protocol.overrides | {"prompt": protocol.overrides.get("prompt", {}) | sizes}
        fitted = protocol.model_copy(
            update={"name": f"{protocol.name[:54]}-short", "ranked": False, "overrides": overrides}
        )
        if table := tasks[0].task.table:
            fitted = with_rates_for(fitted, table, sizes["train_rows"], asked)
    cut = (
        f"The protocol is shrunk to {most:,} rows a prompt, to fit a context of {model.max_tokens:,} tokens."
    )
    return fitted, None if fitted is protocol else cut


def _fits(protocol: Protocol, model: PromptedModel, tasks: Sequence[TaskRows]) -> bool:
    jobs = (
        make_job(run, rows, protocol, "prompt")
        for rows in tasks
        for run in task_runs(protocol, "prompt", rows.task.name, rows.task)
    )
    return all(
        model.prompt_length(job.train.texts, [text for texts in job.tests.values() for text in texts])
        <= model.max_tokens
        for job in jobs
    )
