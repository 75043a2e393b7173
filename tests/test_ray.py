"""A real Ray cluster of two nodes on loopback."""

import os
import shutil
from unittest.mock import Mock

# Before Ray is imported. Without the second, it looks for this machine's address on the network.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from helpers import figures, variant
from pib_bench import Evaluation, PibBenchError, evaluate
from pib_bench.executors.cluster import _WorkerPool
from tiny_models import save_tiny

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
# So that the loss of a node is noticed in seconds.
HEAD = {"include_dashboard": False, "_system_config": {"health_check_period_ms": 500}}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The nodes work in a folder of their own, so a relative path to the model means nothing to them."""
    (tmp_path / "nodes").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "nodes")
        # Without this file in its home, Ray asks cloud metadata services where it runs, reports or not.
        (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        patch.setenv("HOME", str(tmp_path))
        nodes = Cluster(initialize_head=True, head_node_args=NODE | HEAD)
        nodes.add_node(**NODE)
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def test_a_cluster_that_loses_a_node_gives_the_local_figures(cluster, new_cache, monkeypatch):
    save_tiny("bert", "model")
    options = {"protocol": variant(settings={"train_rows": 640}), "tasks": "npi-l*", "quiet": True}
    expected = evaluate("model", **options, workers=1)
    new_cache()
    evaluation = Evaluation("model", **options, executor="ray", output="ray.json")
    add_worker, replace, wait, pools, retried = (
        _WorkerPool._add_worker,
        _WorkerPool._replace,
        ray.wait,
        [],
        [],
    )

    def wait_and_kill(calls):
        """Kills the second node once both workers have loaded the model and hold a run."""
        loading = [call for call in calls if pools[0]._busy[call][1] is None]
        if cluster.worker_nodes and loading:
            return wait(loading)
        if cluster.worker_nodes:
            shutil.rmtree("model")
            (node,) = cluster.worker_nodes
            for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
                process.kill()
            cluster.remove_node(node, allow_graceful=False)
        return wait(calls)

    def replace_and_count(pool, actor, work, error):
        retried.append(work)
        replace(pool, actor, work, error)

    monkeypatch.setattr(_WorkerPool, "_add_worker", lambda pool: pools.append(pool) or add_worker(pool))
    monkeypatch.setattr(_WorkerPool, "_replace", replace_and_count)
    monkeypatch.setattr(
        "pib_bench.executors.cluster.ray", Mock(wraps=ray, wait=wait_and_kill, exceptions=ray.exceptions)
    )
    entry = evaluation.run()
    assert any(retried)
    assert figures(entry) == figures(expected) and entry.environment.workers == 2


def test_no_cluster_is_said_plainly(monkeypatch):
    monkeypatch.setattr(
        ray, "init", Mock(side_effect=ConnectionError("Could not find any running instance."))
    )
    with pytest.raises(PibBenchError, match="ray start --head"):
        Evaluation("lstm", executor="ray")
