"""The Ray executor, on a real cluster on the loopback interface and on a mock of Ray."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

# Set before Ray is imported. Without the second variable, Ray looks up this machine's network address.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import psutil
import pytest
import ray
from ray._private import ray_constants
from ray.cluster_utils import Cluster

from helpers import reproducible_results, variant
from pib_bench import Evaluation, PibBenchError, evaluate
from pib_bench.executors.ray_cluster import RayExecutor, _connect, _WorkerPool
from pib_bench.models.backbone import ModelSpec

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
# So that the loss of a node is noticed in seconds.
HEAD = {"include_dashboard": False, "_system_config": {"health_check_period_ms": 500}}


@contextmanager
def starting_nodes(tmp_path):
    """Start nodes in a separate folder, so that they cannot find the model by its relative path."""
    (tmp_path / "nodes").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "nodes")
        # Without this file in its home folder, Ray queries cloud metadata services, even with statistics off.
        (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        patch.setenv("HOME", str(tmp_path))
        yield


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("Ray's test cluster does not run on Windows")
    with starting_nodes(tmp_path):
        nodes = Cluster(initialize_head=True, head_node_args=NODE | HEAD)
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def test_a_cluster_that_gains_and_loses_a_node_gives_the_local_results(
    cluster, new_cache, monkeypatch, tmp_path
):
    # With the LSTM, workers need not import Transformers. Its word vectors are sent like any model's files.
    Path("words.vec").write_text("the 1 2\nno 3 -1\never -2 1\n")
    options = {
        "protocol": variant(settings={"train_rows": 640}),
        "tasks": "npi-lexical",
        "vectors": "words.vec",
        "device": "cpu",
        "quiet": True,
    }
    expected = evaluate("lstm", **options, workers=1)
    new_cache()
    evaluation = Evaluation("lstm", **options, executor="ray", output="ray.json")
    add_worker = _WorkerPool._add_worker
    replace = _WorkerPool._replace_dead_worker
    wait = ray.wait
    pools = []
    retried = []
    added = []

    def wait_and_kill(calls):
        """Add a node for a pending worker, as an autoscaler would, and kill the node once it has work."""
        loading = [call for call in calls if pools[0]._busy[call].work is None]
        running = len(calls) - len(loading)
        if running and loading and not added:
            with starting_nodes(tmp_path):
                added.append(cluster.add_node(**NODE))
        if cluster.worker_nodes and running < 2:
            return wait(loading)
        if cluster.worker_nodes:
            Path("words.vec").unlink()
            (node,) = cluster.worker_nodes
            for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
                process.kill()
            cluster.remove_node(node, allow_graceful=False)
        return wait(calls)

    def replace_and_count(pool, actor, work, error):
        retried.append(work)
        replace(pool, actor, work, error)

    def add_worker_and_keep_pool(pool):
        pools.append(pool)
        add_worker(pool)

    monkeypatch.setattr(_WorkerPool, "_add_worker", add_worker_and_keep_pool)
    monkeypatch.setattr(_WorkerPool, "_replace_dead_worker", replace_and_count)
    monkeypatch.setattr(
        "pib_bench.executors.ray_cluster.ray", Mock(wraps=ray, wait=wait_and_kill, exceptions=ray.exceptions)
    )
    entry = evaluation.run()
    assert added
    assert any(retried)
    assert reproducible_results(entry) == reproducible_results(expected)
    assert entry.environment.workers == 1


def test_a_missing_cluster_gives_an_error_with_advice(monkeypatch):
    monkeypatch.setattr(
        ray, "init", Mock(side_effect=ConnectionError("Could not find any running instance."))
    )
    with pytest.raises(PibBenchError, match="ray start --head"):
        Evaluation("lstm", executor="ray")


@pytest.fixture
def mock_ray(monkeypatch):
    """Mock Ray. It schedules the first `capacity` actors, and finishes their calls in the order made."""
    fake = Mock(exceptions=ray.exceptions, capacity=0, actors=[])
    calls = []

    def new_actor():
        scheduled = len(fake.actors) < fake.capacity

        def call(*arguments):
            calls.append(Mock(scheduled=scheduled, result=arguments[0]))
            return calls[-1]

        fake.actors.append(Mock(**{"load.remote": call, "run.remote": call}))
        return fake.actors[-1]

    fake.remote().options().remote = new_actor
    fake.wait = lambda waited, **_: ([call for call in calls if call in waited and call.scheduled][:1], [])
    fake.get = lambda call: call.result
    fake.cluster_resources.return_value = {}
    monkeypatch.setattr("pib_bench.executors.ray_cluster.ray", fake)
    monkeypatch.setattr("pib_bench.executors.ray_cluster.read_model_files", Mock())
    return fake


def run_and_get_resources(fake, node, device="auto", workers=None):
    """Run 100 work items with a model that needs 2.5 GB, and return the resources that a worker requests."""
    fake.nodes.return_value = [{"Alive": True, "Resources": node}]
    executor = RayExecutor(device)
    backbone = SimpleNamespace(training_bytes=2.5e9, info=Mock())
    count = workers or executor.default_workers(backbone, 1e9, runs=20)
    with executor.start(ModelSpec("model"), backbone, count) as run:
        assert sorted(run(range(1, 101))) == list(range(1, 101))
    assert fake.kill.call_count == len(fake.actors)
    options = fake.remote().options.call_args.kwargs
    return {name: options[name] for name in ("memory", "num_gpus") if name in options}


@pytest.mark.parametrize(
    ("node", "capacity", "workers", "started", "needs"),
    [
        pytest.param({"CPU": 2, "memory": 64e9}, 2, None, 4, {"memory": 4e9}, id="fixed"),
        pytest.param({"CPU": 2, "memory": 64e9}, 10, None, 16, {"memory": 4e9}, id="grows"),
        pytest.param({"CPU": 2, "memory": 64e9}, 999, None, 20, {"memory": 4e9}, id="no more than runs"),
        pytest.param({"CPU": 2, "memory": 3e9}, 1, None, 2, {"memory": 3e9}, id="small node"),
        pytest.param({"memory": 1e9}, 3, None, 4, {"memory": 4e9}, id="head alone"),
        pytest.param({"CPU": 2, "memory": 64e9}, 10, 3, 3, {}, id="given"),
        pytest.param({"CPU": 8, "GPU": 1}, 3, None, 4, {"num_gpus": 1}, id="GPUs"),
        pytest.param({"CPU": 8, "GPU": 1}, 4, 16, 16, {"num_gpus": 0.125}, id="given, GPUs"),
    ],
)
def test_the_pool_grows_until_workers_are_pending_and_requests_their_resources(
    mock_ray, node, capacity, workers, started, needs
):
    mock_ray.capacity = capacity
    assert run_and_get_resources(mock_ray, node, workers=workers) == needs
    assert len(mock_ray.actors) == started


def test_a_cluster_may_start_without_a_gpu_but_must_add_one(mock_ray):
    with pytest.raises(PibBenchError, match="no GPU, and added none"):
        run_and_get_resources(mock_ray, {"CPU": 2}, "cuda")
    mock_ray.capacity = 2
    mock_ray.cluster_resources.return_value = {"GPU": 1}
    assert run_and_get_resources(mock_ray, {"CPU": 2}, "cuda") == {"num_gpus": 1}


@pytest.mark.parametrize(
    ("accelerator", "device_type"),
    [
        ("M2-Pro", "cpu"),
        ("M4", "cpu"),
        ("Intel-GPU-Max-1550", "cpu"),
        ("H100", "cuda"),
        ("M60", "cuda"),
        ("AMD-Instinct-MI210", "cuda"),
    ],
)
def test_only_gpus_that_run_cuda_are_used(mock_ray, accelerator, device_type):
    resources = {"CPU": 8, "GPU": 1, f"accelerator_type:{accelerator}": 1}
    mock_ray.nodes.return_value = [{"Alive": True, "Resources": resources}]
    assert RayExecutor("auto").device_type == device_type


def test_workers_on_cuda_stay_off_the_other_gpus_of_a_mixed_cluster(mock_ray):
    apple = {"CPU": 8, "GPU": 1, "accelerator_type:M1": 1}
    mock_ray.cluster_resources.return_value = apple
    with pytest.raises(PibBenchError, match="no GPU, and added none"):
        run_and_get_resources(mock_ray, apple, "cuda")

    mock_ray.nodes.return_value.append({"Alive": True, "Resources": {"GPU": 2, "accelerator_type:L4": 1}})
    executor = RayExecutor("auto")
    backbone = SimpleNamespace(info=Mock())
    assert executor.default_workers(backbone, 1e9, runs=20) == 2
    with executor.start(ModelSpec("model"), backbone, 2):
        options = mock_ray.remote().options.call_args.kwargs
    assert options["label_selector"] == {"ray.io/accelerator-type": "!in(M1)"}


def test_no_working_folder_is_uploaded_under_uv_run(monkeypatch):
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(
        "ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline", lambda: ["uv", "run", "x"]
    )
    runtime_envs = []
    monkeypatch.setattr(
        ray,
        "init",
        lambda *_, **__: runtime_envs.append(ray._private.worker._maybe_modify_runtime_env({}, False)),
    )
    _connect()
    assert runtime_envs == [{}]
