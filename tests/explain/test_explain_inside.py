"""The methods that reach inside a model: `sublayers`, `neurons` and `tree`."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from transformers import AutoModel, AutoTokenizer

from explained_models import OPTIONS, tuning_of
from helpers import TASK
from pib_bench import PibBenchError, explain
from pib_bench.explain.methods.neurons import measure_neurons
from pib_bench.explain.methods.neurons_units import layer_taps, renumbered, silencing, tracking
from pib_bench.explain.methods.sublayers import measure_sublayers
from pib_bench.explain.methods.sublayers_blocks import disturbing, find_blocks, skipping, swapped
from pib_bench.explain.methods.tree import LayerTree, Tree
from pib_bench.explain.methods.tree_probe import agreement, fit_probe, probe_scores, tree_distances
from pib_bench.explain.methods.tree_rows import parsed, usual_trees
from pib_bench.explain.states import word_states
from pib_bench.explain.taps import tapped
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.models.token_states import TokenStates
from pib_bench.results.partitions import TRUTH
from pib_bench.stats.estimates import Estimate
from tiny_models import save_tiny, tiny_config

IDS = torch.tensor([[5, 9, 14, 7, 30, 11, 8], [6, 21, 4, 40, 13, 9, 17]])
USUAL = ["attention 1", "feed-forward 1", "attention 2", "feed-forward 2"]


@pytest.fixture(autouse=True)
def no_gradients(request):
    with torch.set_grad_enabled("bert" in request.fixturenames):
        yield


def encoder_of(architecture, **changes):
    torch.manual_seed(0)
    model = AutoModel.from_config(tiny_config(architecture, **changes))
    encoder = TokenStates(model.get_encoder() if model.config.is_encoder_decoder else model, None).eval()
    return encoder, partial(encoder, IDS, torch.ones_like(IDS))


def assert_same_change(ours, theirs, whole):
    assert (ours - theirs).abs().max() < 0.01 * (ours - whole).abs().max()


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
    blocks, whole = find_blocks(architecture, encoder, IDS[:1]), run()
    assert [found.name for found in blocks] == USUAL
    assert (blocks[0].start == blocks[1].start) == (architecture in ("falcon", "gptj"))
    with tapped(encoder, skipping(blocks[block])):
        skipped = run()
    for weight in encoder.model.get_submodule(output).parameters():
        weight.zero_()
    assert_same_change(skipped, run(), whole)


def test_shared_layers_are_told_apart_and_a_mixer_is_not_called_attention():
    albert, mamba = (find_blocks(name, encoder_of(name)[0], IDS[:1]) for name in ("albert", "mamba"))
    assert [block.name for block in albert] == USUAL and [block.end.call for block in albert] == [0, 0, 1, 1]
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
        branches.append(lambda x, one=layer.attention: one.output.dense(one.self(x)[0]))
        branches.append(lambda x, one=layer: one.output.dense(one.intermediate(x)))
        norms += [layer.attention.output.LayerNorm, layer.output.LayerNorm]
    branches[first], branches[first + 1] = branches[first + 1], branches[first]
    stream = model.embeddings(IDS)
    for branch, norm in zip(branches, norms, strict=True):
        stream = norm(stream + branch(stream))
    assert_same_change(swapped(encoder, run, *blocks[first : first + 2]), stream, run())


def test_the_noise_is_as_large_as_the_output():
    (block, *_), output = find_blocks("gpt2", encoder_of("gpt2")[0], IDS[:1]), torch.randn(2, 3, 32)
    noisy = output.clone()
    disturbing(block, 1)[block.end](noisy)
    assert torch.allclose((noisy - output).norm(dim=2), output.norm(dim=2))
    assert not torch.allclose(noisy, 2 * output)


def test_the_figures_of_sublayers_and_neurons_follow_from_plain_passes(bert):
    tuning = tuning_of(bert, rows=8)
    blocks, found = measure_sublayers(tuning).blocks, measure_neurons(tuning)
    tuned, sentences = tuning.classifier, tuning.sentences()
    model, texts = tuned.classifier.encoder.model, [row.text for row in sentences]
    ids = [torch.tensor([row]) for row in AutoTokenizer.from_pretrained(bert)(texts).input_ids]
    with torch.no_grad():
        # Less the full stop, which is no word.
        states = [torch.cat(model(row, output_hidden_states=True).hidden_states[1:])[:, :-1] for row in ids]
    means = torch.stack([state.mean(dim=1) for state in states])
    chosen = tracking(means[::2].flatten(1), "s", [row.partition for row in sentences[::2]])
    shortcut = found.tracked[0]
    best = shortcut.units[0]
    assert (best.layer - 1, best.index) == divmod(int(chosen.abs().argmax()), 32)
    judged = tracking(means[1::2, best.layer - 1], "s", [row.partition for row in sentences[1::2]])
    assert best.correlation.value == pytest.approx(float(judged[best.index]), abs=1e-4)
    rest = means[::2, best.layer - 1, best.index][
        [not TRUTH[row.partition].s for row in sentences[::2]]
    ].mean()
    responses = (states[1][best.layer - 1, :, best.index] - rest) * math.copysign(1, best.correlation.value)
    assert shortcut.sentences[0].responses == pytest.approx(responses.tolist(), abs=1e-4)
    assert [len(dose.random_changed) for dose in shortcut.silenced] == [4, 4, 19]

    whole = tuned.margins(texts)
    for weight in model.encoder.layer[0].attention.output.dense.parameters():
        weight.data.zero_()
    after, skipped = tuned.margins(texts), blocks[0].skipped
    assert skipped.mean_margin_shift == pytest.approx(float((after - whole).abs().mean()), rel=1e-3)
    assert skipped.changed.value == float((after.sign() != whole.sign()).float().mean())


def test_tracking_is_the_correlation_that_is_left_once_the_other_feature_is_known():
    partitions = ["both"] * 9 + ["neither"] * 8 + ["s_only"] * 5 + ["t_only"] * 2
    t, s = np.array([TRUTH[part] for part in partitions], dtype=float).T
    values = np.stack(
        [t, s + 3 * t, np.random.default_rng(0).normal(size=len(s)) + s, np.ones_like(s)], axis=1
    )

    def rest(column):
        return column - np.polyval(np.polyfit(t, column, 1), t)

    expected = [0, 1, pearsonr(rest(values[:, 2]), rest(s))[0], 0]
    assert tracking(torch.tensor(values), "s", partitions).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("architecture", "layer"), [("bert", "encoder.layer.0"), ("gpt2", "h.0")])
def test_silencing_equals_a_plain_hook_on_the_layer(architecture, layer):
    backbone = load_backbone(ModelSpec(str(save_tiny(architecture, "model"))), torch.device("cpu"))
    encoder, plain = backbone.start(IDS.unique().tolist()), AutoModel.from_pretrained("model")
    taps, whole, units = layer_taps(backbone, encoder, IDS[:1]), plain(IDS)[0], torch.tensor([3, 17])
    with tapped(encoder, silencing({1: taps[1]}, {1: units}, {1: torch.full((32,), 0.5)})):
        silenced = encoder(IDS, torch.ones_like(IDS))
    plain.get_submodule(layer).register_forward_hook(lambda _, __, state: state.index_fill(2, units, 0.5))
    assert list(taps) == [1, 2]
    assert_same_change(silenced, plain(IDS)[0], whole)


def test_a_words_state_is_the_mean_of_its_tokens_in_any_batch():
    backbone = load_backbone(ModelSpec(str(save_tiny("bert", "model"))), torch.device("cpu"))
    rows, spans = (
        [IDS[0].tolist(), IDS[1, :4].tolist()],
        [[slice(0, 7)], [slice(0, 1), slice(1, 3), slice(3, 3)]],
    )
    found = dict(word_states(backbone, backbone.start(IDS.unique().tolist()), rows, spans))[1][2]
    plain = AutoModel.from_pretrained("model")(IDS[1:, :4])[0][0]
    assert torch.allclose(found, torch.stack([plain[0], plain[1:3].mean(dim=0), plain[2]]), atol=1e-5)


def test_tree_distances_by_hand():
    found = tree_distances("(S (NP the (Noun (N king))) (VP (V knows) (Gap) (NP the (N nun))))")
    assert found[0].tolist() == [0, 2, 4, 5, 5] and found[2].tolist() == [4, 4, 0, 3, 3]
    along = (torch.arange(5)[:, None] - torch.arange(5)).abs()
    pairs = [(i, j) for i in range(5) for j in range(i)]
    expected = spearmanr([along[pair] for pair in pairs], [found[pair] for pair in pairs])[0]
    assert agreement(along, found) == pytest.approx(expected)


def test_the_probe_finds_a_planted_tree_and_none_in_noise(all_rows):
    trees = [row.distances for row in parsed(all_rows["gap-base-lexical"], "test", 16)]
    torch.manual_seed(0)
    mixing, planted = torch.randn(64, 64) * 40, []
    for tree in trees:
        # Classical scaling gives points whose squared distances are the tree's.
        centring = torch.eye(len(tree)) - 1 / len(tree)
        sizes, directions = torch.linalg.eigh(-centring @ tree @ centring / 2)
        points = torch.nn.functional.pad(directions * sizes.clamp_min(0).sqrt(), (32 - len(tree), 0))
        planted.append(torch.cat([points, torch.randn(len(tree), 32)], dim=1) @ mixing)

    def score(states):
        return np.mean(probe_scores(fit_probe(states[::2], trees[::2]), states[1::2], trees[1::2]))

    assert score(planted) > 0.9 and abs(score([torch.randn_like(words) for words in planted])) < 0.1


def test_trees_that_length_gives_away_are_replaced(all_rows):
    assert usual_trees(all_rows["npi-plural"]) == (all_rows["npi-plural"], [])
    for task, reason in [(TASK, "one tree for each length"), ("synthetic-adj-dupl", "no parse trees")]:
        rows, (note,) = usual_trees(all_rows[task])
        assert rows.task.name == "gap-base-lexical" and reason in note


def test_before_fine_tuning_is_the_pretrained_model_and_the_tuned_one_comes_back(bert):
    tuned = tuning_of(bert, protocol="smoke").classifier
    ids, margins = tuned.trial_ids(), tuned.margins(["the king"])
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
        {layer: set(order[:10].tolist()) for layer, order in renumbered(ranked, n).items()} for n in (0, 1)
    ]
    assert [(len(one[1] & one[2]), len(one[1] & one[3])) for one in draws] == [(6, 0), (6, 0)]
    assert draws[0][1] != draws[1][1] != set(range(10))


def test_syntax_is_claimed_only_beyond_the_closer_control():
    def said(over_word_order):
        none, large = Estimate(value=0, low=0, high=0), Estimate(value=0.5, low=0.4, high=0.6)
        layers = [LayerTree(layer=1, before=0.8, after=0.8, change=none, random=0.3)]
        gain = Estimate(value=over_word_order, low=over_word_order - 0.02, high=over_word_order + 0.02)
        known = {"trees": TASK, "sentences": 9, "word_order": 0.8 - over_word_order, "layers": layers}
        return Tree.model_construct(**known, over_random=large, over_word_order=gain).conclusion()[0]

    assert "gains +0.100" in said(0.1) and "pretraining put" in said(0.1)
    assert "gains +0.010" in said(0.01) and "pretraining put" not in said(0.01)
