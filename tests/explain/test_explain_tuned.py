"""The explanations of a fine-tuned model, on a tiny one that is known to follow the opening adverb."""

import json
from xml.etree import ElementTree

import pytest
import torch
from transformers import AutoTokenizer

from explained_models import OPTIONS, PROTOCOL, fine_tune
from helpers import TASK
from pib_bench import PibBenchError, evaluate, explain, list_tasks
from pib_bench.explain.attribution import attribute, mean_embedding
from pib_bench.explain.head_ablation import attention_by_word
from pib_bench.explain.hooks import AttentionInterceptor
from pib_bench.explain.input_reduction import reduce_input
from pib_bench.explain.perturbation import SentenceEditor, score_edits
from pib_bench.reporting.explain.behaviour import plot_perturbation, plot_reduction, plot_saliency
from pib_bench.reporting.explain.internals import plot_heads
from pib_bench.results.partitions import TRUTH
from tiny_models import save_marked_bert, save_tiny


@pytest.mark.parametrize("model", ["bert", "lstm"])
def test_it_is_the_model_that_evaluate_scores_and_is_trained_once(model, bert, monkeypatch):
    model = bert if model == "bert" else model
    swept = evaluate(model, tasks=TASK, **OPTIONS).tasks[TASK].rates[1]
    first = fine_tune(model, rate=0.2)
    texts = first.job.tests["s_only"]
    margins = first.classifier.margins(texts)
    assert first.training_summary.errors == swept.errors
    monkeypatch.setattr("pib_bench.training.loop.fine_tune", None)
    again = fine_tune(model, rate=0.2).classifier
    again.margins(["no king knew who ever cried"])
    assert torch.equal(again.margins(texts), margins)


def test_a_cached_model_whose_file_is_truncated_is_trained_again(bert, cache):
    expected = fine_tune(bert).classifier.margins(["the king"])
    (kept,) = (cache / "tuned").iterdir()
    kept.write_bytes(kept.read_bytes()[:500])
    assert torch.equal(fine_tune(bert).classifier.margins(["the king"]), expected)


def test_saliency_reduce_and_perturb_find_the_shortcut():
    # Without absolute positions, by which BERT could count the words instead.
    model = save_tiny("llama", "model")
    result = explain.saliency(model, TASK, rows=4, **OPTIONS)
    assert result.tuning.errors == {"both": 0, "neither": 0, "s_only": 1, "t_only": 1}
    assert result.shares["integrated_gradients"].s > 3 * result.shares["uniform"].s
    assert result.shares["uniform"].s == pytest.approx(1 / 9)
    remains = {left.partition: left for left in explain.reduce(model, TASK, rows=4, **OPTIONS).remains}
    assert remains["s_only"].only_s == 1
    assert remains["neither"].only_s is None
    rates = {test.name: test.failure_rate for test in explain.perturb(model, TASK, rows=8, **OPTIONS).tests}
    assert (rates["flip s"], rates["flip t"], rates["swapped nouns"]) == (1, 1, 0)


def test_gradients_match_a_plain_transformers_pass(bert):
    tuning = fine_tune(bert)
    tuned, sentence = tuning.classifier, tuning.sentences()[0]
    baseline = mean_embedding(tuned, tuning.job.train.texts[:4])
    result = attribute(tuned, sentence, baseline)
    model, classifier = tuned.classifier.encoder.model, tuned.classifier

    def margin(embedded):
        pooled = model(inputs_embeds=embedded)[0].mean(dim=1)
        logits = classifier.head(classifier.normalizer(pooled) * PROTOCOL.settings.head_scale)
        return (logits[:, 1] - logits[:, 0]).sum() * (1 if sentence.prediction else -1)

    ids = AutoTokenizer.from_pretrained(bert)(" ".join(sentence.words), return_tensors="pt").input_ids
    embedded = model.get_input_embeddings()(ids)
    (gradient,) = torch.autograd.grad(margin(embedded), embedded)
    # The last token is the full stop, which belongs to no word and stays as it is.
    assert result.gradient_norm == pytest.approx(gradient[0, :-1].norm(dim=1).tolist(), rel=1e-3)
    baseline = torch.cat([baseline.expand(len(sentence.words), -1), embedded[0, -1:]])
    path = baseline + ((torch.arange(2000) + 0.5) / 2000)[:, None, None] * (embedded - baseline)
    by_token = (torch.autograd.grad(margin(path), path)[0].mean(0) * (embedded[0] - baseline)).sum(1).tolist()
    size = sum(map(abs, by_token))
    assert result.integrated_gradients == pytest.approx(by_token[:-1], abs=0.05 * size)


def test_a_words_tokens_leave_out_the_special_tokens_and_the_full_stop():
    save_marked_bert("model")
    spans = fine_tune("model", protocol="smoke").classifier.word_spans(["The", "king-nun", "cries."])
    assert spans == [slice(1, 2), slice(2, 5), slice(5, 6)]


def test_xlnets_gradients_add_up_where_the_tokens_are_as_many_as_the_steps():
    tuning = fine_tune(save_tiny("xlnet", "model"), protocol="smoke")
    words = ["the", "king", "of"] * 4 + ["the", "nun", "cries."]
    sentence = tuning.sentences()[0].model_copy(update={"words": words})
    baseline = mean_embedding(tuning.classifier, tuning.job.train.texts[:4])
    assert attribute(tuning.classifier, sentence, baseline).completeness_gap <= 0.05


def test_reduction_by_hand():
    worth = {"a": 3.0, "b": -2.0, "c": 1.0, "d": 0.5}

    def margins(texts):
        return torch.tensor([sum(worth[word] for word in text.split()) - 3.2 for text in texts])

    assert reduce_input(margins, ["a", "c", "d"], 1) == [0, 1]
    assert reduce_input(margins, ["a", "b", "c"], 0) == [1]


@pytest.mark.parametrize("task", list_tasks(["sva-*", "npi-*", "gap-*"]), ids=lambda task: task.name)
def test_the_independent_checker_agrees_with_every_edit(task):
    read, editor = task.checker(), SentenceEditor(task)
    for partition, (t, s) in TRUTH.items():
        if (task.name, partition) != ("gap-hard-none", "t_only"):
            cases = editor.cases(partition, 4, seen=())
            assert len(cases) == 4
            for text, edits in cases:
                wanted = {"flip s": (t, not s), "flip t": (not t, s), "swapped nouns": (t, s)}
                assert read(text) == (t, s)
                assert len(wanted.keys() & edits.keys()) >= 2
                assert all(read(edits[name]) == wanted[name] for name in wanted.keys() & edits.keys())


def test_a_model_that_reads_t_passes_both_flips():
    (task,) = list_tasks(TASK)
    read, cases = task.checker(), SentenceEditor(task).cases("both", 5, seen=())
    labels = {v: int(bool(read(v) and read(v).t)) for text, edits in cases for v in (text, *edits.values())}
    rates = {test.name: test.failure_rate for test in score_edits(cases, labels)}
    assert (rates["flip s"], rates["flip t"], rates["shuffled words"]) == (0, 0, 0)
    assert cases[0] not in SentenceEditor(task).cases("both", 5, seen={cases[0][1]["flip t"]})


@pytest.mark.parametrize(
    ("architecture", "output"),
    [
        ("bert", "encoder.layer.1.attention.output.dense"),
        ("deberta-v2", "encoder.layer.1.attention.output.dense"),
        ("t5", "block.1.layer.0.SelfAttention.o"),
        ("llama", "layers.1.self_attn.o_proj"),
        ("bloom", "h.1.self_attention.dense"),
    ],
)
def test_an_ablated_head_equals_one_whose_output_weights_are_zero(architecture, output):
    tuning = fine_tune(save_tiny(architecture, "model"), protocol="smoke")
    tuned, texts = tuning.classifier, tuning.job.tests["both"][:3] + tuning.job.tests["neither"][:3]
    unablated = tuned.margins(texts)
    with AttentionInterceptor(tuned.classifier.encoder, ablated_head=(1, 0)):
        ablated = tuned.margins(texts)
    tuned.classifier.encoder.model.get_submodule(output).weight.data[:, :16] = 0
    assert (ablated - tuned.margins(texts)).abs().max() < 0.01 * (ablated - unablated).abs().max()


def test_attention_equals_what_eager_attention_reports(bert):
    tuned, words = fine_tune(bert).classifier, ["the", "king", "cries."]
    attention = attention_by_word(tuned, words)
    model = tuned.classifier.encoder.model
    model.set_attn_implementation("eager")
    reported = model(torch.tensor(tuned.tokenize([" ".join(words)])), output_attentions=True).attentions
    for ours, theirs in zip(attention, reported, strict=True):
        received = theirs[0].mean(dim=1)
        assert torch.allclose(ours, received[:, :3], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "result_class", "plot"),
    [
        ("saliency", "Saliency", plot_saliency),
        ("reduce", "Reduction", plot_reduction),
        ("perturb", "Perturbation", plot_perturbation),
        ("heads", "Heads", plot_heads),
    ],
)
def test_the_command_prints_writes_and_draws(method, result_class, plot, bert, cli, tmp_path):
    files = ("--output", "out.json", "--figure", "out.svg")
    code, printed = cli(
        "explain",
        method,
        "--model",
        bert,
        "--task",
        "sva-hard-length",
        "--protocol",
        "smoke",
        "--rows",
        2,
        *files,
    )
    assert code == 0
    assert json.loads((tmp_path / "out.json").read_text())["method"] == method
    stored = json.loads((tmp_path / "out.json").read_text())
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag.endswith("svg")
    panels = plot(getattr(explain, result_class).model_validate(stored)).axes
    if method == "heads":
        changes = [100 * head["error_change"]["both"] for head in stored["heads"]]
        assert panels[0].images[0].get_array().ravel().tolist() == pytest.approx(changes)
    else:
        shares = {
            "saliency": [share["t"] for share in stored.get("shares", {}).values()],
            "reduce": [left["only_t"] for left in stored.get("remains", [])],
            "perturb": [test["failure_rate"] for test in stored.get("tests", [])],
        }[method]
        assert [bar.get_width() for bar in panels[-1].containers[-1]] == pytest.approx(
            [x or 0 for x in shares]
        )
    assert ("figures on s words do not apply" in printed) == (method != "perturb")


@pytest.mark.parametrize(
    ("method", "model", "options", "message"),
    [
        ("heads", "lstm", {}, "no attention"),
        ("heads", "mamba", {}, "no attention"),
        ("perturb", "lstm", {"task": "synthetic-adj-dupl"}, "no grammar"),
        ("reduce", "lstm", {"task": "sva-*"}, "one task at a time"),
        ("reduce", "lstm", {"rate": 20}, "such as 0.05 for 5%"),
        ("reduce", "lstm", {"rows": 0}, "1 or more"),
        ("reduce", "lstm", {"figure": "a.gif"}, "ends in .svg"),
        ("reduce", "lstm", {"output": "notes.json"}, "something else"),
    ],
)
def test_refusals_come_before_training(method, model, options, message, cache, tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(PibBenchError, match=message):
        getattr(explain, method)(model if model == "lstm" else save_tiny(model, "model"), **options)
    assert not (cache / "tuned").exists()
    assert not (cache / "runs").exists()
