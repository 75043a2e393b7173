"""Fit the grammar tasks' forecast to entries: `python -m pib_bench.forecast.refit ENTRY...`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, marked
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError
from pib_bench.forecast.grammar_fit import FIT_PATH, GrammarFit, Point, fit_forecast
from pib_bench.forecast.tuned_probes import early_bits
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.summary import DIVERGED
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import ENGINE_VERSION
from pib_bench.schema.protocol import Protocol, load_protocol, released_protocols
from pib_bench.tasks.mixes import rate_counts
from pib_bench.tasks.release.manifest import is_carried_over

_MIN_TASKS = 4


def refit(paths: Sequence[StrPath], only: Protocol | None = None) -> GrammarFit:
    """Pair the start of each entry's probes with its errors. No model is run.

    With `only`, entries of other protocols are passed over.
    """
    entries = {path: read_entry(path) for path in paths}
    if only:
        entries = {path: entry for path, entry in entries.items() if entry.protocol == only}
        if not entries:
            raise PibBenchError(f"No entry was made under {only.name}@{only.version}, with its own seeds.")
    protocol = next(iter(entries.values())).protocol
    if protocol not in released_protocols() or protocol.settings.mdl_code != "online":
        raise PibBenchError(
            "The forecast is fitted to a built-in protocol with the online code, and its seeds."
        )
    for path, entry in entries.items():
        if entry.protocol != protocol or entry.model.lora_rank or entry.model.prompted:
            raise PibBenchError(
                f"{path} was not made like the first entry: under {protocol.name}@{protocol.version}, "
                "training every weight."
            )
        if not is_carried_over(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
            raise PibBenchError(
                f"{path} was made with another dataset or engine version than this release's."
            )
    points = [point for entry in entries.values() for point in points_of(entry)]
    if len({point.task for point in points}) < _MIN_TASKS:
        raise PibBenchError(f"A fit takes at least {_MIN_TASKS} finished grammar tasks.")
    return fit_forecast(
        points, f"{protocol.name}@{protocol.version}", protocol.settings.train_rows, sorted(protocol.rates)
    )


def points_of(entry: Entry) -> Iterator[Point]:
    """Yield the finished grammar tasks, kept or not, since a forecast's user cannot know that either."""
    settings = entry.protocol.settings_for(entry.model.kind)
    runs = {(run.task, run.kind): run for run in entry.runs if run.seed == entry.protocol.seeds[0]}
    for name, result in entry.dataset.grammar_tasks(entry.tasks).items():
        if entry.dataset.tasks[name].built_in and result.reason != DIVERGED:
            s_bits, t_bits = (early_bits(runs[name, probe.name], settings) for probe in (S_PROBE, T_PROBE))
            yield Point(
                model=entry.model.label,
                task=name,
                s_bits=s_bits,
                t_bits=t_bits,
                counterexamples=[
                    rate_counts(one.rate, settings.train_rows)["s_only"] for one in result.rates
                ],
                errors=[one.errors["s_only"] for one in result.rates],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=FIT_PATH)
    parser.add_argument("--protocol", help="take the entries of this one alone, such as quick@1")
    arguments = parser.parse_args()
    ON_COMMAND_LINE.set(True)
    try:
        path = Outputs(*arguments.entries).file(arguments.output, marked(rb'"protocol"', "a fit"))
        fit = refit(arguments.entries, load_protocol(arguments.protocol) if arguments.protocol else None)
        write_text(path, fit.model_dump_json(indent=1) + "\n")
    except PibBenchError as error:
        sys.exit(f"Error: {error}")
    print(fit.model_dump_json(indent=1))


if __name__ == "__main__":
    main()
