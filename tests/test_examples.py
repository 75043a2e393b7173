"""Each public function has an example in its docstring, and the example runs."""

import doctest
import inspect
import shutil

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

import pib_bench
from helpers import ROOT, reviews, write_csv
from tiny_models import VOCABULARY, save_tokenizer, tiny_config

FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (pib_bench, pib_bench.explain, pib_bench.leaderboard)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}
FILED_ENTRIES = {
    "entry.json": "FacebookAI-roberta-base.two-sided.*.json",
    "other.json": "google-t5-t5-small.two-sided.*.json",
}


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A folder with the files and models that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    models = {"my-model": AutoModelForMaskedLM, "my-classifier": AutoModelForSequenceClassification}
    for name, auto_class in models.items():
        torch.manual_seed(0)
        config = tiny_config("bert", vocab_size=len(VOCABULARY) + 1)
        auto_class.from_config(config).save_pretrained(folder / name)
        save_tokenizer(folder / name, mask_token="<mask>")
    write_csv(folder / "reviews.csv", reviews(both=150, neither=150, s_only=60, t_only=60))
    (folder / "leaderboard/entries").mkdir(parents=True)
    for name, pattern in FILED_ENTRIES.items():
        (filed,) = (ROOT / "leaderboard/entries").glob(pattern)
        shutil.copy(filed, folder / name)
        if name == "other.json":
            shutil.copy(filed, folder / "leaderboard/entries")
    pib_bench.leaderboard.build(folder / "leaderboard")
    return folder


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_runs(name, example_files, tmp_path):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(FUNCTIONS[name]), {}, name, None, None)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert result.attempted > 0
    assert result.failed == 0
