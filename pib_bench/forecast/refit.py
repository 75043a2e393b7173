"""Fit the grammar tasks' forecast to entries: `python -m pib_bench.forecast.refit ENTRY...`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.outputs import Outputs, file_matching
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError
from pib_bench.forecast.codelengths import early_codelength
from pib_bench.forecast.grammar_forecast import (
    GRAMMAR_FIT_PATH,
    GrammarFit,
    MeasuredTask,
    fit_grammar_forecast,
)
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import LadderResult
from pib_bench.results.protocol import Protocol, load_protocol, released_protocols
from pib_bench.results.records import ENGINE_VERSION, Rung, RunRecord
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.ladder import LADDER, counterexample_error, ladder_count, rung_at, rungs_of
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.summary import DIVERGED, NOT_PROBED
from pib_bench.tasks.release.manifest import is_contained_in_current_version
from pib_bench.tasks.sampling import partition_sizes_for_rate

_MIN_MODELS = 3


def refit(paths: Sequence[StrPath], protocol: Protocol) -> GrammarFit:
    """Fit the forecast to the codelengths and errors that some entries have recorded. No model is run.

    Args:
        paths: The entries' files. Those that were not trained with the protocol's settings are skipped.
        protocol: The protocol whose results are to be forecast.

    Raises:
        PibBenchError: The protocol is not supported, or fewer than three models are left.
    """
    settings = protocol.settings
    protocol_name = f"{protocol.name}@{protocol.version}"
    if protocol not in released_protocols() or settings.mdl_code != "online" or protocol.two_sided:
        raise PibBenchError("The forecast is fitted to a built-in, one-sided protocol with the online code.")
    measured_tasks: list[MeasuredTask] = []
    for entry in [read_entry(path) for path in paths]:
        if has_same_training(protocol, entry):
            measured_tasks += extract_measured_tasks(entry)
    if len({measured.model for measured in measured_tasks}) < _MIN_MODELS:
        raise PibBenchError(
            f"A fit takes entries of at least {_MIN_MODELS} models that train as {protocol_name} does."
        )
    # A protocol gives either numbers of counterexamples, as `rungs`, or fractions, as `rates`.
    counts_from_rates = sorted(
        partition_sizes_for_rate(rate, settings.train_rows)["s_only"] for rate in protocol.rates
    )
    counterexamples = settings.rungs or counts_from_rates
    return fit_grammar_forecast(measured_tasks, protocol_name, settings.train_rows, counterexamples)


def has_same_training(protocol: Protocol, entry: Entry) -> bool:
    """Return whether an entry's runs were trained as a protocol's are, so that their errors are comparable.

    It does not matter whether the runs had fixed fractions of counterexamples (a sweep) or searched for the
    number needed (a ladder), since such runs differ only in their seeds. The LSTM does not qualify: it has
    its own hyperparameters, and has hardly begun to learn within the rows of an early codelength. Nor does an
    entry with LoRA, prompting, a fixed learning rate, a two-sided protocol, or incompatible data or code.
    """
    entry_settings = entry.protocol.settings_for(entry.model.kind)
    if protocol.settings.without_rungs().recipe() != entry_settings.without_rungs().recipe():
        return False
    if protocol.settings.train_rows != entry_settings.train_rows:
        return False
    if not is_contained_in_current_version(entry.dataset.version) or entry.engine_version != ENGINE_VERSION:
        return False
    if entry.model.lora_rank or entry.model.prompted:
        return False
    return not entry.protocol.learning_rate and not entry.protocol.two_sided


def extract_measured_tasks(entry: Entry) -> Iterator[MeasuredTask]:
    """Yield the early codelengths and `s_only` errors of an entry's built-in grammar tasks (first seed).

    Tasks whose features the model could not extract are included, although the entry's correlations leave
    them out, because a user of the forecast cannot know that in advance. Tasks that diverged or have not
    been probed are skipped. A run that did not learn the task counts as an error of 100%, and a number of
    counterexamples that a ladder skipped gets the error of the nearest lower one.
    """
    settings = entry.protocol.settings_for(entry.model.kind)
    for name, result in entry.dataset.grammar_tasks(entry.tasks).items():
        if not entry.dataset.tasks[name].built_in or result.reason in (DIVERGED, NOT_PROBED):
            continue
        runs = [run for run in entry.runs if run.task == name and run.seed == entry.protocol.seeds[0]]
        run_by_kind = {run.kind: run for run in runs}
        needed = None
        skipped_counts = []
        if isinstance(result, LadderResult):
            rungs = rungs_of(run_by_kind[LADDER.name], settings)
            errors_by_count = {count: counterexample_error(rung_at(rungs, count)) for count in settings.rungs}
            needed = ladder_count(rungs, settings.rungs[-1]).fewest()
            skipped_counts = sorted(errors_by_count.keys() - {rung.counterexamples for rung in rungs})
        else:
            errors_by_count = {
                partition_sizes_for_rate(run.rate, settings.train_rows)["s_only"]: _sweep_run_error(run)
                for run in runs
                if run.is_sweep and run.rate is not None
            }
        yield MeasuredTask(
            model=entry.model.label,
            task=name,
            s_bits=early_codelength(run_by_kind[S_PROBE.name], settings),
            t_bits=early_codelength(run_by_kind[T_PROBE.name], settings),
            counterexamples=list(errors_by_count),
            errors=list(errors_by_count.values()),
            needed=needed,
            imputed=skipped_counts,
            protocol=f"{entry.protocol.name}@{entry.protocol.version}",
        )


def _sweep_run_error(run: RunRecord) -> float:
    """Return the `s_only` error of a run at a fixed rate, or 100% if it did not learn the task."""
    return counterexample_error(
        Rung(counterexamples=0, confusion=run.confusion, fitted=run.fitted is not False)
    )


def main() -> None:
    """Refit the forecast from the command line, and write and print the fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="+", type=Path, help="JSON files that `evaluate` wrote")
    parser.add_argument("--output", type=Path, default=GRAMMAR_FIT_PATH, help="by default, the shipped fit")
    parser.add_argument("--protocol", default="quick", help="the protocol to forecast, such as quick@1")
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
