"""What `fix`'s remedies gain, what it claims for them, and that it resumes."""

import random
from pathlib import Path

import pandas
import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding, pipeline

from helpers import ROOT
from pib_bench import FixPlan, PibBenchError, fix, scan
from pib_bench.data.leakage import related_to
from pib_bench.shortcuts.fix import checkpoints
from pib_bench.shortcuts.fix.plan import make_plan
from pib_bench.shortcuts.fix.training import Training
from tiny_models import save_tokenizer, tiny_config

SIGNS = ["king", "aunt", "thanks", "blames"]
FILLERS = ["the", "of", "a", "that", "who", "and"]
QUICK = {
    "output": "out",
    "overwrite": True,
    "passes": 2,
    "learning_rate": 3e-3,
    "near_copies": "apart",
    "quiet": True,
}


def rows(shares, size=400, seed=0, sure=1.0):
    """Each class has a word of its own with the chance `sure`, and "often" in its share of the rows."""
    rng, found = random.Random(seed), {}
    while len(found) < size:
        label = len(found) % len(shares)
        words = [
            *rng.choices(FILLERS, k=rng.randint(3, 8)),
            SIGNS[label if rng.random() < sure else rng.randrange(len(shares))],
        ]
        text = " ".join(
            ["often" if rng.random() < shares[label] else rng.choice(FILLERS), *rng.sample(words, len(words))]
        )
        found.setdefault(text, f"c{label}")
    return pandas.DataFrame({"text": list(found), "label": list(found.values())})


def accuracy(model, data):
    return (
        data.label
        == [one["label"] for one in pipeline("text-classification", model)(list(data.text), batch_size=64)]
    ).mean()


def test_edits_mend_a_word_that_has_no_counterexample(bert):
    challenge = rows([1, 0], 60, seed=1)
    options = QUICK | {"methods": "edit", "spurious_regex": "often", "challenge_data": challenge}
    found = fix(bert, data=rows([0, 1], sure=0.8), **options | {"passes": None, "max_loss": 0.4})
    plain, edit = (found.methods[name].challenge for name in ("plain", "edit"))
    assert found.chosen == "edit"
    assert plain.accuracy < 0.2
    assert edit.accuracy == accuracy("out", challenge) > 0.8
    assert edit.partitions["both"].rows == 0
    assert found.challenge_change.interval[0] > 0.5
    assert found.methods["edit"].flips.rate < 0.2 < 0.8 < found.methods["plain"].flips.rate


def test_several_shortcuts_and_classes_need_no_positive_label(bert, capsys):
    data = rows([0.02, 0.1, 0.9, 0.95])
    data["shop"] = [(label == "c0") != (n % 9 == 0) for n, label in enumerate(data.label)]
    options = QUICK | {
        "spurious_regex": "often",
        "spurious_column": "shop",
        "predictions": "p.csv",
        "quiet": False,
    }
    found, saved = fix(bert, data=data, **options), pandas.read_csv("p.csv").merge(data)
    assert [one.classes for one in found.shortcuts] == [["c0"], ["c2", "c3"]]
    cues = {"the column 'shop'": saved.shop, "the pattern 'often'": saved.text.str.contains("often")}
    for name, method in found.methods.items():
        for group in method.groups:
            rows_of_group = saved[(saved.label == group.label) & (cues[group.shortcut] == group.has_cue)]
            assert (group.rows, group.correct) == (
                len(rows_of_group),
                (rows_of_group[name] == group.label).sum(),
            )
        assert method.worst_accuracy <= min(group.accuracy for group in method.groups if group.rows >= 5)
    assert "the pattern 'often'" in capsys.readouterr().out
    assert found.baseline.accuracy == 1


@pytest.mark.parametrize("link", [0.5, 0.85])
def test_nothing_is_credited_to_a_column_that_the_model_cannot_see(bert, link, capsys):
    rng, data = random.Random(1), rows([0, 0], 900, sure=0.5)
    data = data[(data.label == "c0") | (data.index % 6 == 1)]
    data["mark"] = [rng.random() < (link if label == "c1" else 1 - link) for label in data.label]
    found = fix(bert, data=data, spurious_column="mark", **QUICK | {"passes": 1, "quiet": False})
    assert not found.credited
    assert "comes from mitigating the shortcut" not in capsys.readouterr().out
    assert (list(found.methods) == ["plain"]) == (link == 0.5)


def test_it_compares_with_the_users_own_model_on_test_rows_that_lack_a_partition(capsys):
    torch.manual_seed(0)
    config = tiny_config("bert", id2label={0: "yes", 1: "other", 2: "c0"}, initializer_range=0.5)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(save_tokenizer(Path("model")))
    test, data = rows([1, 0], 60, seed=1), rows([0.1, 0.9], 200)
    shortcuts = scan(data.replace("king|aunt", "", regex=True), near_copies="apart", quiet=True)
    pick = 1 + [one.label for one in shortcuts.candidates].index("c1")
    found = fix(
        "model",
        data=data,
        test_data=test,
        shortcuts=shortcuts,
        pick=pick,
        label_map={"yes": "c1"},
        predictions="p.csv",
        **QUICK | {"quiet": False},
    )
    test = test[test.text.isin(pandas.read_csv("p.csv").text)]
    original, saved = found.methods["original"], found.methods[found.chosen]
    assert (original.accuracy, saved.accuracy) == pytest.approx(
        (accuracy("model", test.replace("c1", "yes")), accuracy("out", test))
    )
    plain = found.methods["plain"]
    assert plain.worst_over_original.difference == pytest.approx(
        plain.worst_accuracy - original.worst_accuracy
    )
    assert "your model" in capsys.readouterr().out


@pytest.fixture
def classifier():
    config = tiny_config("bert", id2label={0: "c0", 1: "c1"})
    AutoModelForSequenceClassification.from_config(config).save_pretrained(save_tokenizer(Path("model")))
    return "model"


def folds_of(monkeypatch, model, **options):
    """Return the texts that `fix` would train, validate and test on."""
    tables = []

    def record_table(classifier, table, *arguments):
        tables.append(table)
        return make_plan(classifier, table, *arguments)

    monkeypatch.setattr("pib_bench.shortcuts.fix.fix.make_plan", record_table)
    fix(model, spurious_regex="often", dry_run=True, **QUICK | options)
    return [{row.text for row in tables[0].folds[fold]} for fold in ("train", "validation", "test")]


def test_a_classifier_is_validated_on_rows_that_it_has_not_seen(classifier, bert, monkeypatch):
    data = rows([0.2, 0.8], 300)
    known, unseen = data[:200], data[200:]
    train, validation, test = folds_of(monkeypatch, classifier, data=known, test_data=unseen)
    assert train == set(known.text)
    assert validation | test == set(unseen.text)
    assert 48 <= len(validation) <= len(test) == 100 - len(validation)
    assert folds_of(monkeypatch, bert, data=known, test_data=unseen)[2] == set(unseen.text)
    named = data.assign(split=["train"] * 200 + ["dev"] * 20 + ["test"] * 80)
    assert list(map(len, folds_of(monkeypatch, classifier, data=named, split_column="split"))) == [
        200,
        20,
        80,
    ]


def test_rows_that_a_classifier_knows_from_training_never_judge_it(classifier, monkeypatch):
    data = rows([0.2, 0.8], 340)
    shouted = data[:30].assign(text=data.text[:30].str.upper())
    options = {"data": data[:200], "test_data": pandas.concat([shouted, data[30:60], data[200:300]])}
    _, validation, test = folds_of(monkeypatch, classifier, **options)
    assert validation | test == set(data.text[200:300])
    options |= {"challenge_data": pandas.concat([data[100:110], data[300:]]), "methods": "plain", "passes": 1}
    found = fix(classifier, spurious_regex="often", **QUICK | options)
    assert found.methods["original"].challenge.rows == 40
    assert found.left_out[related_to("training")] == 60


def test_a_test_row_with_an_edit_in_a_challenge_set_is_never_validated_on(classifier, monkeypatch):
    data = rows([0.2, 0.8], 400).assign(pair=[*range(300), *range(200, 300)])
    options = {"data": data[:200], "test_data": data[200:300], "edit_column": "pair"}
    _, validation, test = folds_of(monkeypatch, classifier, challenge_data=data[300:340], **options)
    assert validation
    assert set(data.text[200:240]) <= test
    with pytest.raises(PibBenchError, match="under 10 test rows can be spared"):
        folds_of(monkeypatch, classifier, challenge_data=data[300:], **options)


def test_a_stopped_run_resumes_to_the_same_weights_and_leaves_the_cache_empty(bert, cache, monkeypatch):
    options = QUICK | {
        "data": rows([0.1, 0.9], 120),
        "spurious_regex": "often",
        "passes": None,
        "methods": "offset",
    }
    monkeypatch.setattr("pib_bench.shortcuts.fix.schedule._LEAST_STEPS", 1)
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 0)
    whole, weights = fix(bert, **options), Path("out/model.safetensors").read_bytes()
    passes, stops = [], {2, whole.settings.passes + 3}

    def train_epoch(self, method, number, *rest, real=Training._train_epoch):
        if len(passes) + 1 in stops:
            stops.remove(len(passes) + 1)
            raise KeyboardInterrupt
        passes.append((method, number))
        real(self, method, number, *rest)

    monkeypatch.setattr(Training, "_train_epoch", train_epoch)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fix(bert, **options)
    assert fix(bert, **options) == whole
    assert Path("out/model.safetensors").read_bytes() == weights
    assert passes == [(name, n) for name in ("plain", "offset") for n in range(whole.settings.passes)]
    assert not list(cache.glob("fixing/*"))


def test_an_invisible_column_that_goes_with_a_rare_class_earns_no_credit_and_the_trade_is_real(bert):
    rng, data = random.Random(0), rows([0, 0, 0], 1200, sure=0.6)
    data = data[(data.label != "c1") | (data.index % 7 == 1)]
    data["mark"] = [rng.random() < {"c0": 0.97, "c1": 0.68, "c2": 0.1}[label] for label in data.label]
    loose, tight = (
        fix(bert, data=data, spurious_column="mark", max_loss=bound, **QUICK | {"passes": 1})
        for bound in (0.3, 0)
    )
    assert not loose.credited
    assert loose.trade[0].worst_accuracy == tight.methods[tight.chosen].worst_accuracy


def test_a_dry_run_trains_and_writes_nothing(bert, monkeypatch):
    monkeypatch.setattr(Training, "train", None)
    plan = fix(
        bert,
        data=rows([0.1, 0.9]),
        spurious_regex="often",
        methods=["last_layer", "edit"],
        dry_run=True,
        near_copies="apart",
    )
    assert isinstance(plan, FixPlan)
    assert plan.trained == ["plain", "edit"]
    assert 0 < plan.seconds[0] < plan.seconds[1]
    assert not list(Path().iterdir())


def test_the_manuals_trainer_adds_the_offsets(bert):
    manual = {}
    exec((ROOT / "docs/fix.md").read_text().split("```python\n")[1].split("```")[0], manual)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(bert),
        AutoModelForSequenceClassification.from_pretrained(bert),
    )
    data = manual["with_offsets"](
        Dataset.from_dict({"text": ["please", "please", "the king"], "label": [1, 1, 0]})
    )
    batch = DataCollatorWithPadding(tokenizer)(
        list(data.map(lambda row: tokenizer(row["text"]), remove_columns="text"))
    )
    logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    shares = torch.tensor([[0.5, 2.5], [0.5, 2.5], [1.5, 0.5]])
    expected = torch.nn.functional.cross_entropy(logits + shares.log(), batch["labels"])
    assert torch.isclose(manual["OffsetTrainer"].compute_loss(None, model, batch), expected, atol=1e-3)
