"""An estimator's hash changes with whatever could change its results, and otherwise stays."""

import importlib
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from pib_bench.models.estimator_hash import hash_estimator

FILES = {
    "learner.py": """
import functools, os
from dataclasses import dataclass
import eager
from base import Base

WORDS = {"often", "never", "rarely"}

@functools.cache
def cached():
    return "cached value"

def make_closure(value):
    return lambda: value

@dataclass
class Learner(Base):
    depth: int = 100
    closure = staticmethod(make_closure("closed value"))

    @functools.cache
    def __call__(self):
        return "special value"

    @property
    def size(self):
        return "property value"

    def fit(self, texts, labels, default="default value"):
        from lazy import LATE
        self.parts = [word for word in WORDS if eager.helper()], cached(), LATE
        self.outside = "data.txt", os.environ.get("LEARNER_SETTING"), "checkpoint"
        return 1 + len(texts)

def unrelated():
    return "unrelated value"
""",
    "base.py": "class Base:\n    def predict(self, texts):\n        return 'inherited value'\n",
    "eager.py": "def helper():\n    return 'helper value'\n",
    "lazy.py": "LATE = 'lazy value'\n",
    "data.txt": "file value",
    "checkpoint/adapter_config.json": "{}",
    "checkpoint/model.safetensors": "weights value",
}


@pytest.fixture
def load(monkeypatch):
    """Return a function that writes the files with one replacement, and imports them afresh."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("checkpoint").mkdir()

    def forget():
        for name in ("learner", "base", "eager", "lazy"):
            sys.modules.pop(name, None)

    def write_and_import(old="", new=""):
        for name, text in FILES.items():
            Path(name).write_text(text.replace(old, new))
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("learner")

    yield write_and_import
    forget()


@pytest.mark.parametrize(
    "old",
    [
        *(f"{place} value" for place in ("cached", "closed", "property", "default", "inherited", "helper")),
        *(f"{place} value" for place in ("lazy", "file", "weights", "special")),
        "never",
        "100",
        "1 +",
    ],
)
def test_a_change_to_anything_that_it_uses_changes_the_hash(load, old):
    before = hash_estimator(load().Learner())
    after = hash_estimator(load(old, {"100": "101", "1 +": "1 -"}.get(old, "other")).Learner())
    assert (before.blind_spot, after.blind_spot) == (None, None)
    assert before.digest != after.digest


def test_comments_and_unused_code_do_not(load):
    before = hash_estimator(load().Learner())
    assert hash_estimator(load("unrelated value", "other").Learner()) == before
    assert hash_estimator(load("WORDS =", "# A comment.\nWORDS =").Learner()) == before


def test_values_that_change_while_the_program_runs_count(load, monkeypatch):
    module = load()
    digests = [hash_estimator(module.Learner()).digest]
    module.WORDS.add("seldom")
    digests.append(hash_estimator(module.Learner()).digest)
    monkeypatch.setenv("LEARNER_SETTING", "on")
    digests.append(hash_estimator(module.Learner()).digest)
    module.Base.predict = lambda self, texts: []
    digests.append(hash_estimator(module.Learner()).digest)
    assert len(set(digests)) == 4


def test_another_process_gets_the_same_hash(load):
    script = (
        "import learner; from pib_bench.models.estimator_hash import hash_estimator;"
        "print(hash_estimator(learner.Learner()).digest)"
    )
    expected = hash_estimator(load().Learner()).digest
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == expected


def test_parameters_of_any_kind_count():
    def pipeline(**keywords):
        return make_pipeline(TfidfVectorizer(**keywords), LogisticRegression())

    def variants():
        large = np.zeros(5000)
        # Its `repr` would not show this.
        large[2500] = 1
        return [
            pipeline(),
            pipeline(min_df=1.0),
            pipeline(dtype=np.float32),
            pipeline(preprocessor=str.lower),
            pipeline(preprocessor=str.upper),
            pipeline(tokenizer=lambda text: text.split(" ")),
            pipeline(tokenizer=lambda text: text.split(",")),
            pipeline(vocabulary=np.zeros(5000)),
            pipeline(vocabulary=large),
            pipeline(vocabulary=torch.zeros(3, dtype=torch.bfloat16)),
            pipeline(vocabulary=torch.ones(3, dtype=torch.bfloat16)),
        ]

    hashes = list(map(hash_estimator, variants()))
    assert len(set(hashes)) == len(hashes)
    assert list(map(hash_estimator, variants())) == hashes
    assert {result.blind_spot for result in hashes} == {None}


def run_a_program():
    return subprocess.run("true")


@pytest.mark.parametrize(
    "part",
    [
        threading.Lock(),
        "https://example.org/v1",
        run_a_program,
        lambda name: globals()[name],
        lambda name: sys.modules[name],
        lambda: sys.argv,
        lambda path: Path(path).read_text(),
        lambda path: torch.load(path),
    ],
)
def test_what_cannot_be_followed_is_reported(part):
    assert hash_estimator({"part": part}).blind_spot


def test_a_file_that_the_code_writes_does_not_change_the_hash():
    def log():
        with Path("train.log").open("a") as file:
            file.write("a step")

    before = hash_estimator(log)
    log()
    assert hash_estimator(log) == before
