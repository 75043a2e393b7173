"""The structural probe of Hewitt and Manning (2019): a linear map under which distances are the tree's."""

from collections.abc import Sequence

import numpy as np
import torch
from nltk import Tree
from scipy.stats import rankdata
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_RANK = 64
_BATCH = 32
_PASSES, _LEAST_STEPS = 20, 60
# Over the root of the width, as the probe's weights are.
_LEARNING_RATE = 0.1
# Of the mean variance. Directions with less than that are not blown up.
_RIDGE = 0.05


def tree_distances(brackets: str) -> Tensor:
    """Count the edges between each two words of a tree. Phrases with the same words are one node."""
    leaves = Tree.fromstring(brackets).treepositions("leaves")
    nodes = {leaf[:depth] for leaf in leaves for depth in range(len(leaf) + 1)}
    covers = {tuple(leaf[: len(node)] == node for leaf in leaves) for node in nodes}
    above = torch.tensor(sorted(covers), dtype=torch.float32).reshape(len(covers), len(leaves)).T
    # An edge is on the path if the node below it covers one of the two words and not the other.
    return torch.cdist(above, above, p=1)


def squared_distances(points: Tensor) -> Tensor:
    lengths = points.square().sum(dim=-1)
    return lengths[..., :, None] + lengths[..., None, :] - 2 * points @ points.mT


def fit_probe(states: Sequence[Tensor], distances: Sequence[Tensor]) -> Tensor:
    """Return the map, as (units, rank), under which squared distances miss the trees' least."""
    centred = [words - words.mean(dim=0) for words in states]
    # It changes no linear map's reach, and lets layers of any scale converge in the same few steps.
    whitening = _whitening(torch.cat(centred))
    inputs = pad_sequence([words @ whitening for words in centred], batch_first=True)
    wanted, weights = torch.zeros(2, len(inputs), inputs.shape[1], inputs.shape[1])
    for row, tree in enumerate(distances):
        wanted[row, : len(tree), : len(tree)] = tree
        weights[row, : len(tree), : len(tree)] = 1 / tree.numel()
    generator, rank = torch.Generator().manual_seed(0), min(_RANK, len(whitening))
    probe = torch.randn(len(whitening), rank, generator=generator) / (len(whitening) * rank) ** 0.5
    optimizer = torch.optim.Adam([probe.requires_grad_()])
    steps = max(_LEAST_STEPS, _PASSES * len(inputs) // _BATCH)
    with torch.enable_grad():
        for step in range(steps):
            batch = torch.randperm(len(inputs), generator=generator)[:_BATCH]
            misses = (squared_distances(inputs[batch] @ probe) - wanted[batch]).abs()
            optimizer.zero_grad()
            (misses * weights[batch]).sum().backward()
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE / len(whitening) ** 0.5 * (1 - step / steps)
            optimizer.step()
    fitted: Tensor = whitening @ probe.detach()
    return fitted


def probe_scores(probe: Tensor, states: Sequence[Tensor], distances: Sequence[Tensor]) -> list[float]:
    """Score a probe on each sentence."""
    found = (squared_distances((words - words.mean(dim=0)) @ probe) for words in states)
    return list(map(agreement, found, distances))


def agreement(found: Tensor, tree: Tensor) -> float:
    """Return Spearman's correlation over a sentence's pairs of words, or 0 if all seem equally far apart."""
    pairs = np.triu_indices(len(tree), 1)
    ranks = rankdata(np.stack([found.numpy()[pairs], tree.numpy()[pairs]]), axis=1)
    return float(np.corrcoef(ranks)[0, 1]) if ranks.std(axis=1).all() else 0.0


def _whitening(words: Tensor) -> Tensor:
    variances, directions = torch.linalg.eigh((words.T @ words).double() / len(words))
    floor = _RIDGE * variances.mean() + torch.finfo(torch.float32).tiny
    whitening: Tensor = directions / (variances + floor).sqrt()
    return whitening.float()
