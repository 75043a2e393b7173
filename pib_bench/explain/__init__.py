"""Why a model takes the feature that it takes. Each function prints a table, writes JSON and returns it."""

from pib_bench.explain.ablation import heads
from pib_bench.explain.attribution import saliency
from pib_bench.explain.layer_probes import layers
from pib_bench.explain.minimal_pairs import pairs
from pib_bench.explain.perturbation import perturb
from pib_bench.explain.reduction import reduce

__all__ = ["heads", "layers", "pairs", "perturb", "reduce", "saliency"]
