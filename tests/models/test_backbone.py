"""Loading local checkpoints as backbones, for many architectures and ways of saving them."""

import shutil

import pytest
import torch
import transformers

from pib_bench import PibBenchError, load_protocol
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.training.learner import Example, Learner, Setup, Usage
from tiny_models import KINDS, MakesFolder, pickle_weights, save_tiny, save_tokenizer, tiny_config

TEXTS = [
    "I know who the king blamed.",
    "The sister of the doctor thanks the lawyers.",
    "We forgot that the nun said that the men that praised the pilot blamed the queen in the park.",
    "Often the sons of the aunt of the kings thank the nun.",
]


def load(folder, **options):
    return load_backbone(ModelSpec(str(folder), **options), torch.device("cpu"))


def make_learner(backbone, **changes):
    """Return a new learner whose recipe has these changes, and the token ids of `TEXTS`."""
    recipe = load_protocol("quick").settings.recipe().model_copy(update={"head_init": "random"} | changes)
    rows = backbone.tokenize(TEXTS)
    vocabulary = sorted({token for row in rows for token in row})
    return Learner(Setup(backbone, recipe, 1e-3, 1, vocabulary, rows, Usage()), total_steps=2), rows


def initial_logits(folder, **options):
    learner, rows = make_learner(load(folder, **options))
    return learner.logits(rows)


def assert_alone_equals_batched(backbone, **changes):
    learner, rows = make_learner(backbone, normalize="layer", head_scale=1, **changes)
    alone = torch.cat([learner.logits([row]) for row in rows])
    torch.testing.assert_close(learner.logits(rows), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", KINDS)
def test_an_architecture_gives_the_same_logits_in_any_batch_and_trains_every_parameter(
    tmp_path, architecture
):
    backbone = load(save_tiny(architecture, tmp_path))
    assert backbone.info.kind == KINDS[architecture]
    assert_alone_equals_batched(backbone)

    learner, rows = make_learner(backbone)
    weights = dict(learner.classifier.named_parameters())
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    ids = torch.tensor(rows[2:3])
    learner.classifier(ids, torch.ones_like(ids))[0, 0].backward()
    used = {
        name for name, weight in weights.items() if weight.grad is not None and weight.grad.abs().max() > 1e-6
    }
    learner.classifier.zero_grad()
    learner.step([Example(row, number % 2) for number, row in enumerate(rows)])
    assert len(used) > 10
    assert [name for name in used if torch.equal(weights[name], before[name])] == []


@pytest.mark.parametrize("pooling", ["mean", "last"])
@pytest.mark.parametrize("tokenizer", [{"pad_token": None}, {"pad_token": "."}, {"padding_side": "left"}])
def test_the_tokenizers_padding_does_not_matter(tmp_path, tokenizer, pooling):
    assert_alone_equals_batched(load(save_tiny("gpt2", tmp_path, **tokenizer)), pooling=pooling)


def test_the_lstm_pools_at_the_last_word():
    assert_alone_equals_batched(load("lstm"), pooling="last")


@pytest.mark.parametrize("labels", [2, 3, 9])
def test_the_checkpoints_own_head_is_ignored(bert, tmp_path, labels):
    transformers.AutoModelForTokenClassification.from_pretrained(bert, num_labels=labels).save_pretrained(
        tmp_path
    )
    assert torch.equal(initial_logits(save_tokenizer(tmp_path)), initial_logits(bert))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_checkpoint_trains_in_float32(bert, tmp_path, dtype):
    transformers.AutoModel.from_pretrained(bert, dtype=dtype).save_pretrained(tmp_path)
    learner, _ = make_learner(load(save_tokenizer(tmp_path)))
    assert {weight.dtype for weight in learner.classifier.parameters()} == {torch.float32}


def test_an_encoder_only_t5_scores_like_the_whole_one(tmp_path):
    whole = save_tiny("t5", tmp_path / "whole")
    transformers.T5EncoderModel.from_pretrained(whole).save_pretrained(tmp_path / "encoder")
    assert torch.equal(initial_logits(save_tokenizer(tmp_path / "encoder")), initial_logits(whole))


def test_random_init_ignores_the_checkpoints_weights(tmp_path):
    first, second = (save_tiny("bert", tmp_path / str(seed), seed) for seed in (1, 2))
    assert torch.equal(initial_logits(first, random_init=True), initial_logits(second, random_init=True))
    assert load(first, random_init=True).info.weights_hash != load(first).info.weights_hash


def test_a_checkpoint_with_missing_weights_is_refused(tmp_path):
    tiny_config("bert", num_hidden_layers=3).save_pretrained(save_tiny("bert", tmp_path))
    with pytest.raises(PibBenchError, match=r"lacks 16 weights, such as encoder\.layer\.2"):
        load(tmp_path)


def test_a_missing_tokenizer_is_refused(tmp_path):
    transformers.AutoModel.from_config(tiny_config("bert")).save_pretrained(tmp_path)
    with pytest.raises(PibBenchError, match="tokenizer"):
        load(tmp_path)


def test_a_vision_model_is_refused_by_name(tmp_path):
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    transformers.ViTModel(config).save_pretrained(tmp_path)
    with pytest.raises(PibBenchError, match="not a text model: vit"):
        load(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights_load_as_the_same_model(bert, tmp_path, zipped):
    folder = pickle_weights(shutil.copytree(bert, tmp_path / "model"), _use_new_zipfile_serialization=zipped)
    assert load(folder).info.weights_hash == load(bert).info.weights_hash


def test_a_pickle_with_code_is_refused_and_does_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    (save_tiny("bert", tmp_path) / "model.safetensors").unlink()
    with pytest.raises(PibBenchError, match="has no weights"):
        load(tmp_path)
    torch.save({"weight": MakesFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(PibBenchError, match="could run code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
    torch.load(tmp_path / "pytorch_model.bin", weights_only=False)
    assert (tmp_path / "ran").exists()


def test_the_hash_covers_experts_that_one_sentence_does_not_reach(tmp_path):
    backbone = load(save_tiny("switch_transformers", tmp_path))
    model = transformers.AutoModel.from_pretrained(tmp_path)
    assert backbone.info.parameters == model.encoder.num_parameters()
    hashes = {backbone.info.weights_hash}
    for expert in [weight for name, weight in model.encoder.named_parameters() if "expert_" in name][:6:2]:
        expert.data *= 2
        model.save_pretrained(tmp_path)
        hashes.add(load(tmp_path).info.weights_hash)
    assert len(hashes) == 4


def test_the_lstm_stays_in_the_mode_that_cudnn_needs():
    learner, rows = make_learner(load("lstm"))
    learner.step([Example(rows[0], 1)])
    assert learner.classifier.encoder.lstm.training


def test_revisions_are_resolved_offline_from_the_hubs_cache(tmp_path, monkeypatch):
    repository = tmp_path / "models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    folders = {}
    for seed, branch in enumerate(["main", "early"], start=1):
        folders[branch] = save_tiny("bert", repository / "snapshots" / (str(seed) * 40), seed)
        (repository / "refs" / branch).write_text(folders[branch].name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for revision, folder in [
        (None, folders["main"]),
        ("early", folders["early"]),
        ("2" * 40, folders["early"]),
    ]:
        info = load("lab/tiny", revision=revision).info
        assert (info.revision, info.weights_hash) == (folder.name, load(folder).info.weights_hash)
    with pytest.raises(PibBenchError, match="HF_HUB_OFFLINE is set"):
        load("lab/absent")


def test_a_sentence_transformers_checkpoint_scores_like_its_encoder(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    (folder / "modules.json").write_text('[{"path": ""}, {"path": "1_Pooling"}]')
    assert torch.equal(initial_logits(folder), initial_logits(bert))
