"""MDL(s) and MDL(t) of frozen features, for one model on some tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from pib_bench.data.partitions import CORE_PARTITIONS, FOLDS
from pib_bench.data.rows import TaskRows
from pib_bench.executors.interface import Executor
from pib_bench.files import cache_dir, require_writable_folder, write_text
from pib_bench.measures.frozen import FrozenCode, embed, frozen_code
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.results.entry import PROBE_PARTITIONS
from pib_bench.runner.plan import SCORING_COST
from pib_bench.stable import digest

PARTITION_ROWS = 400
SEEDS = (1, 2, 3, 4, 5)
# Raise this with any change that alters the figures, and refit the forecast.
_METHOD_VERSION = 1


class Probes(BaseModel):
    """Means over seeds, which order the rows. The interval spans the seeds' ratios."""

    task: str
    rows_per_partition: int
    mdl_s_bits: float
    mdl_t_bits: float
    ratio: float
    ratio_interval: tuple[float, float]
    probe_s_accuracy: float
    probe_t_accuracy: float


@dataclass(frozen=True)
class _Probing:
    """`texts` holds equal numbers of each core partition, one after the other."""

    task: str
    texts: list[str]

    def __call__(self, backbone: Backbone) -> Probes:
        parts = dict(
            zip(CORE_PARTITIONS, np.split(embed(backbone, self.texts), len(CORE_PARTITIONS)), strict=True)
        )
        s, t = (
            [frozen_code(parts[positive], parts[negative], seed) for seed in SEEDS]
            for positive, negative in (PROBE_PARTITIONS["mdl_s"], PROBE_PARTITIONS["mdl_t"])
        )
        ratios = [of_s.bits / of_t.bits for of_s, of_t in zip(s, t, strict=True)]
        mean_s, mean_t = (FrozenCode(*map(fmean, zip(*codes, strict=True))) for codes in (s, t))
        return Probes(
            task=self.task,
            rows_per_partition=len(parts["both"]),
            mdl_s_bits=mean_s.bits,
            mdl_t_bits=mean_t.bits,
            ratio=mean_s.bits / mean_t.bits,
            ratio_interval=(min(ratios), max(ratios)),
            probe_s_accuracy=mean_s.accuracy,
            probe_t_accuracy=mean_t.accuracy,
        )


def probe(
    spec: ModelSpec, backbone: Backbone, tasks: Sequence[TaskRows], executor: Executor, workers: int | None
) -> Iterator[Probes]:
    """Yields them as they finish. Each is kept in the cache, as runs are."""
    pending: dict[str, tuple[_Probing, Path]] = {}
    for rows in tasks:
        probing = _Probing(rows.task.name, probed_texts(rows, PARTITION_ROWS))
        key = digest([_METHOD_VERSION, backbone.info.weights_hash, probing.task, probing.texts])
        path = cache_dir() / "probes" / f"{key}.json"
        try:
            yield Probes.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            pending[probing.task] = probing, path
    if not pending:
        return
    require_writable_folder(cache_dir() / "probes")
    # Longest first, so that the workers end together.
    probings = sorted(
        (probing for probing, _ in pending.values()), key=lambda probing: -sum(map(len, probing.texts))
    )
    words = sum(len(text.split()) for probing in probings for text in probing.texts)
    count = workers or executor.default_workers(backbone, SCORING_COST * words, len(probings))
    with executor.start(spec, backbone, count) as run:
        for probes in run(probings):
            write_text(pending[probes.task][1], probes.model_dump_json())
            yield probes


def probed_texts(rows: TaskRows, most: int) -> list[str]:
    """Nothing is tested afterwards, so small data may give the rows of every fold."""
    pools = [pa.concat_tables(rows.select(fold, part) for fold in FOLDS)["text"] for part in CORE_PARTITIONS]
    size = min(most, *map(len, pools))
    return [text for pool in pools for text in pool[:size].to_pylist()]
