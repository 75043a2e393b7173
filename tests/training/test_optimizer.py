"""The optimizer's checkpoints, against PyTorch's plain AdamW."""

from copy import deepcopy

import torch

from pib_bench.training.optimizer import Optimizer


def test_a_transposed_weight_resumes_as_plain_adamw_trains_it():
    torch.manual_seed(0)
    expected = torch.nn.Linear(5, 3)
    layer = deepcopy(expected)
    layer.weight.data = layer.weight.data.T.contiguous().T
    plain_adamw = torch.optim.AdamW(expected.parameters(), lr=0.1, weight_decay=0)
    optimizer = Optimizer(layer, clip_norm=0)
    for inputs in torch.randn(4, 8, 5):
        for model in (expected, layer):
            model(inputs).square().sum().backward()
        plain_adamw.step()
        plain_adamw.zero_grad()
        optimizer.step(0.1)
        checkpoint = optimizer.state(moments=True)
        optimizer = Optimizer(layer, clip_norm=0)
        optimizer.restore(checkpoint)
    torch.testing.assert_close(layer.weight, expected.weight)
