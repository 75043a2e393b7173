"""Records whose figures can be worked out on paper."""

from helpers import variant
from pib_bench.results.entry import EntryHeader
from pib_bench.results.records import RunRecord
from pib_bench.runs.summary import make_entry


def record(task, kind, **fields):
    cost = {"trained_rows": 10, "scored_rows": 5, "seconds": 1, "device": "cpu", "libraries": ""}
    return RunRecord(
        **{"task": task, "kind": kind, "seed": 1, "key": "0" * 64, "learning_rate": 1} | cost | fields
    )


def task_runs(task, s_bits, t_bits, s_only_errors, t_misses=0, seed=1):
    """`s_only_errors` are out of 100, at the rates 0 and 0.2."""
    right = {"both": (0, 100), "neither": (100, 0)}
    s_probe = {"s_only": (0, 100), "neither": (100, 0)}
    t_probe = {"both": (t_misses, 100 - t_misses), "s_only": (100, 0)}
    return [
        record(
            task,
            "mdl_s",
            seed=seed,
            block_bits=[s_bits / 2] * 2,
            confusion=s_probe,
            validation_bits_per_row=[1, 0.5],
        ),
        record(
            task, "mdl_t", seed=seed, block_bits=[t_bits], confusion=t_probe, validation_bits_per_row=[1, 1]
        ),
        *(
            record(task, "sweep", seed=seed, rate=rate, confusion=right | {"s_only": (100 - wrong, wrong)})
            for rate, wrong in zip((0, 0.2), s_only_errors, strict=True)
        ),
    ]


def heading(tasks, own_data=False):
    model = {"name": "m", "revision": None, "weights_hash": "", "parameters": 1, "architecture": "bert"}
    infos = {
        name: {"content_hash": "", "synthetic": name == "synthetic", "built_in": True, "has_t_only": False}
        | {"own_data": own_data}
        for name in tasks
    }
    return EntryHeader(
        model=model | {"kind": "encoder", "random_init": False},
        dataset={"version": "1.0.0", "content_hash": "", "tasks": infos},
        protocol=variant(),
        environment={"python": "", "platform": "", "libraries": {}, "device": "cpu", "workers": 1},
    )


# Of 100 training rows, so that the counts are 0, 3, 15 and 63: each one less than a power of 4.
RATES = [0, 0.03, 0.15, 0.63]


def without_rungs(*seeds, own_data=False):
    """Each seed has, at each rate, its errors out of 100 in the four partitions, and any more fields."""
    runs = []
    for seed, curve in enumerate(seeds, start=1):
        runs += task_runs("a", 1, 1, (0, 0), seed=seed)[:2]
        for rate, (both, neither, s_only, t_only, *fields) in zip(RATES, curve, strict=False):
            confusion = {
                "both": (both, 100 - both),
                "neither": (100 - neither, neither),
                "s_only": (100 - s_only, s_only),
                "t_only": (t_only, 100 - t_only),
            }
            runs.append(record("a", "sweep", seed=seed, rate=rate, confusion=confusion, **dict(fields)))
    protocol = variant(
        settings={"train_rows": 100}, rates=RATES[: len(seeds[0])], seeds=list(range(1, len(seeds) + 1))
    )
    return make_entry(heading("a", own_data).model_copy(update={"protocol": protocol}), runs).tasks["a"]


def curve(*s_only_errors):
    return [(0, 0, error, 0) for error in s_only_errors]


def needed(task):
    return tuple(task.counterexamples_needed.model_dump(include={"count", "least", "most"}).values())
