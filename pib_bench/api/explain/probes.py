"""The `explain` functions that fit a linear probe to each layer of a model."""

from typing import Unpack

from pib_bench._util.keywords import takes_options
from pib_bench.api.explain.output import ExplanationOutput
from pib_bench.config import LAYERS_OPTIONS, Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.explain.layer_probes import LAYERS_ROWS, Layers, load_and_measure_layers
from pib_bench.explain.structural_probe import MIN_TREE_ROWS, TREE_ROWS, Tree, load_tree_task, measure_tree
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.probes import LAYERS_VIEW, TREE_VIEW


@takes_options(LAYERS_OPTIONS)
def layers(
    model: Model, task: Patterns = None, *, rows: int = LAYERS_ROWS, **options: Unpack[TunedOptions]
) -> Layers:
    """Measure how easily the shortcut (s) and the right feature (t) can be extracted from each layer.

    The model is not fine-tuned. Each measurement is the codelength of linear probes on its frozen states.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of rows to probe from each of the partitions `both`, `neither` and `s_only`.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The codelengths at each layer, with those of a control task and of a model with random weights.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.layers("my-model", rows=8, quiet=True)
        >>> [codes.layer for codes in result.layers]  # Layer 0 is the embeddings.
        [0, 1, 2]
    """
    output = ExplanationOutput(model, rows, options)
    return output.save_and_show(load_and_measure_layers(model, task, rows, options), LAYERS_VIEW)


@takes_options(TunedOptions)
def tree(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = TREE_ROWS,
    trees: str | None = None,
    **options: Unpack[TunedOptions],
) -> Tree:
    """Probe each layer of a model for the distances in parse trees, before and after fine-tuning it.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of rows from each partition to fit the probe on, and also to score it on.
        trees: The task whose sentences are probed. By default, the one that is trained on. If that has no
            usable parse trees, has pairs of texts, or has only one tree for each length, `gap-base-lexical`.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        Each layer's correlation with the tree distances, with those of a model with random weights and of
        word order alone.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.tree("my-model", "npi-plural", protocol="smoke", rows=2, quiet=True)
        >>> result.trees
        'npi-plural'
        >>> [scores.layer for scores in result.layers]  # Layer 0 is the embeddings.
        [0, 1, 2]
    """
    if rows < MIN_TREE_ROWS:
        raise PibBenchError(f"A probe takes at least {MIN_TREE_ROWS} rows a partition, not {rows}.")
    tree_rows = None if trees is None else load_tree_task(trees, options["task_dir"])
    output = ExplanationOutput(model, rows, options, trees=trees)
    tuning = FineTuning(model, task, rows, options)
    return output.save_and_show(measure_tree(tuning, tree_rows), TREE_VIEW)
