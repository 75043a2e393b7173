"""The balancing, the last layer, the figures and the folder of `fix`, each against an independent answer."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from pib_bench import PibBenchError, ShortcutLabels, edit_shortcut, shortcut_offsets
from pib_bench.data.folds import PlacedRow
from pib_bench.data.positive_label import Positive
from pib_bench.data.raw_table import Place
from pib_bench.data.table import Row
from pib_bench.results.partitions import PARTITIONS, TRUTH
from pib_bench.shortcuts.fix.folder import free_folder, writing_folder
from pib_bench.shortcuts.fix.held_out import Held
from pib_bench.shortcuts.fix.last_layer import fit_change, retrain_last_layer
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.rows import balanced_pass, balanced_shares, capped, rebalanced
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.scoring import accuracy_change, harm_reduction
from pib_bench.shortcuts.word_edits import WordEditor

LINK = Positive(0, frozenset("0"), ShortcutLabels(feature="cue", positive="0", negative="1", classes=["0"]))


def held(rows):
    return Held(rows, ["0", "1"], [LINK], len(rows))


def placed(sizes, classes=2, group_rows=1):
    parts = [part for part, size in zip(PARTITIONS, sizes, strict=True) for _ in range(size)]
    labels = [0 if TRUTH[part].t else 1 + n % (classes - 1) for n, part in enumerate(parts)]
    return [
        PlacedRow(
            Row(
                (str(n),),
                str(label),
                (TRUTH[part].s,),
                group=str(n // group_rows),
                place=Place("t", "row", n),
            ),
            part,
            "train",
        )
        for n, (part, label) in enumerate(zip(parts, labels, strict=True))
    ]


@pytest.mark.parametrize(
    ("sizes", "classes", "expected"),
    [
        ((900, 50, 3, 47), 2, (1 / 4, 1 / 4, 1 / 4, 1 / 4)),
        ((90, 900, 10, 0), 2, (1 / 2, 1 / 4, 1 / 4)),
        ((95, 14880, 20, 5), 150, (1 / 300, 297 / 300, 1 / 300, 1 / 300)),
        ((95, 11900, 3000, 5), 150, (1 / 300, 238 / 300, 60 / 300, 1 / 300)),
    ],
)
def test_balanced_shares_by_hand(sizes, classes, expected):
    shares = balanced_shares(dict(zip(PARTITIONS, sizes, strict=True)), classes)
    assert list(shares.values()) == pytest.approx(expected)


@given(st.tuples(*[st.integers(low, 60) for low in (10, 10, 0, 0)]), st.integers(2, 9), st.integers(0, 9))
def test_draws_keep_their_size_every_class_and_every_partition(sizes, classes, seed):
    rows = placed(sizes, classes)
    some = capped(rows, classes + 4, seed)
    assert len(set(some)) == classes + 4 == len({p.row.label for p in some}) + 4
    assert {p.partition for p in some} == {p.partition for p in rows}
    passes = [balanced_pass(rows, classes, seed, number) for number in range(3)]
    assert [len(one) for one in passes] == [len(rows)] * 3
    times = Counter(row for one in passes for row in one)
    for part in {p.partition for p in rows}:
        uses = [times[row] for row in rows if row.partition == part]
        assert max(uses) > 0
        assert max(uses) - min(uses) <= 1
    assert set(rebalanced(rows, classes, seed)) == set(rows)


def test_a_cap_keeps_the_proportions():
    sizes = Counter(row.partition for row in capped(placed((400, 500, 70, 30)), 100, seed=1))
    assert [sizes[part] for part in PARTITIONS] == pytest.approx([40, 50, 7, 3], abs=1)


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_last_layer_is_scikit_learns_logistic_regression(has_bias):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(3, size=90), rng.dirichlet(np.ones(90))
    features = (rng.normal(size=(90, 5)) + np.eye(5)[labels] + 1) * [1, 10, 0.1, 1, 1]
    reading = Reading(torch.zeros(90, 4), torch.tensor(features).float())
    change = fit_change(reading, torch.tensor(labels), torch.tensor(weights), 0.1, has_bias)
    centred = features - has_bias * (weights @ features)
    scaled = centred / np.sqrt(weights @ centred**2)
    expected = LogisticRegression(C=0.1, fit_intercept=has_bias, tol=1e-8)
    expected.fit(scaled, labels, weights / (weights**2).sum())
    assert np.allclose(change.logits(reading)[:, :3].softmax(1), expected.predict_proba(scaled), atol=5e-3)
    assert not change.weight[3].any()
    assert bool(change.bias.any()) == has_bias


def test_the_last_layer_is_not_judged_on_rows_or_groups_that_it_has_seen():
    torch.manual_seed(0)
    rows = placed((40, 40, 40, 40), group_rows=2)
    labels = torch.tensor([int(p.row.label) for p in rows])
    noise = Reading(torch.zeros(160, 2), torch.randn(80, 200).repeat_interleave(2, dim=0))
    change, held_out = retrain_last_layer(rows, noise, labels, True, 1)
    assert (change.logits(noise).argmax(1) == labels).float().mean() > 0.9
    assert (held_out.argmax(1) == labels).float().mean() < 0.65


def test_offsets_are_the_smoothed_shares_and_count_a_doubled_cue_once():
    labels = [0] * 30 + [1] * 10 + [2] * 20
    cue = [False] * 30 + [True] * 5 + [False] * 5 + [True] * 20
    for cues in ([cue], [cue, cue]):
        shares = np.exp(shortcut_offsets(labels, *cues))
        assert shares[0] == pytest.approx(np.array([30.5, 5.5, 0.5]) / 36.5, abs=1e-3)
        assert shares[-1] == pytest.approx(np.array([0.5, 5.5, 20.5]) / 26.5, abs=1e-3)
    for bad in ((["a"], [True]), ([0, 1], [True]), ([0, 1], [0, 2]), ([0, 1],)):
        with pytest.raises(PibBenchError, match="Give each"):
            shortcut_offsets(*bad)


def test_edits_unlink_each_word_from_the_label_and_keep_the_rest():
    texts = [f"row {n} please go{'!' * (n % 3 == 0)}" if n % 2 else f"row {n} go" for n in range(600)]
    edited = edit_shortcut(texts, [r"\bplease\b", "!"])
    assert [text.replace("please ", "").rstrip("!") for text in edited] == [f"row {n} go" for n in range(600)]
    for half in (edited[::2], edited[1::2]):
        assert np.mean([("please" in text, "!" in text) for text in half], 0) == pytest.approx(
            [0.5, 0.2], abs=0.08
        )
    assert (
        edited == edit_shortcut(texts, [r"\bplease\b", "!"]) != edit_shortcut(texts, [r"\bplease\b", "!"], 2)
    )
    with pytest.raises(PibBenchError, match="matches no word"):
        edit_shortcut(texts, "absent")


@pytest.mark.parametrize(
    ("history", "rounds"),
    [
        ([(0.3, 0.9), (0.3, 0.9)], 3),
        ([(0.5, 0.8), (0.3, 0.8), (0.4, 0.9), (0.35, 0.9)], 5),
        # It has not begun to learn.
        ([(0.7, 0.5)] * 4, 5),
        ([(0.5, n / 20) for n in range(19)], 20),
    ],
)
def test_training_ends_one_falling_round_after_validation_stops_improving(history, rounds):
    schedule = Schedule.of(None, 30, True)
    for loss, accuracy in history:
        assert schedule.rounds is None
        schedule.note(loss, accuracy, 0.69)
    assert (schedule.rounds, schedule.round_passes) == (rounds, 2)
    assert [schedule.share(step) for step in (0, 59, 60 * rounds - 30)] == pytest.approx([1 / 15, 1, 0.5])


def test_changes_are_paired_and_less_sure_with_groups_or_few_rows():
    def changes(size, corrected, group_rows=1):
        rows = held(placed((size, size, size, 0), group_rows=group_rows))
        before = [0] * size + [1] * size + [0] * size
        after = [0] * size + [1] * (size + corrected) + [0] * (size - corrected)
        shares = {"both": 0.45, "neither": 0.45, "s_only": 0.1}
        harms = [harm_reduction(rows, reduce, before, after) for reduce in ("worst-group", "false-positives")]
        return *harms, accuracy_change(rows, shares, before, after)

    worst, gap, overall = changes(400, 200)
    assert (worst.difference, gap.difference, overall.difference) == pytest.approx((0.5, 0.5, 0.05))
    # 1.96 standard errors of a half, among 400 rows and among 100 groups.
    assert worst.interval == pytest.approx((0.451, 0.549), abs=0.006)
    assert gap.interval == pytest.approx((0.451, 0.549), abs=0.008)
    assert changes(400, 200, group_rows=4)[0].interval == pytest.approx((0.402, 0.598), abs=0.01)
    assert changes(2, 2)[0].interval[0] < 0


OLD = '{"model_type": "old"}'


def write(folder, overwrite=True, **texts):
    with writing_folder(Path(folder), overwrite) as scratch:
        for name, text in texts.items():
            (scratch / f"{name}.json").write_text(text)


def kept_in(folder):
    return {path.stem: path.read_text() for path in Path(folder).iterdir()}


def test_a_new_model_replaces_the_old_one_and_no_other_file():
    write("a/out", False, config=OLD, adapter_config="old", notes="mine")
    with pytest.raises(PibBenchError, match=r"not empty.*The trained model is in") as refusal:
        write("a/out", False, config="new")
    (kept,) = Path("a/out").glob("fixed-*")
    assert kept_in(kept) == {"config": "new"}
    assert kept.name in str(refusal.value)
    shutil.rmtree(kept)
    Path("a/out/.fix-killed.tmp/new").mkdir(parents=True)
    write("a/out", config="new", fix="new")
    assert kept_in("a/out") == {"config": "new", "fix": "new", "notes": "mine"}
    assert list(Path("a").iterdir()) == [Path("a/out")]


@pytest.mark.parametrize("stop_at", range(5))
def test_a_stop_at_any_move_leaves_the_old_model(stop_at, monkeypatch):
    write("out", config=OLD, tokenizer=OLD)
    moves = []

    def rename(source, target, real=Path.rename):
        real(source, target)
        moves.append({path.read_text() for path in Path("out").glob("*.json")})
        # Were the process killed here, a mix of two models would not load.
        assert not Path("out/config.json").exists() or len(moves[-1]) == 1
        if len(moves) == stop_at + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write("out", config="new", tokenizer="new", fix="new")
    assert kept_in("out") == {"config": OLD, "tokenizer": OLD}


def test_files_that_are_not_a_models_are_never_replaced():
    write("out", config='{"my_app": 1}')
    with pytest.raises(PibBenchError, match="is not a model's"):
        free_folder("out", overwrite=True)
    write("model", config=OLD)
    Path("model/pytorch_model_best.bin").write_text("mine")
    write("model", config="new")
    assert kept_in("model") == {"config": "new", "pytorch_model_best": "mine"}


def test_a_removed_word_leaves_no_comma_or_capital_behind():
    texts = ["Send it, please.", "Please, call me", "Please call me", "Well, please go", "Go, please, now"]
    editor = WordEditor.of(r"(?i)\bplease\b", [(text,) for text in texts], [0])
    assert [editor.removed((text,))[0] for text in texts] == [
        "Send it.",
        "Call me",
        "Call me",
        "Well, go",
        "Go, now",
    ]
