"""Made-up rungs and ladders, and valid entries that are built from them without training."""

from helpers import filed_entry, lstm_entry, variant
from pib_bench import Rung, load_protocol
from pib_bench._util.hashing import digest
from pib_bench.results.entry import DatasetInfo
from pib_bench.runs.ladder import next_rung
from pib_bench.runs.summary import make_entry

QUICK = load_protocol("quick@3")
TWO_SIDED = load_protocol("two-sided@1")
RUNGS = QUICK.settings.rungs
# Settings, and a protocol with them, under which a tiny model runs a ladder in a moment.
SMALL = {
    "rungs": [0, 2, 4, 8],
    "first_rung": 2,
    "train_rows": 64,
    "test_rows": 16,
    "mdl_rows": 32,
    "passes": 2,
}
TINY = variant("demo@3", SMALL, tasks=[])


def _negative_rows(error, rows):
    """Return how many rows with the label 0 are predicted 0 and 1, at this error rate."""
    wrong = round(error * rows)
    return rows - wrong, wrong


def _positive_rows(error, rows):
    """Return how many rows with the label 1 are predicted 0 and 1, at this error rate."""
    wrong = round(error * rows)
    return wrong, rows - wrong


def made_up_rung(count, error, validation_error=None, fitted=True, both_error=0.0, has_t_only=True):
    """Return a rung with `count` counterexamples that gets every `t_only` row wrong.

    `error` is its test error on `s_only`, and by default also its validation error there.
    """
    if validation_error is None:
        validation_error = error
    confusion = {
        "both": _positive_rows(both_error, 50),
        "neither": (50, 0),
        "s_only": _negative_rows(error, 200),
    }
    if has_t_only:
        confusion["t_only"] = (50, 0)
    validation = {"both": (0, 25), "neither": (25, 0), "s_only": _negative_rows(validation_error, 100)}
    return Rung(counterexamples=count, fitted=fitted, confusion=confusion, validation=validation)


def two_sided_rung(count, s_only_error, t_only_error):
    """Return a two-sided rung that has these errors on both its test and its validation rows."""
    one_sided = made_up_rung(count, s_only_error)
    confusion = one_sided.confusion | {"t_only": _positive_rows(t_only_error, 200)}
    validation = one_sided.validation | {"t_only": _positive_rows(t_only_error, 100)}
    return one_sided.model_copy(update={"confusion": confusion, "validation": validation})


def rungs_with_errors(*errors):
    """Return rungs with 0, 2, 4... counterexamples that have these `s_only` errors."""
    return [made_up_rung(count, error) for count, error in zip(RUNGS, errors, strict=False)]


def run_search(make_rung):
    """Do a ladder's search, calling `make_rung(count)` in place of training, and return the sorted rungs."""
    done = []
    while (count := next_rung(done, RUNGS, 32)) is not None:
        done.append(make_rung(count))
    return sorted(done, key=lambda rung: rung.counterexamples)


def _rungs_solved_from(step, has_t_only):
    return run_search(lambda count: made_up_rung(count, RUNGS.index(count) < step, has_t_only=has_t_only))


def made_up_ladders(name, steps):
    """Return a valid entry under quick@3 for the model `lstm+NAME`.

    `steps` has an index into `RUNGS` for each task, at which its `s_only` error drops from 100% to 0.
    """
    template = lstm_entry()
    model = template.model.model_copy(
        update={
            "name": f"lstm+{name}",
            "random_init": False,
            "revision": "a" * 40,
            "weights_hash": digest(name),
        }
    )
    real_probes = [
        run for run in filed_entry("t5-small", 2).runs if run.kind.startswith("mdl") and run.seed == 1
    ]
    # Each name gets slightly different losses, or validation would take the probes for copies.
    scale = 1 + int(digest(name)[:4], 16) / 1e9
    runs = []
    for task, step in zip(template.tasks, steps, strict=True):
        probes = [
            run.model_copy(update={"block_bits": [scale * bits for bits in run.block_bits]})
            for run in real_probes
            if run.task == task
        ]
        rungs = _rungs_solved_from(step, template.dataset.tasks[task].has_t_only)
        ladder_fields = {
            "kind": "ladder",
            "rungs": rungs,
            "block_rows": [],
            "block_bits": [],
            "confusion": {},
        }
        runs += [*probes, probes[0].model_copy(update=ladder_fields)]
    runs = [run.model_copy(update={"key": digest([name, index])}) for index, run in enumerate(runs)]
    return make_entry(template.model_copy(update={"protocol": QUICK, "model": model}), runs)


def made_up_two_sided(one_sided, step):
    """Return a two-sided entry for the same model, whose `t_only` error drops to 0 at `RUNGS[step]`."""
    tasks = {name: info for name, info in one_sided.dataset.tasks.items() if info.has_t_only}
    dataset = DatasetInfo.of(one_sided.dataset.version, tasks)
    rungs = run_search(lambda count: two_sided_rung(count, count == 0, RUNGS.index(count) < step))
    runs = []
    for run in one_sided.runs:
        if run.task not in tasks:
            continue
        if run.rungs:
            run = run.model_copy(update={"rungs": rungs, "key": digest([run.key, "two-sided"])})
        runs.append(run)
    return make_entry(one_sided.model_copy(update={"protocol": TWO_SIDED, "dataset": dataset}), runs)
