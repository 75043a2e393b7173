"""A real Ray cluster of two nodes on loopback."""

import os
import shutil
from unittest.mock import Mock

# Before Ray is imported. Without the second, it looks for this machine's address on the network.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import pytest
import ray
from ray.cluster_utils import Cluster

from helpers import figures, variant
from pib_bench import Evaluation, PibBenchError, evaluate
from pib_bench.runner.plan import Plan
from tiny_models import save_tiny

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The nodes work in a folder of their own, so a relative path to the model means nothing to them."""
    (tmp_path / "nodes").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "nodes")
        # Without this file in its home, Ray asks cloud metadata services where it runs, reports or not.
        (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        patch.setenv("HOME", str(tmp_path))
        nodes = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
        nodes.add_node(**NODE)
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def test_a_cluster_that_loses_a_node_gives_the_local_figures(cluster, new_cache, monkeypatch):
    save_tiny("bert", "model")
    options = {"protocol": variant(settings={"train_rows": 640}), "tasks": "npi-*", "quiet": True}
    expected = evaluate("model", **options, workers=1)
    new_cache()
    evaluation = Evaluation("model", **options, executor="ray", output="ray.json")
    finish, lost = Plan.finish, []

    def finish_and_kill(plan, record):
        finish(plan, record)
        shutil.rmtree("model", ignore_errors=True)
        if not lost and len(plan.records) >= 4:
            lost.append(len(plan.pending()))
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

    monkeypatch.setattr(Plan, "finish", finish_and_kill)
    entry = evaluation.run()
    assert lost == [12] and sorted(node["Alive"] for node in ray.nodes()) == [False, True]
    assert figures(entry) == figures(expected) and entry.environment.workers == 2


def test_no_cluster_is_said_plainly(monkeypatch):
    monkeypatch.setattr(
        ray, "init", Mock(side_effect=ConnectionError("Could not find any running instance."))
    )
    with pytest.raises(PibBenchError, match="ray start --head"):
        Evaluation("lstm", executor="ray")
