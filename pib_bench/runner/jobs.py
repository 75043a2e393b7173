"""Give a run its rows."""

import pyarrow as pa

from pib_bench.data.mixes import contrast, draw, rate_mix
from pib_bench.data.partitions import Fold, Partition
from pib_bench.data.rows import TaskRows
from pib_bench.measures.job import Job, Labelled
from pib_bench.protocol import ModelKind, Protocol
from pib_bench.results.entry import PROBE_PARTITIONS, RunId

REFERENCE_ROWS = 128


def make_job(run: RunId, rows: TaskRows, protocol: Protocol, kind: ModelKind) -> Job:
    settings = protocol.settings_for(kind, rows.task.synthetic)
    recipe = settings.recipe()

    def reference(fold: Fold) -> list[str]:
        """Unlabelled rows from a fold that the run neither codes nor is tested on."""
        return _texts(rows.select(fold).slice(0, REFERENCE_ROWS)) if recipe.needs_reference else []

    def tests(*partitions: Partition) -> dict[Partition, list[str]]:
        # A user's data may have few t_only rows, whose error is in no other figure.
        spare = min(settings.test_rows, rows.select("test", "t_only").num_rows)
        sizes = {
            partition: spare if partition == "t_only" else settings.test_rows for partition in partitions
        }
        return {
            partition: _texts(draw(rows, "test", partition, size))
            for partition, size in sizes.items()
            if size
        }

    def probe_rows(fold: Fold, pair: tuple[Partition, Partition], size: int) -> Labelled:
        table = contrast(rows, fold, pair, size, run.seed, alternate=settings.mdl_code == "retrained")
        return Labelled(
            _texts(table), [int(partition == pair[0]) for partition in table["partition"].to_pylist()]
        )

    if run.rate is not None:
        mix = rate_mix(rows, run.rate, settings.train_rows, run.seed)
        train = Labelled(_texts(mix), mix["label"].to_pylist())
        return Job(run, recipe, train, reference("validation"), tests(*rows.partitions))
    if run.kind == "calibration" and protocol.calibration:
        train = probe_rows("validation", PROBE_PARTITIONS["mdl_t"], protocol.calibration.rows)
        return Job(run, recipe, train, reference("train"))
    pair = PROBE_PARTITIONS[run.kind]
    return Job(
        run,
        recipe,
        probe_rows("train", pair, settings.mdl_rows),
        reference("validation"),
        tests(*pair),
        settings.block_rows() if settings.mdl_code == "retrained" else [],
        probe_rows("validation", pair, 2 * settings.validation_rows)
        if settings.validation_rows
        else Labelled(),
    )


def _texts(table: pa.Table) -> list[str]:
    texts: list[str] = table["text"].to_pylist()
    return texts
