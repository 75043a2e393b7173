"""The `explain` functions that test a pretrained language model, without fine-tuning it."""

from typing import Unpack

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import takes_options
from pib_bench.api.explain.output import ExplanationOutput
from pib_bench.config import ExplainOptions, Patterns
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.cloze_ranking import Cloze, cloze_on_file, cloze_on_tasks
from pib_bench.explain.minimal_pairs import Pairs, load_and_measure_pairs
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.language_model import CLOZE_VIEW, PAIRS_VIEW


@takes_options(ExplainOptions)
def pairs(
    model: Model,
    tasks: Patterns = None,
    *,
    data: StrPath | None = None,
    rows: int | None = None,
    **options: Unpack[ExplainOptions],
) -> Pairs:
    """Test whether a language model gives the acceptable sentence of a minimal pair the higher probability.

    A model that is not causal, such as BERT or T5, is scored by pseudo-log-likelihood instead.

    Args:
        model: A Hub id, a local folder, or a Transformers model in memory, which is not modified.
        tasks: Task names, globs or suites, such as `sva-*` or `extended`. By default, `paper` and any
            grammar tasks in `task_dir`.
        data: A JSON Lines file of pairs in BLiMP's format, in place of tasks.
        rows: The number of pairs to score. By default, 100 for each task, or all of a file.
        **options: See `ExplainOptions` in `pib_bench.config`.

    Returns:
        Each pair's scores, and the accuracy overall, by task and by depth of nesting.

    Raises:
        PibBenchError: The model cannot score sentences, or a task, the file or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.pairs("my-model", "npi-plural", rows=4, quiet=True)
        >>> result.scoring, len(result.pairs)
        ('pseudo-log-likelihood', 4)
    """
    _require_one_source(tasks, data, options)
    output = ExplanationOutput(model, rows, options, tasks=tasks, data=data)
    return output.save_and_show(load_and_measure_pairs(model, tasks, data, rows, options), PAIRS_VIEW)


@takes_options(ExplainOptions)
def cloze(
    model: Model,
    tasks: Patterns = None,
    *,
    data: StrPath | None = None,
    template: str | None = None,
    candidates: int = 10,
    rows: int | None = None,
    **options: Unpack[ExplainOptions],
) -> Cloze:
    """Test whether a language model ranks the right filler of a gap above some wrong ones.

    Args:
        model: A Hub id, a local folder, or a Transformers model in memory, which is not modified.
        tasks: Task names or globs, such as `sva-*`, whose minimal pairs give the prompts. By default, the
            paper's grammar tasks and any in `task_dir`.
        data: A JSON Lines file of prompts in LAMA's format, in place of tasks.
        template: A wording for the file's rows, such as `[X] was born in [Y].`, where `[X]` stands for the
            row's `sub_label` and `[Y]` for the gap.
        candidates: The most fillers to rank in each of a file's prompts: its answer, and other answers
            of the same relation.
        rows: The number of prompts to score, whose answers also supply a file's candidates. By default, 100
            for each task, or all of a file.
        **options: See `ExplainOptions` in `pib_bench.config`.

    Returns:
        Each answer's rank, and the top-1 accuracy overall, by relation or task, and by the answer's length.

    Raises:
        PibBenchError: The model has no language-model head, or a task, the file or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.cloze("my-model", "sva-base-lexical", rows=4, quiet=True)
        >>> result.overall.prompts
        4
        >>> "[MASK]" in result.prompts[0].prompt
        True
    """
    _require_one_source(tasks, data, options)
    if data is None and template is not None:
        raise PibBenchError(
            f"{option_name('template')} applies to the rows of a file. Give one with {option_name('data')}."
        )
    if candidates < 2:
        raise PibBenchError(f"Ranking takes 2 or more candidates, not {candidates}.")
    output = ExplanationOutput(
        model, rows, options, tasks=tasks, data=data, template=template, candidates=candidates
    )
    if data is None:
        result = cloze_on_tasks(model, tasks, rows, options)
    else:
        result = cloze_on_file(model, data, template, candidates, rows, options)
    return output.save_and_show(result, CLOZE_VIEW)


def _require_one_source(tasks: Patterns, data: StrPath | None, options: ExplainOptions) -> None:
    if data is not None and (tasks or options["task_dir"]):
        raise PibBenchError(f"Give either {option_name('data')} or {option_name('tasks')}, not both.")
