"""Made-up ladders, and valid entries with them."""

from helpers import filed_entry, lstm_entry, variant
from pib_bench import load_protocol
from pib_bench._util.hashing import digest
from pib_bench.results.entry import DatasetInfo
from pib_bench.results.records import Rung
from pib_bench.runs.ladder import next_rung
from pib_bench.runs.summary import make_entry

QUICK = load_protocol("quick@3")
TWO_SIDED = load_protocol("two-sided@1")
RUNGS = QUICK.settings.rungs
SMALL = {
    "rungs": [0, 2, 4, 8],
    "first_rung": 2,
    "train_rows": 64,
    "test_rows": 16,
    "mdl_rows": 32,
    "passes": 2,
}
# Ladders that a tiny model runs in a moment.
TINY = variant("demo@3", SMALL, tasks=[])


def rung(count, error, checked=None, fitted=True, both=0.0, t_only=True):
    """A rung with these shares of its test and validation rows wrong."""

    def wrong(share, rows):
        return rows - round(share * rows), round(share * rows)

    confusion = {"both": wrong(both, 50)[::-1], "neither": (50, 0), "s_only": wrong(error, 200)}
    checked = error if checked is None else checked
    return Rung(
        counterexamples=count,
        fitted=fitted,
        confusion=confusion | ({"t_only": (50, 0)} if t_only else {}),
        validation={"both": (0, 25), "neither": (25, 0), "s_only": wrong(checked, 100)},
    )


def two_sided_rung(count, s_only, t_only):
    """A two-sided rung with these errors, on its test and its validation rows."""
    one_sided = rung(count, s_only)

    def with_t_only(counts, rows):
        return counts | {"t_only": (round(t_only * rows), rows - round(t_only * rows))}

    sides = {"confusion": with_t_only(one_sided.confusion, 200)}
    return one_sided.model_copy(update=sides | {"validation": with_t_only(one_sided.validation, 100)})


def ladder(*errors):
    return [rung(count, error) for count, error in zip(RUNGS, errors, strict=False)]


def searched(rung_with):
    done = []
    while (count := next_rung(done, RUNGS, 32)) is not None:
        done.append(rung_with(count))
    return sorted(done, key=lambda one: one.counterexamples)


def made_up_ladders(name, steps):
    """A valid entry under quick@3 in which each task's shortcut goes all at once, at its place in `steps`."""
    real = lstm_entry()
    old = filed_entry("t5-small", 2)
    model = real.model.model_copy(
        update={
            "name": f"lstm+{name}",
            "random_init": False,
            "revision": "a" * 40,
            "weights_hash": digest(name),
        }
    )
    header = real.model_copy(update={"protocol": QUICK, "model": model})
    runs = []
    for task, step in zip(real.tasks, steps, strict=True):
        probes = [
            run.model_copy(
                update={
                    "block_bits": [(1 + int(digest(name)[:4], 16) / 1e9) * bits for bits in run.block_bits]
                }
            )
            for run in old.runs
            if run.task == task and run.kind.startswith("mdl") and run.seed == 1
        ]
        t_only = real.dataset.tasks[task].has_t_only
        rungs = searched(lambda count: rung(count, RUNGS.index(count) < step, t_only=t_only))  # noqa: B023
        blank = {"kind": "ladder", "rungs": rungs, "block_rows": [], "block_bits": [], "confusion": {}}
        runs += [*probes, probes[0].model_copy(update=blank)]
    return make_entry(
        header, [run.model_copy(update={"key": digest([name, n])}) for n, run in enumerate(runs)]
    )


def made_up_two_sided(one_sided, step):
    """That entry's model under two-sided, where the t_only error falls at the rung in this place."""
    tasks = {name: info for name, info in one_sided.dataset.tasks.items() if info.has_t_only}
    dataset = DatasetInfo.of(one_sided.dataset.version, tasks)
    rungs = searched(lambda count: two_sided_rung(count, count == 0, RUNGS.index(count) < step))
    runs = [
        run.model_copy(update={"rungs": rungs, "key": digest([run.key, "two-sided"])}) if run.rungs else run
        for run in one_sided.runs
        if run.task in tasks
    ]
    return make_entry(one_sided.model_copy(update={"protocol": TWO_SIDED, "dataset": dataset}), runs)
