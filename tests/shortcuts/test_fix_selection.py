"""How `fix` shifts, bounds and selects models, on simulated logits whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from pib_bench import ShortcutLabels
from pib_bench.data.folds import PlacedRow
from pib_bench.data.positive_label import Positive
from pib_bench.data.table import Row
from pib_bench.shortcuts.fix.held_out import Group, Held
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.offsets import group_log_odds
from pib_bench.shortcuts.fix.scoring import measure_harm, worst_group
from pib_bench.shortcuts.fix.selection import Candidate, Judge, expected_lowest, unseen_groups
from pib_bench.shortcuts.fix.thresholds import move_thresholds, shift_by_group
from pib_bench.stats.proportions import paired_upper_bound


def held_out(labels, cues, classes=2):
    """A split in which the shortcut predicts the last class."""
    last = str(classes - 1)
    link = Positive(
        0, frozenset([last]), ShortcutLabels(feature="cue", positive=last, negative=None, classes=[last])
    )
    rows = [
        Row((str(n),), str(y), (bool(cue),), group=str(n))
        for n, (y, cue) in enumerate(zip(labels, cues, strict=True))
    ]
    placed = [PlacedRow(row, link.partition(row), "validation") for row in rows]
    return Held(placed, list(map(str, range(classes))), [link], len(rows))


def simulate(rng, rows, signal=1.0, shares=(0.1, 0.7), positive_share=0.3):
    """Draw labels, cues, and the logits of a classifier that uses both its evidence and the cue optimally."""
    labels = (rng.random(rows) < positive_share).astype(int)
    cues = rng.random(rows) < np.array(shares)[labels]
    evidence = 2 * signal * (signal * (2 * labels - 1) + rng.normal(size=rows))
    likelihoods = np.where(cues[:, None], shares, 1 - np.array(shares))
    logits = np.log(likelihoods * [1 - positive_share, positive_share])
    logits[:, 1] += evidence
    return labels, cues, torch.tensor(logits).float()


def judge_of(held, logits, reduce="worst-group", method="plain"):
    return Judge(held, reduce, Candidate(method, 1, logits.argmax(1).tolist()))


def test_the_expected_lowest_accuracy_is_that_of_draws_from_the_posteriors():
    rng, counts = np.random.default_rng(0), [(40, 50), (90, 100), (1, 2)]
    drawn = np.min([rng.beta(hits + 1, rows - hits + 1, 10**5) for hits, rows in counts], axis=0)
    assert expected_lowest(counts) == pytest.approx(drawn.mean(), abs=3e-3)


def test_a_group_is_a_class_with_or_without_the_cue_and_empty_ones_are_found():
    labels = np.repeat(np.arange(4), 30)
    cues = np.tile(np.arange(30), 4) < 10 * labels
    held = held_out(labels, cues, classes=4)
    assert unseen_groups(held) == [(0, 0, True), (0, 3, False)]
    # Class 1 is always wrong with the cue, which the pooled partition would dilute to a third.
    answers = np.where((labels == 1) & cues, 3, labels).tolist()
    assert worst_group(held, answers) == Group(0, "s_only", 1)
    assert measure_harm(held, "worst-group", answers) == 1
    assert measure_harm(held, "false-positives", answers) == pytest.approx(1 / 3)
    assert measure_harm(held, "false-negatives", answers) is None


def test_groups_of_a_few_rows_are_pooled_among_many_classes():
    labels = np.repeat(np.arange(20), 10)
    held = held_out(labels, np.arange(200) % 10 == 0, classes=20)
    assert len(held.groups[Group(0, "s_only", None)]) == 19
    assert sorted(index for rows in held.groups.values() for index in rows) == list(range(200))


@pytest.mark.parametrize("has_bias", [True, False])
def test_thresholds_move_to_the_middle_but_only_as_far_as_the_bound_allows(has_bias):
    torch.manual_seed(0)
    kinds = np.repeat([(1, 1, 3), (0, 0, -3), (0, 1, -3), (1, 0, -1)], [100, 1500, 100, 100], axis=0)
    held = held_out(kinds[:, 0], kinds[:, 1])
    scores = torch.tensor(kinds[:, 2]) + torch.randn(len(kinds)) / 2
    features = torch.stack([scores, torch.full_like(scores, 4)], dim=1)
    reading = Reading(torch.stack([0 * scores, scores], dim=1), features)
    change = move_thresholds(reading, judge_of(held, reading.logits), 1, has_bias)
    assert has_bias or not change.bias.any()
    # Halfway between -3 and -1, or a little short of it for the sake of the many rows of `neither`.
    assert float((change.logits(reading) - reading.logits)[:, 1].mean()) == pytest.approx(1.9, abs=0.2)


@pytest.mark.parametrize("reduce", ["false-positives", "false-negatives"])
def test_shifts_by_group_close_the_named_gap_on_new_rows(reduce):
    rng = np.random.default_rng(0)
    (labels, cues, logits), (new_labels, new_cues, new_logits) = simulate(rng, 3000), simulate(rng, 20000)
    log_odds = group_log_odds(labels, cues[:, None], 2)
    shift = shift_by_group(logits, log_odds, judge_of(held_out(labels, cues), logits, reduce), 1)
    new = held_out(new_labels, new_cues)
    before, after = new_logits.argmax(1), (new_logits.numpy() + shift(new.cues)).argmax(1)
    assert measure_harm(new, reduce, before.tolist()) > 0.25
    assert measure_harm(new, reduce, after.tolist()) < 0.08
    # Without the cue, the best possible accuracy is 86%.
    assert new.marks(after.tolist()).mean() > 0.84


def test_the_upper_bound_on_a_paired_difference_is_wilsons_where_one_model_is_never_better():
    assert paired_upper_bound(3, 0, 40) == pytest.approx(binomtest(3, 40).proportion_ci(method="wilson").high)
    assert paired_upper_bound(0, 0, 40) == pytest.approx(binomtest(0, 40).proportion_ci(method="wilson").high)
    assert paired_upper_bound(900, 700, 10000) == pytest.approx(0.02 + 1.96 * 0.004, abs=1e-4)
    assert paired_upper_bound(5, 0, 5) == 1 > 0 > paired_upper_bound(0, 5, 5)


def test_the_bound_on_the_loss_holds_on_new_rows_in_19_of_20_tries():
    rows = 100
    rng, losses = np.random.default_rng(rows), []
    options = {"signal": 0.5, "shares": (0.1, 0.9), "positive_share": 0.5}
    new_labels, new_cues, new_logits = simulate(rng, 50000, **options)
    for _ in range(60):
        labels, cues, logits = simulate(rng, rows, **options)
        log_odds = group_log_odds(new_labels[:2000], new_cues[:2000, None], 2)
        shift = shift_by_group(logits, log_odds, judge_of(held_out(labels, cues), logits), 0.05)
        answers = (new_logits.numpy().argmax(1), (new_logits.numpy() + shift(new_cues[None])).argmax(1))
        losses.append(np.subtract(*((one == new_labels).mean() for one in answers)))
    assert np.mean(np.array(losses) > 0.05) <= 0.05
    # The bound is not met by doing nothing.
    assert np.mean(losses) > 0.005


def test_the_users_model_is_replaced_only_by_an_allowed_one_that_is_likely_better():
    labels, cues = np.repeat([(1, 1), (0, 0), (0, 1), (1, 0)], [200, 200, 20, 20], axis=0).T
    held, original = held_out(labels, cues), Candidate("original", 1, cues.tolist())
    judge = Judge(held, "worst-group", original)

    def choice(answers, max_loss=0.05):
        return judge.choose({"original": original, "offset": Candidate("offset", 1, list(answers))}, max_loss)

    costly = np.where(np.arange(440) % 5 == 0, 1 - labels, labels)
    lucky = np.where(np.isin(np.arange(440), [400, 420]), labels, cues)
    assert [choice(answers) for answers in (cues, lucky, costly, labels)] == ["original"] * 3 + ["offset"]
    assert choice(costly, max_loss=0.2) == "offset"


def test_a_blind_selection_takes_the_strongest_mitigation_that_is_allowed():
    labels = np.repeat([0, 1], 100)
    plain = Candidate("plain", 1, labels.tolist())
    judge = Judge(held_out(labels, labels), "worst-group", plain)
    weak = Candidate("distill", 0.5, labels.tolist())
    strong = Candidate("offset", 1, np.where(np.arange(200) % 10, labels, 1 - labels).tolist())
    candidates = {one.method: one for one in (plain, weak, strong)}
    assert judge.is_blind
    assert [judge.choose(candidates, max_loss) for max_loss in (0.05, 0.2)] == ["distill", "offset"]


def test_false_positives_are_those_of_the_positive_label_whichever_label_the_shortcut_predicts():
    labels, cues = np.repeat([(1, 1), (0, 0), (0, 1), (1, 0)], 10, axis=0).T
    answers = np.where((labels == 0) & (cues == 1), 1, labels).tolist()
    held = held_out(labels, cues)
    for positive, expected in ((["1"], [1, 0]), (["0"], [0, 1])):
        harms = [
            measure_harm(replace(held, positive=positive), f"false-{kind}", answers)
            for kind in ("positives", "negatives")
        ]
        assert harms == expected
