"""The `explain` functions that ablate the parts of a fine-tuned model: neurons, heads and blocks."""

from typing import Unpack

from pib_bench._util.keywords import takes_options
from pib_bench.api.explain.output import ExplanationOutput
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.explain.head_ablation import HEADS_ROWS, Heads, measure_heads, require_attention
from pib_bench.explain.neuron_ablation import (
    MIN_NEURONS_ROWS,
    NEURONS_ROWS,
    Neurons,
    measure_neurons,
    require_layer_outputs,
)
from pib_bench.explain.sublayer_ablation import SUBLAYERS_ROWS, Sublayers, measure_sublayers, require_blocks
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.internals import HEADS_VIEW, NEURONS_VIEW, SUBLAYERS_VIEW


@takes_options(TunedOptions)
def neurons(
    model: Model, task: Patterns = None, *, rows: int = NEURONS_ROWS, **options: Unpack[TunedOptions]
) -> Neurons:
    """Fine-tune a model, and find and ablate the units that track the shortcut (s) or right feature (t).

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition. Half select the units, and half score them.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The three units that correlate best with each feature, and the best one's response to each word of
        a few rows. Also the effect of replacing each layer's top unit, top 5% and top 25% with their means,
        compared with doing so to random units.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid, or the model's hidden
            states cannot be edited, or there are too few rows.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.neurons("my-model", protocol="smoke", rows=8, quiet=True)
        >>> [(tracked.feature, len(tracked.units)) for tracked in result.tracked]
        [('s', 3), ('t', 3)]
    """
    if rows < MIN_NEURONS_ROWS:
        raise PibBenchError(f"Finding units takes at least {MIN_NEURONS_ROWS} rows a partition, not {rows}.")
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options, require_layer_outputs)
    return output.save_and_show(measure_neurons(tuning), NEURONS_VIEW)


@takes_options(TunedOptions)
def heads(
    model: Model, task: Patterns = None, *, rows: int = HEADS_ROWS, **options: Unpack[TunedOptions]
) -> Heads:
    """Fine-tune a model, and ablate each attention head in turn by setting its output to zero.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        Each head's effect on the errors and the logits, and its attention to the words of the shortcut (s)
        and of the right feature (t).

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid, or the model has no
            attention.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.heads("my-model", protocol="smoke", rows=2, quiet=True)
        >>> [(head.layer, head.head) for head in result.heads]
        [(1, 1), (1, 2), (2, 1), (2, 2)]
    """
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options, require_attention)
    return output.save_and_show(measure_heads(tuning), HEADS_VIEW)


@takes_options(TunedOptions)
def sublayers(
    model: Model, task: Patterns = None, *, rows: int = SUBLAYERS_ROWS, **options: Unpack[TunedOptions]
) -> Sublayers:
    """Fine-tune a model, skip each attention or feed-forward block in turn, and swap it with the next.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The effect of each skip and each swap on the errors and the predictions. The control for a skip is
        to add noise as large as the block's output.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid, or the model is not a
            chain of residual blocks.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.sublayers("my-model", protocol="smoke", rows=2, quiet=True)
        >>> [block.name for block in result.blocks]
        ['attention 1', 'feed-forward 1', 'attention 2', 'feed-forward 2']
    """
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options, require_blocks)
    return output.save_and_show(measure_sublayers(tuning), SUBLAYERS_VIEW)
