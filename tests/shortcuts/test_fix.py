"""`fix` saves the model that it measured, for any kind of model and table, and loses nothing."""

import inspect
import json
from pathlib import Path

import pandas
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import processors
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from helpers import reviews
from interface import command_interface
from pib_bench import Fix, FixSettings, PibBenchError, fix, load_protocol
from pib_bench.data.labels import Labels
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.models.backbone import ModelSpec
from pib_bench.shortcuts.fix.checkpoints import Checkpoints
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.training import BATCH_SIZE, Example, Training
from tiny_models import save_marked_bert, save_tiny, save_tokenizer, tiny_config

CUE = {"spurious_regex": "often", "positive": "praise"}
QUICK = {"output": "out", "passes": 1, "learning_rate": 3e-3, "quiet": True, **CUE}
CPU = torch.device("cpu")


def table(*sizes):
    rows = reviews(*sizes or (30, 30, 14, 14))
    return pandas.DataFrame(
        [(text, ["blame", "praise"][label]) for text, label in rows], columns=["text", "label"]
    )


def assert_pipeline_agrees(found, **options):
    """The saved model gives each test row the prediction that was counted."""
    rows = pandas.read_json("rows.jsonl", lines=True, dtype=False)
    pairs = [
        {"text": one, "text_pair": two} for one, two in zip(rows.text, rows.get("pair", []), strict=False)
    ]
    answers = pipeline("text-classification", "out")(pairs or list(rows.text), truncation=True, **options)
    assert [answer["label"] for answer in answers] == list(rows.prediction) == list(rows[found.chosen])
    for name, method in found.methods.items():
        shares = (rows[name] == rows.label).groupby(rows.partition).mean()
        assert method.worst_accuracy == pytest.approx(shares.min())
        assert method.accuracy == pytest.approx(
            sum(found.shares[part] * shares[part] for part in shares.index)
        )
    return rows


def files(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_the_command_mends_a_planted_shortcut(cli, bert):
    table(150, 150, 10, 10).to_csv("t.csv", index=False)
    code, printed = cli(
        *("fix", "--model", bert, "--data", "t.csv", "--spurious-regex", "often", "--output", "out"),
        *(
            "--learning-rate",
            "5e-3",
            "--passes",
            3,
            "--methods",
            "plain,offset,balanced",
            "--predictions",
            "rows.jsonl",
            "--balanced-table",
            "b.csv",
        ),
    )
    assert code == 0, printed
    found = Fix.model_validate(json.loads(Path("out/fix.json").read_text(), parse_constant=pytest.fail))
    assert list(found.methods) == ["plain", "control", "offset", "balanced"]
    assert found.classes == [
        "blame",
        "praise",
    ]
    assert found.methods["plain"].worst_accuracy < 0.5
    assert found.methods[found.chosen].worst_accuracy > 0.9
    assert "'praise' without the shortcut" in printed
    assert "significantly reduces" in " ".join(printed.split())
    # Half of the counterexamples are test rows, which must not weigh more overall than in the table.
    assert found.rows["test"]["s_only"] == 5
    assert found.shares["s_only"] == 10 / 320
    tested, balanced = assert_pipeline_agrees(found), pandas.read_csv("b.csv")
    assert set(balanced.partition.value_counts()) == {max(found.rows["train"].values())}
    assert balanced.text.nunique() == sum(found.rows["train"].values())
    assert not set(balanced.text) & set(tested.text)


def t5(folder):
    AutoModel.from_config(tiny_config("t5", decoder_start_token_id=1)).save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(save_tokenizer(folder))
    ending = processors.TemplateProcessing(single="$A <eos>", special_tokens=[("<eos>", 0)])
    tokenizer.backend_tokenizer.post_processor = ending
    tokenizer.save_pretrained(folder)


def unpadded_gpt2(folder):
    AutoModel.from_config(tiny_config("gpt2", pad_token_id=None)).save_pretrained(folder)
    save_tokenizer(folder, pad_token=None, padding_side="left")


@pytest.mark.parametrize(
    ("save", "method", "options"),
    [
        (unpadded_gpt2, "offset", {}),
        (t5, "last_layer", {}),
        (lambda folder: save_tiny("roberta", folder, model_max_length=12), "edit", {"lora": True}),
        (lambda folder: save_tiny("xlnet", folder), "plain", {"precision": "bfloat16"}),
        (save_marked_bert, "balanced", {"pair_column": "second"}),
    ],
)
def test_the_saved_model_is_the_measured_one(save, method, options):
    torch.manual_seed(0)
    save(Path("model"))
    data = table()
    data["text"] += [" of king" * (n % 7) + " <eos> [SEP] aunt" * (n % 3 == 0) for n in range(len(data))]
    data["second"] = data.text.str[6:20]
    found = fix("model", data=data, methods=method, predictions="rows.jsonl", **QUICK, **options)
    # The pipeline cannot take XLNet's memories apart, and T5 takes no batch whose rows differ in their <eos>.
    assert_pipeline_agrees(found, batch_size=1 if method == "plain" or save is t5 else 4)
    assert any("to 12 tokens" in note for note in found.notes) == ("lora" in options)
    assert not any("Padding" in note for note in found.notes)
    assert not list(Path("out").glob("adapter*"))


def test_training_takes_the_steps_of_a_plain_transformers_loop():
    config = tiny_config("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    AutoModel.from_config(config).save_pretrained("model")
    own = load_own(table_source(table(), CUE))
    rows = [
        p._replace(row=p.row._replace(texts=(p.text + " of" * 30 * (n % 2),)))
        for n, p in enumerate(own.placed)
    ]
    classifier = TrainableClassifier(ModelSpec(str(save_tokenizer(Path("model")))), CPU, own.table.labels, 1)
    classifier.save(Path("start"))
    settings = {"passes": 1, "learning_rate": 1e-3, "batch_size": 16, "seed": 1, "max_tokens": 512}
    settings = FixSettings(**settings, lora=False, random_init=False, precision="float32")
    offsets = torch.randn(len(rows), 2)
    examples = [
        Example(p.row.texts, int(p.row.label == "praise"), one) for p, one in zip(rows, offsets, strict=True)
    ]
    training = Training(classifier, settings, Schedule.of(1, 6, True), Checkpoints("key"))
    training.train("offset", lambda _: examples, [], [p.row.texts for p in rows])

    model, tokenizer = (
        kind.from_pretrained("start") for kind in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    optimizer = torch.optim.AdamW(
        [{"params": part.parameters()} for part in (model.bert, model.classifier)], weight_decay=0
    )
    for step in range(6):
        batch = rows[16 * step : 16 * step + 16]
        labels = torch.tensor([int(p.row.label == "praise") for p in batch])
        logits = model(**tokenizer([p.text for p in batch], padding=True, return_tensors="pt")).logits
        torch.nn.functional.cross_entropy(logits + offsets[16 * step : 16 * step + 16], labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for group, rate in zip(optimizer.param_groups, (1e-3, 2e-2), strict=True):
            group["lr"] = rate * (1 - step / 6)
        optimizer.step()
        optimizer.zero_grad()
    expected = model(**tokenizer([p.text for p in rows], padding=True, return_tensors="pt")).logits
    assert torch.allclose(classifier.read([p.row.texts for p in rows]).logits, expected, atol=1e-5)


def test_every_class_is_kept_in_its_order_and_test_rows_choose_nothing(bert):
    data = table(30, 60, 24, 14)
    data["label"] = [
        7 if label == "praise" else [*range(7), *range(8, 12)][n % 11] for n, label in enumerate(data.label)
    ]
    data["split"] = [("train", "train", "validation", "test")[n % 4] for n in range(len(data))]
    options = QUICK | {"positive": 7, "split_column": "split", "train_rows": 40, "overwrite": True}
    found = fix(bert, data=data, predictions="rows.jsonl", **options)
    rows = assert_pipeline_agrees(found)
    assert found.classes == list(map(str, range(12)))
    assert sum(found.rows["train"].values()) == 40
    assert found.methods[found.chosen].accuracy == pytest.approx((rows.prediction == rows.label).mean())
    weights = Path("out/model.safetensors").read_bytes()
    data.loc[data.split == "test", "text"] += " blames thanks"
    again = fix(bert, data=data, **options)
    assert Path("out/model.safetensors").read_bytes() == weights
    assert again.chosen == found.chosen


def test_a_trained_head_is_kept_only_for_the_same_labels():
    def opened(labels):
        model = AutoModelForSequenceClassification.from_config(
            tiny_config("bert", id2label=dict(enumerate(labels)))
        )
        model.save_pretrained("model")
        spec = ModelSpec(str(save_tokenizer(Path("model"))))
        return model.classifier.weight, TrainableClassifier(
            spec, CPU, Labels({"blame": "blame", "praise": "praise"}), 1
        )

    old, kept = opened(["Praise", "Blame"])
    assert torch.equal(kept.last_layer.weight, old.flip(0))
    assert "own head" in kept.notes[0]
    for labels in (["ham", "spam"], ["a", "b", "c"], ["score"]):
        old, new = opened(labels)
        assert len(new.last_layer.weight) == 2
        assert not torch.equal(new.last_layer.weight[0], old[0])
        assert "starts anew" in new.notes[0]


def test_without_validation_counterexamples_it_says_so_and_leaves_the_callers_model(bert, capsys):
    data = table(30, 30, 4, 0)
    data["split"] = ["train", "validation", "test"] * 20 + ["train", "test"] * 2
    model = AutoModel.from_pretrained(bert)
    before, state = model.embeddings.word_embeddings.weight.clone(), torch.get_rng_state()
    options = QUICK | {
        "quiet": False,
        "split_column": "split",
        "tokenizer": AutoTokenizer.from_pretrained(bert),
    }
    found = fix(model, data=data, max_loss=1, **options | {"learning_rate": 1e-6})
    assert found.chosen == "offset"
    assert found.is_blind
    printed = " ".join(capsys.readouterr().out.split())
    assert "may be underfitting" in printed
    assert "cannot show the harm" in printed
    assert "The test rows lack" in printed
    assert torch.equal(model.embeddings.word_embeddings.weight, before)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lstm"}, "Name a Transformers model"),
        ({"output": "mine"}, "mine is not empty.*overwrite=True"),
        ({"output": "mine/t.csv", "overwrite": True}, "is a file"),
        ({"model": "mine", "output": "mine", "overwrite": True}, "is an input"),
        ({"balanced_table": "mine/t.csv"}, "exists already"),
        ({"balanced_table": "a.csv", "predictions": "a.csv"}, "different names"),
        ({"passes": 0}, "passes is 1 or more"),
        ({"learning_rate": float("nan")}, "above 0"),
        ({"learning_rate": 1e30}, "lower `learning_rate`"),
        ({"train_rows": 3}, "6 or more"),
        ({"seed": -1}, "from 0"),
        ({"output": None}, "Name a folder"),
        ({"max_loss": 5}, "such as 0.02"),
        ({"methods": "plain,best"}, "Unknown method 'best'"),
        ({"methods": "balanced", "spurious_regex": ["often", "king"]}, "takes one shortcut"),
        (
            {"methods": "edit", "spurious_regex": None, "spurious_function": lambda text: "often" in text},
            "needs a",
        ),
        ({"spurious_regex": None, "positive": None}, "Name the shortcut"),
        ({"positive": ["praise", "blame"]}, "every label"),
        (
            {
                "challenge_data": table()
                .replace({"praise": 1, "blame": 0})
                .assign(text=lambda rows: rows.index)
            },
            "challenge_label_map",
        ),
        ({"challenge_data": table()}, "Each training row"),
        ({"data": table(30, 30, 1, 0)}, "nothing to learn"),
        ({"data": table(30, 30, 0, 0)}, "no test row goes against"),
        ({"data": table().replace({"blame": "['a', 'b']"})}, "one label for each row"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(bert, options, message):
    Path("mine").mkdir()
    Path("mine/t.csv").write_text("mine")
    before = files(".")
    with pytest.raises(PibBenchError, match=message):
        fix(**{"model": bert, "data": table(), **QUICK, **options})
    assert files(".") == before


def test_a_checkpoint_that_lacks_a_layer_is_refused():
    path = save_tiny("bert", Path("model")) / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if "layer.1" not in name}, path)
    with pytest.raises(PibBenchError, match="left random"):
        fix("model", data=table(), **QUICK)


def test_a_model_that_loads_as_another_is_not_kept(bert, monkeypatch):
    def save(self, folder, real=TrainableClassifier.save):
        self.last_layer.bias.data[0] += 1
        real(self, folder)

    monkeypatch.setattr(TrainableClassifier, "save", save)
    with pytest.raises(PibBenchError, match="was not kept"):
        fix(bert, data=table(), **QUICK)
    assert not files(".")


def test_the_defaults_are_those_of_evaluate_and_of_the_command():
    defaults = {name: found.default for name, found in inspect.signature(fix).parameters.items()}
    recipe = load_protocol("quick").settings_for("encoder", table=True)
    assert [defaults["learning_rate"]] == recipe.learning_rates
    assert recipe.batch_size == BATCH_SIZE
    flags = command_interface()["pib-bench fix"]
    for flag in flags.keys() - {"--model", "--data", "--output"}:
        assert str(defaults[flag[2:].replace("-", "_")]) == flags[flag]["default"]


@pytest.mark.parametrize("labels", [["blame", "praise"], ["LABEL_0", "LABEL_1"], ["BAD", "GOOD"]])
def test_a_classifier_that_may_know_the_rows_needs_test_rows_of_its_own(labels):
    config = tiny_config("bert", id2label=dict(enumerate(labels)))
    AutoModelForSequenceClassification.from_config(config).save_pretrained("model")
    with pytest.raises(PibBenchError, match="Name rows that it has not seen"):
        fix(save_tokenizer(Path("model")), data=table(), **QUICK)


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_tried_before_it_is_taken(bert, native, monkeypatch):
    monkeypatch.setattr("pib_bench.shortcuts.fix.model.is_faster_in_bfloat16", lambda *_: True)
    opened = TrainableClassifier(ModelSpec(str(bert)), CPU, Labels({"a": "a", "b": "b"}), 1)
    if not native:
        pooler = opened.model.bert.pooler
        pooler.register_forward_hook(lambda _, __, out: -out if torch.is_autocast_enabled("cpu") else out)
    assert opened.suits_bfloat16() == native
