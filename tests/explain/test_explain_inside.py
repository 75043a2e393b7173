"""The methods that inspect a model's internals: `sublayers`, `neurons` and `tree`."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from transformers import AutoModel, AutoTokenizer

from explained_models import OPTIONS, fine_tune
from helpers import TASK
from pib_bench import PibBenchError, explain
from pib_bench.explain import structural_probe
from pib_bench.explain.hooks import apply_edits, word_states
from pib_bench.explain.neuron_ablation import (
    find_layer_outputs,
    mean_ablation_edits,
    measure_neurons,
    partial_correlations,
    permute_units,
)
from pib_bench.explain.structural_probe import (
    LayerTree,
    Tree,
    choose_tree_task,
    distance_correlation,
    fit_probe,
    parsed_sentences,
    score_probe,
    tree_distances,
)
from pib_bench.explain.sublayer_ablation import (
    find_blocks,
    measure_sublayers,
    noise_edits,
    run_swapped,
    skip_edits,
)
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.encoder import TokenEncoder
from pib_bench.models.loading import load_backbone
from pib_bench.reporting.explain.probes import conclude_tree
from pib_bench.results.partitions import TRUTH
from pib_bench.stats.estimates import Estimate
from tiny_models import save_tiny, tiny_config

IDS = torch.tensor([[5, 9, 14, 7, 30, 11, 8], [6, 21, 4, 40, 13, 9, 17]])
BLOCK_NAMES = ["attention 1", "feed-forward 1", "attention 2", "feed-forward 2"]


@pytest.fixture(autouse=True)
def no_gradients(request):
    with torch.set_grad_enabled("bert" in request.fixturenames):
        yield


def encoder_of(architecture, **changes):
    torch.manual_seed(0)
    model = AutoModel.from_config(tiny_config(architecture, **changes))
    encoder = TokenEncoder(model.get_encoder() if model.config.is_encoder_decoder else model, None).eval()
    return encoder, partial(encoder, IDS, torch.ones_like(IDS))


def assert_same_change(ours, theirs, unedited):
    assert (ours - theirs).abs().max() < 0.01 * (ours - unedited).abs().max()


@pytest.mark.parametrize(
    ("architecture", "block", "output"),
    [
        ("bert", 1, "encoder.layer.0.output.dense"),
        ("bloom", 2, "h.1.self_attention.dense"),
        ("falcon", 3, "h.1.mlp.dense_4h_to_h"),
        ("gptj", 0, "h.0.attn.out_proj"),
        ("mixtral", 2, "layers.1.self_attn.o_proj"),
        ("opt", 3, "decoder.layers.1.fc2"),
        ("t5", 0, "block.0.layer.0.SelfAttention.o"),
        ("xlnet", 1, "layer.0.ff.layer_2"),
    ],
)
def test_a_skipped_block_equals_one_whose_output_weights_are_zero(architecture, block, output):
    encoder, run = encoder_of(architecture)
    blocks, unedited = find_blocks(architecture, encoder, IDS[:1]), run()
    assert [residual.name for residual in blocks] == BLOCK_NAMES
    assert (blocks[0].start == blocks[1].start) == (architecture in ("falcon", "gptj"))
    with apply_edits(encoder, skip_edits(blocks[block])):
        skipped = run()
    for weight in encoder.model.get_submodule(output).parameters():
        weight.zero_()
    assert_same_change(skipped, run(), unedited)


def test_shared_layers_are_told_apart_and_a_mixer_is_not_called_attention():
    albert, mamba = (find_blocks(name, encoder_of(name)[0], IDS[:1]) for name in ("albert", "mamba"))
    assert [block.name for block in albert] == BLOCK_NAMES
    assert [block.end.call for block in albert] == [0, 0, 1, 1]
    assert [block.name for block in mamba] == ["mixing 1", "mixing 2"]


@pytest.mark.parametrize("scaled", ["attention.output.dense", "output.dense"])
def test_a_model_with_a_block_that_is_not_a_plain_sum_is_refused(scaled):
    encoder, _ = encoder_of("bert")
    output = encoder.model.get_submodule(f"encoder.layer.0.{scaled.removesuffix('.dense')}")
    output.forward = lambda inner, stream: output.LayerNorm(0.5 * output.dense(inner) + stream)
    with pytest.raises(PibBenchError, match="odd-bert is not a chain of blocks"):
        find_blocks("odd-bert", encoder, IDS[:1])


@pytest.mark.parametrize("first", [0, 1, 2])
def test_a_swap_equals_a_plain_loop_in_the_other_order(first):
    encoder, run = encoder_of("bert", initializer_range=0.2)
    blocks, model, branches, norms = find_blocks("bert", encoder, IDS[:1]), encoder.model, [], []
    for layer in model.encoder.layer:
        branches.append(lambda x, block=layer.attention: block.output.dense(block.self(x)[0]))
        branches.append(lambda x, block=layer: block.output.dense(block.intermediate(x)))
        norms += [layer.attention.output.LayerNorm, layer.output.LayerNorm]
    branches[first], branches[first + 1] = branches[first + 1], branches[first]
    stream = model.embeddings(IDS)
    for branch, norm in zip(branches, norms, strict=True):
        stream = norm(stream + branch(stream))
    assert_same_change(run_swapped(encoder, run, *blocks[first : first + 2]), stream, run())


def test_the_noise_is_as_large_as_the_output():
    (block, *_), output = find_blocks("gpt2", encoder_of("gpt2")[0], IDS[:1]), torch.randn(2, 3, 32)
    noisy = output.clone()
    noise_edits(block, 1)[block.end](noisy)
    assert torch.allclose((noisy - output).norm(dim=2), output.norm(dim=2))
    assert not torch.allclose(noisy, 2 * output)


def test_the_results_of_sublayers_and_neurons_follow_from_plain_passes(bert):
    tuning = fine_tune(bert, rows=8)
    blocks, neurons = measure_sublayers(tuning).blocks, measure_neurons(tuning)
    tuned, sentences = tuning.classifier, tuning.sentences()
    model, texts = tuned.classifier.encoder.model, [row.text for row in sentences]
    ids = [torch.tensor([row]) for row in AutoTokenizer.from_pretrained(bert)(texts).input_ids]
    with torch.no_grad():
        # Leave out the full stop, which belongs to no word.
        states = [torch.cat(model(row, output_hidden_states=True).hidden_states[1:])[:, :-1] for row in ids]
    means = torch.stack([state.mean(dim=1) for state in states])
    chosen = partial_correlations(means[::2].flatten(1), "s", [row.partition for row in sentences[::2]])
    shortcut = neurons.tracked[0]
    best = shortcut.units[0]
    assert (best.layer - 1, best.index) == divmod(int(chosen.abs().argmax()), 32)
    judged = partial_correlations(
        means[1::2, best.layer - 1], "s", [row.partition for row in sentences[1::2]]
    )
    assert best.correlation.value == pytest.approx(float(judged[best.index]), abs=1e-4)
    baseline = means[::2, best.layer - 1, best.index][
        [not TRUTH[row.partition].s for row in sentences[::2]]
    ].mean()
    responses = (states[1][best.layer - 1, :, best.index] - baseline) * math.copysign(
        1, best.correlation.value
    )
    assert shortcut.sentences[0].responses == pytest.approx(responses.tolist(), abs=1e-4)
    assert [len(dose.random_changed) for dose in shortcut.silenced] == [4, 4, 19]

    unedited = tuned.margins(texts)
    for weight in model.encoder.layer[0].attention.output.dense.parameters():
        weight.data.zero_()
    after, skipped = tuned.margins(texts), blocks[0].skipped
    assert skipped.mean_margin_shift == pytest.approx(float((after - unedited).abs().mean()), rel=1e-3)
    assert skipped.changed.value == float((after.sign() != unedited.sign()).float().mean())


def test_partial_correlations_match_those_of_regression_residuals():
    partitions = ["both"] * 9 + ["neither"] * 8 + ["s_only"] * 5 + ["t_only"] * 2
    t, s = np.array([TRUTH[part] for part in partitions], dtype=float).T
    values = np.stack(
        [t, s + 3 * t, np.random.default_rng(0).normal(size=len(s)) + s, np.ones_like(s)], axis=1
    )

    def residuals(column):
        return column - np.polyval(np.polyfit(t, column, 1), t)

    expected = [0, 1, pearsonr(residuals(values[:, 2]), residuals(s))[0], 0]
    assert partial_correlations(torch.tensor(values), "s", partitions).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("architecture", "layer"), [("bert", "encoder.layer.0"), ("gpt2", "h.0")])
def test_mean_ablation_equals_a_plain_hook_on_the_layer(architecture, layer):
    backbone = load_backbone(ModelSpec(str(save_tiny(architecture, "model"))), torch.device("cpu"))
    encoder, plain = backbone.start(IDS.unique().tolist()), AutoModel.from_pretrained("model")
    layer_outputs, unedited, units = (
        find_layer_outputs(backbone, encoder, IDS[:1]),
        plain(IDS)[0],
        torch.tensor([3, 17]),
    )
    with apply_edits(
        encoder, mean_ablation_edits({1: layer_outputs[1]}, {1: units}, {1: torch.full((32,), 0.5)})
    ):
        silenced = encoder(IDS, torch.ones_like(IDS))
    plain.get_submodule(layer).register_forward_hook(lambda _, __, state: state.index_fill(2, units, 0.5))
    assert list(layer_outputs) == [1, 2]
    assert_same_change(silenced, plain(IDS)[0], unedited)


def test_a_words_state_is_the_mean_of_its_tokens_in_any_batch():
    backbone = load_backbone(ModelSpec(str(save_tiny("bert", "model"))), torch.device("cpu"))
    rows, spans = (
        [IDS[0].tolist(), IDS[1, :4].tolist()],
        [[slice(0, 7)], [slice(0, 1), slice(1, 3), slice(3, 3)]],
    )
    states = dict(word_states(backbone, backbone.start(IDS.unique().tolist()), rows, spans))[1][2]
    plain = AutoModel.from_pretrained("model")(IDS[1:, :4])[0][0]
    assert torch.allclose(states, torch.stack([plain[0], plain[1:3].mean(dim=0), plain[2]]), atol=1e-5)


def test_tree_distances_by_hand():
    distances = tree_distances("(S (NP the (Noun (N king))) (VP (V knows) (Gap) (NP the (N nun))))")
    assert distances[0].tolist() == [0, 2, 4, 5, 5]
    assert distances[2].tolist() == [4, 4, 0, 3, 3]
    along = (torch.arange(5)[:, None] - torch.arange(5)).abs()
    pairs = [(i, j) for i in range(5) for j in range(i)]
    expected = spearmanr([along[pair] for pair in pairs], [distances[pair] for pair in pairs])[0]
    assert distance_correlation(along, distances) == pytest.approx(expected)


def test_the_probe_finds_a_planted_tree_and_none_in_noise(all_rows):
    trees = [row.distances for row in parsed_sentences(all_rows["gap-base-lexical"], "test", 16)]
    torch.manual_seed(0)
    mixing, planted = torch.randn(64, 64) * 40, []
    for tree in trees:
        # Classical scaling gives points whose squared distances are the tree's.
        centring = torch.eye(len(tree)) - 1 / len(tree)
        sizes, directions = torch.linalg.eigh(-centring @ tree @ centring / 2)
        points = torch.nn.functional.pad(directions * sizes.clamp_min(0).sqrt(), (32 - len(tree), 0))
        planted.append(torch.cat([points, torch.randn(len(tree), 32)], dim=1) @ mixing)

    def score(states):
        return np.mean(score_probe(fit_probe(states[::2], trees[::2]), states[1::2], trees[1::2]))

    assert score(planted) > 0.9
    assert abs(score([torch.randn_like(words) for words in planted])) < 0.1


def test_trees_that_length_determines_are_replaced(all_rows):
    assert choose_tree_task(all_rows["npi-plural"]) == (all_rows["npi-plural"], [])
    for task, reason in [(TASK, "one tree for each length"), ("synthetic-adj-dupl", "no parse trees")]:
        rows, (note,) = choose_tree_task(all_rows[task])
        assert rows.task.name == "gap-base-lexical"
        assert reason in note


def test_before_fine_tuning_is_the_pretrained_model_and_the_tuned_one_comes_back(bert):
    tuned = fine_tune(bert, protocol="smoke").classifier
    ids, margins = tuned.sample_ids(), tuned.margins(["the king"])
    pretrained = AutoModel.from_pretrained(bert)(ids)[0]
    with tuned.before_tuning():
        assert torch.allclose(tuned.classifier.encoder(ids, torch.ones_like(ids)), pretrained, atol=1e-6)
    assert not torch.allclose(tuned.classifier.encoder(ids, torch.ones_like(ids)), pretrained, atol=1e-4)
    assert torch.equal(tuned.margins(["the king"]), margins)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("sublayers", {}, "lstm is not a chain of blocks"),
        ("neurons", {"rows": 7}, "at least 8 rows"),
        ("tree", {"trees": "synthetic-adj-dupl"}, "no parse trees"),
        ("tree", {"trees": "gap-*"}, "takes one task"),
    ],
)
def test_refusals_come_before_training(method, options, message, cache):
    with pytest.raises(PibBenchError, match=message):
        getattr(explain, method)("lstm", **OPTIONS | options)
    assert not (cache / "tuned").exists()


def test_random_units_recur_between_layers_as_often_as_the_best_do():
    ranked = {1: torch.arange(100), 2: torch.arange(100).roll(-4), 3: torch.arange(100).flip(0)}
    draws = [
        {layer: set(order[:10].tolist()) for layer, order in permute_units(ranked, n).items()} for n in (0, 1)
    ]
    assert [(len(draw[1] & draw[2]), len(draw[1] & draw[3])) for draw in draws] == [(6, 0), (6, 0)]
    assert draws[0][1] != draws[1][1] != set(range(10))


def test_syntax_is_claimed_only_beyond_the_closer_control():
    def tree_result(over_word_order):
        none, large = Estimate(value=0, low=0, high=0), Estimate(value=0.5, low=0.4, high=0.6)
        layers = [LayerTree(layer=1, before=0.8, after=0.8, change=none, random=0.3)]
        gain = Estimate(value=over_word_order, low=over_word_order - 0.02, high=over_word_order + 0.02)
        known = {"trees": TASK, "sentences": 9, "word_order": 0.8 - over_word_order, "layers": layers}
        return Tree.model_construct(**known, over_random=large, over_word_order=gain)

    for gain, shows_syntax in [(0.1, True), (0.01, False)]:
        result = tree_result(gain)
        assert result.gain_over_controls.value == gain
        assert result.shows_syntax == shows_syntax
        finding, _ = conclude_tree(result)
        assert f"{gain:+.3f}" in finding
        assert ("pretraining put" in finding) == shows_syntax


def test_the_best_layer_is_chosen_on_other_sentences_than_those_that_score_it(bert, all_rows, monkeypatch):
    tuning = fine_tune(bert, "npi-plural", rows=4, protocol="smoke")
    test_count = len(structural_probe.parsed_sentences(all_rows["npi-plural"], "test", 4))
    # Layer 1 is lucky on the test sentences, and layer 2 is better on any others.
    layer_scores = itertools.cycle([(0.1, 0.1), (0.9, 0.2), (0.5, 0.6)])

    def score(_, states, __):
        on_test, elsewhere = next(layer_scores)
        return [on_test] * test_count + [elsewhere] * (len(states) - test_count)

    monkeypatch.setattr(structural_probe, "score_probe", score)
    result = structural_probe.measure_tree(tuning, all_rows["npi-plural"])
    assert [layer.before for layer in result.layers] == pytest.approx([0.1, 0.9, 0.5])
    assert result.best_layer.layer == 2
    assert result.over_word_order.value == pytest.approx(0.5 - result.word_order)
    assert result.over_random.value == pytest.approx(0)
