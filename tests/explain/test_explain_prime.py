"""`explain prime`: the treatments against plain loops, and the effects by hand."""

import json
import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from transformers import AutoModel

from helpers import TASK, reviews, variant, write_csv
from pib_bench import PibBenchError, evaluate, explain
from pib_bench.explain.priming import Effect, Mean, Trial, estimate_effects, within_task_correlation
from pib_bench.explain.priming_treatments import (
    TreatedJobs,
    Treatment,
    choose_control_feature,
    treatment_rows,
)
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.reporting.explain.priming import conclude_effect, plot_priming
from pib_bench.training.interventions import fit_leace_eraser, prime_encoder
from pib_bench.training.learner import Example, Learner, Setup, Usage

PLAIN = {
    "normalize": "layer",
    "head_init": "random",
    "head_scale": 1,
    "warmup_steps": 0,
    "schedule": "constant",
    "clip_norm": 0,
    "learning_rates": [1e-3],
}
PROTOCOL = variant(settings=PLAIN, rates=[0.2])


@pytest.fixture
def shortcut_rows(bert, all_rows):
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))
    rows = treatment_rows(all_rows[TASK], "validation", "s", bool, 48, 1)
    examples = list(map(Example, backbone.tokenize(rows.texts), rows.labels))
    vocabulary = sorted({token for example in examples for token in example.tokens})
    return Setup(backbone, PROTOCOL.settings.recipe(), 1e-3, 1, vocabulary, [], Usage()), examples


def test_priming_keeps_the_encoder_of_a_plain_loop_and_drops_its_head(bert, shortcut_rows):
    setup, examples = shortcut_rows
    tokens = [example.tokens for example in examples]
    untreated = Learner(setup, 0)
    before, start = untreated.pooled(tokens), untreated.classifier.head.state_dict()
    fresh_head = prime_encoder(replace(setup, learning_rate=0), examples)[0].classifier.head

    model = AutoModel.from_pretrained(bert).eval()

    def pooled(rows):
        return torch.stack([model(torch.tensor([row])).last_hidden_state[0].mean(0) for row in rows])

    optimizer = torch.optim.Adam([*model.parameters(), *fresh_head.parameters()], lr=1e-3)
    for first in range(0, 48, 16):
        features = pooled(tokens[first : first + 16])
        logits = fresh_head(torch.nn.functional.layer_norm(features, features.shape[-1:]))
        labels = torch.tensor([example.label for example in examples[first : first + 16]])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()

    trained, prepare = prime_encoder(setup, examples)
    treated = Learner(replace(setup, prepare=prepare), 0)
    # The encoder was fitted to the discarded head, so a later head like it would know s already.
    heads = (parameters_to_vector(learner.classifier.head.parameters()) for learner in (trained, treated))
    assert abs(torch.cosine_similarity(*heads, dim=0)) < 0.5
    assert torch.allclose(treated.pooled(tokens), pooled(tokens), atol=1e-3)
    assert not torch.allclose(treated.pooled(tokens), before, atol=1e-2)
    assert all(
        torch.equal(value, start[name]) for name, value in treated.classifier.head.state_dict().items()
    )


def test_erasing_gives_both_classes_the_same_mean(shortcut_rows):
    setup, examples = shortcut_rows
    labels = torch.tensor([example.label for example in examples])

    def gap(setup):
        pooled = Learner(setup, 0).pooled([example.tokens for example in examples])
        return float((pooled[labels == 1].mean(0) - pooled[labels == 0].mean(0)).norm())

    assert gap(replace(setup, prepare=fit_leace_eraser(setup, examples))) < 1e-3 * gap(setup)


@pytest.mark.parametrize("task", [TASK, "npi-tense", "gap-base-plural", "gap-hard-none"])
def test_treatments_share_their_texts_and_the_control_is_free_of_s_and_t(all_rows, task):
    rows = all_rows[task]
    control = choose_control_feature(rows)
    by_feature = {
        name: treatment_rows(rows, "validation", name, control.holds, 1200, 1)
        for name in ("s", "t", "control")
    }
    known = {row["text"]: row for row in rows.select("validation").to_pylist()}
    texts = by_feature["s"].texts
    assert texts == by_feature["t"].texts == by_feature["control"].texts
    assert len(set(texts)) == 1200
    assert treatment_rows(rows, "validation", "t", control.holds, 50, 1).texts == texts[:50]
    assert len(set(Counter(known[text]["partition"] for text in texts).values())) == 1
    assert by_feature["t"].labels == [known[text]["label"] for text in texts]
    assert by_feature["s"].labels == [known[text]["partition"] in ("both", "s_only") for text in texts]
    for partition in rows.partitions:
        tested = rows.select("test", partition)["text"].to_pylist()
        assert sum(map(control.holds, tested)) / len(tested) == pytest.approx(0.5, abs=0.1)


def trial(task, seed, action, feature, mdl_s, adoption):
    return Trial(
        task=task,
        seed=seed,
        action=action,
        feature=feature,
        dose=16 * (action == "prime"),
        primed_accuracy=None,
        mdl_s_bits=mdl_s,
        mdl_t_bits=100,
        probes_learned=True,
        adoption=adoption,
        s_only_error=0,
        t_only_error=None,
        unlearned_runs=0,
    )


def test_effects_by_hand():
    trials = [
        trial(task, seed, *cell)
        for task, seed, bits, adoption in [("a", 1, 200, 0.8), ("a", 2, 800, 1), ("b", 1, 1600, 1)]
        for cell in [
            ("none", None, 50, 0.75),
            ("prime", "control", 100, 0.7),
            ("prime", "t", bits, adoption),
        ]
    ]
    control, target = estimate_effects(trials)
    assert (control.ratio.mean, control.adoption.mean) == pytest.approx((1, -0.05))
    # Task a gives a log2 ratio of 2, and task b of 4. With one degree of freedom, t is tan(0.475 pi).
    half = math.tan(0.475 * math.pi)
    assert (target.ratio.mean, *target.ratio.interval) == pytest.approx((3, 3 - half, 3 + half))
    assert target.adoption.mean == pytest.approx(0.25)
    # Ranks 1 2 3 against 2 1 3.
    assert within_task_correlation(trials).mean == pytest.approx(0.5)
    assert estimate_effects(trials[:3])[1].adoption.interval is None


@pytest.mark.parametrize(
    ("feature", "ratio", "adoption", "words"),
    [
        ("t", (1, 2), (0.1, 0.2), "alone less often: as the ratio predicts"),
        ("s", (-2, -1), (-0.2, -0.1), "alone more often: as the ratio predicts"),
        ("s", (-2, -1), (0.1, 0.2), "less often: against what the ratio predicts"),
        ("t", (1, 2), (-0.1, 0.2), "no clear change"),
        ("t", (-1, 2), (0.1, 0.2), "does not test the idea"),
    ],
)
def test_a_conclusion_claims_only_what_the_intervals_show(feature, ratio, adoption, words):
    assert words in conclude_effect(effect(feature, ratio, adoption))


def effect(feature, ratio, adoption, errors=None, unlearned_runs=0):
    errors = errors or (-adoption[1], -adoption[0])
    ratio, adoption, errors = (Mean(mean=sum(ends) / 2, interval=ends) for ends in (ratio, adoption, errors))
    treated = {"action": "prime", "feature": feature, "dose": 16, "probes_learned": True}
    return Effect(
        **treated, ratio=ratio, adoption=adoption, s_only_error=errors, unlearned_runs=unlearned_runs
    )


@pytest.mark.parametrize("collapse", [{"errors": (-0.6, -0.4)}, {"unlearned_runs": 3}])
def test_a_model_that_stops_learning_is_not_said_to_take_the_shortcut(collapse):
    conclusion = conclude_effect(effect("s", (-2, -1), (-0.2, -0.1), **collapse))
    assert "adoption fell. But" in conclusion
    assert "took the shortcut" not in conclusion


def test_the_untreated_model_is_the_one_that_evaluate_measures(bert, monkeypatch):
    monkeypatch.setattr("pib_bench.explain.priming_treatments.ERASER_ROWS", 64)
    options = {"protocol": PROTOCOL, "workers": 1, "quiet": True, "save": False}
    result = explain.prime(bert, TASK, doses=[32], **options)
    expected = evaluate(bert, tasks=TASK, **options).tasks[TASK]
    untreated, *treated = result.trials
    assert (untreated.mdl_s_bits, untreated.mdl_t_bits, untreated.adoption) == pytest.approx(
        (expected.mdl_s_bits, expected.mdl_t_bits, expected.mean_f), abs=1e-3
    )
    assert len({trial.mdl_t_bits for trial in result.trials}) == 6
    assert [trial.primed_accuracy is not None for trial in treated] == [True] * 3 + [False] * 2

    monkeypatch.setattr("pib_bench.explain.priming_treatments.run_tokenized", None)
    assert explain.prime(bert, TASK, doses=[32], **options) == result


def test_the_command_takes_lists_and_a_table(cli, bert, tmp_path, monkeypatch):
    monkeypatch.setattr("pib_bench.explain.priming_treatments.ERASER_ROWS", 32)
    data = write_csv("data.csv", reviews(60, 60, 40, 40))
    code, printed = cli(
        *(
            "explain",
            "prime",
            "--model",
            bert,
            "--data",
            data,
            "--spurious-regex",
            "often",
            "--doses",
            16,
            32,
        ),
        *("--protocol", "smoke", "--workers", 1, "--output", "out.json", "--figure", "out.png"),
    )
    assert code == 0, printed
    assert "One run cannot rule out chance" in printed, printed
    assert "different ones, repeated" in " ".join(printed.split())
    assert [trial["dose"] for trial in json.loads((tmp_path / "out.json").read_text())["trials"]] == (
        [0, 16, 32, 16, 32, 16, 32, 0, 0]
    )
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    result = explain.Priming.model_validate_json((tmp_path / "out.json").read_text())
    points = [line.get_xydata()[0].tolist() for line in plot_priming(result).axes[0].lines]
    assert points == [[trial.ratio, trial.adoption] for trial in result.trials]
    assert "not 5.0" in cli("explain", "prime", "--model", bert, "--rates", "0.05", "5")[1]


@pytest.mark.parametrize("doses", [[], [0], [1.5], 5, [10**9]])
def test_bad_doses_are_refused_before_the_model_loads(doses):
    with pytest.raises(PibBenchError, match="whole numbers of rows"):
        explain.prime("no/such-model", doses=doses)


@pytest.mark.parametrize(
    ("failure", "f_score"),
    [
        # It always says no, it guesses, it did not fit its training set, and it diverged.
        ({"confusion": dict.fromkeys(("both", "neither", "s_only", "t_only"), (50, 0))}, 0.4),
        ({"confusion": {"both": (10, 40), "neither": (40, 10), "s_only": (40, 10)}}, 2 / 3),
        ({"fitted": False}, 2 / 3),
        ({"confusion": {}, "diverged": True}, 0),
    ],
)
def test_a_run_that_did_not_learn_does_no_better_than_the_shortcut(failure, f_score, monkeypatch):
    solved = {"confusion": {"both": (0, 50), "neither": (50, 0), "s_only": (50, 0), "t_only": (0, 50)}}
    train = TreatedJobs.__call__

    def with_failure(jobs, backbone):
        result = train(jobs, backbone)
        result.runs[2] = result.runs[2].model_copy(update=solved | failure)
        result.runs[3] = result.runs[3].model_copy(update=solved)
        return result

    monkeypatch.setattr(TreatedJobs, "__call__", with_failure)
    monkeypatch.setattr("pib_bench.explain.priming.list_treatments", lambda _: [Treatment("none")])
    result = explain.prime("lstm", TASK, protocol=PROTOCOL, rates=[0, 0.2], workers=1, quiet=True, save=False)
    (found,) = result.trials
    assert (found.unlearned_runs, found.s_only_error, found.t_only_error) == (1, 0.5, 0.5)
    assert found.adoption == pytest.approx((f_score + 1) / 2)


def test_runs_that_did_not_learn_make_no_correlation():
    learned = [trial("a", 1, "prime", "t", bits, adoption) for bits, adoption in [(400, 0.9), (800, 0.8)]]
    failed = [
        trial("a", 1, "prime", "s", bits, 2 / 3).model_copy(update={"unlearned_runs": 1}) for bits in (10, 20)
    ]
    assert within_task_correlation(learned + failed).mean == pytest.approx(-1)
