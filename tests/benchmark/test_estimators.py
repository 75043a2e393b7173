"""`evaluate` on estimators, whose right results are known by construction or from plain scikit-learn."""

import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import pib_bench
from helpers import TASK, filed_entry, reviews, saved_entry, variant, write_csv
from pib_bench import Evaluation, PibBenchError, evaluate
from pib_bench.results.partitions import TRUTH
from pib_bench.runs.entry_file import read_entry

OPTIONS = {"tasks": TASK, "quiet": True}


@pytest.fixture(autouse=True)
def world(all_rows, monkeypatch):
    """Holds each sentence's true features, and records every call of `fit`.

    It is patched into a library, where what it records does not change an estimator's hash.
    """
    module = SimpleNamespace()
    table = all_rows[TASK].table
    truths = map(TRUTH.get, table["partition"].to_pylist())
    module.truth = dict(zip(table["text"].to_pylist(), truths, strict=True))
    module.fits = []
    module.fails_at = None
    monkeypatch.setattr(pytest, "world", module, raising=False)
    return module


@dataclass
class Oracle:
    """Rejects `s_only` once it has seen `s_needed` such rows, and accepts `t_only` after `t_needed`."""

    s_needed: int = 0
    t_needed: int = 0
    random_state: int | None = None

    def fit(self, texts, labels):
        assert not hasattr(self, "seen"), "each run gets a fresh copy"
        world = pytest.world
        self.seen = [world.truth[text] for text in texts]
        if self.seen.count((False, True)) == world.fails_at:
            raise MemoryError("no room")
        world.fits.append((texts, labels, self.random_state))

    def predict(self, texts):
        answers = {
            (True, True): 1,
            (False, False): 0,
            (False, True): int(self.seen.count((False, True)) < self.s_needed),
            (True, False): int(self.seen.count((True, False)) >= self.t_needed),
        }
        return [answers[pytest.world.truth[text]] for text in texts]


def bag_of_words(classifier=None):
    return make_pipeline(CountVectorizer(), classifier or LogisticRegression())


def interpolated(too_few, enough):
    """Where a line from 100% to 0% error crosses 10%, on the scale log(1 + count)."""
    return round((1 + too_few) ** 0.1 * (1 + enough) ** 0.9 - 1)


@pytest.mark.parametrize(("needed", "too_few", "enough"), [(3, 2, 4), (16, 8, 16), (100, 64, 128)])
def test_the_ladder_brackets_a_known_count(needed, too_few, enough):
    task = evaluate(Oracle(needed, t_needed=1), **OPTIONS).tasks[TASK]
    count = task.counterexamples_needed
    assert (count.least, count.count, count.most) == (too_few + 1, interpolated(too_few, enough), enough)
    assert (task.rates[0].verdict, task.verdict, task.t_only_error) == ("spurious", "conjunction", 1)


def test_the_right_feature_needs_none_and_the_shortcut_never_has_enough():
    assert evaluate(Oracle(), **OPTIONS).tasks[TASK].counterexamples_needed.count == 0
    stubborn = evaluate(Oracle(10**6, 10**6), **OPTIONS).tasks[TASK]
    assert (stubborn.counterexamples_needed.least, stubborn.verdict) == (513, "spurious")


def test_the_two_sided_count_waits_for_the_harder_kind():
    task = evaluate(Oracle(s_needed=2, t_needed=20), protocol="two-sided", **OPTIONS).tasks[TASK]
    assert (task.counterexamples_needed.least, task.counterexamples_needed.most) == (33, 64)
    assert task.verdict == "target"


def test_a_sweep_brackets_a_known_count():
    task = evaluate(Oracle(100), protocol="quick@2", **OPTIONS).tasks[TASK]
    assert {rate.counterexamples: rate.errors["s_only"] for rate in task.rates} == {0: 1, 64: 1, 256: 0}


def test_a_rung_gets_the_rows_of_a_transformer_and_the_seed_of_its_run(world):
    evaluate(Oracle(32), seeds=[2], **OPTIONS)
    fits = {(sum(world.truth[text] == (False, True) for text in fit[0]), fit[2]): fit for fit in world.fits}
    seeds = list(dict.fromkeys(seed for _, seed in fits))
    assert len(seeds) == 2
    for protocol_seed, seed in enumerate(seeds, start=1):
        expected = pib_bench.training_set(TASK, rate=32 / 1280, seed=protocol_seed, size=1280)
        assert fits[32, seed][:2] == (expected["text"][:], expected["label"][:])


def test_a_pipeline_gets_the_seed_and_its_predictions_are_those_of_scikit_learn():
    pipeline = bag_of_words(SGDClassifier())
    evaluate(pipeline, protocol="smoke", predictions="rows.jsonl", **OPTIONS)
    assert not hasattr(pipeline[-1], "coef_")
    rows = pandas.read_json("rows.jsonl", lines=True).query("rate == 0.2")
    train = pib_bench.training_set(TASK, rate=0.2, seed=1, size=64)
    expected = bag_of_words(SGDClassifier(random_state=1)).fit(train["text"][:], train["label"][:])
    assert rows.prediction.tolist() == expected.predict(rows.text).tolist()
    assert 0 < rows.prediction.mean() < 1


class Coin:
    def fit(self, texts, labels):
        pass

    def predict(self, texts):
        return [random.random() < np.random.random() for _ in texts]


def test_global_generators_follow_the_seed_and_are_restored(new_cache):
    runs = []
    for outer_seed in (1, 2):
        new_cache()
        random.seed(outer_seed)
        np.random.seed(outer_seed)
        runs.append(evaluate(Coin(), protocol="smoke", save=False, **OPTIONS).runs[0].predictions)
        assert random.random() == random.Random(outer_seed).random()
        assert np.random.random() == np.random.RandomState(outer_seed).random()
    assert runs[0] == runs[1]


class ByPosition(Coin):
    def predict(self, texts):
        """Would be always right if the rows came in the order both, neither, s_only, t_only."""
        return [index < len(texts) / 4 or index >= 3 * len(texts) / 4 for index in range(len(texts))]


def test_the_order_of_the_test_rows_gives_nothing_away():
    assert evaluate(ByPosition(), protocol="smoke", **OPTIONS).tasks[TASK].verdict == "unlearned"


def test_the_codelength_is_that_of_refitting_on_doubling_blocks():
    evaluation = Evaluation(bag_of_words(), train_rows=160, test_rows=8, **OPTIONS)
    entry = evaluation.run()
    probe = next(run for run in entry.runs if run.kind == "mdl_s")
    rows = evaluation._runner.plan.job(probe.id).train
    bits = 10.0
    for start in (10, 20, 40, 80):
        model = bag_of_words().fit(rows.texts[:start], rows.labels[:start])
        probabilities = model.predict_proba(rows.texts[start : 2 * start])
        bits += log_loss(rows.labels[start : 2 * start], probabilities, normalize=False) / math.log(2)
    assert entry.tasks[TASK].mdl_s_bits == pytest.approx(bits, abs=1e-3)
    assert entry.tasks[TASK].mdl_s_bits < entry.tasks[TASK].mdl_t_bits


class Reversed(Oracle):
    classes_ = (1, 0)

    def predict_proba(self, texts):
        return [[0.75, 0.25] if pytest.world.truth[text].t else [0.25, 0.75] for text in texts]


def test_probabilities_are_read_in_the_order_of_classes():
    task = evaluate(Reversed(), train_rows=40, test_rows=8, **OPTIONS).tasks[TASK]
    assert task.mdl_t_bits == pytest.approx(10 - 30 * math.log2(0.75), abs=1e-4)


def test_probes_suit_an_estimator_that_needs_five_rows_and_gives_zero_probabilities():
    entry = evaluate(bag_of_words(KNeighborsClassifier()), train_rows=160, test_rows=8, **OPTIONS)
    assert not any(run.diverged for run in entry.runs)
    assert 10 < entry.tasks[TASK].mdl_t_bits < 160 * 52


def test_without_probabilities_the_output_says_why_there_are_no_codelengths(capsys):
    entry = evaluate(Oracle(3), tasks=TASK)
    task = entry.tasks[TASK]
    assert (task.mdl_s_bits, task.mdl_t_bits, entry.correlations.ratio.rho) == (None, None, None)
    assert not entry.partial
    assert "predict_proba" in capsys.readouterr().out
    assert "predict_proba" in pib_bench.report(entry, "page", formats="svg")[0].read_text()


def test_the_entry_is_ordinary_but_never_ranked():
    entry = evaluate(Oracle(3), name="mine", output="mine.json", **OPTIONS)
    assert read_entry("mine.json") == entry
    assert entry.to_pandas().loc[0, ["label", "counterexamples_needed"]].tolist() == ["mine", 4]
    filed = filed_entry("t5-small", version=3)
    comparison = pib_bench.compare(["mine.json", saved_entry(filed)], quiet=True)
    theirs = filed.tasks[TASK].counterexamples_needed.count
    assert comparison.differences["counterexamples_needed"].difference == pytest.approx(
        math.log2(5 / (1 + theirs))
    )
    assert "mine" not in comparison.learning_rates
    with pytest.raises(PibBenchError, match="estimator"):
        pib_bench.leaderboard.validate("mine.json")


def test_an_error_names_its_place_and_finished_rungs_are_not_repeated(world, new_cache):
    world.fails_at = 64
    with pytest.raises(PibBenchError, match=rf"`fit`.*MemoryError at {Path(__file__).name}.*no room.*{TASK}"):
        evaluate(Oracle(100), output="entry.json", **OPTIONS)
    assert len(read_entry("entry.json").unfinished_rungs) == len(world.fits) == 2
    world.fails_at = None
    new_cache()
    assert (
        evaluate(Oracle(100), output="entry.json", **OPTIONS).tasks[TASK].counterexamples_needed.most == 128
    )
    assert len(world.fits) == 4
    evaluate(Oracle(100), save=False, **OPTIONS)
    assert len(world.fits) == 4


def test_other_parameters_get_neither_the_runs_nor_the_file():
    evaluate(Oracle(3), output="entry.json", **OPTIONS)
    assert evaluate(Oracle(16), **OPTIONS).tasks[TASK].counterexamples_needed.most == 16
    with pytest.raises(PibBenchError, match="other code or parameters"):
        evaluate(Oracle(16), output="entry.json", **OPTIONS)


@dataclass
class Served(Oracle):
    url: str = "http://127.0.0.1:1/v1"


def test_an_estimator_with_a_server_is_reused_only_under_a_revision(world, caplog):
    first = evaluate(Served(), **OPTIONS)
    assert first.model.revision in caplog.text
    evaluate(Served(), **OPTIONS)
    assert len(world.fits) == 2
    evaluate(Served(), revision=first.model.revision, **OPTIONS)
    assert len(world.fits) == 2
    evaluate(Served(s_needed=2), revision=first.model.revision, **OPTIONS)
    assert len(world.fits) > 2


class Inverting:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(vars(self).get("inner"), name)

    def predict(self, texts):
        return 1 - self.inner.predict(texts)


def test_a_wrapper_that_forwards_attributes_is_not_replaced_by_what_it_wraps():
    plain, inverted = (
        evaluate(estimator, protocol="smoke", **OPTIONS).tasks[TASK].rates[0].errors
        for estimator in (bag_of_words(), Inverting(bag_of_words()))
    )
    assert inverted == {partition: 1 - error for partition, error in plain.items()}


class WithKeywords(Coin, BaseEstimator):
    def __init__(self, **keywords):
        self.keywords = keywords


def test_a_setting_that_a_clone_would_lose_is_refused_but_a_fitted_state_is_dropped():
    with pytest.raises(PibBenchError, match="lose its `keywords`"):
        evaluate(make_pipeline(WithKeywords(depth=2)), **OPTIONS)
    fitted = bag_of_words().fit(["the king", "often"], [0, 1])
    assert Evaluation(fitted, **OPTIONS).output == Evaluation(bag_of_words(), **OPTIONS).output


class RandomStart(Coin):
    def __init__(self):
        self.start = torch.rand(1).item()
        self.shuffle = random.shuffle

    def fit(self, texts, labels):
        pytest.world.fits.append(self.start)


def test_a_class_is_built_under_each_runs_seed_and_resumes(world):
    for _ in range(2):
        random.random()
        evaluate(RandomStart, protocol="smoke", seeds=[2], **OPTIONS)
    assert (len(world.fits), len(set(world.fits))) == (4, 2)


@dataclass
class Rejected(Coin):
    api_key: str

    def fit(self, texts, labels):
        raise RuntimeError(f"Bad key {self.api_key}")


def test_a_key_in_an_exception_is_hidden():
    with pytest.raises(PibBenchError, match=r"Bad key \[key\]"):
        evaluate(Rejected("sk-not-a-real-key"), **OPTIONS)


class Returning(BaseEstimator):
    def __init__(self, labels=None, probabilities=None):
        self.labels = labels
        self.probabilities = probabilities

    def fit(self, texts, labels):
        return self

    def predict(self, texts):
        return self.labels(len(texts))

    def predict_proba(self, texts):
        return self.probabilities(len(texts))


def zeros(rows):
    return [0] * rows


def halves(rows):
    return [[0.5, 0.5]] * rows


@pytest.mark.parametrize(
    ("labels", "probabilities", "message"),
    [
        (lambda rows: [0] * (rows - 1), halves, r"shape \(31,\) for 32 texts"),
        (lambda rows: None, halves, "a NoneType"),
        (halves, halves, r"shape \(32, 2\)"),
        (lambda rows: ["1"] * rows, halves, "returned '1'"),
        (lambda rows: [0.7] * rows, halves, "returned 0.7"),
        (lambda rows: [-1] * rows, halves, "returned -1"),
        (lambda rows: [None] * rows, halves, "returned None"),
        (lambda rows: [math.nan] * rows, halves, "returned nan"),
        (zeros, zeros, "`predict_proba`.*shape"),
        (zeros, lambda rows: [[2.0, -1.0]] * rows, "probabilities"),
        (zeros, lambda rows: [[0.2, 0.2]] * rows, "probabilities"),
        (zeros, lambda rows: [[math.nan, 1]] * rows, "probabilities"),
    ],
)
def test_a_bad_answer_is_refused(labels, probabilities, message):
    with pytest.raises(PibBenchError, match=message):
        evaluate(Returning(labels, probabilities), protocol="smoke", **OPTIONS)


@pytest.mark.parametrize(
    "option",
    [{"lora": True}, {"learning_rate": 1e-4}, {"device": "cuda"}, {"mode": "prompt"}, {"executor": "ray"}],
)
def test_an_option_that_would_be_ignored_is_refused(option):
    with pytest.raises(PibBenchError, match=next(iter(option))):
        evaluate(Oracle(), **option, **OPTIONS)


def test_a_smaller_training_set_has_fewer_rungs_and_compares_only_with_its_like(world):
    entry = evaluate(Oracle(10**6), train_rows=32, test_rows=20, **OPTIONS)
    assert {len(texts) for texts, _, _ in world.fits} == {32}
    assert entry.tasks[TASK].counterexamples_needed.least == 9
    assert sum(entry.runs[0].rungs[0].confusion["s_only"]) == 20
    with pytest.raises(PibBenchError, match="quick-train32-test20"):
        pib_bench.compare([entry, evaluate(Oracle(), **OPTIONS)], quiet=True)
    for size in (7, 32.5, "32"):
        with pytest.raises(PibBenchError, match="train_rows"):
            evaluate(Oracle(), train_rows=size, **OPTIONS)


def test_an_estimator_runs_on_a_table(capsys):
    write_csv("table.csv", [(text, "good" if label else "bad") for text, label in reviews(150, 150, 60, 60)])
    options = {"spurious_regex": "often", "positive": "good", "near_copies": "apart"}
    entry = evaluate(bag_of_words(), data="table.csv", predictions="rows.csv", **options)
    assert "learning rate" not in capsys.readouterr().out
    rows = pandas.read_csv("rows.csv")
    assert (rows.label == rows.text.str.contains("thanks").map({True: "good", False: "bad"})).all()
    (task,) = entry.tasks.values()
    errors = (rows.label != rows.prediction).groupby([rows.rate.round(6), rows.partition]).mean()
    for rate in task.rates:
        assert errors[round(rate.rate, 6)].to_dict() == pytest.approx(rate.errors)


MODULE = """
from sklearn.dummy import DummyClassifier

class Constant(DummyClassifier):
    def __init__(self):
        super().__init__(strategy="constant", constant=1)

def make():
    return Constant()

instance = Constant()
number = 3
"""


@pytest.fixture
def package(monkeypatch):
    Path("my_package").mkdir()
    Path("my_package/learners.py").write_text(MODULE)
    Path("my_package/broken.py").write_text("\nimport not_installed\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_package")]:
        del sys.modules[name]


@pytest.mark.parametrize("name", ["instance", "Constant", "make"])
def test_the_command_takes_an_object_a_class_or_a_function(cli, package, name):
    reference = f"my_package.learners:{name}"
    arguments = ["--protocol", "smoke", "--tasks", TASK, "--output", "entry.json"]
    assert cli("evaluate", "--estimator", reference, *arguments)[0] == 0
    entry = read_entry("entry.json")
    assert entry.model.name == reference
    assert entry.tasks[TASK].rates[0].errors == {"both": 0, "neither": 1, "s_only": 1, "t_only": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--estimator my_package/learners.py", "package.module:name"),
        ("--estimator my_package.learners:missing", "missing"),
        ("--estimator my_package.learners:number", "no method `fit`"),
        ("--estimator my_package.broken:model", "broken.py, line 2"),
        ("--estimator my_package.learners:make --model lstm", "either"),
        ("--estimator my_package.learners:make --revision a --revision b", "one evaluation"),
        ("--model lstm --model other --predictions rows.csv", "one evaluation"),
        ("--model lstm --name mine", "estimator"),
        ("", "either"),
    ],
)
def test_the_command_names_what_is_wrong(cli, package, arguments, message):
    code, printed = cli("evaluate", *arguments.split())
    assert code != 0
    assert message in printed


def test_workers_give_the_same_results(package, new_cache):
    options = {"protocol": variant(), "save": False, **OPTIONS}
    alone = evaluate(bag_of_words(), **options)
    new_cache()
    assert evaluate(bag_of_words(), workers=2, **options).tasks == alone.tasks
