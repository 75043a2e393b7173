"""Fine-tune once, as `evaluate` would, and keep the weights in the cache."""

from collections.abc import Callable
from contextlib import suppress

import safetensors.torch
from safetensors import SafetensorError

from pib_bench.data.rows import TaskRows
from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import Executor
from pib_bench.explain.tuned import Weights
from pib_bench.files import cache_dir, replacing, require_writable_folder
from pib_bench.measures.job import Job
from pib_bench.measures.run import examples, prepare
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.protocol import Protocol
from pib_bench.runner.plan import Plan, run_key
from pib_bench.runner.shard import Shard
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Learner, Setup
from pib_bench.training.loop import fit

Note = Callable[[str], None]


def calibrated_rate(
    spec: ModelSpec,
    backbone: Backbone,
    protocol: Protocol,
    rows: TaskRows,
    executor: Executor,
    workers: int | None,
    note: Note,
) -> float:
    """On this task alone, which takes a third of the time of the protocol's three."""
    if protocol.calibration:
        size = min(protocol.calibration.rows, 2 * rows.select("validation", "both").num_rows)
        alone = protocol.calibration.model_copy(update={"tasks": [rows.task.name], "rows": size})
        protocol = protocol.model_copy(update={"calibration": alone})
    plan = Plan(backbone, protocol, {}, [rows], Shard())
    plan.resume()
    if pending := plan.pending():
        note("Choosing a learning rate...")
        workers = workers or executor.default_workers(
            backbone, sum(run.work for run in pending), len(pending)
        )
    with executor.start(spec, backbone, workers if pending and workers else 1) as started:
        return plan.calibrate(started)


def fine_tuned(backbone: Backbone, job: Job, learning_rate: float, note: Note) -> tuple[Setup, Weights]:
    setup, tokens = prepare(backbone, job, learning_rate)
    path = cache_dir() / "tuned" / f"{run_key(backbone.info, job.content_hash(), learning_rate)}.safetensors"
    with suppress(OSError, SafetensorError):
        return setup, safetensors.torch.load_file(path)
    require_writable_folder(path.parent)
    note(f"Fine-tuning {backbone.info.name} on {job.id.task}...")
    try:
        weights = _trained_weights(
            within_memory(lambda setup: fit(setup, examples(job.train, tokens)), setup)
        )
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise DivergedError
    except DivergedError as error:
        raise PibBenchError("Training diverged. Give a lower --learning-rate.") from error
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(weights))
    return setup, weights


def _trained_weights(learner: Learner) -> Weights:
    """A copy of all that training changed."""
    classifier = learner.classifier
    tensors = {name: weight for name, weight in classifier.named_parameters() if weight.requires_grad}
    buffers = dict(classifier.normalizer.named_buffers(prefix="normalizer"))
    return {name: tensor.detach().cpu().clone().contiguous() for name, tensor in (tensors | buffers).items()}
