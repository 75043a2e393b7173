"""Made-up probe and sweep records, whose metrics can be worked out by hand."""

from helpers import variant
from pib_bench import RunRecord
from pib_bench.results.entry import EntryHeader
from pib_bench.runs.summary import make_entry

# Of 100 training rows these are 0, 3, 15 and 63 counterexamples, each one less than a power of 4.
RATES = [0, 0.03, 0.15, 0.63]


def made_up_record(task, kind, **fields):
    """Return a run's record with these fields, and placeholders for the other required ones."""
    identity = {"task": task, "kind": kind, "seed": 1, "key": "0" * 64, "learning_rate": 1}
    cost = {"trained_rows": 10, "scored_rows": 5, "seconds": 1, "device": "cpu", "libraries": ""}
    return RunRecord(**identity | cost | fields)


def made_up_task_runs(task, s_bits, t_bits, s_only_wrong, t_misses=0, seed=1):
    """Return the records of a task's two probes, and then of its sweep runs at the rates 0 and 0.2.

    Args:
        task: The task's name.
        s_bits: The codelength of the shortcut's probe.
        t_bits: The codelength of the right feature's probe.
        s_only_wrong: For each of the two rates, how many of 100 `s_only` test rows are wrong.
        t_misses: How many of its 200 test rows the right feature's probe gets wrong.
        seed: The seed of all four runs.
    """
    s_probe = made_up_record(
        task,
        "mdl_s",
        seed=seed,
        block_bits=[s_bits / 2] * 2,
        confusion={"s_only": (0, 100), "neither": (100, 0)},
        validation_bits_per_row=[1, 0.5],
    )
    t_probe = made_up_record(
        task,
        "mdl_t",
        seed=seed,
        block_bits=[t_bits],
        confusion={"both": (t_misses, 100 - t_misses), "s_only": (100, 0)},
        validation_bits_per_row=[1, 1],
    )
    runs = [s_probe, t_probe]
    for rate, wrong in zip((0, 0.2), s_only_wrong, strict=True):
        confusion = {"both": (0, 100), "neither": (100, 0), "s_only": (100 - wrong, wrong)}
        runs.append(made_up_record(task, "sweep", seed=seed, rate=rate, confusion=confusion))
    return runs


def made_up_header(tasks, own_data=False):
    """Return an entry's header for these task names. A task that is named `synthetic` is marked as such."""
    model = {"name": "m", "revision": None, "weights_hash": "", "parameters": 1, "architecture": "bert"}
    task_info = {"content_hash": "", "built_in": True, "has_t_only": False, "own_data": own_data}
    infos = {name: task_info | {"synthetic": name == "synthetic"} for name in tasks}
    return EntryHeader(
        model=model | {"kind": "encoder", "random_init": False},
        dataset={"version": "1.0.0", "content_hash": "", "tasks": infos},
        protocol=variant(),
        environment={"python": "", "platform": "", "libraries": {}, "device": "cpu", "workers": 1},
    )


def sweep_result(*seeds, own_data=False):
    """Return the result of a task whose sweep had these test errors.

    Each seed is a list with one tuple for each of the first `RATES`. A tuple holds the errors out of 100 on
    `both`, `neither`, `s_only` and `t_only`, and then any (field, value) pairs to set in the run's record.
    """
    runs = []
    for seed, errors_by_rate in enumerate(seeds, start=1):
        runs += made_up_task_runs("a", 1, 1, (0, 0), seed=seed)[:2]
        for rate, (both, neither, s_only, t_only, *fields) in zip(RATES, errors_by_rate, strict=False):
            confusion = {
                "both": (both, 100 - both),
                "neither": (100 - neither, neither),
                "s_only": (100 - s_only, s_only),
                "t_only": (t_only, 100 - t_only),
            }
            runs.append(
                made_up_record("a", "sweep", seed=seed, rate=rate, confusion=confusion, **dict(fields))
            )
    protocol = variant(
        settings={"train_rows": 100}, rates=RATES[: len(seeds[0])], seeds=list(range(1, len(seeds) + 1))
    )
    header = made_up_header("a", own_data).model_copy(update={"protocol": protocol})
    return make_entry(header, runs).tasks["a"]


def s_only_errors(*errors):
    """Return one seed for `sweep_result` that has these `s_only` errors, one per rate, and no others."""
    return [(0, 0, error, 0) for error in errors]


def count_and_range(task):
    """Return the `count`, `least` and `most` of the counterexamples that a task needs."""
    needed = task.counterexamples_needed
    return needed.count, needed.least, needed.most
