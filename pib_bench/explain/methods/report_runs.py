"""Run every method that applies, on one fine-tuning."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from pib_bench import explain
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import FineTuning
from pib_bench.explain.methods.cloze import TASK_PROMPTS, grammar_prompts, measure_cloze
from pib_bench.explain.methods.context import measure_context
from pib_bench.explain.methods.heads import measure_heads, require_attention
from pib_bench.explain.methods.layers import measure_layers
from pib_bench.explain.methods.neurons import measure_neurons, require_units
from pib_bench.explain.methods.pairs import TASK_ROWS, measure_pairs, twins
from pib_bench.explain.methods.perturb import measure_perturbation, require_grammar
from pib_bench.explain.methods.reduce import measure_reduction
from pib_bench.explain.methods.saliency import measure_saliency
from pib_bench.explain.methods.sublayers import measure_sublayers, require_blocks
from pib_bench.explain.methods.tree import measure_tree
from pib_bench.models.backbone import Backbone
from pib_bench.models.gap_filling import GapFiller
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.task import Task

_log = logging.getLogger(__name__)
_TOO_COSTLY = "It fine-tunes the model many times, which is too costly here. Run `explain prime` for it."


class _Step(NamedTuple):
    measure: Callable[[FineTuning], Explanation]
    require: Callable[[Task, Backbone], None] = lambda *_: None


# From what the model does to how it does it, which is the order of the page.
_STEPS = {
    "perturb": _Step(measure_perturbation, require_grammar),
    "reduce": _Step(measure_reduction),
    "saliency": _Step(measure_saliency),
    "context": _Step(measure_context),
    "neurons": _Step(measure_neurons, require_units),
    "heads": _Step(measure_heads, require_attention),
    "sublayers": _Step(measure_sublayers, require_blocks),
    "tree": _Step(measure_tree),
    "layers": _Step(measure_layers),
}
_OF_LANGUAGE_MODELS = ("pairs", "cloze")


class Runs:
    """The explanations that were `found`, and why each other method was `skipped`.

    The model is loaded at most three times: to fine-tune, with random weights, and with its own head.
    """

    def __init__(self, model: object, task: Patterns, rows: int | None, options: TunedOptions) -> None:
        self.found: dict[str, Explanation] = {}
        self.skipped: dict[str, str] = {}
        self._rows = rows
        self.tuning = tuning = FineTuning(model, task, rows, options, self._try_each)
        for method, step in _STEPS.items():
            if method not in self.skipped:
                _log.info("Running %s...", method)
                usual = inspect.signature(getattr(explain, method)).parameters["rows"].default
                tuning.size = self._rows or usual
                with self._skipping(method):
                    self.found[method] = step.measure(tuning)
        # Its memory goes to the language model.
        vars(tuning).pop("untrained", None)
        with self._skipping(*_OF_LANGUAGE_MODELS):
            self._ask_language_model()
        self.skipped["prime"] = _TOO_COSTLY

    def _try_each(self, task: Task, backbone: Backbone) -> None:
        for method, step in _STEPS.items():
            with self._skipping(method):
                step.require(task, backbone)

    def _ask_language_model(self) -> None:
        tuning, rows = self.tuning, self.tuning.rows
        if not isinstance(tuning.task, GrammarTask) or PAIR_SEPARATOR in rows.table["text"][0].as_py():
            raise PibBenchError(
                "It needs single sentences with unacceptable twins, which these rows are not. "
                f"Run alone, it reads a file of your own through {option_name('data')}."
            )
        spec = replace(tuning.spec, frozen=True, lora=False)
        model, fields = GapFiller(spec, tuning.classifier.backbone.device), {"source": rows.task.name}
        with self._skipping("pairs"):
            model.require_sentence_scores()
            self.found["pairs"] = measure_pairs(model, list(twins(rows, self._rows or TASK_ROWS)), fields)
        with self._skipping("cloze"):
            prompts, _ = grammar_prompts([rows], self._rows or TASK_PROMPTS)
            self.found["cloze"] = measure_cloze(model, prompts, fields | {"of_tasks": True})

    @contextmanager
    def _skipping(self, *methods: str) -> Iterator[None]:
        """Take a refusal as the reason why some methods do not apply, and go on."""
        try:
            yield
        except PibBenchError as error:
            self.skipped |= dict.fromkeys(methods, str(error))
