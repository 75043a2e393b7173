"""PEFT adapters and models in memory, against what peft and Transformers compute themselves."""

import gc
import pickle
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers as tf

from pib_bench import PibBenchError
from pib_bench.executors.model_files import read_model_files
from pib_bench.models.backbone import ModelSpec, pad_batch
from pib_bench.models.language_model import LanguageModel
from pib_bench.models.loading import load_backbone, resolve_model_spec
from tiny_models import VOCABULARY, MakesFolder, pickle_weights, save_tiny, save_tokenizer, tiny_config

CPU = torch.device("cpu")
ROW = [5, 9, 30, 12, 7]


def load(folder):
    return load_backbone(ModelSpec(str(folder)), CPU)


def in_memory_spec(model, tokenizer, revision=None):
    return resolve_model_spec(model, {"tokenizer": tokenizer, "revision": revision})


def with_lora(model, **options):
    """Wrap a model in randomly initialised LoRA adapters, so that they change its output."""
    options = {"target_modules": "all-linear", "init_lora_weights": False} | options
    return peft.get_peft_model(model, peft.LoraConfig(**options)).eval()


def assert_same_states(backbone, model, row=ROW):
    expected = model(input_ids=torch.tensor([row]))[0]
    torch.testing.assert_close(backbone.start(row)(*pad_batch([row], 0)), expected, atol=1e-4, rtol=0)


def load_as_worker(spec, *originals):
    """Load a model as a Ray worker does, on a machine that has none of its folders."""
    files = pickle.loads(pickle.dumps(read_model_files(spec)))
    for folder in originals:
        shutil.rmtree(folder)
    Path("node").mkdir()
    return load_backbone(files.unpack(Path("node")), CPU)


@pytest.mark.parametrize(
    ("architecture", "model_class", "task", "encoder_path"),
    [
        ("bert", tf.AutoModel, None, ""),
        ("bert", tf.AutoModelForMaskedLM, None, "bert"),
        ("roberta", tf.AutoModelForSequenceClassification, "SEQ_CLS", "roberta"),
        ("llama", tf.AutoModelForCausalLM, "CAUSAL_LM", "model"),
        ("t5", tf.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM", "encoder"),
    ],
)
@pytest.mark.parametrize("in_base_folder", [False, True])
def test_an_adapter_gives_the_states_that_peft_gives(
    architecture, model_class, task, encoder_path, in_base_folder
):
    adapted = with_lora(
        model_class.from_pretrained(save_tiny(architecture, "base"), num_labels=5), task_type=task
    )
    folder = "base" if in_base_folder else "adapter"
    adapted.save_pretrained(folder)
    assert_same_states(load(folder), adapted.get_base_model().get_submodule(encoder_path))


def test_an_adapter_with_added_tokens_reaches_a_worker_with_its_base_model_and_tokenizer():
    base = pickle_weights(save_tiny("llama", Path("base")))
    model, tokenizer = tf.AutoModelForCausalLM.from_pretrained(base), tf.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["wug"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = with_lora(model, task_type="CAUSAL_LM")
    adapted.save_pretrained("adapter", save_embedding_layers=True, safe_serialization=False)
    tokenizer.save_pretrained("adapter")
    row = [0, VOCABULARY["the"], len(VOCABULARY)]
    scores = adapted(torch.tensor([row])).logits[0].log_softmax(-1)
    expected = (scores[0, row[1]] + scores[1, row[2]]).item()
    assert LanguageModel(ModelSpec("adapter"), CPU).logprob("the wug") == pytest.approx(expected, abs=1e-4)
    local_backbone = load("adapter")
    assert_same_states(local_backbone, model.model, row)
    assert load_as_worker(ModelSpec("adapter"), "adapter", "base").info == local_backbone.info


def test_an_adapter_that_cannot_be_merged_as_it_was_trained_is_refused():
    with_lora(tf.AutoModel.from_pretrained(save_tiny("bert", "base"))).save_pretrained("adapter")
    tiny_config("bert", num_hidden_layers=1).save_pretrained("base")
    with pytest.raises(PibBenchError, match=r"do not fit base, such as .*layer\.1"):
        load("adapter")
    tf.AutoModel.from_config(tiny_config("bert", num_hidden_layers=1)).save_pretrained("base")
    tiny_config("bert").save_pretrained("base")
    with pytest.raises(PibBenchError, match="lacks 16 weights"):
        load("adapter")
    Path("adapter/adapter_model.safetensors").unlink()
    torch.save({"weight": MakesFolder()}, "adapter/adapter_model.bin")
    with pytest.raises(PibBenchError, match="could run code"):
        load("adapter")
    assert not Path("ran").exists()
    prompt = peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=2)
    peft.get_peft_model(tf.AutoModel.from_pretrained("base"), prompt).save_pretrained("adapter")
    with pytest.raises(PibBenchError, match="learns a prompt"):
        load("adapter")
    shutil.rmtree("base")
    with pytest.raises(PibBenchError, match="adapter, whose base model is needed"):
        load("adapter")


def observable_state(model, tokenizer):
    """Return all the state that copying a model must not change. The random state comes last."""
    weights = [
        (name, w.dtype, w.device, w.requires_grad, w.tolist(), w.grad is None or w.grad.tolist())
        for name, w in model.named_parameters()
    ]
    layers = [(name, type(layer), layer.training) for name, layer in model.named_modules()]
    settings = model.config.to_dict(), repr(tokenizer.init_kwargs), tokenizer.backend_tokenizer.to_str()
    return weights, layers, settings, torch.get_rng_state().tolist()


@pytest.mark.parametrize("adapter", [None, "peft", "transformers"])
def test_a_model_in_memory_loads_like_its_saved_folder_and_is_not_modified(tmp_path, adapter):
    base = save_tiny("bert", tmp_path / "base")
    tf.AutoModel.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    model = tf.AutoModelForSequenceClassification.from_pretrained(base, dtype=torch.bfloat16)
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    if adapter == "peft":
        model = with_lora(model, task_type="SEQ_CLS")
    elif adapter:
        model.add_adapter(peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False))
    model.train()(torch.tensor([ROW])).logits.sum().backward()
    before = observable_state(model, tokenizer)
    spec = in_memory_spec(model, tokenizer)
    assert observable_state(model, tokenizer) == before

    backbone = load_backbone(spec, CPU)
    for weight in backbone.start(ROW).parameters():
        weight.data += 1
    assert observable_state(model, tokenizer)[:-1] == before[:-1]
    model.save_pretrained("saved")
    saved = load(save_tokenizer("saved")).info
    assert backbone.info == saved.model_copy(update={"name": "base (in memory)", "revision": None})
    assert (saved.weights_hash == load(base).info.weights_hash) == (adapter is None)


def test_the_saved_copy_loads_in_other_processes_and_is_deleted_with_its_spec(bert):
    tokenizer = tf.AutoTokenizer.from_pretrained(bert)
    tokenizer.model_max_length, tokenizer.truncation_side = 20, "left"
    model = tf.AutoModel.from_config(tiny_config("bert")).eval()
    spec = in_memory_spec(model, tokenizer)
    assert_same_states(load_backbone(pickle.loads(pickle.dumps(spec)), CPU), model)
    gc.collect()
    assert load_as_worker(spec).info.name == "BertModel (in memory)"
    saved = tf.AutoTokenizer.from_pretrained("node")
    assert (saved.model_max_length, saved.truncation_side) == (20, "left")
    folder = spec.saved.folder
    del spec
    gc.collect()
    assert not folder.exists()


def test_a_unigram_tokenizer_in_memory_keeps_its_scores_to_the_last_digit():
    pieces = [
        ("<pad>", 0.0),
        ("</s>", 0.0),
        ("<unk>", 0.0),
        ("▁", -2.0122928619384766),
        ("e", -3.9598512649536133),
    ]
    tokenizer = tf.T5Tokenizer(vocab=pieces, extra_ids=0)
    model = tf.AutoModel.from_config(tiny_config("t5"))
    spec = in_memory_spec(model, tokenizer)
    for part in (model, tokenizer):
        part.save_pretrained("saved")
    assert load_backbone(spec, CPU).info.weights_hash == load("saved").info.weights_hash


def test_a_model_in_memory_that_a_checkpoint_cannot_reproduce_is_refused(bert):
    class Own(tf.BertModel):
        pass

    model, changed = (tf.AutoModel.from_pretrained(bert) for _ in range(2))
    changed.encoder.layer[0].output.dropout = torch.nn.Tanh()
    tokenizer = tf.AutoTokenizer.from_pretrained(bert)
    for message, arguments in {
        "needs its Transformers tokenizer": (model, None),
        "goes with a model in memory": (bert, tokenizer),
        "has no revisions": (model, tokenizer, "a" * 40),
        "not a Linear": (torch.nn.Linear(1, 1), tokenizer),
        "Own is a class of your own": (Own(model.config), tokenizer),
        r"layer\.0\.output\.dropout is not what": (changed, tokenizer),
    }.items():
        with pytest.raises(PibBenchError, match=message):
            in_memory_spec(*arguments)
