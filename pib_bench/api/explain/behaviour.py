"""The `explain` functions that study how a fine-tuned model responds to its input."""

from typing import Unpack

from pib_bench._util.keywords import takes_options, with_defaults
from pib_bench.api.explain.output import ExplanationOutput
from pib_bench.config import PERTURB_OPTIONS, Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.attribution import SALIENCY_ROWS, Saliency, measure_saliency
from pib_bench.explain.context_ablation import CONTEXT_ROWS, Context, measure_context
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.explain.input_reduction import REDUCE_ROWS, Reduction, measure_reduction
from pib_bench.explain.perturbation import (
    NEEDS_GRAMMAR,
    PERTURB_ROWS,
    Perturbation,
    measure_perturbation,
    require_grammar,
)
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.behaviour import CONTEXT_VIEW, PERTURB_VIEW, REDUCE_VIEW, SALIENCY_VIEW


@takes_options(PERTURB_OPTIONS)
def perturb(
    model: Model, task: Patterns = None, *, rows: int = PERTURB_ROWS, **options: Unpack[TunedOptions]
) -> Perturbation:
    """Fine-tune a model, edit new sentences, and test whether its prediction changes when it should.

    The prediction should change if the right feature (t) is flipped, or if the words of an acceptable
    sentence that the model accepts are shuffled. It should stay if the shortcut (s) is flipped, a typo or a
    filler phrase is added, or the nouns are replaced.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default, `sva-base-lexical`.
        rows: The number of sentences to sample for each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The failure rate for each kind of edit, with examples of failures.

    Raises:
        PibBenchError: The model, the task or an option is invalid, or the task has no grammar.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.perturb("my-model", protocol="smoke", rows=2, quiet=True)
        >>> [(test.name, test.expected) for test in result.tests[:2]]
        [('flip s', 'stay'), ('flip t', 'change')]
    """
    if options["data"] is not None:
        raise PibBenchError(NEEDS_GRAMMAR)
    # `FineTuning` also reads the options of a table, which this function does not take.
    options = with_defaults(TunedOptions, options)
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options, require_grammar)
    return output.save_and_show(measure_perturbation(tuning), PERTURB_VIEW)


@takes_options(TunedOptions)
def reduce(
    model: Model, task: Patterns = None, *, rows: int = REDUCE_ROWS, **options: Unpack[TunedOptions]
) -> Reduction:
    """Fine-tune a model, and remove words from each text for as long as its prediction stays the same.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The words that remain of each text, and how often they are only those that express the shortcut (s)
        or the right feature (t).

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.reduce("my-model", protocol="smoke", rows=2, quiet=True)
        >>> sentence = result.sentences[0]
        >>> 1 <= len(sentence.left_positions) <= len(sentence.words)
        True
    """
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options)
    return output.save_and_show(measure_reduction(tuning), REDUCE_VIEW)


@takes_options(TunedOptions)
def saliency(
    model: Model, task: Patterns = None, *, rows: int = SALIENCY_ROWS, **options: Unpack[TunedOptions]
) -> Saliency:
    """Fine-tune a model, and use gradients to score how much each word matters to its predictions.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        Each word's gradient norm and integrated gradients, and the share of them that falls on the words of
        the shortcut (s) and of the right feature (t).

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid, or the model has no
            embedding table.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.saliency("my-model", protocol="smoke", rows=2, quiet=True)
        >>> list(result.shares)
        ['gradient_norm', 'integrated_gradients', 'uniform']
        >>> sentence = result.sentences[0]
        >>> len(sentence.integrated_gradients) == len(sentence.words)
        True
    """
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options)
    return output.save_and_show(measure_saliency(tuning), SALIENCY_VIEW)


@takes_options(TunedOptions)
def context(
    model: Model, task: Patterns = None, *, rows: int = CONTEXT_ROWS, **options: Unpack[TunedOptions]
) -> Context:
    """Fine-tune a model, and measure how far back it looks, by dropping or shuffling all but the last words.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of test rows to use from each partition.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        For each number of final words kept, the fraction of predictions that change. Also how often the
        shortcut (s) or the right feature (t) has the word whose loss first changes a prediction, as words
        are dropped from the start.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.context("my-model", protocol="smoke", rows=2, quiet=True)
        >>> [window.words for window in result.windows[:3]]
        [1, 2, 3]
        >>> result.windows[-1].dropped.changed.value  # The widest window drops nothing.
        0.0
    """
    output = ExplanationOutput(model, rows, options)
    tuning = FineTuning(model, task, rows, options)
    return output.save_and_show(measure_context(tuning), CONTEXT_VIEW)
