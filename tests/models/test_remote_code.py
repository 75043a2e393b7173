"""A local model with custom code, which needs `trust_remote_code`."""

import json
import sys

from helpers import TASK
from pib_bench import read_entry
from tiny_models import save_tiny

CODE = """
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

class OwnConfig(BertConfig):
    model_type = "own"

class OwnModel(BertModel):
    config_class = OwnConfig

class OwnTokenizer(PreTrainedTokenizerFast):
    def __init__(self, *arguments, **options):
        open("tokenizer-ran", "w").close()
        super().__init__(*arguments, **options)
"""


def test_a_models_own_code_runs_only_if_trusted_and_is_part_of_its_hash(tmp_path, cli, monkeypatch):
    folder = save_tiny("bert", tmp_path / "own")
    changes = {
        "config.json": {
            "model_type": "own",
            "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "OwnTokenizer",
            "auto_map": {"AutoTokenizer": [None, "own.OwnTokenizer"]},
        },
    }
    for name, change in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))

    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    monkeypatch.setattr("sys.path", sys.path[:])

    def run(code, *options):
        (folder / "own.py").write_text(code)
        return cli("evaluate", "--model", folder, "--protocol", "smoke", "--tasks", TASK, *options)

    status, printed = run(CODE)
    assert status == 1
    assert "--trust-remote-code" in printed
    assert not (tmp_path / "tokenizer-ran").exists()
    for name, code in {"a.json": CODE, "b.json": CODE + "\nCHANGED = True\n"}.items():
        status, printed = run(code, "--trust-remote-code", "--output", name)
        assert status == 0, printed
    assert (tmp_path / "tokenizer-ran").exists()
    assert read_entry("a.json").model.weights_hash != read_entry("b.json").model.weights_hash
