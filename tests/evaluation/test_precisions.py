"""`auto` takes bfloat16 where the processor has it, and one entry resumes on any machine."""

import pytest
from transformers import AutoModel

from helpers import TASK, variant
from pib_bench import Evaluation, PibBenchError, evaluate, merge
from tiny_models import save_tokenizer, tiny_config

SMALL = {"train_rows": 16, "mdl_rows": 32, "test_rows": 8}
OPTIONS = {"tasks": TASK, "protocol": variant(settings=SMALL), "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Large enough to gain by bfloat16."""
    folder = tmp_path_factory.mktemp("wide")
    config = tiny_config("bert", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    AutoModel.from_config(config).save_pretrained(folder)
    return save_tokenizer(folder)


@pytest.fixture
def processor(monkeypatch):
    """Call it to say whether the processor claims to multiply in bfloat16."""

    def claim(native):
        for module in ("devices", "tuning"):
            monkeypatch.setattr(f"pib_bench.models.{module}.has_fast_products", lambda _: native)

    return claim


def test_auto_names_its_path_and_spares_models_that_would_not_gain(wide, bert, processor, capsys):
    processor(True)
    Evaluation(wide, **OPTIONS | {"quiet": False}).show()
    assert "native bfloat16" in capsys.readouterr().out
    for model in (bert, "lstm"):
        assert Evaluation(model, **OPTIONS)._header.model.precision == "float32"


def test_an_entry_holds_the_runs_of_two_machines_and_each_names_its_own(wide, processor, new_cache):
    processor(True)
    first = Evaluation(wide, shard="1/2", output="e.json", **OPTIONS).run()
    usual = Evaluation(wide, **OPTIONS).output
    processor(False)
    new_cache()
    second = evaluate(wide, shard="2/2", output="other.json", **OPTIONS)
    whole = evaluate(wide, output="e.json", **OPTIONS)
    assert Evaluation(wide, **OPTIONS).output == usual
    assert [{run.precision for run in part.runs} for part in (first, second)] == [{"bfloat16"}, {"float32"}]
    assert {run.key for run in whole.runs} == {run.key for run in first.runs + second.runs}
    assert (whole.partial, whole.model.precision) == (False, "bfloat16")
    assert merge(["other.json", "e.json"], save=False).runs == whole.runs
    for named in ("float32", "bfloat16"):
        with pytest.raises(PibBenchError, match="precision"):
            Evaluation(wide, output="e.json", precision=named, **OPTIONS)
