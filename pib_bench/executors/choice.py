"""From an executor's name to the executor."""

from importlib.util import find_spec

from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import Executor
from pib_bench.executors.local import LocalExecutor


def choose_executor(name: str, device: str) -> Executor:
    if name == "local":
        return LocalExecutor(device)
    if name != "ray":
        raise PibBenchError(f"Unknown executor '{name}'. Use local or ray.")
    if find_spec("ray") is None:
        raise PibBenchError(
            "That executor needs the ray package: pip install ray, or install pib-bench[ray]."
        )
    from pib_bench.executors.cluster import RayExecutor

    return RayExecutor(device)
