"""Executors, which decide where training runs are done: on this machine, or on a Ray cluster."""

from importlib.util import find_spec

from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import Executor
from pib_bench.executors.local import LocalExecutor


def choose_executor(name: str, device: str) -> Executor:
    """Create the executor that the user's options ask for.

    Args:
        name: `local` or `ray`.
        device: The device to train on, such as `auto`, `cpu` or `cuda`.

    Raises:
        PibBenchError: The name is unknown, or the executor or the device is not available.
    """
    if name == "local":
        return LocalExecutor(device)
    if name != "ray":
        raise PibBenchError(f"Unknown executor '{name}'. Use local or ray.")
    if find_spec("ray") is None:
        raise PibBenchError(
            "That executor needs the ray package: pip install ray, or install pib-bench[ray]."
        )
    # Imported here, because Ray is an optional dependency.
    from pib_bench.executors.ray_cluster import RayExecutor

    return RayExecutor(device)
