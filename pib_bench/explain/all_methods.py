"""`explain report`: fine-tune a model once, and run every method that applies to it except `prime`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import SerializeAsAny

from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.attribution import SALIENCY_ROWS, measure_saliency
from pib_bench.explain.cloze_ranking import measure_cloze, prompts_from_tasks
from pib_bench.explain.context_ablation import CONTEXT_ROWS, measure_context
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import FineTuning, Precondition, TunedExplanation
from pib_bench.explain.head_ablation import HEADS_ROWS, measure_heads, require_attention
from pib_bench.explain.input_reduction import REDUCE_ROWS, measure_reduction
from pib_bench.explain.layer_probes import LAYERS_ROWS, measure_layers
from pib_bench.explain.minimal_pairs import measure_pairs, task_pairs
from pib_bench.explain.neuron_ablation import NEURONS_ROWS, measure_neurons, require_layer_outputs
from pib_bench.explain.perturbation import PERTURB_ROWS, measure_perturbation, require_grammar
from pib_bench.explain.structural_probe import TREE_ROWS, measure_tree
from pib_bench.explain.sublayer_ablation import SUBLAYERS_ROWS, measure_sublayers, require_blocks
from pib_bench.models.backbone import Backbone
from pib_bench.models.language_model import GapFiller
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.task import Task

_log = logging.getLogger(__name__)
_WHY_PRIME_IS_SKIPPED = (
    "It fine-tunes the model many times, which is too costly here. Run `explain prime` for it."
)


class Report(TunedExplanation):
    """The result of `report`: every method that applies to a model and its data, except `prime`.

    `layers`, `pairs` and `cloze` use the weights from before fine-tuning. The others share one fine-tuning.

    Attributes:
        explanations: The result of each method that was run, by the method's name.
        skipped: The reason why each of the other methods was not run.
    """

    method: Literal["report"] = "report"
    explanations: dict[str, SerializeAsAny[Explanation]]
    skipped: dict[str, str]


class _Method(NamedTuple):
    measure: Callable[[FineTuning], Explanation]
    default_rows: int
    precondition: Precondition | None = None


# The methods that use the classifier, in the order of the page: first its behaviour, and then its internals.
_CLASSIFIER_METHODS = {
    "perturb": _Method(measure_perturbation, PERTURB_ROWS, require_grammar),
    "reduce": _Method(measure_reduction, REDUCE_ROWS),
    "saliency": _Method(measure_saliency, SALIENCY_ROWS),
    "context": _Method(measure_context, CONTEXT_ROWS),
    "neurons": _Method(measure_neurons, NEURONS_ROWS, require_layer_outputs),
    "heads": _Method(measure_heads, HEADS_ROWS, require_attention),
    "sublayers": _Method(measure_sublayers, SUBLAYERS_ROWS, require_blocks),
    "tree": _Method(measure_tree, TREE_ROWS),
    "layers": _Method(measure_layers, LAYERS_ROWS),
}


def run_all_methods(model: object, task: Patterns, rows: int | None, options: TunedOptions) -> Report:
    """Run every method except `prime`. One that raises `PibBenchError` is skipped, with that as the reason.

    The methods share one fine-tuned model, one with random weights, and one with the language-model head.
    If `rows` is None, each method uses its own default number of rows.
    """
    explanations: dict[str, Explanation] = {}
    skipped: dict[str, str] = {}

    def check_preconditions(loaded_task: Task, backbone: Backbone) -> None:
        for name, method in _CLASSIFIER_METHODS.items():
            if method.precondition:
                with _skip_on_error(skipped, name):
                    method.precondition(loaded_task, backbone)

    tuning = FineTuning(model, task, rows or 0, options, check_preconditions)
    for name, method in _CLASSIFIER_METHODS.items():
        if name not in skipped:
            _log.info("Running %s...", name)
            tuning.rows_per_partition = rows or method.default_rows
            with _skip_on_error(skipped, name):
                explanations[name] = method.measure(tuning)

    # Make room in memory for the language model.
    tuning.release_random_control()
    with _skip_on_error(skipped, "pairs", "cloze"):
        language_model = _load_language_model(tuning)
        with _skip_on_error(skipped, "pairs"):
            language_model.require_sentence_scores()
            pairs = task_pairs(tuning.task_rows, rows)
            explanations["pairs"] = measure_pairs(language_model, pairs, tuning.task.name)
        with _skip_on_error(skipped, "cloze"):
            prompts, _ = prompts_from_tasks([tuning.task_rows], rows)
            explanations["cloze"] = measure_cloze(language_model, prompts, tuning.task.name, of_tasks=True)
    skipped["prime"] = _WHY_PRIME_IS_SKIPPED
    fields = tuning.result_fields([_note_on_terms(tuning.task)])
    return Report(**fields, explanations=explanations, skipped=skipped)


@contextmanager
def _skip_on_error(skipped: dict[str, str], *methods: str) -> Iterator[None]:
    """Catch a `PibBenchError`, and record its message in `skipped` as the reason for these methods."""
    try:
        yield
    except PibBenchError as error:
        for method in methods:
            skipped[method] = str(error)


def _load_language_model(tuning: FineTuning) -> GapFiller:
    """Load the pretrained model with its language-model head, if the task has minimal pairs to score."""
    first_text = tuning.task_rows.table["text"][0].as_py()
    if not isinstance(tuning.task, GrammarTask) or PAIR_SEPARATOR in first_text:
        raise PibBenchError(
            "It needs single sentences with unacceptable twins, which these rows are not. "
            f"Run alone, it reads a file of your own through {option_name('data')}."
        )
    return GapFiller(replace(tuning.spec, frozen=True, lora=False), tuning.classifier.backbone.device)


def _note_on_terms(task: Task) -> str:
    """Return the note that defines s and t for a reader of the page."""
    note = (
        "t is the right feature, which decides the label, and s is the shortcut. "
        "Rows have both, neither, s only or t only."
    )
    if task.target and task.spurious and not task.own_data:
        note += f" Here t holds where {task.target}, and s where {task.spurious}."
    return note
