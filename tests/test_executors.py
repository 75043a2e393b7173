"""One machine's workers. There is no GPU to test on, so only the choice of GPUs is checked."""

from types import SimpleNamespace

import pytest
import torch

from helpers import TASK, figures
from pib_bench import evaluate
from pib_bench.executors import local

BASE_MODEL = SimpleNamespace(training_bytes=1.8e9, info=SimpleNamespace(parameters=110e6))


def test_the_figures_do_not_depend_on_the_workers_or_their_devices(bert, new_cache, monkeypatch):
    options = {"protocol": "smoke", "tasks": TASK, "quiet": True}
    alone = evaluate(bert, **options, workers=1)
    new_cache()
    executor = local.LocalExecutor("cpu")
    executor.devices = ["cpu", "cpu:0"]
    monkeypatch.setattr("pib_bench.session.choose_executor", lambda *_: executor)
    monkeypatch.setattr(local, "usable_cores", lambda: 2)
    assert figures(evaluate(bert, **options, workers=2, output="two.json")) == figures(alone)


@pytest.mark.parametrize(
    ("device", "cores", "free", "gpu_free", "workers"),
    [
        ("cpu", 16, 128e9, 0, 16),
        ("cpu", 16, 10e9, 0, 3),
        ("cpu", 16, 1e9, 0, 1),
        ("cuda", 16, 128e9, 80e9, 8),
        ("cuda:1", 16, 128e9, 80e9, 4),
        ("cuda", 16, 128e9, 8e9, 2),
        ("cuda", 6, 128e9, 80e9, 6),
    ],
)
def test_default_workers_go_by_cores_memory_and_gpus(monkeypatch, device, cores, free, gpu_free, workers):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_free, gpu_free))
    monkeypatch.setattr(local, "usable_cores", lambda: cores)
    monkeypatch.setattr(local.psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    assert local.LocalExecutor(device).default_workers(BASE_MODEL, work=1e7, runs=152) == workers
