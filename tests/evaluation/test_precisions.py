"""`auto` takes bfloat16 where the processor has it, but not for ranked figures."""

import pytest
from transformers import AutoModel

from helpers import TASK, reviews, variant, write_csv
from own_tables import has_often
from pib_bench import Evaluation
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


def test_ranked_figures_stay_in_float32(wide, processor, monkeypatch):
    processor(True)
    monkeypatch.setattr("pib_bench.evaluation.evaluate.trial_speed", lambda *_: 0)
    table = {"data": write_csv("a.csv", reviews()), "spurious_function": has_often}
    found = [Evaluation(wide, quiet=True, **one)._header.model.precision for one in ({"tasks": TASK}, table)]
    assert found == ["float32", "bfloat16"]


@pytest.mark.parametrize(
    ("native", "output"), [(True, "e.json"), (False, "e.json"), (False, None), (True, None)]
)
def test_an_entry_goes_on_in_its_own_precision_on_another_processor(wide, processor, native, output):
    processor(native)
    first = Evaluation(wide, output=output, **OPTIONS)
    begun = first._save().model.precision
    processor(not native)
    later = Evaluation(wide, output=output, **OPTIONS)
    assert (later.output, later.run().model.precision) == (first.output, begun)
    assert begun == ("bfloat16" if native else "float32")
