"""`explain tree`: how well each layer encodes the parse tree, before and after fine-tuning.

This is the structural probe of Hewitt and Manning (2019): a linear map of the hidden states, under which the
squared distance between two words approximates their distance in the parse tree.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import nltk
import numpy as np
import torch
from pydantic import BaseModel
from scipy.stats import rankdata
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pib_bench._util.files import StrPath
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.fine_tuning import NOT_PRETRAINED_NOTE, FineTuning, TunedExplanation
from pib_bench.explain.hooks import start_seeded_encoder, word_states
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import PAIR_SEPARATOR, SplitName
from pib_bench.stats.estimates import Estimate, estimate_paired_difference
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

TREE_ROWS = 100
MIN_TREE_ROWS = 2
# A gain in correlation counts only if its whole confidence interval is above this. A significant drop that
# may be smaller than this is called slight.
NEGLIGIBLE_CORRELATION = 0.01
# Probed if a task's own trees are unsuitable. Its trees vary in depth, and in shape at each sentence length.
_FALLBACK_TASK = "gap-base-lexical"
# The number of rows per partition that are inspected to decide whether a task's trees are suitable.
_INSPECTED_ROWS = 50

_PROBE_RANK = 64
_BATCH_SIZE = 32
_EPOCHS = 20
_MIN_STEPS = 60
# This is divided by the square root of the hidden size, as the probe's initial weights are.
_LEARNING_RATE = 0.1
# This fraction of the mean variance is added before whitening, so that weak directions are not amplified.
_RIDGE = 0.05


class LayerTree(BaseModel):
    """One layer's score: the mean Spearman correlation between its probe's distances and the trees'.

    Attributes:
        layer: The layer's number, where 0 is the embeddings.
        before: The score before fine-tuning.
        after: The score after fine-tuning.
        change: `after` minus `before`, with its 95% confidence interval over sentences.
        random: The score of the same architecture with random weights. None if the model is not pretrained.
    """

    layer: int
    before: float
    after: float
    change: Estimate
    random: float | None


class Tree(TunedExplanation):
    """The result of `tree`: how well each layer encodes parse trees, before and after fine-tuning.

    A score is the mean Spearman correlation between predicted and true tree distances. The probes are fitted
    on one set of sentences, each model's best layer is chosen on a second, and the scores are from a third.

    Attributes:
        trees: The task whose sentences were probed.
        sentences: The number of test sentences that were scored.
        word_order: The score of a baseline without a model, which uses the distance along the sentence.
        over_random: The best layer's score before fine-tuning, minus that of the random model's best layer.
            None if the model is not pretrained.
        over_word_order: The best layer's score before fine-tuning, minus `word_order`.
        layers: The scores of each layer.
        chosen_layer: The number of the best layer before fine-tuning. None in the results of earlier
            releases, which chose it on the test sentences.
    """

    method: Literal["tree"] = "tree"
    trees: str
    sentences: int
    word_order: float
    over_random: Estimate | None
    over_word_order: Estimate | None = None
    layers: list[LayerTree]
    chosen_layer: int | None = None

    @property
    def best_layer(self) -> LayerTree:
        """The layer that scored highest before fine-tuning, on the sentences that served to choose it."""
        for layer in self.layers:
            if layer.layer == self.chosen_layer:
                return layer
        return max(self.layers, key=lambda layer: layer.before)

    @property
    def beats_word_order(self) -> bool:
        """Whether the best layer scores higher before fine-tuning than word order alone, by any amount."""
        return self.best_layer.before > self.word_order

    @property
    def gain_over_controls(self) -> Estimate | None:
        """The best layer's gain over the stronger of the two baselines, the random model and word order.

        It is the gain whose confidence interval starts lower. A model that is not pretrained is compared
        only with word order. Beating the random model alone is not enough, since pretraining also teaches
        word order.
        """
        gains = [gain for gain in (self.over_random, self.over_word_order) if gain]
        return min(gains, key=lambda gain: gain.low, default=None)

    @property
    def shows_syntax(self) -> bool:
        """Whether the best layer beats the baselines by more than 0.01, with 95% confidence.

        These are word order and, if the model is pretrained, the same architecture with random weights.
        """
        gain = self.gain_over_controls
        return gain is not None and gain.low > NEGLIGIBLE_CORRELATION

    @property
    def last_layer_trend(self) -> Literal["lower", "slightly lower", "higher", "unclear"]:
        """How fine-tuning changes the last layer's score, at 95% confidence.

        `lower` and `higher` mean by more than 0.01. `slightly lower` is a drop that may be less than that.
        `unclear` is anything else, including a significant rise that may be less than 0.01.
        """
        change = self.layers[-1].change
        if change.high < -NEGLIGIBLE_CORRELATION:
            return "lower"
        if change.high < 0:
            return "slightly lower"
        if change.low > NEGLIGIBLE_CORRELATION:
            return "higher"
        return "unclear"


def measure_tree(tuning: FineTuning, tree_rows: TaskRows | None = None) -> Tree:
    """Probe each layer of the fine-tuned model, the pretrained model and a random one.

    Args:
        tuning: The fine-tuned model.
        tree_rows: The task whose sentences to probe. By default, `choose_tree_task` decides.
    """
    notes: list[str] = []
    if tree_rows is None:
        tree_rows, notes = choose_tree_task(tuning.task_rows)
    task = tree_rows.task
    train = parsed_sentences(tree_rows, "validation", tuning.rows_per_partition)
    test = parsed_sentences(tree_rows, "test", tuning.rows_per_partition)
    # Choosing the best layer on the test sentences would bias its score, and so its gains, upwards.
    selection = parsed_sentences(tree_rows, "train", tuning.rows_per_partition)
    if min(len(train), len(selection), len(test)) < MIN_TREE_ROWS:
        raise PibBenchError(f"Too few of these trees have more than one level. Raise {option_name('rows')}.")

    tuned = tuning.classifier
    texts = [sentence.text for sentence in (*train, *test, *selection)]
    tokens = tuned.tokenize(texts)
    too_long = tuned.backbone.count_too_long(texts)
    if too_long:
        raise PibBenchError(f"{too_long} sentences of {task.name} are too long for {tuning.spec.name}.")
    spans = [tuned.word_spans(text.split(), punctuation=task.punctuation) for text in texts]
    train_distances = [sentence.distances for sentence in train]
    test_distances = [sentence.distances for sentence in test]
    held_out_distances = [sentence.distances for sentence in (*test, *selection)]

    def probe_layers(backbone: Backbone, encoder: Any) -> tuple[dict[int, list[float]], int]:
        """Fit a probe to each layer. Return each one's score on each test sentence, and the best layer."""
        states_by_row = dict(word_states(backbone, encoder, tokens, spans))
        test_scores = {}
        selection_scores = {}
        for layer in states_by_row[0]:
            states = [states_by_row[row][layer] for row in range(len(tokens))]
            probe = fit_probe(states[: len(train)], train_distances)
            scores = score_probe(probe, states[len(train) :], held_out_distances)
            test_scores[layer] = scores[: len(test)]
            selection_scores[layer] = fmean(scores[len(test) :])
        return test_scores, max(selection_scores, key=selection_scores.__getitem__)

    after, _ = probe_layers(tuned.backbone, tuned.classifier.encoder)
    with tuned.before_tuning():
        before, best_layer = probe_layers(tuned.backbone, tuned.classifier.encoder)
    random_scores: dict[int, list[float]] = {}
    over_random = None
    if tuning.random_control:
        random_encoder = start_seeded_encoder(tuning.random_control, tokens)
        random_scores, best_random_layer = probe_layers(tuning.random_control, random_encoder)
        over_random = estimate_paired_difference(before[best_layer], random_scores[best_random_layer])
    else:
        notes.append(NOT_PRETRAINED_NOTE)
    word_order = [distance_correlation(_linear_distances(len(tree)), tree) for tree in test_distances]

    return Tree(
        **tuning.result_fields(notes),
        trees=task.name,
        sentences=len(test),
        word_order=fmean(word_order),
        over_word_order=estimate_paired_difference(before[best_layer], word_order),
        chosen_layer=best_layer,
        over_random=over_random,
        layers=[
            LayerTree(
                layer=layer,
                before=fmean(before[layer]),
                after=fmean(after[layer]),
                change=estimate_paired_difference(after[layer], before[layer]),
                random=fmean(random_scores[layer]) if layer in random_scores else None,
            )
            for layer in before
        ],
    )


# The sentences and their trees


class ParsedSentence(NamedTuple):
    """A sentence, and the (words, words) matrix of distances in its parse tree."""

    text: str
    distances: Tensor


def parsed_sentences(task_rows: TaskRows, split: SplitName, rows_per_partition: int) -> list[ParsedSentence]:
    """Return the first rows of each partition, except flat trees in which all words are equally far apart."""
    sentences = []
    for partition in task_rows.partitions:
        for row in task_rows.select(split, partition).slice(0, rows_per_partition).to_pylist():
            distances = tree_distances(row["tree"])
            # One of the distinct distances is the 0 from each word to itself.
            if len(distances.unique()) > 2:
                sentences.append(ParsedSentence(row["text"], distances))
    return sentences


def tree_distances(bracketed_tree: str) -> Tensor:
    """Count the edges between every two words of a parse tree. Nodes with the same span count as one."""
    leaves = nltk.Tree.fromstring(bracketed_tree).treepositions("leaves")
    # A node's position is its path from the root, so a leaf's ancestors are the prefixes of its own.
    nodes = {leaf[:depth] for leaf in leaves for depth in range(len(leaf) + 1)}
    spans = {tuple(leaf[: len(node)] == node for leaf in leaves) for node in nodes}
    ancestors = torch.tensor(sorted(spans), dtype=torch.float32).reshape(len(spans), len(leaves)).T
    # An edge is on the path between two words if the node below it spans exactly one of them.
    return torch.cdist(ancestors, ancestors, p=1)


def load_tree_task(name: str, task_dir: StrPath | None) -> TaskRows:
    """Load the task that the user named with `trees`, and raise `PibBenchError` if it cannot be probed."""
    tasks = list_tasks(name, task_dir=task_dir)
    task = tasks[0]
    if len(tasks) > 1:
        raise PibBenchError(f"{option_name('trees')} takes one task, not {len(tasks)}. Try {task.name}.")
    problem: str | None = "has no parse trees"
    if not task.synthetic:
        task_rows = load_rows([task])[0]
        problem = _why_not_probeable(task_rows)
        if not problem:
            return task_rows
    raise PibBenchError(f"{task.name} {problem}. Try {option_name('trees', _FALLBACK_TASK)}.")


def choose_tree_task(task_rows: TaskRows) -> tuple[TaskRows, list[str]]:
    """Return the given rows if their trees suit a probe, or else a fallback task's rows and a note on why."""
    problem = _why_not_probeable(task_rows)
    if not problem:
        sample = parsed_sentences(task_rows, "test", _INSPECTED_ROWS)
        shapes = {tuple(sentence.distances.flatten().tolist()) for sentence in sample}
        lengths = {len(sentence.distances) for sentence in sample}
        if len(shapes) > len(lengths):
            return task_rows, []
        problem = "has one tree for each length, which the words' places give away"
    source = "Your table" if task_rows.task.own_data else task_rows.task.name
    note = (
        f"{source} {problem}, so the sentences of {_FALLBACK_TASK} are probed. "
        f"{option_name('trees')} takes another task."
    )
    return load_rows(list_tasks(_FALLBACK_TASK))[0], [note]


def _why_not_probeable(task_rows: TaskRows) -> str | None:
    """Return the reason why a probe cannot be fitted to these rows, or None if it can."""
    if task_rows.task.own_data or "tree" not in task_rows.table.column_names:
        return "has no parse trees"
    if any(PAIR_SEPARATOR in text for text in task_rows.table["text"].to_pylist()):
        return "has pairs of sentences, which no one tree joins"
    sample = parsed_sentences(task_rows, "test", _INSPECTED_ROWS)
    if any(len(sentence.distances) != len(sentence.text.split()) for sentence in sample):
        return "has words that are not in its trees"
    if not sample:
        return "has no tree with more than one level"
    return None


# The probe


def fit_probe(states: Sequence[Tensor], distances: Sequence[Tensor]) -> Tensor:
    """Fit the linear map that minimises the absolute error between squared distances and tree distances.

    Args:
        states: Each sentence's hidden states, as (words, units).
        distances: Each sentence's tree distances, as (words, words).

    Returns:
        The map, as (units, rank).
    """
    centred = [words - words.mean(dim=0) for words in states]
    # Whitening does not limit what a linear map can fit, and lets layers of any scale converge equally fast.
    whitening = _whitening_matrix(torch.cat(centred))
    width = len(whitening)
    inputs = pad_sequence([words @ whitening for words in centred], batch_first=True)
    targets, weights = torch.zeros(2, len(inputs), inputs.shape[1], inputs.shape[1])
    for row, tree in enumerate(distances):
        targets[row, : len(tree), : len(tree)] = tree
        weights[row, : len(tree), : len(tree)] = 1 / tree.numel()

    generator = torch.Generator().manual_seed(0)
    rank = min(_PROBE_RANK, width)
    probe = torch.randn(width, rank, generator=generator) / (width * rank) ** 0.5
    optimizer = torch.optim.Adam([probe.requires_grad_()])
    steps = max(_MIN_STEPS, _EPOCHS * len(inputs) // _BATCH_SIZE)
    with torch.enable_grad():
        for step in range(steps):
            batch = torch.randperm(len(inputs), generator=generator)[:_BATCH_SIZE]
            errors = (_squared_distances(inputs[batch] @ probe) - targets[batch]).abs()
            optimizer.zero_grad()
            (errors * weights[batch]).sum().backward()
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE / width**0.5 * (1 - step / steps)
            optimizer.step()
    fitted: Tensor = whitening @ probe.detach()
    return fitted


def score_probe(probe: Tensor, states: Sequence[Tensor], distances: Sequence[Tensor]) -> list[float]:
    """Return, for each sentence, the Spearman correlation between the probe's distances and the tree's."""
    scores = []
    for words, tree in zip(states, distances, strict=True):
        predicted = _squared_distances((words - words.mean(dim=0)) @ probe)
        scores.append(distance_correlation(predicted, tree))
    return scores


def distance_correlation(predicted: Tensor, actual: Tensor) -> float:
    """Return Spearman's correlation of two distance matrices over word pairs, or 0 if either is constant."""
    pairs = np.triu_indices(len(actual), 1)
    ranks = rankdata(np.stack([predicted.numpy()[pairs], actual.numpy()[pairs]]), axis=1)
    if not ranks.std(axis=1).all():
        return 0.0
    return float(np.corrcoef(ranks)[0, 1])


def _squared_distances(points: Tensor) -> Tensor:
    squared_norms = points.square().sum(dim=-1)
    return squared_norms[..., :, None] + squared_norms[..., None, :] - 2 * points @ points.mT


def _linear_distances(word_count: int) -> Tensor:
    """Return the distance along the sentence between every two words."""
    positions = torch.arange(word_count)
    return (positions[:, None] - positions).abs()


def _whitening_matrix(centred_states: Tensor) -> Tensor:
    covariance = (centred_states.T @ centred_states).double() / len(centred_states)
    variances, directions = torch.linalg.eigh(covariance)
    ridge = _RIDGE * variances.mean() + torch.finfo(torch.float32).tiny
    whitening: Tensor = directions / (variances + ridge).sqrt()
    return whitening.float()
