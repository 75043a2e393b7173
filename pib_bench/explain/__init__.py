"""Why a model takes the feature that it takes. Each function prints a table, writes JSON and returns it.

A method is one module, and one line of `METHODS`. Its names load on first use, so `--help` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pib_bench.explain.ablation import Heads, heads
    from pib_bench.explain.attribution import Saliency, saliency
    from pib_bench.explain.cloze_result import Cloze
    from pib_bench.explain.fillers import cloze
    from pib_bench.explain.layer_probes import Layers, layers
    from pib_bench.explain.minimal_pairs import Pairs, pairs
    from pib_bench.explain.neuron_result import Neurons
    from pib_bench.explain.overview import Report, report
    from pib_bench.explain.parse_trees import Tree, tree
    from pib_bench.explain.perturbation import Perturbation, perturb
    from pib_bench.explain.priming import Priming, prime
    from pib_bench.explain.reach import Context, context
    from pib_bench.explain.reduction import Reduction, reduce
    from pib_bench.explain.silencing import neurons
    from pib_bench.explain.skipping import Sublayers, sublayers


class Method(NamedTuple):
    """Where a method's function and result type are, which options its command has, and its help."""

    module: str
    result: str
    options: str
    question: str


METHODS = {
    "pairs": Method("minimal_pairs", "Pairs", "pairs", "Does the language model prefer the acceptable twin?"),
    "layers": Method("layer_probes", "Layers", "frozen", "How easily can s and t be read from each layer?"),
    "saliency": Method("attribution", "Saliency", "tuned", "Which words does a prediction depend on?"),
    "reduce": Method("reduction", "Reduction", "tuned", "On which few words does a prediction survive?"),
    "perturb": Method("perturbation", "Perturbation", "edited", "Does a prediction move when it should?"),
    "heads": Method("ablation", "Heads", "tuned", "Which attention heads does the fine-tuned model need?"),
    "prime": Method("priming", "Priming", "primed", "Does making a feature easier make the model take it?"),
    "tree": Method(
        "parse_trees", "Tree", "trees", "Does fine-tuning wear away the parse tree in each layer?"
    ),
    "neurons": Method(
        "silencing", "Neurons", "tuned", "Which single units track s or t, and are they needed?"
    ),
    "context": Method("reach", "Context", "tuned", "How far back does the fine-tuned model look?"),
    "cloze": Method("fillers", "Cloze", "cloze", "Does the language model rank the right filler first?"),
    "sublayers": Method("skipping", "Sublayers", "tuned", "Which blocks does it need, and in which order?"),
    "report": Method("overview", "Report", "page", "Run every method that applies, and write one page."),
}
NEEDS_GRAMMAR = (
    "Perturbation edits sentences by a task's grammar, and your own data has none. "
    "`check` adds and removes a shortcut's word in it, and `explain report` runs the methods that take it."
)
_HOMES = {name: method.module for function, method in METHODS.items() for name in (function, method.result)}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
