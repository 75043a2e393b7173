"""Fit the grammar tasks' forecast to entries: `python -m pib_bench.forecast.refit ENTRY...`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError
from pib_bench.forecast.grammar_fit import FIT_PATH, GrammarFit, Point, fit_forecast
from pib_bench.forecast.tuned_probes import early_bits
from pib_bench.results.entry import Entry
from pib_bench.results.parts import ENGINE_VERSION, LadderResult, Rung, RunRecord
from pib_bench.results.protocol import Protocol, load_protocol, released_protocols
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import counted_error, ladder_count, rung_at, rungs_of
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.summary import DIVERGED, NOT_PROBED
from pib_bench.tasks.mixes import rate_counts
from pib_bench.tasks.release.manifest import is_carried_over

_MIN_MODELS = 3


def refit(paths: Sequence[StrPath], protocol: Protocol) -> GrammarFit:
    """Pair the start of each entry's probes with its errors. No model is run.

    Entries whose runs are not trained as the protocol's are passed over.
    """
    settings, name = protocol.settings, f"{protocol.name}@{protocol.version}"
    if protocol not in released_protocols() or settings.mdl_code != "online" or protocol.two_sided:
        raise PibBenchError("The forecast is fitted to a built-in, one-sided protocol with the online code.")
    entries = [entry for entry in map(read_entry, paths) if trains_as(protocol, entry)]
    points = [point for entry in entries for point in points_of(entry)]
    if len({point.model for point in points}) < _MIN_MODELS:
        raise PibBenchError(
            f"A fit takes entries of at least {_MIN_MODELS} models that train as {name} does."
        )
    swept = sorted(rate_counts(rate, settings.train_rows)["s_only"] for rate in protocol.rates)
    return fit_forecast(points, name, settings.train_rows, settings.rungs or swept)


def trains_as(protocol: Protocol, entry: Entry) -> bool:
    """Are an entry's runs made as the protocol's? A sweep's run is a rung if only its seed differs.

    The LSTM has a recipe of its own, and has hardly begun to learn within the rows that are coded.
    """
    ours, theirs = (
        (settings.swept().recipe(), settings.train_rows)
        for settings in (protocol.settings, entry.protocol.settings_for(entry.model.kind))
    )
    current = is_carried_over(entry.dataset.version) and entry.engine_version == ENGINE_VERSION
    differs = entry.model.lora_rank or entry.model.prompted or entry.protocol.learning_rate
    return ours == theirs and current and not (differs or entry.protocol.two_sided)


def points_of(entry: Entry) -> Iterator[Point]:
    """Yield the finished grammar tasks, kept or not, since a forecast's user cannot know that either.

    Each is of the first seed. A run that did not learn counts as all wrong, as on a ladder.
    """
    settings = entry.protocol.settings_for(entry.model.kind)
    for name, result in entry.dataset.grammar_tasks(entry.tasks).items():
        if not entry.dataset.tasks[name].built_in or result.reason in (DIVERGED, NOT_PROBED):
            continue
        runs = [run for run in entry.runs if run.task == name and run.seed == entry.protocol.seeds[0]]
        by_kind, needed, filled = {run.kind: run for run in runs}, None, []
        if isinstance(result, LadderResult):
            rungs = rungs_of(by_kind[LADDER.name], settings)
            errors = {count: counted_error(rung_at(rungs, count)) for count in settings.rungs}
            needed = ladder_count(rungs, settings.rungs[-1]).fewest()
            filled = sorted(errors.keys() - {rung.counterexamples for rung in rungs})
        else:
            errors = {
                rate_counts(run.rate, settings.train_rows)["s_only"]: _swept_error(run)
                for run in runs
                if run.rate is not None
            }
        yield Point(
            model=entry.model.label,
            task=name,
            s_bits=early_bits(by_kind[S_PROBE.name], settings),
            t_bits=early_bits(by_kind[T_PROBE.name], settings),
            counterexamples=list(errors),
            errors=list(errors.values()),
            needed=needed,
            filled=filled,
            protocol=f"{entry.protocol.name}@{entry.protocol.version}",
        )


def _swept_error(run: RunRecord) -> float:
    return counted_error(Rung(counterexamples=0, confusion=run.confusion, fitted=run.fitted is not False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=FIT_PATH)
    parser.add_argument("--protocol", default="quick", help="the one to forecast, such as quick@1")
    arguments = parser.parse_args()
    ON_COMMAND_LINE.set(True)
    try:
        path = Outputs(*arguments.entries).file(arguments.output, file_matching(rb'"protocol"', "a fit"))
        fit = refit(arguments.entries, load_protocol(arguments.protocol))
        write_text(path, fit.model_dump_json(indent=1) + "\n")
    except PibBenchError as error:
        sys.exit(f"Error: {error}")
    print(fit.model_dump_json(indent=1))


if __name__ == "__main__":
    main()
