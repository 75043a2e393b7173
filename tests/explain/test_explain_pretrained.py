"""The explanations that need no fine-tuning."""

import json
import math
from pathlib import Path

import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
)

from explained_models import GOOD, GOOD_IDS, MASK_ID, save_language_model
from helpers import TASK
from pib_bench import PibBenchError, explain
from pib_bench.explain.layer_probes import control_labels, pooled_layers
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.tasks.sampling import texts_for_probing
from pib_bench.training.frozen_probes import frozen_probe_codelength, whiten_features
from tiny_models import VOCABULARY, save_marked_bert, save_tiny, save_tokenizer


def good_score():
    return explain.pairs("model", data="pairs.jsonl", quiet=True).pairs[0].logprob_good


def with_mask_at(place):
    return torch.tensor([[*GOOD_IDS[:place], MASK_ID, *GOOD_IDS[place + 1 :]]])


def test_a_causal_score_is_the_loss_after_the_start_token():
    model, ids = save_language_model(AutoModelForCausalLM, "gpt2"), torch.tensor([[0, *GOOD_IDS]])
    assert good_score() == pytest.approx(-len(GOOD_IDS) * model(ids, labels=ids).loss.item(), abs=1e-4)


def test_a_masked_score_hides_each_token_in_turn():
    model = save_language_model(AutoModelForMaskedLM, "bert", mask_token="<mask>")
    scores = [
        model(with_mask_at(n)).logits[0, n].log_softmax(0)[token].item() for n, token in enumerate(GOOD_IDS)
    ]
    assert good_score() == pytest.approx(sum(scores), abs=1e-4)


def test_t5_fills_a_gap_at_each_token():
    model = save_language_model(
        AutoModelForSeq2SeqLM, "t5", {"decoder_start_token_id": 1}, extra_special_tokens=["<extra_id_0>"]
    )
    scores = [
        model(with_mask_at(n), labels=torch.tensor([[MASK_ID, token]]))
        .logits[0, 1]
        .log_softmax(0)[token]
        .item()
        for n, token in enumerate(GOOD_IDS)
    ]
    assert good_score() == pytest.approx(sum(scores), abs=1e-4)


def test_a_model_with_no_preference_gets_every_pair_wrong(cli):
    model = save_language_model(AutoModelForCausalLM, "gpt2")
    model.lm_head.weight.data.zero_()
    model.save_pretrained("model")
    files = ("--output", "out.json", "--figure", "out.pdf")
    code, printed = cli(
        "explain", "pairs", "--model", "model", "--tasks", "sva-hard-lexical", "--rows", 30, *files
    )
    result = json.loads(Path("out.json").read_text())
    assert code == 0
    assert "0.0%" in printed
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")
    whole, *by_depth = result["accuracies"]
    assert [group["depth"] for group in by_depth] == [1, 2, 3, 4]
    assert whole["accuracy"] == 0
    assert whole["pairs"] == sum(group["pairs"] for group in by_depth) == 30
    for pair in result["pairs"]:
        tokens = len(pair["sentence_good"].split()) + 1
        assert pair["logprob_good"] == pytest.approx(-tokens * math.log(MASK_ID + 1))


def test_the_good_sentence_is_the_acceptable_one_of_the_pair(all_rows):
    save_language_model(AutoModelForCausalLM, "gpt2")
    rows = all_rows[TASK].select("test").slice(0, 8).to_pylist()
    pairs = explain.pairs("model", TASK, rows=8, quiet=True).pairs
    assert [pair.sentence_good == row["text"] for pair, row in zip(pairs, rows, strict=True)] == [
        row["label"] == 1 for row in rows
    ]


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "t5"])
def test_a_checkpoint_without_its_head_is_refused(architecture):
    with pytest.raises(PibBenchError, match="no language-model head"):
        explain.pairs(save_tiny(architecture, "model"), TASK)


def test_missing_head_weights_are_refused_whatever_the_configuration_says():
    config = Path(save_tiny("bert", "model"), "config.json")
    config.write_text(config.read_text().replace("BertModel", "BertForMaskedLM"))
    with pytest.raises(PibBenchError, match=r"it lacks cls\.predictions"):
        explain.pairs("model", TASK)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "holds no pairs"),
        ('{"sentence_good": "a"}', "sentence_bad"),
        ('\n{"sentence_good": "a", "sentence_bad": null}', "line 2"),
        ("good,bad", "one whole object"),
    ],
)
def test_a_bad_file_of_pairs_is_refused_with_its_cause(content, message):
    Path("pairs.jsonl").write_text(content)
    with pytest.raises(PibBenchError, match=message):
        explain.pairs("unread", data="pairs.jsonl")


def test_layers_match_a_plain_transformers_pass():
    model, tokenizer = save_marked_bert("model")
    backbone = load_backbone(ModelSpec("model"), torch.device("cpu"))
    plain = model(**tokenizer(GOOD, return_tensors="pt"), output_hidden_states=True).hidden_states
    pooled = pooled_layers(backbone, ["the king of the nun thanks us", GOOD])
    assert list(pooled) == [0, 1, 2]
    for layer, theirs in enumerate(plain):
        assert torch.allclose(pooled[layer][1], theirs[0].mean(dim=0), atol=1e-5)


def test_the_embeddings_show_a_word_and_not_agreement(cli):
    files = ("--output", "out.json", "--figure", "out.png")
    assert cli("explain", "layers", "--model", "lstm", *files)[0] == 0
    result = json.loads(Path("out.json").read_text())
    embeddings = result["layers"][0]
    assert result["uniform_bits"] == 800
    assert embeddings["mdl_s_bits"] < 400
    assert embeddings["mdl_t_bits"] > 790


def test_layers_has_a_random_model_beside_the_pretrained_one(all_rows):
    result, other = (
        explain.layers(save_tiny("gpt2", f"model-{seed}", seed=seed), rows=16, quiet=True) for seed in (3, 4)
    )
    control = explain.layers("model-3", rows=16, random_init=True, quiet=True)
    # The control owes nothing to the checkpoint's weights, and is what random_init gives.
    assert result.random_layers == other.random_layers == control.layers
    assert control.random_layers == []
    backbone = load_backbone(ModelSpec("model-3"), torch.device("cpu"))
    features = whiten_features(pooled_layers(backbone, texts_for_probing(all_rows[TASK], 16))[2])
    both, neither, s_only = features[:16], features[16:32], features[32:]
    for bits, pair in [
        (result.layers[2].mdl_s_bits, (s_only, neither)),
        (result.layers[2].mdl_t_bits, (both, s_only)),
    ]:
        assert bits == pytest.approx(sum(frozen_probe_codelength(*pair, seed).bits for seed in (1, 2, 3)) / 3)


def test_control_labels_go_by_word_type_and_are_balanced():
    labels = control_labels([f"{opening} w{word}" for opening in "ab" for word in range(20)])
    assert labels[:20] == labels[20:]
    assert sum(labels) == 20


def test_a_state_space_models_layers_count_from_its_first_block():
    backbone = load_backbone(ModelSpec(save_tiny("mamba", "model")), torch.device("cpu"))
    assert list(pooled_layers(backbone, [GOOD])) == [1, 2]


def test_a_head_that_sees_the_token_it_predicts_is_refused():
    save_language_model(AutoModelForCausalLM, "roberta")
    with pytest.raises(PibBenchError, match="sees later tokens"):
        good_score()


def test_embeddings_that_read_their_neighbour_are_still_layer_0():
    sizes = {"hidden_size": 32, "embedding_size": 16, "intra_bottleneck_size": 16, "intermediate_size": 16}
    config = AutoConfig.for_model("mobilebert", vocab_size=len(VOCABULARY), num_hidden_layers=2, **sizes)
    AutoModel.from_config(config).save_pretrained("model")
    backbone = load_backbone(ModelSpec(save_tokenizer("model"), frozen=True), torch.device("cpu"))
    assert list(pooled_layers(backbone, [GOOD])) == [0, 1, 2]
