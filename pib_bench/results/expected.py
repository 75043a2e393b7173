"""The runs that a protocol asks for. The planner and the summary both go by this."""

from pib_bench.protocol import ModelKind, Protocol
from pib_bench.results.entry import RunId, RunKind, TaskInfo


def calibration_runs(protocol: Protocol, kind: ModelKind) -> list[tuple[RunId, float]]:
    """Each run with the learning rate that it tries. None if the rate is fixed."""
    grid = protocol.settings_for(kind).learning_rates
    if len(grid) == 1 or protocol.calibration is None:
        return []
    ids = [
        RunId(task=task, kind="calibration", seed=protocol.seeds[0]) for task in protocol.calibration.tasks
    ]
    return [(run, learning_rate) for run in ids for learning_rate in grid]


def task_runs(protocol: Protocol, kind: ModelKind, name: str, task: TaskInfo) -> list[RunId]:
    probes: list[RunKind] = ["mdl_s", "mdl_t"]
    if task.has_t_only and protocol.settings_for(kind, task.synthetic).direct_probe:
        probes.append("mdl_t_direct")
    return [RunId(task=name, kind=probe, seed=seed) for probe in probes for seed in protocol.seeds] + [
        RunId(task=name, kind="sweep", seed=seed, rate=rate)
        for rate in protocol.rates
        for seed in protocol.seeds
    ]
