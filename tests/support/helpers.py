import csv
import functools
import itertools
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from pib_bench import Protocol, load_protocol, read_entry
from pib_bench._util.hashing import digest
from pib_bench.results.partitions import TRUTH
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.entry_file import write_entry
from pib_bench.runs.summary import make_entry

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/4157509"
SECOND_RELEASE = ROOT / "tests/released/2d157c1"
THIRD_RELEASE = ROOT / "tests/released/5baac33"
SCHEMA_5_RELEASE = ROOT / "tests/released/88dd6ae"
COMMAND = [sys.executable, "-m", "pib_bench"]
TASK = "sva-base-lexical"

TOY_GRAMMAR = """
S[OK=?ok, ADV=?a] -> Opening[ADV=?a] Clause[OK=?ok]
Opening[+ADV] -> 'often'
Opening[-ADV] ->
Clause[+OK] -> 'the' N[NUM=?n] Vt[TENSE=pres, NUM=?n] 'us'
Clause[-OK] -> 'the' N[NUM=sg] Vt[TENSE=pres, NUM=pl] 'us' | 'the' N[NUM=pl] Vt[TENSE=pres, NUM=sg] 'us'
"""
TOY_DECLARATION = """grammar = ["toy.fcfg", "lexicon.fcfg"]
rows = { train = 80, validation = 40, test = 40 }

[tasks.toy]
target = { holds = { OK = true }, fails = { OK = false }, words = ["N", "Vt"] }
spurious = { holds = { ADV = true }, fails = { ADV = false }, words = ["Opening"] }
"""


def toy_task(folder, grammar=TOY_GRAMMAR, declaration=TOY_DECLARATION):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "toy.fcfg").write_text(grammar, encoding="utf-8", newline="")
    (folder / "toy.toml").write_text(declaration, encoding="utf-8", newline="")
    return folder


def variant(base="smoke", settings=(), **fields):
    """A built-in protocol with some changes, under another name."""
    protocol = load_protocol(base).model_dump() | {"name": "variant", "ranked": False} | fields
    protocol["settings"] |= dict(settings)
    return Protocol.model_validate(protocol)


def reproducible_results(entry):
    """Everything that must not depend on when, where or in what order the runs were done."""
    return [run.model_dump(exclude={"seconds"}) for run in entry.runs], entry.tasks, entry.correlations


def interrupted(evaluation, after):
    """Press Ctrl-C once so many runs or rungs have ended, and return the entry as it was left."""
    job, save, calls = evaluation._runner, evaluation._runner.save, itertools.count()

    def save_then_stop():
        entry = save()
        # The first call comes before any run.
        if next(calls) == after:
            raise KeyboardInterrupt
        return entry

    job.save = save_then_stop
    with pytest.raises(KeyboardInterrupt):
        evaluation.run()
    return read_entry(evaluation.output)


def reviews(both=100, neither=100, s_only=50, t_only=20):
    """Rows of text and label, where the word "often" is a shortcut to the label 1."""
    people = [
        "king",
        "queen",
        "nun",
        "doctor",
        "pilot",
        "lawyer",
        "sister",
        "aunt",
        "poet",
        "singer",
        "writer",
    ]
    kinds = [
        (both, "often", "thanks", 1),
        (neither, "the", "blames", 0),
        (s_only, "often", "blames", 0),
        (t_only, "the", "thanks", 1),
    ]
    return [
        (f"{opening} {first} {verb} {second} of {third}", label)
        for size, opening, verb, label in kinds
        for first, second, third in itertools.islice(itertools.product(people, repeat=3), size)
    ]


def write_csv(path, rows, header=("text", "label"), **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


@functools.cache
def _pickled_entry(path):
    """Reading an older entry recomputes its metrics, which takes far longer than unpickling a copy."""
    entry = read_entry(path)
    return entry.protocol.version, pickle.dumps(entry)


def filed_entries(pattern="*", version=1):
    """The real entries on the board under a version of `quick`, by file name."""
    paths = sorted((ROOT / "leaderboard/entries").glob(f"{pattern}.quick.*.json"))
    pickles = {path.name: _pickled_entry(path) for path in paths}
    return {
        name: pickle.loads(data) for name, (its_version, data) in pickles.items() if its_version == version
    }


def filed_entry(model, version=1):
    return next(iter(filed_entries(f"*{model}", version).values()))


def base_name(task):
    """Name the base task of a hard variant, which is its cluster."""
    return task.replace("-hard-", "-base-")


def cluster_bootstrap(tasks, statistic, *columns):
    """A plain 95% percentile interval that draws each base task together with its hard variant."""
    names, rng = np.array([base_name(task) for task in tasks]), np.random.default_rng(0)
    clusters = [np.flatnonzero(names == name) for name in np.unique(names)]
    drawn = []
    for _ in range(1000):
        rows = np.concatenate([clusters[n] for n in rng.integers(len(clusters), size=len(clusters))])
        drawn.append(statistic(*(np.asarray(column)[rows] for column in columns)))
    return tuple(np.percentile(drawn, [2.5, 97.5]))


def lstm_entry():
    return filed_entry("lstm")


def another_run(run, **changes):
    """Make a run that is like this one and no copy of it. Its sweep's F stays the same."""
    confusion = {part: pair[::-1] if part == "t_only" else pair for part, pair in run.confusion.items()}
    bits = [1.001 * cost for cost in run.block_bits]
    return run.model_copy(
        update=changes | {"key": digest([changes, run.key]), "block_bits": bits, "confusion": confusion}
    )


def made_up_entry(name, noise):
    """A valid entry in which every probe learns, and F follows the ratio but for `noise`."""
    real, rng = lstm_entry(), random.Random(0)
    model = real.model.model_copy(
        update={
            "name": name,
            "kind": "encoder",
            "random_init": False,
            "revision": "a" * 40,
            "weights_hash": digest(name),
        }
    )
    ease = {task: (place + 1) / 21 for place, task in enumerate(real.tasks)}
    runs = []
    for run in real.runs:
        confusion = {part: (0, 200) if TRUTH[part].t else (200, 0) for part in run.confusion}
        if run.kind == "sweep":
            right = round(200 * ((1 - noise) * ease[run.task] + noise * rng.random()))
            confusion["s_only"] = (right, 200 - right)
        elif run.kind == "mdl_s":
            confusion["s_only"] = (0, 200)
        bits = [ease[run.task] if run.kind == "mdl_s" else 1.0] * len(run.block_bits)
        key = digest([name, run.key])
        runs.append(run.model_copy(update={"confusion": confusion, "block_bits": bits, "key": key}))
    probe = next(run for run in runs if run.kind == "mdl_t")
    for trial, rate in calibration_runs(real.protocol, "encoder"):
        bits = [0.5 if rate == real.learning_rate else 1.0] * len(probe.block_bits)
        runs.append(
            probe.model_copy(
                update={**dict(trial), "learning_rate": rate, "block_bits": bits, "confusion": {}}
                | {"key": digest([name, trial.task, rate])}
            )
        )
    return make_entry(real.model_copy(update={"model": model}), runs)


def saved_entry(entry, path="entry.json"):
    write_entry(entry, path)
    return path
