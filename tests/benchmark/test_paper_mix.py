"""Evaluating a model on a user's data."""

import json
import shlex
from pathlib import Path

import pytest
import torch

from helpers import RELEASED, ROOT, reviews, variant, write_csv
from pib_bench import Evaluation, PibBenchError, evaluate, read_entry
from pib_bench.models.backbone import ModelSpec, pad_batch
from pib_bench.models.loading import load_backbone
from pib_bench.runs.entry_file import default_path
from tiny_models import save_marked_bert, save_tiny

DATA = ["--data", "a.csv", "--spurious-regex", "often"]


def test_the_protocol_shrinks_to_fit_and_is_never_ranked(cli):
    write_csv("a.csv", reviews())
    options = ("--mix", "paper", "--protocol", "quick@1", "--output", "e.json")
    code, printed = cli("evaluate", "--model", "lstm", *DATA, *options)
    assert code == 0
    assert "shrunk" in printed
    assert "20.0%" in printed
    assert "never ranked" in printed
    assert "Spearman" not in printed
    entry = read_entry("e.json")
    # 70 rows each of both and neither bound the training set, and 35 of s_only the probes.
    assert (entry.protocol.settings.train_rows, entry.protocol.settings.mdl_rows) == (140, 70)
    assert not entry.protocol.ranked
    assert entry.dataset.tasks["own-data"].own_data
    tested = {partition: sum(counts) for partition, counts in entry.runs[-1].confusion.items()}
    assert tested == {"both": 10, "neither": 10, "s_only": 10, "t_only": 4}


def test_the_retrained_code_fits_the_least_data_that_is_taken():
    options = {"data": write_csv("a.csv", reviews(40, 40, 40, 1)), "spurious_regex": "often", "quiet": True}
    protocol = variant("paper", {"passes": 1}, seeds=[1], rates=[0.5])
    entry = evaluate("lstm", protocol=protocol, mix="paper", **options)
    assert [(run.kind, sum(run.block_rows)) for run in entry.runs] == [
        ("mdl_s", 56),
        ("mdl_t", 56),
        ("sweep", 0),
    ]


def test_too_few_rows_are_refused_with_the_number_needed():
    with pytest.raises(PibBenchError, match="s_only has 12 rows and needs 40: add 28"):
        Evaluation(
            "no/model", data=write_csv("a.csv", reviews(s_only=12)), spurious_regex="often", mix="paper"
        )
    with pytest.raises(PibBenchError, match="both has 12 rows and needs 20: add 8 that are '1' with the"):
        Evaluation("no/model", data=write_csv("a.csv", reviews(12, 99, 3, 3)), spurious_regex="often")


def test_the_papers_mix_gives_the_released_rows_runs_and_file_name():
    options = {"data": write_csv("a.csv", reviews()), "spurious_regex": "often", "protocol": "smoke"}
    released = read_entry(RELEASED / "own-data.json")
    entry = evaluate("lstm", **options, mix="paper", quiet=True)
    assert (entry.dataset.tasks, entry.protocol) == (released.dataset.tasks, released.protocol)
    assert [(run.key, run.confusion) for run in entry.runs] == [
        (run.key, run.confusion) for run in released.runs
    ]
    assert list(Path("results").iterdir()) == [default_path(released)]


def test_a_released_entry_resumes_only_under_the_papers_mix():
    options = {"data": write_csv("a.csv", reviews()), "spurious_regex": "often", "protocol": "smoke"}
    stored = json.loads((RELEASED / "own-data.json").read_text())
    Path("e.json").write_text(json.dumps(stored | {"runs": stored["runs"][:3], "partial": True, "tasks": {}}))
    with pytest.raises(PibBenchError, match="holds an entry made with mix='paper'"):
        Evaluation("lstm", **options, output="e.json", quiet=True)
    evaluation = Evaluation("lstm", **options, output="e.json", mix="paper", quiet=True)
    assert (len(evaluation.runs), len(evaluation.pending)) == (4, 1)
    assert [run.key for run in evaluation.run().runs] == [run["key"] for run in stored["runs"]]


def test_long_texts_are_truncated_and_counted(cli, tmp_path):
    model = save_tiny("roberta", tmp_path / "model")
    write_csv(
        "a.csv", [(text + " king" * 600 * (n % 90 == 0), label) for n, (text, label) in enumerate(reviews())]
    )
    code, printed = cli("evaluate", "--model", model, *DATA, "--protocol", "smoke")
    assert code == 0
    assert "3 of 270 texts are too long" in printed


def test_a_pair_gets_the_states_that_transformers_gives_it(tmp_path):
    model, tokenizer = save_marked_bert(tmp_path)
    vocabulary = tokenizer.get_vocab()
    backbone = load_backbone(ModelSpec(str(tmp_path)), torch.device("cpu"))
    pairs = [("the king thanks the nun", "the nun"), ("often", "the queen"), ("the pilot", "the pilot")]
    ids, mask = pad_batch(backbone.tokenize(["\x1f".join(pair) for pair in pairs]), backbone.pad_id)
    expected = model(**tokenizer(pairs, padding=True, return_tensors="pt")).last_hidden_state
    states = backbone.start(range(len(vocabulary)))(ids, mask)
    assert backbone.max_packed_length
    torch.testing.assert_close(states[mask == 1], expected[mask == 1], atol=1e-5, rtol=0)
    assert backbone.tokenize(["the [SEP] king"])[0].count(vocabulary["[SEP]"]) == 1


def test_the_how_to_page_runs_as_printed(cli, bert):
    # The tiny model knows only a few words.
    page = (ROOT / "docs/own-data.md").read_text().replace("please", "often")
    for block in page.split("```python\n")[1:]:
        exec(block.split("```")[0], {})
    lines = [shlex.split(line)[1:] for line in page.splitlines() if line.startswith("pib-bench ")]
    assert [line[0] for line in lines] == ["fix", "check", "fix", "report"]
    for line in lines:
        cheaper = ["--learning-rate", "3e-3", *([] if "--passes" in line else ["--passes", "1"])]
        words = [bert if word.endswith("MiniLM-L6-v2") else word for word in line]
        code, printed = cli(*words, *(cheaper if line[0] == "fix" else []))
        assert code == 0, printed
    assert "relies on the word" in Path("page.html").read_text()


def test_truncation_leaves_the_models_hash_alone_so_that_calibration_is_shared(bert):
    plain, cutting = (
        load_backbone(ModelSpec(str(bert), truncate=cut), torch.device("cpu")) for cut in (False, True)
    )
    assert plain.info == cutting.info
