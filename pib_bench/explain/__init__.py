"""Explain why a model relies on the feature that it does.

Each public function runs one interpretability method, except `report`, which runs several. It returns its
result and, by default, saves it and prints a summary. The functions are defined in `pib_bench.api.explain`.
This package has one module for each method, which computes the result, and `pib_bench.reporting.explain` has
the text and the plots.

Throughout, `t` is the right feature, which decides the label, and `s` is the shortcut. A partition is one of
the four groups of rows that they define: `both`, `neither`, `s_only` and `t_only`.
"""

from importlib import import_module

# The public names, by the module of `pib_bench` that defines them. `__init__.pyi` repeats them for editors.
# They load on first use, so that one method does not import the libraries of the others, and so that this
# package does not import `api`, which is a higher layer. `lazy_loader.attach("pib_bench", ...)` cannot do
# this: it caches each name on `pib_bench` itself, where our `report` would replace `pib_bench.report`.
_PUBLIC_NAMES = {
    "api.explain.all_methods": ["report"],
    "api.explain.behaviour": ["context", "perturb", "reduce", "saliency"],
    "api.explain.internals": ["heads", "neurons", "sublayers"],
    "api.explain.language_model": ["cloze", "pairs"],
    "api.explain.priming": ["prime"],
    "api.explain.probes": ["layers", "tree"],
    "explain.all_methods": ["Report"],
    "explain.attribution": ["Saliency"],
    "explain.cloze_ranking": ["Cloze"],
    "explain.context_ablation": ["Context"],
    "explain.head_ablation": ["Heads"],
    "explain.input_reduction": ["Reduction"],
    "explain.layer_probes": ["Layers"],
    "explain.minimal_pairs": ["Pairs"],
    "explain.neuron_ablation": ["Neurons"],
    "explain.perturbation": ["Perturbation"],
    "explain.priming": ["Priming"],
    "explain.structural_probe": ["Tree"],
    "explain.sublayer_ablation": ["Sublayers"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC_NAMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"pib_bench.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
