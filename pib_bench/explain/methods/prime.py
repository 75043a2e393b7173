"""An intervention: change how easily a feature is extracted, hold the task fixed, and watch adoption."""

import logging
import math
import operator
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Unpack

from pib_bench._util.cache import json_store
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import PRIME_OPTIONS, Patterns, PrimeOptions
from pib_bench.data.selection import Selection, select
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.explanation import DEFAULT_TASK, source_fields
from pib_bench.explain.methods.prime_result import Priming, Trial, correlation_within, effects
from pib_bench.explain.methods.prime_runs import (
    ERASER_ROWS,
    ControlFeature,
    TreatedJobs,
    TreatedRuns,
    Treatment,
    control_feature,
    distinct_rows,
    treatments,
)
from pib_bench.explain.output import ExplanationOutput
from pib_bench.models.given import Model
from pib_bench.results.protocol import load_protocol
from pib_bench.results.scoring import score
from pib_bench.runs.kind import Conditions
from pib_bench.runs.kinds import make_job
from pib_bench.runs.probe import S_PROBE, T_PROBE, can_probe, codelength
from pib_bench.runs.shrink import shrink
from pib_bench.runs.table_sweep import sweep_of
from pib_bench.runs.verdicts import Outcome
from pib_bench.session import Session
from pib_bench.tasks.mixes import rate_counts
from pib_bench.tasks.rows import TaskRows

__all__ = ["Priming", "prime"]
_log = logging.getLogger(__name__)
DOSES = (128, 512, 2048)
MOST_DOSE = 1_000_000


@takes_options(PRIME_OPTIONS)
def prime(
    model: Model,
    tasks: Patterns = None,
    *,
    doses: Sequence[int] | None = None,
    rates: Sequence[float] | None = None,
    **options: Unpack[PrimeOptions],
) -> Priming:
    """Make s or t easier to extract, or s harder, and measure both codelengths and the sweep again.

    The model is primed by training it to detect a feature on validation rows, and that head is thrown away.
    Or s is erased linearly from its pooled features. A control does either to an unrelated feature.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        tasks: Task names or globs. By default, `sva-base-lexical`.
        doses: The numbers of rows to prime on. By default, 128, 512 and 2,048.
        rates: The shares of counterexamples to fine-tune with. By default, the protocol's or a table's.

    Returns:
        Each treated model's codelengths and adoption, and each treatment's effect beside its control.

    Raises:
        PibBenchError: The model, a task, the data or an option is bad, or every run diverged.
    """
    destination = ExplanationOutput(model, None, options, tasks=tasks, doses=doses, rates=rates)
    tried, chosen = (
        treatments(_checked_doses(doses)),
        load_protocol(options["protocol"]).with_seeds(options["seeds"]).without_ladder(),
    )
    _check_options(rates, options)
    selection = select(options, tasks, options["task_dir"], DEFAULT_TASK)
    _check_table(selection)
    session = Session.open(model, options, selection, precision=options["precision"])
    backbone, kind = session.backbone, session.backbone.info.kind
    if selection.own:
        chosen, _ = shrink(chosen, kind, selection.own)
    if rates:
        chosen = chosen.model_copy(update={"rates": sorted(set(map(float, rates)))})
    controls = {rows.task.name: control_feature(rows) for rows in session.rows}
    trials, store = [], json_store("primed", TreatedRuns)
    with session.keeping_workers():
        learning_rate = options["learning_rate"] or session.calibrate(chosen)
        for seed in chosen.seeds:
            _log.info("Seed %s: %s...", seed, pluralize(len(tried) * len(controls), "treated model"))
            works, cells = {}, []
            for rows in session.rows:
                name, conditions = rows.task.name, Conditions(chosen, kind, rows.task)
                runs = [
                    run
                    for of in (S_PROBE, T_PROBE, sweep_of(conditions))
                    for run in of.plan(name, conditions)
                ]
                jobs = [make_job(run, rows, chosen, kind) for run in runs if run.seed == seed]
                for treatment in tried:
                    work = TreatedJobs.of(treatment, rows, controls[name], jobs, learning_rate)
                    works[key := work.key(backbone)] = work
                    cells.append((key, treatment, conditions))
            done = session.cached(store, works, TreatedJobs.words)
            trials += [found for key, how, of in cells if (found := _trial(done[key], how, of))]
    if not trials:
        raise PibBenchError(f"Training diverged. Give a lower {option_name('learning_rate')}.")
    lost = len(tried) * len(controls) * len(chosen.seeds) - len(trials)
    source = source_fields(selection)
    if len(controls) > 1:
        source["source"] = pluralize(len(controls), "task")
    return destination.deliver(
        Priming(
            model=backbone.info.name,
            revision=backbone.info.revision,
            random_init=options["random_init"],
            **source,
            notes=[*_notes(trials, controls, lost), *_row_notes(session.rows, tried)],
            protocol=chosen.name,
            protocol_version=chosen.version,
            learning_rate=learning_rate,
            seeds=chosen.seeds,
            rates=chosen.rates,
            controls={task: _described(control) for task, control in controls.items()},
            trials=trials,
            effects=effects(trials),
            correlation=correlation_within(trials),
        )
    )


def _checked_doses(doses: Sequence[int] | None) -> list[int]:
    try:
        found = sorted(set(map(operator.index, DOSES if doses is None else doses)))
    except TypeError:
        found = []
    if not found or found[0] < 1 or found[-1] > MOST_DOSE:
        raise PibBenchError(f"{option_name('doses')} takes whole numbers of rows, from 1 to {MOST_DOSE:,}.")
    return found


def _check_options(rates: Sequence[float] | None, options: PrimeOptions) -> None:
    for rate in rates or ():
        rate_counts(rate, 1)
    if (given := options["learning_rate"]) is not None and not 0 < given < math.inf:
        raise PibBenchError(f"A learning rate is a number above 0, not {given}.")
    if options["data"] is not None and rates:
        raise PibBenchError(f"A table is trained on at its own rates, so it takes no {option_name('rates')}.")


def _check_table(selection: Selection) -> None:
    if (own := selection.own) is None:
        return
    table = own.rows.task.table
    if (table and not can_probe(table)) or not all(
        own.sizes["validation", part] for part in own.rows.partitions
    ):
        raise PibBenchError(
            "This table has too few counterexamples to prime on some and measure codelengths on others. "
            "`evaluate` makes do with fewer."
        )


def _trial(done: TreatedRuns, treatment: Treatment, conditions: Conditions) -> Trial | None:
    """Turn a treated model's runs into figures. None if any diverged."""
    if not done.runs or any(run.diverged for run in done.runs):
        return None
    s_probe, t_probe, *sweep = done.runs
    scores = [score(run.confusion) for run in sweep]
    probes = ((S_PROBE, s_probe), (T_PROBE, t_probe))
    t_only = [found.errors["t_only"] for found in scores if "t_only" in found.errors]
    return Trial(
        **treatment._asdict(),
        task=s_probe.task,
        seed=s_probe.seed,
        primed_accuracy=done.primed_accuracy,
        mdl_s_bits=codelength(s_probe),
        mdl_t_bits=codelength(t_probe),
        probes_learned=not any(probe.summarize([run], conditions).objection for probe, run in probes),
        adoption=fmean(found.f for found in scores if found.f is not None),
        s_only_error=fmean(found.errors["s_only"] for found in scores),
        t_only_error=fmean(t_only) if t_only else None,
        unlearned_runs=sum(Outcome.of_sweep(run).result().verdict == "unlearned" for run in sweep),
    )


def _described(control: ControlFeature) -> str:
    place = f"word {control.place + 1}" if control.place >= 0 else f"word {-control.place} from the end"
    return f"{place} comes before '{control.word}' in the alphabet"


def _notes(trials: Sequence[Trial], controls: dict[str, ControlFeature], lost: int) -> Iterator[str]:
    if lost:
        yield f"Training diverged for {pluralize(lost, 'treated model')}, left out above."
    if capped := sum(not trial.probes_learned for trial in trials):
        yield f"In {capped} of {len(trials)} treated models a probe did not learn, so its MDL is too low."
    if unlearned := sum(trial.unlearned_runs for trial in trials):
        yield f"{pluralize(unlearned, 'fine-tuning run')} did not learn. They count in adoption and the errors."
    for task, control in controls.items():
        if not control.sound:
            yield f"On {task}, no control feature is quite free of s and t, so trust the changes less."


def _row_notes(tasks: Sequence[TaskRows], tried: Sequence[Treatment]) -> Iterator[str]:
    most = max(ERASER_ROWS, *(treatment.dose for treatment in tried))
    for rows in tasks:
        name = rows.task.name
        if "t_only" not in rows.partitions:
            yield f"{name} has no t_only rows, so a treatment of s or t there partly treats the other too."
        if (distinct := distinct_rows(rows, most)) < most:
            yield (
                f"On {name}, {most:,} rows of treatment are {distinct:,} different ones, repeated. "
                "So a large dose may teach less, and the eraser remove less, than with new rows."
            )
