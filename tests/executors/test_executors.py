"""The local executor. GPUs are mocked here, and test_cuda.py uses real ones."""

import gc
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from helpers import TASK, reproducible_results, variant
from pib_bench import PibBenchError, evaluate
from pib_bench._util.processes import process_pool
from pib_bench.executors import local
from pib_bench.models import devices
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import run_job
from pib_bench.runs.registry import make_job

BASE_MODEL = SimpleNamespace(training_bytes=1.8e9, info=SimpleNamespace(parameters=110e6, is_estimator=False))


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def test_results_do_not_depend_on_the_workers_or_their_devices(bert, new_cache, monkeypatch):
    options = {"protocol": "smoke", "tasks": TASK, "quiet": True}
    single_worker = evaluate(bert, **options, workers=1)
    new_cache()
    executor = local.LocalExecutor("cpu")
    executor.devices = ["cpu", "cpu:0"]
    monkeypatch.setattr("pib_bench.session.choose_executor", lambda *_: executor)
    monkeypatch.setattr(local, "usable_cores", lambda: 2)
    assert reproducible_results(
        evaluate(bert, **options, workers=2, output="two.json")
    ) == reproducible_results(single_worker)


@pytest.mark.parametrize(
    ("device", "cores", "free", "gpu_free", "workers"),
    [
        ("cpu", 16, 128e9, 0, 16),
        ("cpu", 16, 10e9, 0, 3),
        ("cpu", 16, 1e9, 0, 1),
        ("cuda", 16, 128e9, 80e9, 16),
        ("cuda:1", 16, 128e9, 80e9, 8),
        ("cuda", 16, 128e9, 8e9, 2),
        # The main process moves its 1 GB from the GPU to main memory, which makes room for a second run.
        ("cuda:1", 16, 128e9, 12.5e9, 2),
        ("cuda", 16, 6e9, 80e9, 2),
        ("cuda", 6, 128e9, 80e9, 6),
    ],
)
def test_the_default_worker_count_is_limited_by_cores_memory_and_gpus(
    monkeypatch, two_gpus, device, cores, free, gpu_free, workers
):
    used_separate_process = []

    def inline_pool(_, apart):
        used_separate_process.append(apart)
        return process_pool(1)

    monkeypatch.setattr(local, "process_pool", inline_pool)
    for module in (devices, local):
        monkeypatch.setattr(module, "require_working", Mock())
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 1e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_free, gpu_free))
    monkeypatch.setattr(local, "usable_cores", lambda: cores)
    monkeypatch.setattr(local, "host_memory", lambda: SimpleNamespace(available=free))
    assert local.LocalExecutor(device).default_workers(BASE_MODEL, work=1e7, runs=152) == workers
    assert any(used_separate_process) == (device == "cuda")


@pytest.mark.parametrize("name", ["auto", "cuda:1"])
@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (
            RuntimeError("CUDA error: no kernel image is available\nCompile with..."),
            "available. Install a build",
        ),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily"), "lazily. Install a build"),
        (RuntimeError("CUDA error: out of memory"), "memory. Free some"),
    ],
)
def test_a_broken_gpu_gives_an_error_with_advice(monkeypatch, two_gpus, name, error, advice):
    monkeypatch.setattr(torch, "ones", Mock(side_effect=error))
    with pytest.raises(PibBenchError, match=f"cannot run on the GPU 'cuda.*{advice}.*device='cpu'"):
        evaluate("lstm", protocol="smoke", tasks=TASK, device=name)


def test_a_pytorch_build_without_cuda_is_reported(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(PibBenchError, match="built without CUDA"):
        devices.choose_device("cuda")


def test_offloading_moves_every_tensor_and_the_model_then_trains_as_before(bert, all_rows, monkeypatch):
    def live_tensors():
        """Return every floating-point tensor in this process, by its address."""
        gc.collect()
        tensors = (thing for thing in gc.get_objects() if type(thing) in (torch.Tensor, torch.nn.Parameter))
        return {tensor.data_ptr(): tensor for tensor in tensors if tensor.is_floating_point()}

    unrelated_tensors = live_tensors()
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))
    job = make_job(RunId(task=TASK, kind="mdl_s", seed=1), all_rows[TASK], variant(), "encoder")
    expected = run_job(backbone, job, 1e-2, "0" * 64).block_bits
    model_addresses = live_tensors().keys() - unrelated_tensors.keys()
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "device", nullcontext)
        # Cloning simulates the move. The originals are kept alive, so that their addresses are not reused.
        originals, copies = [], []

        def move(tensor):
            originals.append(tensor)
            copies.append(tensor.clone())
            return copies[-1]

        patch.setattr(torch.Tensor, "cpu", move)
        with local.offloaded_to_cpu(backbone):
            # A copy may get the address of a tensor that has just been freed.
            alive = (model_addresses & live_tensors().keys()) - {copy.data_ptr() for copy in copies}
    assert alive == {tensor.data_ptr() for tensor in originals if tensor.is_floating_point()} != set()
    assert run_job(backbone, job, 1e-2, "0" * 64).block_bits == expected
