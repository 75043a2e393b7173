"""`check` and `fix` run the user's model as `transformers.pipeline` does, and keep its configuration."""

import json
import sys
from pathlib import Path

import pandas
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file
from tokenizers import processors

from helpers import reviews
from pib_bench import PibBenchError, check, fix
from pib_bench.data.labels import Labels
from pib_bench.models.backbone import ModelSpec
from pib_bench.shortcuts.check.classifier import TrainedClassifier
from pib_bench.shortcuts.fix import checkpoints
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.training import Training
from tiny_models import save_tokenizer, tiny_config

CPU = torch.device("cpu")
LOADING = {"device": "cpu", "trust_remote_code": False, "tokenizer": None, "revision": None}
NAMES = {"blame": "blame", "praise": "praise"}
SHORTCUT = {"spurious_regex": "often", "positive": "praise", "quiet": True}
TEXTS = [
    *(text + " of" * (index % 4) for index, (text, _) in enumerate(reviews(4, 4, 0, 0))),
    *(
        "",
        " \n",
        " the king\n",
        "the <pad> king",
        "the king <pad>",
        "<pad>",
        "the king <eos>",
        "<eos> of the",
    ),
]


def save_classifier(architecture="bert", tokenizer=None, closing=True, **changes):
    """Save a random classifier with large weights. With `closing`, its tokenizer ends each text in <eos>."""
    saved = tf.AutoTokenizer.from_pretrained(save_tokenizer("model", **tokenizer or {}))
    if closing:
        saved.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single="$A <eos>", pair="$A <eos> $B <eos>", special_tokens=[("<eos>", 0)]
        )
    saved.save_pretrained("model")
    torch.manual_seed(0)
    config = tiny_config(
        architecture, **{"id2label": dict(enumerate(NAMES)), "initializer_range": 0.4} | changes
    )
    model = tf.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained("model")
    return model


def edit_config(**changes):
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pickle_with(change):
    weights = Path("model/model.safetensors")
    torch.save(change(load_file(weights)), "model/pytorch_model.bin")
    weights.unlink()


def pipeline_logits(rows, folder="model", **options):
    classify = tf.pipeline("text-classification", folder, top_k=None, function_to_apply="none", **options)
    labels = classify.model.config.id2label.values()
    logits = []
    for texts in rows:
        answers = classify(dict(zip(("text", "text_pair"), texts, strict=False)), truncation=True)
        scores = {answer["label"]: answer["score"] for answer in answers}
        logits.append([scores[label] for label in labels])
    return torch.tensor(logits)


def assert_both_match_pipeline(rows, expected=None):
    if expected is None:
        expected = pipeline_logits(rows)
    checked = TrainedClassifier("model", LOADING)
    trainable = TrainableClassifier(ModelSpec("model"), CPU, Labels(NAMES), seed=1)
    for logits in (checked.logits(checked.encode(rows), pad=True), trainable.read(rows).logits):
        torch.testing.assert_close(logits, expected, atol=2e-4, rtol=1e-3)
    original = trainable.original_head.predictions(trainable.original_logits(rows))
    assert checked.predict(rows).outputs == original == expected.argmax(dim=1).tolist()
    return checked


def tables():
    rows = [(text, list(NAMES)[label]) for text, label in reviews(30, 30, 14, 14)]
    table = pandas.DataFrame(rows, columns=["text", "label"])
    return {"data": table[::2], "test_data": table[1::2]}


def run_fix(model="model", **options):
    defaults = {"output": "out", "overwrite": True, "passes": 1, "methods": "plain", **tables(), **SHORTCUT}
    return fix(model, **defaults | options)


@pytest.mark.parametrize(
    ("architecture", "tokenizer", "changes", "pads"),
    [
        ("bert", {}, {}, True),
        ("roberta", {"padding_side": "left"}, {}, True),
        ("xlnet", {}, {}, True),
        ("fnet", {}, {}, False),
        ("bart", {}, {"init_std": 0.4}, True),
        ("t5", {"eos_token": None}, {"decoder_start_token_id": 1}, True),
        ("llama", {"pad_token": "<eos>"}, {}, True),
        ("llama", {}, {"pad_token_id": 0}, True),
        ("gpt2", {"pad_token": None}, {"pad_token_id": None}, True),
        ("gpt2", {}, {"pad_token_id": -1}, True),
    ],
)
def test_messy_texts_and_pairs_get_the_logits_of_pipeline(architecture, tokenizer, changes, pads):
    save_classifier(architecture, tokenizer, **changes)
    assert bool(assert_both_match_pipeline([(text,) for text in TEXTS]).padding) == pads
    assert_both_match_pipeline([(text, TEXTS[-index % 11]) for index, text in enumerate(TEXTS)])


def test_a_python_tokenizer_reads_empty_texts_as_in_pipeline():
    save_classifier(vocab_size=384)
    Path("model/tokenizer.json").unlink()
    tf.ByT5Tokenizer().save_pretrained("model")
    assert_both_match_pipeline([("a b", ""), ("", "c"), ("e\u0301 ", " "), ("</s>", "<pad>")])


def test_a_decoder_without_a_pad_id_reads_its_last_token_whatever_that_is():
    model = save_classifier("gpt2", closing=False, pad_token_id=None)
    last_word = tf.AutoTokenizer.from_pretrained("model").convert_ids_to_tokens(model.config.vocab_size - 1)
    texts = [f"the {last_word}", f"of {last_word}", f"{last_word} of the", "the king", "of the king <eos>"]
    checked = assert_both_match_pipeline([(text,) for text in texts])
    with pytest.raises(PibBenchError, match="finds no token"):
        checked.predict([("the king",), (" ",)])


@pytest.mark.parametrize(
    ("architecture", "tokenizer", "changes", "lengths"),
    [
        ("bert", {"model_max_length": 600}, {"max_position_embeddings": 600}, [550, 700]),
        ("bert", {"model_max_length": 9, "truncation_side": "left"}, {}, [5, 30]),
        ("bert", {}, {"max_position_embeddings": 24}, [22, 23]),
        ("llama", {}, {"max_position_embeddings": 24}, [23, 60]),
        ("deberta-v2", {}, {"max_position_embeddings": 24, "position_biased_input": False}, [23, 60]),
    ],
)
def test_a_text_is_truncated_only_where_pipeline_truncates_it(architecture, tokenizer, changes, lengths):
    save_classifier(architecture, tokenizer, **changes)
    words = " ".join(text for text, _ in reviews()).split()
    assert_both_match_pipeline([(" ".join(words[:length]),) for length in lengths])


@pytest.mark.parametrize(
    ("architecture", "limit"), [("bert", 24), ("roberta", 22), ("gpt2", 24), ("bart", 24)]
)
def test_a_text_that_pipeline_fails_on_is_truncated_to_the_models_positions(architecture, limit):
    save_classifier(architecture, max_position_embeddings=24)
    rows = [("the king " * 20,)]
    assert assert_both_match_pipeline(rows, pipeline_logits(rows, max_length=limit)).max_tokens == limit


@pytest.mark.parametrize(
    ("changes", "extra"),
    [
        ({"architectures": ["FSDPBertForSequenceClassification"]}, {}),
        ({"architectures": None}, {"config": {"hidden_size": 32}}),
        (
            {"architectures": ["WeightedLoss"]},
            {"loss.weight": torch.ones(2), "topics.weight": torch.ones(5, 32)},
        ),
        ({}, {"teacher.bert.pooler.dense.weight": torch.eye(32), "cls.transform.weight": torch.eye(32)}),
        ({"problem_type": "multi_label_classification"}, {}),
    ],
)
def test_what_pipeline_loads_is_loaded_with_its_head(changes, extra):
    save_classifier()
    edit_config(**changes)
    pickle_with(lambda weights: weights | extra)
    assert_both_match_pipeline([(text,) for text in TEXTS])


def test_a_missing_weight_is_refused_only_if_the_logits_depend_on_it():
    save_classifier("xlnet")
    pickle_with(lambda weights: {name: value for name, value in weights.items() if "mask_emb" not in name})
    assert_both_match_pipeline([(text,) for text in TEXTS])
    save_classifier("xlnet")
    pickle_with(lambda weights: {name: value for name, value in weights.items() if "summary" not in name})
    with pytest.raises(PibBenchError, match="would be random"):
        TrainedClassifier("model", LOADING)


CUSTOM_CODE = """
from transformers import BertConfig, BertForSequenceClassification

class OwnConfig(BertConfig):
    model_type = "own"

class Reversed(BertForSequenceClassification):
    config_class = {config}

    def forward(self, **inputs):
        output = super().forward(**inputs)
        output.logits = -output.logits
        return output
"""


@pytest.mark.parametrize("config", ["BertConfig", "OwnConfig"])
def test_a_head_in_custom_code_is_run_only_on_request_and_never_replaced(config, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr("sys.path", sys.path[:])
    save_classifier()
    rows = [(text,) for text in TEXTS]
    expected = pipeline_logits(rows).argmin(dim=1).tolist()
    Path("model/own.py").write_text(CUSTOM_CODE.format(config=config))
    auto_map = {"AutoModelForSequenceClassification": "own.Reversed"}
    edit_config(architectures=["Reversed"], auto_map=auto_map)
    if config == "OwnConfig":
        edit_config(model_type="own", auto_map=auto_map | {"AutoConfig": "own.OwnConfig"})
    with pytest.raises(PibBenchError, match="trust_remote_code"):
        TrainedClassifier("model", LOADING)
    assert TrainedClassifier("model", LOADING | {"trust_remote_code": True}).predict(rows).outputs == expected


@pytest.mark.parametrize(
    ("architecture", "tokenizer", "changes"),
    [
        ("llama", {"pad_token": "<eos>", "model_max_length": 1000}, {"return_dict": False}),
        ("gpt2", {"pad_token": None, "padding_side": "left", "model_max_length": 7}, {"pad_token_id": None}),
        ("bert", {"padding_side": "left", "truncation_side": "left", "model_max_length": 6}, {}),
        ("roberta", {"model_max_length": 99}, {"output_attentions": True, "output_hidden_states": True}),
    ],
)
def test_fix_starts_from_what_check_measures_and_keeps_the_configuration(architecture, tokenizer, changes):
    save_classifier(architecture, tokenizer)
    edit_config(**changes)
    run_fix(predictions="rows.csv")
    tested = pandas.read_csv("rows.csv", dtype=str)
    wrong = check("model", data=tables()["test_data"], label_map=NAMES, **SHORTCUT).wrong
    expected = {row.text for row in wrong} & set(tested.text)
    assert set(tested.text[tested.original != tested.label]) == expected

    before, after = (tf.AutoConfig.from_pretrained(folder).to_dict() for folder in ("model", "out"))
    assert {name for name in after if after[name] != before.get(name)} <= {"_name_or_path", "label2id"}
    before, after = (tf.AutoTokenizer.from_pretrained(folder) for folder in ("model", "out"))
    for name in ("pad_token", "model_max_length", "padding_side", "truncation_side"):
        assert getattr(after, name) == getattr(before, name)
    assert Path("out/tokenizer.json").read_text() == Path("model/tokenizer.json").read_text()


def test_a_model_in_memory_keeps_settings_that_were_changed_after_loading():
    save_classifier()
    edit_config(output_attentions=True)
    tokenizer = tf.AutoTokenizer.from_pretrained("model")
    tokenizer.padding_side = "left"
    run_fix(tf.AutoModelForSequenceClassification.from_pretrained("model"), tokenizer=tokenizer)
    assert tf.AutoTokenizer.from_pretrained("out").padding_side == "left"
    assert tf.AutoConfig.from_pretrained("out").output_attentions


@pytest.mark.parametrize(
    ("labels", "label_map", "classes"),
    [
        (["praise", "other", "blame"], None, [1, -1, 0]),
        (["bad", "awful", "good"], {"bad": "blame", "awful": "blame", "good": "praise"}, [0, 0, 1]),
        (["praise", "other"], {"other": None}, [1, -1]),
    ],
)
def test_the_original_predictions_count_every_output_of_the_users_head(labels, label_map, classes):
    model = save_classifier(id2label=dict(enumerate(labels)), initializer_range=1.0)
    rows = [(text,) for text, _ in reviews(20, 20, 0, 0)]
    outputs = pipeline_logits(rows).argmax(dim=1).tolist()
    assert 1 in outputs
    trainable = TrainableClassifier(ModelSpec("model"), CPU, Labels(NAMES), 1, label_map)
    assert trainable.original_head.predictions(trainable.original_logits(rows)) == [
        classes[output] for output in outputs
    ]
    assert torch.equal(trainable.last_layer.weight[1], model.classifier.weight[classes.index(1)])


@pytest.mark.parametrize(
    ("labels", "layer"), [("abc", "classifier"), ("a", "classifier"), ("ab", "own_output")]
)
def test_any_trained_head_needs_test_rows_that_it_has_not_seen(labels, layer):
    save_classifier(id2label=dict(enumerate(labels)))
    pickle_with(lambda weights: {name.replace("classifier", layer): value for name, value in weights.items()})
    with pytest.raises(PibBenchError, match="has not seen"):
        run_fix(data=pandas.concat(tables().values()), test_data=None)
    assert "original" not in run_fix().methods


def test_a_head_for_pretraining_needs_no_test_rows():
    tf.BertForPreTraining(tiny_config("bert")).save_pretrained(save_tokenizer("model"))
    assert not TrainableClassifier(ModelSpec("model"), CPU, Labels(NAMES), 1).may_know_rows


def test_a_model_that_cannot_be_saved_is_refused_before_any_training(monkeypatch):
    def refuse(*_, **__):
        raise KeyError("a setting")

    save_classifier()
    monkeypatch.setattr(tf.BertConfig, "save_pretrained", refuse)
    monkeypatch.setattr(Training, "train", None)
    with pytest.raises(PibBenchError, match="cannot save"):
        run_fix()
    assert [path.name for path in Path().iterdir()] == ["model"]


@pytest.mark.parametrize(
    "restride",
    [lambda matrix: matrix.T.contiguous().T, lambda matrix: matrix.repeat(1, 2)[:, : matrix.shape[1]]],
)
def test_weights_with_other_strides_train_and_resume_as_ordinary_ones(restride, monkeypatch):
    save_classifier()
    options = {"passes": 2, "learning_rate": 1e-3}
    run_fix(**options)
    expected = load_file("out/model.safetensors")
    pickle_with(lambda weights: {name: restride(w) if w.dim() == 2 else w for name, w in weights.items()})
    epochs = []

    def stop_once(self, method, epoch, *rest, train_epoch=Training._train_epoch):
        epochs.append(epoch)
        if epochs == [0, 1]:
            raise KeyboardInterrupt
        train_epoch(self, method, epoch, *rest)

    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 0)
    monkeypatch.setattr(Training, "_train_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run_fix(**options, output="resumed")
    run_fix(**options, output="resumed")
    assert epochs == [0, 1, 1]
    torch.testing.assert_close(load_file("resumed/model.safetensors"), expected)
