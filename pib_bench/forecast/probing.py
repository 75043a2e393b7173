"""MDL(s) and MDL(t) of frozen features, for one model on some tasks."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import CORE_PARTITIONS
from pib_bench.runs.plan import SCORING_COST
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.session import Session
from pib_bench.tasks.mixes import probed_texts
from pib_bench.training.frozen import PARTITION_ROWS, FrozenCode, embed, frozen_code

SEEDS = (1, 2, 3, 4, 5)
# Raise this with any change that alters the figures.
_METHOD_VERSION = 1
_LEAST_ROWS = 8


class Probes(BaseModel):
    """A task's frozen codelengths, as means over orders of the rows. The interval spans their ratios.

    They are None for a table with under 8 `s_only` rows.
    """

    task: str
    rows_per_partition: int
    mdl_s_bits: float | None = None
    mdl_t_bits: float | None = None
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None
    probe_s_accuracy: float | None = None
    probe_t_accuracy: float | None = None


@dataclass(frozen=True)
class _Probing:
    """One task's probing. `texts` holds equal numbers of each core partition, one after the other."""

    task: str
    texts: list[str]

    def cost(self) -> float:
        return SCORING_COST * sum(len(text.split()) for text in self.texts)

    def __call__(self, backbone: Backbone) -> Probes:
        if (rows := len(self.texts) // len(CORE_PARTITIONS)) < _LEAST_ROWS:
            return Probes(task=self.task, rows_per_partition=rows)
        parts = dict(
            zip(CORE_PARTITIONS, np.split(embed(backbone, self.texts), len(CORE_PARTITIONS)), strict=True)
        )
        s, t = (
            [frozen_code(parts[positive], parts[negative], seed) for seed in SEEDS]
            for positive, negative in (S_PROBE.tested, T_PROBE.tested)
        )
        ratios = [of_s.bits / of_t.bits for of_s, of_t in zip(s, t, strict=True)]
        mean_s, mean_t = (FrozenCode(*map(fmean, zip(*codes, strict=True))) for codes in (s, t))
        return Probes(
            task=self.task,
            rows_per_partition=rows,
            mdl_s_bits=mean_s.bits,
            mdl_t_bits=mean_t.bits,
            ratio=mean_s.bits / mean_t.bits,
            ratio_interval=(min(ratios), max(ratios)),
            probe_s_accuracy=mean_s.accuracy,
            probe_t_accuracy=mean_t.accuracy,
        )


def probe(session: Session) -> list[Probes]:
    """Probe each of a session's tasks. The results are kept in the cache, as runs are."""
    weights_hash, reading = session.backbone.info.weights_hash, session.backbone.reading
    probings = [_Probing(rows.task.name, probed_texts(rows, PARTITION_ROWS)) for rows in session.rows]
    works = {
        digest([_METHOD_VERSION, weights_hash, work.task, work.texts, *reading(work.texts)]): work
        for work in probings
    }
    return list(
        session.cached(json_store(session.store_name("probes"), Probes), works, _Probing.cost).values()
    )
