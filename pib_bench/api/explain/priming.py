"""The public function `explain.prime`."""

from collections.abc import Sequence
from typing import Unpack

from pib_bench._util.keywords import takes_options
from pib_bench.api.explain.output import ExplanationOutput
from pib_bench.config import PRIME_OPTIONS, Patterns, PrimeOptions
from pib_bench.explain.priming import Priming, run_priming
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.priming import PRIME_VIEW


@takes_options(PRIME_OPTIONS)
def prime(
    model: Model,
    tasks: Patterns = None,
    *,
    doses: Sequence[int] | None = None,
    rates: Sequence[float] | None = None,
    **options: Unpack[PrimeOptions],
) -> Priming:
    """Make a feature easier or harder for a model to extract, and test whether fine-tuning then uses it more.

    To prime the shortcut (s) or the right feature (t), the model is trained to detect it on validation rows,
    and that classification head is discarded. To erase s, it is removed linearly from the pooled output. As
    a control, each is also done to an unrelated feature. Every treated model is then probed and fine-tuned.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        tasks: Task names or globs. By default `sva-base-lexical`, unless `data` is given.
        doses: The numbers of rows to prime on. By default, 128, 512 and 2,048.
        rates: The fractions of counterexamples to fine-tune with. By default, the protocol's or a table's.
        **options: See `PrimeOptions` in `pib_bench.config`.

    Returns:
        Each treated model's codelengths and mean F-score, and each treatment's difference from its control.
        The F-score leaves out `t_only` rows, so a high one does not show that the shortcut is unused.

    Raises:
        PibBenchError: The model, a task, the data or an option is invalid, or every treated model had a
            run that diverged.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.prime("my-model", protocol="smoke", doses=[16], workers=1, quiet=True)
        >>> [(effect.action, effect.feature) for effect in result.main_effects]
        [('prime', 't'), ('prime', 's'), ('erase', 's')]
    """
    output = ExplanationOutput(model, None, options, tasks=tasks, doses=doses, rates=rates)
    return output.save_and_show(run_priming(model, tasks, doses, rates, options), PRIME_VIEW)
