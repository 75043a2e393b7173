"""Fit the forecast to entries: `python -m pib_bench.forecast.refit leaderboard/entries/*.json`."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, output_file, write_text
from pib_bench.data.mixes import rate_counts
from pib_bench.data.version import DATASET_VERSION
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError
from pib_bench.forecast.curve import FIT_PATH, Fit, Point, fit_forecast
from pib_bench.forecast.probing import probe
from pib_bench.forecast.task_forecast import can_forecast
from pib_bench.reporting.entry_text import model_label
from pib_bench.runs.entry_file import read_entry
from pib_bench.schema.entry import ENGINE_VERSION, Entry
from pib_bench.session import Session

_log = logging.getLogger(__name__)
_MIN_TASKS = 4


def refit(paths: Sequence[StrPath]) -> Fit:
    """Probe each entry's model anew, and pair its ratios with the entry's errors."""
    found = {path: read_entry(path) for path in paths}
    entries = {path: e for path, e in found.items() if e.protocol.settings_for(e.model.kind).passes == 1}
    if not entries:
        raise PibBenchError("The forecast is for one pass, as under quick@1, and these entries have more.")
    for path in found.keys() - entries.keys():
        _log.warning("%s is left out, since the forecast is for one pass.", path)
    protocol = next(iter(entries.values())).protocol
    for path, entry in entries.items():
        if entry.protocol != protocol or entry.model.lora_rank or entry.model.prompted:
            raise PibBenchError(
                f"{path} was not made like the first entry: under {protocol.name}, training every weight."
            )
        if (entry.dataset.version, entry.engine_version) != (DATASET_VERSION, ENGINE_VERSION):
            raise PibBenchError(
                f"{path} was made with another dataset or engine version than this release's."
            )
    points = [point for entry in entries.values() for point in _points(entry)]
    if len({point.task for point in points}) < _MIN_TASKS:
        raise PibBenchError(
            f"A fit takes at least {_MIN_TASKS} grammar tasks in which the probes find s or t."
        )
    return fit_forecast(
        points, f"{protocol.name}@{protocol.version}", protocol.settings.train_rows, sorted(protocol.rates)
    )


def _usable_tasks(entry: Entry) -> list[str]:
    """List the finished grammar tasks, kept or not, since a forecast's user cannot know that either."""
    results = entry.dataset.grammar_tasks(entry.tasks)
    return [
        name
        for name, result in results.items()
        if entry.dataset.tasks[name].built_in and result.mean_f is not None
    ]


def _points(entry: Entry) -> Iterator[Point]:
    # Frozen features are always probed in float32.
    model = entry.model.model_copy(update={"precision": "float32"})
    size = entry.protocol.settings_for(model.kind).train_rows
    for probes in filter(can_forecast, probe(Session.reopen(model, sorted(_usable_tasks(entry))))):
        results = entry.tasks[probes.task].rates
        yield Point(
            model=model_label(model),
            task=probes.task,
            ratio=probes.ratio,
            counterexamples=[rate_counts(result.rate, size)["s_only"] for result in results],
            errors=[result.errors["s_only"] for result in results],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=FIT_PATH)
    arguments = parser.parse_args()
    ON_COMMAND_LINE.set(True)
    try:
        path = output_file(arguments.output)
        fit = refit(arguments.entries)
        write_text(path, fit.model_dump_json(indent=1) + "\n")
    except PibBenchError as error:
        sys.exit(f"Error: {error}")
    print(fit.model_dump_json(indent=1, exclude={"points"}))


if __name__ == "__main__":
    main()
