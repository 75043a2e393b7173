"""After loading, merging, copying or moving, a user's model gives the same outputs as in Transformers."""

import peft
import pytest
import torch
import transformers as tf

from helpers import reviews, write_csv
from pib_bench import PibBenchError, check
from pib_bench.config import LoadingOptions
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.checkpoint import open_checkpoint
from pib_bench.models.loading import load_backbone, resolve_model_spec
from pib_bench.models.output_checks import move_and_verify, outputs_match, sample_outputs
from pib_bench.shortcuts.check.classifier import TrainedClassifier
from tiny_models import save_marked_bert, save_tokenizer, tiny_config

CPU = torch.device("cpu")
IDS = torch.tensor([[5, 9, 30, 12, 7]])
LOADING: LoadingOptions = {"device": "cpu", "trust_remote_code": False, "tokenizer": None, "revision": None}


class OwnHead(tf.BertForSequenceClassification):
    def forward(self, **inputs):
        return tf.modeling_outputs.SequenceClassifierOutput(logits=-super().forward(**inputs).logits)


def run_check(model, **options):
    return check(model, data=write_csv("a.csv", reviews()), spurious_regex="often", quiet=True, **options)


def make_tokenizer():
    return tf.AutoTokenizer.from_pretrained(save_tokenizer("tokenizer"))


def test_a_custom_head_is_refused():
    model = OwnHead(tiny_config("bert"))
    with pytest.raises(PibBenchError, match="your class OwnHead"):
        run_check(model, tokenizer=make_tokenizer())
    model = tf.BertForSequenceClassification(tiny_config("bert"))
    model.hidden = torch.nn.Linear(32, 32)
    model.save_pretrained("model")
    with pytest.raises(PibBenchError, match=r"usual head lacks, hidden\.weight"):
        run_check(save_tokenizer("model"))


def test_a_model_in_memory_whose_hook_changes_its_scores_is_refused():
    model = tf.BertForSequenceClassification(tiny_config("bert")).train()
    model.classifier.register_forward_hook(lambda _, __, scores: scores + torch.tensor([1, 0]))
    with pytest.raises(PibBenchError, match="other scores"):
        run_check(model, tokenizer=make_tokenizer())
    assert model.training
    assert model.dropout.training


def test_an_unused_pooler_from_pretraining_is_accepted():
    model = tf.RobertaForSequenceClassification(tiny_config("roberta"))
    extra = {"roberta.pooler.dense.bias": torch.zeros(32)}
    model.save_pretrained("model", state_dict=model.state_dict() | extra)
    assert TrainedClassifier(save_tokenizer("model"), LOADING).labels == ["LABEL_0", "LABEL_1"]


def test_special_tokens_in_a_text_are_read_as_pipeline_reads_them():
    _, marked = save_marked_bert("model")
    torch.manual_seed(0)
    config = tiny_config("bert", vocab_size=len(marked), initializer_range=1.0, num_labels=5)
    tf.BertForSequenceClassification(config).save_pretrained("model")
    texts = [text.replace(" of ", " [SEP] ") for text, _ in reviews(20, 20, 0, 0)]
    expected = [int(output["label"][-1]) for output in tf.pipeline("text-classification", "model")(texts)]
    assert TrainedClassifier("model", LOADING).predict([[text] for text in texts]).outputs == expected
    assert len(set(expected)) > 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
@pytest.mark.parametrize("route", ["folder", "memory", "from_pretrained"])
def test_an_adapter_on_tied_embeddings_gives_what_peft_gives(target, route):
    torch.manual_seed(0)
    tf.LlamaForCausalLM(tiny_config("llama", tie_word_embeddings=True)).save_pretrained("base")
    config = peft.LoraConfig(
        target_modules=[target, "q_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    adapted = peft.get_peft_model(
        tf.AutoModelForCausalLM.from_pretrained(save_tokenizer("base")), config
    ).eval()
    adapted.save_pretrained("adapter", save_embedding_layers=False)
    if route == "from_pretrained":
        adapted = tf.AutoModelForCausalLM.from_pretrained("adapter")
    spec = (
        ModelSpec("adapter")
        if route == "folder"
        else resolve_model_spec(adapted, {"tokenizer": make_tokenizer()})
    )
    loaded = open_checkpoint(spec, CPU, lambda _: tf.AutoModelForCausalLM)
    assert not loaded.missing_weights
    torch.testing.assert_close(loaded.model(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=1e-4)


def test_weights_that_may_already_have_their_adapter_merged_are_refused(bert):
    adapted = peft.get_peft_model(tf.AutoModel.from_pretrained(bert), peft.LoraConfig())
    adapted.save_pretrained("both")
    adapted.merge_and_unload().save_pretrained("both")
    with pytest.raises(PibBenchError, match="merged in already"):
        load_backbone(ModelSpec(str(save_tokenizer("both"))), CPU)


def test_longrope_is_prompted_without_a_cache():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [9.0] * 8, "factor": 8.0}
    rope |= {"rope_theta": 1e4, "original_max_position_embeddings": 64}
    tf.LlamaForCausalLM(
        tiny_config("llama", rope_parameters=rope, max_position_embeddings=512)
    ).save_pretrained("m")
    save_tokenizer("m")
    assert not load_backbone(ModelSpec("m", prompted=True, frozen=True), CPU).keeps_cache


def test_a_device_that_changes_the_outputs_is_refused():
    states = torch.ones(4)
    move_and_verify("m", torch.device("mps"), lambda: states.mul_(1.001), lambda: [states.clone()])
    with pytest.raises(PibBenchError, match="other outputs on 'mps'"):
        move_and_verify("m", torch.device("mps"), lambda: states[:1].zero_(), lambda: [states.clone()])


def test_outputs_that_are_not_finite_hide_no_difference():
    model = tf.BertForSequenceClassification(tiny_config("bert"))

    def outputs(*bias):
        model.classifier.bias.data = torch.tensor(bias)
        return sample_outputs(model)

    torch.nn.init.zeros_(model.classifier.weight)
    assert not outputs_match(outputs(torch.nan, 0.0), outputs(0.0, 0.0))
    assert not outputs_match(outputs(torch.nan, 0.0), outputs(torch.nan, 0.0))
    assert not outputs_match(outputs(-torch.inf, 5.0), outputs(-torch.inf, 1.0))
    assert outputs_match(outputs(-torch.inf, 1.0), outputs(-torch.inf, 1.0))


def test_the_lstm_keeps_combining_marks_inside_words():
    lstm = load_backbone(ModelSpec("lstm"), CPU)
    assert list(map(len, lstm.tokenize(["कृपया भेजिए", "it's 2_b²"]))) == [2, 4]
    assert lstm.cache_key_settings(["कृपया"])
    assert not lstm.cache_key_settings(["café"])


def test_a_classifier_whose_adapter_transformers_loaded_keeps_its_trained_head(bert):
    base = tf.AutoModelForSequenceClassification.from_pretrained(bert)
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    torch.nn.init.normal_(base.classifier.modules_to_save["default"].weight)
    adapted.save_pretrained("adapter")
    model = tf.AutoModelForSequenceClassification.from_pretrained("adapter")
    loaded = TrainedClassifier(model, LOADING | {"tokenizer": make_tokenizer()}).model
    torch.testing.assert_close(loaded(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=1e-4)
