"""The released home of the explanations' result types, each of which lives with its method."""

from pib_bench.explain.ablation import Head, Heads
from pib_bench.explain.attribution import Saliency, SalientSentence
from pib_bench.explain.carriers import Sentence, Shares
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import TunedExplanation, Tuning
from pib_bench.explain.layer_probes import LayerCodes, Layers
from pib_bench.explain.minimal_pairs import Accuracy, Pair, Pairs
from pib_bench.explain.perturbation import Behaviour, Failure, Perturbation
from pib_bench.explain.reduction import ReducedSentence, Reduction, WordsLeft

Remains = WordsLeft
